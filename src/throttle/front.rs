//! The lock-free front: atomics that answer most calls by the coarse clock alone.
//!
//! Only the holder of the lock sets them up, and only while nobody waits.
//!
//! | After | Trays | Signs |
//! | --- | --- | --- |
//! | a grant | whole tokens, good for one tick | none |
//! | a refusal | empty | when that cost will fit |
//! | anything else | empty | none |
//!
//! The two are never up together, since a take from a tray would make a sign's hint too short.

use std::num::NonZero;

use crossbeam_utils::CachePadded;

use crate::Clock;
use crate::algorithm::rule::{COARSE_LAG, Verdict};
use crate::sync::{self, AtomicU64, Ordering};
use crate::time::Nanos;

/// Threads share the first tray until they lose a race for it. Then each has the one at its
/// number's remainder by this, so that few share a cache line.
const TRAYS: usize = 8;

/// A cost has the sign at its remainder by this, so that callers of mixed costs each keep theirs.
const SIGNS: usize = 16;

/// Marks a turn that was over [`COARSE_LAG`] off when posted. Others need the precise clock anyway.
const FAR: u64 = 1 << 32;

/// A caller that loses a race for a tray stays off its cache line for this many spins, about a
/// microsecond, so the winner gets a run of takes. A dozen is too few between distant cores.
const BACKOFF_SPINS: u32 = 64;

pub(super) struct Front {
    trays: [CachePadded<Tray>; TRAYS],
    signs: CachePadded<[Sign; SIGNS]>,
}

/// When one cost will fit. The two words are read as one, in the manner of a seqlock.
#[derive(Default)]
struct Sign {
    /// From the top: a serial number, [`FAR`], and 32 bits of cost. Zero while the sign is down.
    label: AtomicU64,
    turn: AtomicU64,
}

#[derive(Default)]
struct Tray {
    /// Lent tokens that are still there. Zero closes the tray.
    left: AtomicU64,
    /// The stamp of the tick for which they are good.
    stamp: AtomicU64,
    /// When they were lent, which is the time on their permits.
    lent_at: AtomicU64,
}

/// What the front has been given. The lock guards this, so `&mut` shows that the lock is held.
#[derive(Debug, Default)]
pub(super) struct Terms {
    /// What each stocked tray was lent. Zero while there is no loan.
    share: u64,
    lent_at: Nanos,
    /// One bit for each tray: during a loan those stocked, and after it those that were taken from.
    in_use: u16,
    /// One bit for each sign that is up.
    posted: u16,
    serial: u32,
}

impl Terms {
    #[inline]
    pub(super) fn is_lending(&self) -> bool {
        self.share > 0
    }
}

impl Front {
    pub(super) fn new() -> Self {
        Self { trays: Default::default(), signs: CachePadded::default() }
    }

    /// Takes `cost` from this thread's tray, and says when it was lent.
    #[inline(always)]
    pub(super) fn take(&self, cost: u64, clock: &Clock) -> Option<Nanos> {
        loop {
            let tray = &*self.trays[sync::seat() % TRAYS];
            // Acquire: pairs with `lend`, so the stamp and the time are no older than this loan.
            let left = tray.left.load(Ordering::Acquire);
            // A cost of zero wraps and fails too: only the ledger knows whether it is closed.
            if cost.wrapping_sub(1) >= left || clock.stamp()? != tray.stamp.load(Ordering::Relaxed)
            {
                return None;
            }
            let lent_at = tray.lent_at.load(Ordering::Relaxed);
            // Relaxed: takes and `recall` all modify this one word, so each token goes to only one
            // of them. If the same count was lent anew meanwhile, we take from that loan, which was
            // good at some instant of this call.
            if tray
                .left
                .compare_exchange(left, left - cost, Ordering::Relaxed, Ordering::Relaxed)
                .is_ok()
            {
                return Some(lent_at);
            }
            back_off();
        }
    }

