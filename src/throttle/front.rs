//! The lock-free front: atomics that answer most calls by the coarse clock alone.
//!
//! Only the holder of the lock sets them up, and only while nobody waits.
//!
//! | After | Tray | Signs |
//! | --- | --- | --- |
//! | a grant | whole tokens, good for one tick | none |
//! | a refusal | empty | when that cost will fit |
//! | anything else | empty | none |
//!
//! The two are never up together, since a take from the tray would make a sign's hint too short.

use crossbeam_utils::CachePadded;

use crate::Clock;
use crate::algorithm::rule::{COARSE_LAG, Verdict};
use crate::sync::{self, AtomicU64, Ordering};
use crate::time::Nanos;

/// A cost has the sign at its remainder by this, so that callers of mixed costs each keep theirs.
const SIGNS: usize = 16;

/// A caller that loses a race stays off the tray's cache line for this many spins, about a
/// microsecond, so the winner gets a run of takes. A dozen is too few between distant cores.
const BACKOFF_SPINS: u32 = 64;

pub(super) struct Front {
    tray: CachePadded<Tray>,
    signs: CachePadded<[Sign; SIGNS]>,
}

/// When one cost will fit. The two words are read as one, in the manner of a seqlock.
#[derive(Default)]
struct Sign {
    /// A serial number in the upper half and the cost in the lower, or zero while the sign is down.
    label: AtomicU64,
    turn: AtomicU64,
}

#[derive(Default)]
struct Tray {
    /// Lent tokens that are still there. Zero closes the tray.
    left: AtomicU64,
    /// The coarse time for which they are good.
    tick: AtomicU64,
    /// When they were lent, which is the time on their permits.
    lent_at: AtomicU64,
}

/// What the front has been given. The lock guards this, so `&mut` shows that the lock is held.
#[derive(Debug, Default)]
pub(super) struct Terms {
    lent: u64,
    lent_at: Nanos,
    /// One bit for each sign that is up.
    posted: u16,
    serial: u32,
}

impl Front {
    pub(super) fn new() -> Self {
        Self { tray: CachePadded::default(), signs: CachePadded::default() }
    }

    /// Takes `cost` from the tray, and says when it was lent.
    #[inline(always)]
    pub(super) fn take(&self, cost: u64, coarse: Nanos) -> Option<Nanos> {
        let tray = &*self.tray;
        // Acquire: pairs with `lend`, so the tick and the time are those of this loan or a later one.
        let mut left = tray.left.load(Ordering::Acquire);
        // A cost of zero wraps and fails too: only the ledger knows whether it is closed.
        while cost.wrapping_sub(1) < left && tray.tick.load(Ordering::Relaxed) == coarse {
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
            left = tray.left.load(Ordering::Acquire);
        }
        None
    }

    /// Refuses `cost` if its sign is up. A hint by the coarse clock may be two ticks too long.
    #[inline(always)]
    pub(super) fn refuse(&self, cost: u64, coarse: Option<Nanos>, clock: &Clock) -> Verdict {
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
        let now = match coarse {
            Some(coarse) if turn.saturating_sub(coarse) > COARSE_LAG => coarse,
            _ => clock.now(),
        };
        if now < turn { Verdict::not_before(turn, now) } else { Verdict::Undecided }
    }

    #[inline]
    pub(super) fn lend(&self, terms: &mut Terms, tokens: u64, coarse: Nanos, now: Nanos) {
        if tokens > 0 {
            (terms.lent, terms.lent_at) = (tokens, now);
            self.tray.tick.store(coarse, Ordering::Relaxed);
            self.tray.lent_at.store(now, Ordering::Relaxed);
            // Release: publishes the two stores above.
            self.tray.left.store(tokens, Ordering::Release);
        }
    }

    /// Empties the tray. If any tokens went, says how many and when they were lent.
    #[inline]
    pub(super) fn recall(&self, terms: &mut Terms) -> Option<(u64, Nanos)> {
        if terms.lent == 0 {
            return None;
        }
        // Relaxed: a take lands before this exchange and is counted, or after it and fails.
        let left = self.tray.left.swap(0, Ordering::Relaxed);
        let taken = std::mem::take(&mut terms.lent) - left;
        (taken > 0).then_some((taken, terms.lent_at))
    }

    #[inline]
    pub(super) fn post(&self, terms: &mut Terms, cost: u64, turn: Nanos) {
        let Ok(cost) = u32::try_from(cost) else { return };
        let index = cost as usize % SIGNS;
        terms.posted |= 1 << index;
        terms.serial = terms.serial.wrapping_add(1);
        let sign = &self.signs[index];
        sign.label.store(0, Ordering::Relaxed);
        // Release, twice: each pairs with a load in `refuse`.
        sign.turn.store(turn, Ordering::Release);
        sign.label.store(u64::from(terms.serial) << 32 | u64::from(cost), Ordering::Release);
    }

    #[inline]
    pub(super) fn take_down_signs(&self, terms: &mut Terms) {
        while terms.posted != 0 {
            // Relaxed: whoever learns of our change by any other way also sees this store.
            self.signs[terms.posted.trailing_zeros() as usize].label.store(0, Ordering::Relaxed);
            terms.posted &= terms.posted - 1;
        }
    }
}

#[cold]
fn back_off() {
    (0..BACKOFF_SPINS).for_each(|_| sync::spin_loop());
}
