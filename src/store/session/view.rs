//! What a process last heard of a stored limit. It gives hints and refusals, and never a grant.

use super::NEWS_DELAY;
use crate::algorithm::rule::Rule;
use crate::cost::Tokens;
use crate::limit::{Change, Demand, Limit};
use crate::queue::Totals;
use crate::scheduler::forecast;
use crate::store::protocol::{AnyRule, Claim, Known, Record, Wide, used};
use crate::time::{Instant, Span};

/// Arguments and results are on this process's clock, and the record is on the store's.
#[derive(Debug)]
pub(crate) struct View {
    /// This process's configuration is first in it.
    pub(super) record: Record,
    /// The store's clock in the answer.
    pub(super) clock: Instant,
    /// When the answer came, if any has.
    pub(super) received: Option<Instant>,
    /// The limit with this process's changes that the store has not confirmed.
    changed: Option<Box<Limit<AnyRule>>>,
}

impl View {
    pub(crate) fn new(record: Record, clock: Instant, received: Option<Instant>) -> Self {
        Self { record, clock, received, changed: None }
    }

    /// A limit that is on this process's clock.
    pub(super) fn of_local(limit: &Limit<AnyRule>, now: Instant) -> Self {
        Self::new(Record::of(limit.clone()), now, Some(now))
    }

    #[inline]
    pub(super) fn limit(&self) -> &Limit<AnyRule> {
        self.changed.as_deref().unwrap_or_else(|| self.record.limit())
    }

    #[inline]
    pub(super) fn is_current(&self, now: Instant) -> bool {
        self.received.is_some_and(|received| now < received + NEWS_DELAY)
    }

    /// The answer is taken to have come in no time. That errs towards a later turn.
    pub(super) fn to_local(&self, time: Instant) -> Instant {
        match time {
            Instant::NEVER => time,
            _ => self.received.unwrap_or_default() + (time - self.clock) - (self.clock - time),
        }
    }

    /// The limit's own time, which stands still if the store's clock has stepped back.
    fn present(&self, now: Instant) -> Instant {
        self.record.seen.max(self.clock + (now - self.received.unwrap_or_default()))
    }

    /// The time of the next turn that the store could give.
    pub(super) fn cursor(&self, now: Instant) -> Instant {
        self.present(now).max(self.record.cursor)
    }

    pub(super) fn apply(&mut self, change: Change<Wide>, now: Instant) {
        let cursor = self.cursor(now);
        let limit = self.changed.get_or_insert_with(|| self.record.limit().clone().into());
        limit.apply(change, cursor);
    }

    /// Goes over to `rule` from earlier configurations, and forgets the changes that were applied.
    pub(super) fn reload(&mut self, earlier: &[(AnyRule, Span)], rule: &AnyRule, now: Instant) {
        self.record.turn_to(earlier, rule, self.present(now));
        self.record.extend_life();
        self.changed = None;
    }

    pub(super) fn known(&self, now: Instant) -> Known {
        let Record { born, seen, expires, ref overrides, .. } = self.record;
        let limit = self.record.limit();
        Known {
            born,
            seen,
            expires,
            granted: limit.granted,
            used: used(limit, self.cursor(now)),
            paused_until: limit.paused_until(),
            overrides: overrides.clone(),
            restored: self.record.restored.clone(),
        }
    }

    pub(super) fn claim_of(&self, client: u64) -> Option<&Claim> {
        self.record.claims.iter().find(|claim| claim.client == client)
    }

    /// What other processes than `client` are waiting for.
    fn claims_beside(&self, client: u64) -> impl Iterator<Item = &Demand<Wide>> {
        self.record.claims.iter().filter(move |it| it.client != client).map(|it| &it.demand)
    }

    pub(super) fn available(&self, client: u64, now: Instant) -> Wide {
        let present = self.present(now);
        if self.record.cursor > present {
            return Wide::zero();
        }
        let available = self.limit().available(present);
        self.claims_beside(client).fold(available, |available, claim| available.minus(claim.cost))
    }

    /// The turn of `cost` behind other processes' claims and the costs `ahead`, grant by grant.
    pub(super) fn turn(
        &self,
        client: u64,
        ahead: impl Iterator<Item = Wide>,
        cost: Wide,
        now: Instant,
    ) -> Instant {
        let mut limit = std::borrow::Cow::Borrowed(self.limit());
        let capacity = limit.rule.capacity();
        let mut time = self.cursor(now);
        for cost in self.claims_beside(client).map(|claim| claim.cost).chain(ahead) {
            time = limit.turn(cost.least(capacity), time);
            if time == Instant::NEVER {
                return time;
            }
            limit.to_mut().take_turn(cost, time, time);
        }
        self.local_turn(limit.turn(cost.least(capacity), time), now)
    }

    /// As [`turn`](Self::turn), but from sums, and so perhaps later.
    pub(super) fn latest(
        &self,
        client: u64,
        ahead: Totals<Wide>,
        cost: Wide,
        now: Instant,
    ) -> Instant {
        let demand = self.claims_beside(client).fold(ahead.demand, |sum, claim| sum.and(claim));
        let cost = cost.least(self.limit().rule.capacity());
        let turn =
            forecast::latest(self.limit(), &Totals { demand, ..ahead }, cost, self.cursor(now));
        self.local_turn(turn, now)
    }

    fn local_turn(&self, turn: Instant, now: Instant) -> Instant {
        if turn <= self.present(now) { now } else { self.to_local(turn) }
    }
}