    /// Refuses `cost` if its sign is up. A hint by the coarse clock may be two ticks too long.
    #[inline(always)]
    pub(super) fn refuse(&self, cost: u64, clock: &Clock) -> Verdict {
        let sign = &self.signs[cost as usize % SIGNS];
        // Acquire: the turn that we read next is this label's, or a later one's.
        let label = sign.label.load(Ordering::Acquire);
        if label == 0 || u64::from(label as u32) != cost {
            return Verdict::Undecided;
        }
        // Acquire: if it is a later one's, we then see that this label has gone.
        let turn = sign.turn.load(Ordering::Acquire);
        if sign.label.load(Ordering::Relaxed) != label {
            return Verdict::Undecided;
        }
        if label & FAR != 0
            && let Some(coarse) = clock.coarse()
            && coarse < turn - COARSE_LAG
        {
            return Verdict::Wait(turn - coarse);
        }
        std::hint::cold_path();
        let now = clock.now();
        if now < turn { Verdict::Wait(turn - now) } else { Verdict::Undecided }
    }

    /// Shares up to `tokens` evenly between this thread's tray and those last taken from.
    #[inline]
    pub(super) fn lend(&self, terms: &mut Terms, tokens: u64, stamp: u64, now: Nanos) {
        let others = if tokens < TRAYS as u64 { 0 } else { terms.in_use };
        terms.in_use = others | 1 << (sync::seat() % TRAYS);
        (terms.share, terms.lent_at) = (tokens / u64::from(terms.in_use.count_ones()), now);
        for index in ones(terms.in_use) {
            let tray = &self.trays[index];
            tray.stamp.store(stamp, Ordering::Relaxed);
            tray.lent_at.store(now, Ordering::Relaxed);
            // Release: publishes the two stores above.
            tray.left.store(terms.share, Ordering::Release);
        }
    }

    /// Empties the trays. If any tokens went, says how many and when they were lent.
    #[inline]
    pub(super) fn recall(&self, terms: &mut Terms) -> Option<(u64, Nanos)> {
        if !terms.is_lending() {
            return None;
        }
        let (share, mut taken) = (std::mem::take(&mut terms.share), 0);
        for index in ones(std::mem::take(&mut terms.in_use)) {
            // Relaxed: a take lands before this exchange and is counted, or after it and fails.
            let left = self.trays[index].left.swap(0, Ordering::Relaxed);
            terms.in_use |= u16::from(left < share) << index;
            taken += share - left;
        }
        (taken > 0).then_some((taken, terms.lent_at))
    }

    #[inline]
    pub(super) fn post(&self, terms: &mut Terms, cost: u64, now: Nanos, wait: Nanos) {
        if cost > u32::MAX.into() {
            return;
        }
        let index = cost as usize % SIGNS;
        terms.posted |= 1 << index;
        terms.serial = terms.serial.wrapping_add(1);
        let far = if wait > COARSE_LAG { FAR } else { 0 };
        let label = u64::from(terms.serial) << 33 | far | cost;
        let sign = &self.signs[index];
        sign.label.store(0, Ordering::Relaxed);
        // Release, twice: each pairs with a load in `refuse`.
        sign.turn.store(now + wait, Ordering::Release);
        sign.label.store(label, Ordering::Release);
    }

    #[inline]
    pub(super) fn take_down_signs(&self, terms: &mut Terms) {
        for index in ones(std::mem::take(&mut terms.posted)) {
            // Relaxed: whoever learns of our change by any other way also sees this store.
            self.signs[index].label.store(0, Ordering::Relaxed);
        }
    }
}

/// The positions of the bits that are set.
#[inline]
fn ones(mut bits: u16) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = NonZero::new(bits)?.trailing_zeros();
        bits &= bits - 1;
        Some(index as usize)
    })
}

#[cold]
fn back_off() {
    sync::find_own_seat();
    (0..BACKOFF_SPINS).for_each(|_| sync::spin_loop());
}
