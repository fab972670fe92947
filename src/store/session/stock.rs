//! How much a busy process takes ahead, for the callers that it expects next.
//!
//! Stock is turns like any other: the store has charged it, and what is not used goes back.

use crate::algorithm::rule::Rule;
use crate::cost::Tokens;
use crate::store::protocol::{AnyRule, LEAD, Spare, Wide};
use crate::time::{Instant, Span};

/// Stock is at most this much refill, and is sized by the demand of this long. More would be lost
/// with a process that is killed, and less would take more round trips.
const STOCK_SPAN: Span = Span::millis(24);

/// Stock is this many times the demand. More would lapse unused, and less could not follow a rise.
const HEADROOM: f64 = 1.5;

/// Fewer calls in that span would leave most of their stock to be given back.
const FEWEST_CALLS: u64 = 3;

#[derive(Debug, Default)]
pub(super) struct Stock {
    /// The tokens and the calls that were granted in this span, and in the one before.
    current: (Wide, u64),
    previous: (Wide, u64),
    span_ends: Instant,
    /// More is asked for when fewer tokens than these are held.
    low_mark: Wide,
}

/// From so far away, an answer cannot come between a waiter's arrival and its turn.
fn is_far(round_trip: Span) -> bool {
    round_trip >= LEAD
}

impl Stock {
    #[inline]
    fn move_on(&mut self, round_trip: Span, now: Instant) {
        if now >= self.span_ends {
            let span = STOCK_SPAN + round_trip;
            let last = std::mem::take(&mut self.current);
            self.previous = if now < self.span_ends + span { last } else { Default::default() };
            self.span_ends = now + span;
        }
    }

    #[inline]
    pub(super) fn note_grant(&mut self, cost: Wide, round_trip: Span, now: Instant) {
        self.move_on(round_trip, now);
        self.current = (self.current.0.plus(cost), self.current.1 + 1);
    }

    /// The store has given stock, and `held` is now at hand.
    pub(super) fn note_delivery(&mut self, held: Wide, round_trip: Span) {
        self.low_mark = if is_far(round_trip) { held } else { held.map(|tokens| tokens / 2) };
    }

    pub(super) fn is_held(&self) -> bool {
        !self.low_mark.is_zero()
    }

    /// Stock that goes back is not asked for again by itself.
    pub(super) fn forget_delivery(&mut self) {
        self.low_mark = Wide::zero();
    }

    #[inline]
    pub(super) fn is_low(&self, held: Wide) -> bool {
        !self.low_mark.minus(held).is_zero()
    }

    /// What to ask for on top of what is `held`.
    pub(super) fn wanted(
        &mut self,
        rule: &AnyRule,
        held: Wide,
        has_waiters: bool,
        round_trip: Span,
        now: Instant,
    ) -> Option<Spare> {
        self.move_on(round_trip, now);
        let (tokens, calls) = std::cmp::max_by_key(self.previous, self.current, |span| span.1);
        if calls < FEWEST_CALLS {
            return None;
        }
        let cost = tokens.map(|tokens| tokens.div_ceil(calls));
        // What is held has to last until the answer, and that until the next one.
        let span = STOCK_SPAN + round_trip.times(2);
        let calls_of = |member: usize| {
            let refill = (rule.spec(member).speed() * span.0 as f64) as u64;
            let demand = tokens[member] as f64 * span.0 as f64 / (STOCK_SPAN + round_trip).0 as f64;
            let most = refill.min((demand * HEADROOM) as u64);
            most.saturating_sub(held[member]).checked_div(cost[member])
        };
        let calls = (0..Wide::MEMBERS).filter_map(calls_of).min().filter(|&calls| calls > 0)?;
        Some(Spare { cost, calls, waits: has_waiters && is_far(round_trip) })
    }
}
