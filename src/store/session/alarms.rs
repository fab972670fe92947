//! When a session next has something to do with no caller's help.

use super::{NEWS_DELAY, Session};
use crate::algorithm::rule;
use crate::cost::Tokens;
use crate::scheduler::Schedule;
use crate::scheduler::supply::Supply;
use crate::store::protocol::LEAD;
use crate::time::{Instant, Span};
use crate::{Cost, Priority};

/// After a failure, the store is asked again this much later unless a caller needs it sooner.
const RETRY: Span = Span::millis(250);

impl<C: Cost> Session<C> {
    /// When the next round trip is due.
    #[inline]
    pub(crate) fn next_trip(&self) -> Instant {
        let remote = &self.limit;
        let trips = &remote.trips;
        let has_news = trips.must_write || !remote.outbox.is_empty();
        match trips.failure {
            _ if trips.under_way.is_some() => Instant::NEVER,
            _ if self.newcomers() > 0 || !trips.observers.is_empty() => self.now,
            Some(_)
                if has_news
                    || trips.is_probing
                    || (self.has_waiters() && !remote.is_fallback()) =>
            {
                trips.ended.unwrap_or_default() + RETRY
            }
            None if has_news => self.now,
            Some(_) => Instant::NEVER,
            None if remote.is_fallback() => Instant::NEVER,
            None if remote.stock.is_low(remote.turns.total()) => self.now,
            None => self.next_trip_for_line(),
        }
    }

    #[inline]
    pub(super) fn has_waiters(&self) -> bool {
        self.line.as_ref().is_some_and(|line| line.queue.len() > 0)
    }

    pub(super) fn is_anyone_patient(&self) -> bool {
        self.waiting() > 0
            || self.line.iter().any(|line| line.newcomers.values().any(|it| it.waits))
    }

    #[inline]
    fn next_trip_for_line(&self) -> Instant {
        let remote = &self.limit;
        let held = remote.turns.total();
        let queue = self.line.as_ref().map(|line| &line.queue);
        let short = queue.filter(|it| !it.totals().demand.cost.widen().minus(held).is_zero());
        let received = remote.view.received.unwrap_or_default();
        match (remote.view.claim_of(remote.id), short) {
            (None, None) => Instant::NEVER,
            // It is withdrawn with a delay, since a caller that retries would only renew it.
            (Some(_), None) => received + NEWS_DELAY,
            (None, Some(_)) => {
                remote.paced(rule::weight(remote.rule(), held), self.now) - remote.round_trip()
            }
            (Some(claim), Some(queue)) => {
                let back_at = remote.view.to_local(claim.back_at) - remote.round_trip();
                let is_urgent = |&it: &Priority| it > claim.priority && queue.len_of(it) > 0;
                match remote.trips.claimant.and_then(|ticket| queue.get(ticket)) {
                    _ if Priority::HIGHEST_FIRST.iter().any(is_urgent) => {
                        back_at.min(received + LEAD)
                    }
                    None => {
                        let cost = queue.head().map_or(C::zero(), |head| head.1.cost).widen();
                        let turn = remote.view.turn(remote.id, [].into_iter(), cost, self.now);
                        back_at.min(received + NEWS_DELAY).min(turn - remote.round_trip())
                    }
                    Some(_) => back_at,
                }
            }
        }
    }

    /// When there is next something to do with no caller's help, apart from a round trip.
    #[inline]
    pub(crate) fn next_event(&self) -> Instant {
        let head = self.line.as_ref().and_then(|line| line.queue.head());
        let turn =
            head.map_or(Instant::NEVER, |(_, waiter)| self.limit.turn(waiter.cost, self.now));
        let deadline =
            self.line.as_ref().map_or(Instant::NEVER, |it| it.queue.totals().first_deadline);
        turn.min(deadline).min(self.limit.turns.next_lapse())
    }
}
