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

use crate::algorithm::rule::COARSE_LAG;
use crate::sync::{self, AtomicU64, Ordering};
use crate::time::Nanos;
use crate::{AcquireError, Clock};

/// Costs from one up to this have a sign each.
const SIGNS: usize = 16;

/// A caller that loses a race stays off the tray's cache line for this many spins, so the winner
/// gets a run of takes. Starting from one spin, as is usual, costs more than twice as much.
const BACKOFF_SPINS: u32 = 12;

pub(super) struct Front {
    tray: CachePadded<Tray>,
    /// When a cost of `index + 1` will fit, or zero for no sign.
    signs: CachePadded<[AtomicU64; SIGNS]>,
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
}

impl Front {
    pub(super) fn new() -> Self {
        Self { tray: CachePadded::default(), signs: CachePadded::default() }
    }

    /// Takes `cost` from the tray, and says when it was lent.
    #[inline]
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
            (0..BACKOFF_SPINS).for_each(|_| sync::spin_loop());
            left = tray.left.load(Ordering::Acquire);
        }
        None
    }

    /// Refuses `cost` if its sign is up. A hint by the coarse clock may be two ticks too long.
    #[inline]
    pub(super) fn refuse(
        &self,
        cost: u64,
        coarse: Option<Nanos>,
        clock: &Clock,
    ) -> Option<AcquireError> {
        // Relaxed: the sign is the whole message. One that is being taken down was true when this
        // call began.
        let turn = self.signs.get(sign_of(cost))?.load(Ordering::Relaxed);
        let now = match coarse {
            Some(coarse) if turn.saturating_sub(coarse) > COARSE_LAG => coarse,
            _ if turn == 0 => return None,
            _ => clock.now(),
        };
        (now < turn).then(|| AcquireError::not_before(turn, now))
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
        if let Some(sign) = self.signs.get(sign_of(cost)) {
            terms.posted |= 1 << sign_of(cost);
            sign.store(turn, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(super) fn take_down_signs(&self, terms: &mut Terms) {
        while terms.posted != 0 {
            // Relaxed: whoever learns of our change by any other way also sees this store.
            self.signs[terms.posted.trailing_zeros() as usize].store(0, Ordering::Relaxed);
            terms.posted &= terms.posted - 1;
        }
    }
}

#[inline]
fn sign_of(cost: u64) -> usize {
    usize::try_from(cost.wrapping_sub(1)).unwrap_or(usize::MAX)
}
