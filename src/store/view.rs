//! What a process last heard from the store about one limit.

use super::any_rule::Wide;
use super::message::Known;
use super::record::{Claim, Record};
use crate::Priority;
use crate::cost::Tokens;
use crate::queue::Totals;
use crate::scheduler::latest;
use crate::time::{Instant, Span};

/// The longest that news may take to reach a process. A view is believed for this long.
pub(super) const NEWS_DELAY: Span = Span::millis(50);

#[derive(Debug)]
pub(super) struct View {
    pub(super) record: Record,
    /// When it arrived, on this process's clock.
    pub(super) received: Instant,
    /// The store's clock when it was sent.
    pub(super) clock: Instant,
}

impl View {
    pub(super) fn is_current(&self, now: Instant) -> bool {
        now - self.received < NEWS_DELAY
    }

    pub(super) fn known(&self) -> Known {
        let Record { born, revision, expires, .. } = self.record;
        Known { born, revision, expires }
    }

    /// An instant of the store's on this process's clock. It is late by the answer's way here, so a
    /// turn is never taken early.
    pub(super) fn to_local(&self, time: Instant) -> Instant {
        let seen = self.record.seen;
        match time {
            Instant::NEVER => time,
            _ => self.received + (time - seen).in_nanos() - (seen - time).in_nanos(),
        }
    }

    pub(super) fn to_store(&self, time: Instant) -> Instant {
        self.record.seen + (time - self.received).in_micros() - (self.received - time).in_micros()
    }

    pub(super) fn claim(&self, client: u64, priority: Priority) -> Option<&Claim> {
        self.record.claims.iter().find(|claim| (claim.client, claim.priority) == (client, priority))
    }

    /// What the limit would grant at `now` to a process that has not waited.
    pub(super) fn available(&self, client: u64, now: Instant) -> Wide {
        let (record, now) = (&self.record, self.to_store(now));
        let others = record.claims.iter().filter(|claim| claim.client != client);
        let available =
            if record.cursor > now { Wide::zero() } else { record.limit.available(now) };
        others.fold(available, |left, claim| left.minus(claim.cost))
    }

    /// When `cost` will fit, on this process's clock, behind our own waiters `ahead` and the other
    /// processes' claims of at least this `priority`.
    pub(super) fn turn(
        &self,
        client: u64,
        priority: Priority,
        mut ahead: Totals<Wide>,
        cost: Wide,
        now: Instant,
    ) -> Instant {
        let Record { limit, claims, cursor, specs, .. } = &self.record;
        for claim in
            claims.iter().filter(|claim| claim.client != client && claim.priority >= priority)
        {
            ahead.cost = ahead.cost.plus(claim.cost);
        }
        let from = self.to_store(now).max(*cursor);
        let leaves_nothing_unused = specs.members == 1 && ahead.largest.greatest(cost)[0] == 1;
        let turn = match ahead.cost.is_zero() {
            true => limit.turn(cost, from),
            false if leaves_nothing_unused => limit.earliest(ahead.cost, 0.0, cost, from),
            false => latest(limit, &ahead, cost, from),
        };
        if turn == self.to_store(now) { now } else { self.to_local(turn) }
    }
}
