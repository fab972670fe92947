//! What a bucket remembers of its past, to know how much of a refund it can take.
//!
//! There are two rules. A bucket that has been full since the grant has got those tokens back
//! already, so it takes no refund. And the balance, together with what has just been granted, stays
//! within the capacity, so that refunds which arrive at once make no larger burst.

use crate::permit::Grant;
use crate::time::Instant;

/// A grant stops counting towards a burst this many times faster than the bucket refills it. Much
/// less, and a backlog loses the refunds of large estimates. Much more, and a burst ends between
/// two calls that belong to it.
const BURST_FADES: f64 = 64.0;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct History {
    pub(crate) last_full: Instant,
    /// The tokens of the current burst: all that were granted, less what has faded.
    pub(crate) burst: f64,
}

impl History {
    #[inline(always)]
    pub(super) fn full_at(now: Instant) -> Self {
        Self { last_full: now, burst: 0.0 }
    }

    #[inline(always)]
    pub(super) fn note_grant(&mut self, cost: f64) {
        self.burst += cost;
    }

    /// Lets the time pass in which `refilled` tokens flow in.
    #[inline(always)]
    pub(super) fn fade(&mut self, refilled: f64) {
        let left = self.burst - BURST_FADES * refilled;
        self.burst = if left > 0.0 { left } else { 0.0 };
    }

    pub(super) fn end_burst(&mut self) {
        self.burst = 0.0;
    }

    /// How many of `tokens` may go back into a bucket that is `room` short of its capacity, if
    /// `refilled` tokens have flowed in since `grant`.
    pub(super) fn allow_refund(
        &mut self,
        tokens: u64,
        grant: &Grant<u64>,
        refilled: f64,
        room: f64,
    ) -> u64 {
        if self.last_full > grant.time {
            return 0;
        }
        let own_share = (grant.cost as f64 - BURST_FADES * refilled).max(0.0).min(self.burst);
        let room = room - (self.burst - own_share);
        // It is rounded up, or a refund one nanosecond after its grant would lose a whole token.
        let allowed = tokens.min((room - 1e-6).ceil() as u64);
        self.burst -= own_share.min(allowed as f64);
        allowed
    }
}
