//! What a bucket remembers of its past, to know how much of a refund it can take.
//!
//! Had a grant been smaller, the bucket would have held that much more ever since, but never more
//! than its capacity. So a refund is at most the room that the bucket has had all along. Giving
//! back more would hand out the same refill twice.

use crate::permit::Grant;
use crate::time::Instant;

/// A grant stops counting towards a burst this many times faster than the bucket refills it. So
/// under a backlog refunds count in full, for estimates of up to about 50 times the real cost.
const BURST_FADES: f64 = 64.0;

/// A summary of fixed size. Where it is not exact, it allows less.
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    /// When a caller who did not have to wait last found the bucket over half full.
    pub(crate) last_over_half: Instant,
    /// The same for three quarters. Finding it full sets both, whoever does.
    pub(crate) last_nearly_full: Instant,
    /// The tokens of the current burst: all that were granted, less what has faded.
    pub(crate) burst: f64,
}

impl History {
    #[inline(always)]
    pub(super) fn full_at(now: Instant) -> Self {
        Self { last_over_half: now, last_nearly_full: now, burst: 0.0 }
    }

    /// Notes the balance just before a grant, which is when it peaks. What is saved up for a
    /// waiter is not noted, because that is no sign of tokens to spare.
    #[inline(always)]
    pub(super) fn note_balance(&mut self, tokens: f64, capacity: f64, now: Instant) {
        if tokens > 0.5 * capacity {
            self.last_over_half = now;
        }
        if tokens > 0.75 * capacity {
            self.last_nearly_full = now;
        }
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

    /// How many of `tokens` may go back into a bucket that now holds `held`, if `refilled` tokens
    /// have flowed in since `grant`.
    pub(super) fn allow_refund(
        &mut self,
        tokens: u64,
        grant: &Grant<u64>,
        refilled: f64,
        held: f64,
        capacity: f64,
    ) -> u64 {
        // The grant itself made room, of which only the refill since can have been used up. The
        // peaks since then may show that there was more.
        let cost = grant.cost as f64;
        let room_at_peak = if self.last_nearly_full > grant.time {
            0.0
        } else if self.last_over_half > grant.time {
            0.25 * capacity
        } else {
            0.5 * capacity
        };
        let room = (cost - refilled).max(room_at_peak);

        // Many refunds at once could each find that room. So the balance and what others have just
        // been granted must also stay within the capacity together.
        let own_share = (cost - BURST_FADES * refilled).clamp(0.0, self.burst);
        let room = room.min(capacity - held - (self.burst - own_share));

        // It is rounded up, or a refund one nanosecond after its grant would lose a whole token.
        let allowed = tokens.min((room - 1e-6).ceil() as u64);
        self.burst -= own_share.min(allowed as f64);
        allowed
    }
}
