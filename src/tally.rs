//! An exact count that many threads add to at next to no cost.
//!
//! One shared atomic would double the time of a cached refusal. So each thread has a counter that
//! only it writes, which takes a plain load and store. All access is relaxed: they are only counts.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Mutex, OnceLock};

/// So many threads at a time have a counter of their own. Any more share one.
const SEATS: u32 = u128::BITS;
const NO_SEAT: u32 = SEATS;
const NOBODY: u32 = SEATS + 1;

/// One bit for each seat that a living thread holds. The lock orders a seat's next holder after
/// its last.
static TAKEN: Mutex<u128> = Mutex::new(0);

thread_local! {
    static SEAT: Cell<u32> = const { Cell::new(NO_SEAT) };
    static HOLDER: Holder = Holder::new();
}

/// Holds this thread's seat until the thread ends.
struct Holder;

impl Holder {
    fn new() -> Self {
        let mut taken = TAKEN.lock().expect("nothing panics under it");
        SEAT.set(taken.trailing_ones());
        *taken |= 1_u128.unbounded_shl(SEAT.get());
        Self
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let seat = SEAT.replace(NO_SEAT);
        *TAKEN.lock().expect("nothing panics under it") &= !1_u128.unbounded_shl(seat);
    }
}

/// It has a cache line to itself.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Counter(AtomicU64);

#[derive(Debug)]
pub(crate) struct Tally {
    /// The seat of the first thread to count, and its counter. While it is alone, nothing is allocated.
    first_seat: AtomicU32,
    first: AtomicU64,
    /// The last of these is shared by all who have no seat.
    seats: OnceLock<Box<[Counter; SEATS as usize + 1]>>,
}

impl Tally {
    pub(crate) fn new() -> Self {
        Self { first_seat: NOBODY.into(), first: 0.into(), seats: OnceLock::new() }
    }

    #[inline(always)]
    pub(crate) fn add_one(&self) {
        let seat = SEAT.get();
        let own = match self.seats.get() {
            Some(counters) => {
                counters[..SEATS as usize].get(seat as usize).map(|counter| &counter.0)
            }
            None => (self.first_seat.load(Relaxed) == seat).then_some(&self.first),
        };
        match own {
            Some(counter) => counter.store(counter.load(Relaxed) + 1, Relaxed),
            None => self.add_and_take_seat(),
        }
    }

    #[cold]
    fn add_and_take_seat(&self) {
        // It fails only while the thread ends, which then has no seat.
        _ = HOLDER.try_with(|_| ());
        let seat = SEAT.get();
        let claim = || self.first_seat.compare_exchange(NOBODY, seat, Relaxed, Relaxed);
        let counter = if seat != NO_SEAT && claim().err().is_none_or(|first| first == seat) {
            &self.first
        } else {
            let new = || Box::new(std::array::from_fn(|_| Counter::default()));
            &self.seats.get_or_init(new)[seat as usize].0
        };
        counter.fetch_add(1, Relaxed);
    }

    pub(crate) fn total(&self) -> u64 {
        let seats = self.seats.get().into_iter().flat_map(|counters| counters.iter());
        let counters = seats.map(|counter| &counter.0).chain([&self.first]);
        counters.map(|counter| counter.load(Relaxed)).sum()
    }
}
