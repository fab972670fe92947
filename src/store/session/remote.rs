//! A stored limit as a scheduler's supply.

use std::sync::Arc;

use super::NEWS_DELAY;
use super::outbox::Outbox;
use super::stock::Stock;
use super::trips::Trips;
use super::turns::{Turn, Turns};
use super::view::View;
use crate::algorithm::rule::{self, Rule};
use crate::algorithm::spec::{Kind, Spec};
use crate::cost::Tokens;
use crate::limit::pace::{Pace, Refused};
use crate::limit::{Change, Limit};
use crate::permit::{Grant, Issuer, Serial};
use crate::queue::{Ticket, Totals, WaitQueue};
use crate::scheduler::forecast::SHORT_LINE;
use crate::scheduler::line::Line;
use crate::scheduler::supply::{Holds, Supply};
use crate::store::link::Tie;
use crate::store::protocol::{AnyRule, Wide};
use crate::time::{Instant, Span};
use crate::{AcquireError, Cause, Cost, StoreErrorKind};

/// These mark the grants that the store knows nothing of, whose time is on this process's clock.
const FALLBACK_LIFE: u32 = u32::MAX;
const FREE_LIFE: u32 = u32::MAX - 1;

#[derive(Debug)]
pub(crate) struct Remote<C> {
    pub(super) tie: Arc<Tie<C>>,
    /// Tells this process's requests for the limit from all others.
    pub(super) id: u64,
    /// Which node of a cluster holds the limit.
    pub(super) node: usize,
    /// Whether it was woken soon after it had gone to rest.
    pub(super) is_regular: bool,
    pub(super) source: Source,
    pub(super) view: View,
    pub(super) turns: Turns,
    pub(super) stock: Stock,
    pub(super) outbox: Outbox,
    pub(super) trips: Trips,
    pub(super) pace: Option<Pace>,
    /// It outlasts an outage, so that a store which keeps failing does not keep filling it.
    pub(super) fallback: Option<Box<Limit<AnyRule>>>,
}

/// Who decides.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    Store,
    /// The store is down with this failure.
    Fallback(StoreErrorKind),
    /// The key is too long for a store.
    Nobody,
}

impl<C: Cost> Remote<C> {
    pub(crate) fn new(tie: &Arc<Tie<C>>, issuer: Issuer, view: View, is_storable: bool) -> Self {
        Self {
            tie: Arc::clone(tie),
            id: tie.id ^ u64::from(issuer.0),
            node: 0,
            is_regular: false,
            source: if is_storable { Source::Store } else { Source::Nobody },
            view,
            turns: Turns::default(),
            stock: Stock::default(),
            outbox: Outbox::default(),
            trips: Trips::default(),
            pace: None,
            fallback: None,
        }
    }

    #[inline]
    pub(super) fn round_trip(&self) -> Span {
        self.tie.health(self.node).round_trip()
    }

    #[inline]
    fn active_fallback(&self) -> Option<&Limit<AnyRule>> {
        self.fallback.as_deref().filter(|_| self.is_fallback())
    }

    #[inline]
    pub(super) fn rule(&self) -> &AnyRule {
        &self.active_fallback().unwrap_or_else(|| self.view.limit()).rule
    }

    /// Goes over to the fallback or back, as the store's health has it. Says whether it did.
    #[inline]
    pub(super) fn follow_health(&mut self, now: Instant) -> bool {
        let Some(rule) = &self.tie.fallback else { return false };
        let source = self.tie.health(self.node).outage().map_or(Source::Store, Source::Fallback);
        if self.source == source || self.source == Source::Nobody {
            return false;
        }
        if self.source == Source::Store {
            let known_turn = self.view.turn(self.id, [].into_iter(), C::ones().widen(), now);
            let new = || Limit::new(**rule, FALLBACK_LIFE).into();
            self.fallback.get_or_insert_with(new).pause(known_turn, now);
        }
        self.source = source;
        true
    }

    /// When the pace lets a request go that is behind others of this weight in all.
    #[inline]
    pub(super) fn paced(&self, weight_ahead: f64, now: Instant) -> Instant {
        self.pace(now).map_or(now, |pace| pace.turn(weight_ahead, now))
    }

    pub(super) fn post(&mut self, change: Change<Wide>, now: Instant) {
        self.view.apply(change, now);
        self.outbox.push(self.tie.next_number(), change, now);
    }

    /// Gives turns back to the store, from the first on, for as long as they are to go.
    #[inline]
    pub(super) fn give_back(&mut self, goes: impl Fn(&Turn) -> bool, now: Instant) {
        while let Some(turn) = self.turns.pop_if(&goes) {
            if self.turns.total().is_zero() {
                self.stock.forget_delivery();
            }
            self.post(turn.refund(), now);
        }
    }

    /// Whether the view, with this process's own changes, allows no call at all.
    pub(super) fn is_shut(&self, now: Instant) -> bool {
        let limit = self.view.limit();
        let cursor = self.view.cursor(now);
        limit.paused_until() > cursor || limit.counts().iter().any(|it| it.left_at(cursor) < 0)
    }

    /// A time by which `cost` has had its turn behind the first waiters of `queue`, who come to `ahead`.
    fn turn_behind(
        &self,
        line: Option<(&WaitQueue<C>, Totals<C>)>,
        cost: C,
        now: Instant,
    ) -> Instant {
        let cost = cost.widen();
        let ahead = line.map_or_else(Totals::none, |(_, ahead)| ahead.widen());
        let paced = self.pace(now).map_or(now, |pace| pace.latest(ahead.demand.weight, now));
        let fallback = self.active_fallback().map(|limit| View::of_local(limit, now));
        let view = fallback.as_ref().unwrap_or(&self.view);
        let mut held = if fallback.is_some() { Wide::zero() } else { self.turns.total() };
        let total = ahead.demand.cost.plus(cost);
        let turn = if total.minus(held).is_zero() {
            self.turns.due(total)
        } else if ahead.demand.calls == 0 {
            view.turn(self.id, [].into_iter(), cost.minus(held), now)
        } else if ahead.demand.calls as usize <= SHORT_LINE {
            let waiters = line.iter().flat_map(|(queue, _)| queue.in_order());
            let costs = waiters.take(ahead.demand.calls as usize).map(|it| it.1.cost.widen());
            view.turn(self.id, costs.skip_while(|&cost| covers(&mut held, cost)), cost, now)
        } else {
            view.latest(self.id, ahead, cost, now)
        };
        turn.max(paced)
    }
}

/// Takes `cost` off what is `held`, if that covers it.
pub(super) fn covers(held: &mut Wide, cost: Wide) -> bool {
    let is_covered = cost.minus(*held).is_zero();
    *held = if is_covered { held.minus(cost) } else { Wide::zero() };
    is_covered
}

/// Whether a change may forbid what the store has granted already.
pub(super) fn is_restrictive(change: &Change<Wide>) -> bool {
    !matches!(change, Change::Settle { .. } | Change::Resume)
}

impl<C: Cost> Supply for Remote<C> {
    type Cost = C;

    fn spec(&self, member: usize) -> Spec {
        self.rule().spec(member)
    }

    fn configured(&self, member: usize) -> Spec {
        self.view.limit().configured().spec(member)
    }

    fn capacity(&self) -> C {
        C::narrow(self.rule().capacity())
    }

    fn weight(&self, cost: C) -> f64 {
        rule::weight(self.rule(), cost.widen())
    }

    #[inline]
    fn check(&self, cost: C, now: Instant) -> Result<(), AcquireError> {
        let within_stored = || cost.within(C::narrow(self.view.limit().rule.capacity()));
        match self.source {
            Source::Store => within_stored().or_else(|error| {
                // Another process may have raised the capacity. With a claim, this one keeps asking.
                let is_known = self.view.is_current(now) || self.view.claim_of(self.id).is_some();
                if is_known { Err(error) } else { Ok(()) }
            }),
            Source::Fallback(_) if cost.within(self.capacity()).is_ok() => Ok(()),
            Source::Fallback(kind) => within_stored().and(Err(AcquireError::Store { kind })),
            Source::Nobody => Err(AcquireError::KeyTooLong),
        }
    }

    #[inline]
    fn take_at_once(&mut self, cost: C, now: Instant) -> Option<Grant<C>> {
        (self.turn(cost, now) <= now).then(|| self.take_turn(cost, now, now))
    }

    #[inline]
    fn turn(&self, cost: C, now: Instant) -> Instant {
        let turn = match self.active_fallback() {
            Some(fallback) => fallback.turn(cost.widen(), now),
            None => self.turns.due(cost.widen()),
        };
        turn.max(self.paced(0.0, now))
    }

    #[inline]
    fn take_turn(&mut self, cost: C, due: Instant, now: Instant) -> Grant<C> {
        if self.pace.is_some() {
            let weight = self.weight(cost);
            Pace::take(&mut self.pace, weight, due);
        }
        if let (Source::Fallback(_), Some(fallback)) = (self.source, &mut self.fallback) {
            return fallback.take_turn(cost.widen(), due, now).map(C::narrow);
        }
        let grant = self.turns.take(cost.widen());
        self.stock.note_grant(grant.cost, self.round_trip(), now);
        // Two calls that shared a leaky bucket's turn would go at once.
        if (0..C::MEMBERS).any(|member| self.spec(member).kind == Kind::LeakyBucket) {
            self.give_back(|turn| turn.left != turn.grant.cost, now);
        }
        grant.map(C::narrow)
    }

    fn free_grant(&self, now: Instant) -> Grant<C> {
        Grant { cost: C::zero(), time: now, serial: Serial::start_of(FREE_LIFE) }
    }

    fn answer_time(&self, cost: C, now: Instant) -> Option<Span> {
        // A turn that is due tells nothing: a newcomer is ahead, and may need it.
        let is_known = self.source != Source::Store
            || (now + Span(1)..Instant::NEVER).contains(&self.turn(cost, now))
            || (self.view.is_current(now) && self.turn_behind(None, cost, now) > now);
        (!is_known).then(|| NEWS_DELAY + self.round_trip().times(2))
    }

    fn time_of(&self, grant: &Grant<C>) -> Instant {
        if grant.serial.life() >= FREE_LIFE { grant.time } else { self.view.to_local(grant.time) }
    }

    fn grant_life(&self) -> Span {
        NEWS_DELAY + self.round_trip()
    }

    fn apply(&mut self, change: Change<C>, now: Instant) {
        let mut change = change.widen();
        if let (Change::Settle { grant, actual }, Some(pace)) = (change, &mut self.pace) {
            let weight = |cost| rule::weight(&self.view.limit().rule, cost);
            pace.settle(weight(actual) - weight(grant.cost));
        }
        match (change, &mut self.fallback) {
            (Change::Reset, _) => {
                self.pace = None;
                self.fallback =
                    self.active_fallback().map(|it| Limit::new(it.rule, FALLBACK_LIFE).into());
            }
            (Change::Set { .. }, _) | (_, None) => {}
            (_, Some(fallback)) => fallback.apply(change, now),
        }
        match &mut change {
            _ if self.source == Source::Nobody => return,
            Change::Settle { grant, .. } if grant.serial.life() == FALLBACK_LIFE => return,
            Change::Count { after, .. } => _ = after.take_if(|it| it.life() == FALLBACK_LIFE),
            _ => {}
        }
        self.post(change, now);
        // Most counts leave room for the turns that waiters hold, and every answer brings one.
        let spares_turns = matches!(change, Change::Count { .. }) && !self.stock.is_held();
        if is_restrictive(&change) && (!spares_turns || self.is_shut(now)) {
            self.give_back(|_| true, now);
        }
        let is_debt = matches!(change, Change::Settle { grant, actual } if !actual.minus(grant.cost).is_zero());
        if is_debt
            && self.stock.is_held()
            && C::ones().within(C::narrow(self.view.available(self.id, now))).is_err()
        {
            self.give_back(|_| true, now);
        }
        self.follow_rule();
    }

    fn slow_down(&mut self, call: Refused, now: Instant) {
        let ceiling = self.view.limit().rule.spec(0).speed();
        Pace::refused(&mut self.pace, ceiling, call, now);
    }

    fn available(&self, now: Instant) -> C {
        let available = match self.active_fallback() {
            _ if self.paced(0.0, now) > now || self.source == Source::Nobody => Wide::zero(),
            Some(fallback) => fallback.available(now),
            None if self.trips.failure.is_some() => Wide::zero(),
            None => self.view.available(self.id, now).plus(self.turns.available(now)),
        };
        C::narrow(available).least(self.capacity())
    }

    #[inline]
    fn pace(&self, now: Instant) -> Option<&Pace> {
        self.pace.as_ref().filter(|pace| !pace.is_forgotten(now))
    }

    fn holds(&self, now: Instant) -> Holds {
        let holds = match self.active_fallback() {
            Some(fallback) => fallback.holds(now),
            None => self.view.limit().holds(self.view.cursor(now)),
        };
        let paced = self.paced(0.0, now) - now;
        holds.map(|(cause, span)| (cause, if cause == Cause::Pace { paced } else { span }))
    }

    #[cfg(feature = "tracing")]
    fn name(&self) -> Option<&str> {
        str::from_utf8(&self.tie.name).ok()
    }

    #[inline]
    fn is_fallback(&self) -> bool {
        matches!(self.source, Source::Fallback(_))
    }

    fn turn_at_back(
        &self,
        queue: Option<&WaitQueue<C>>,
        cost: C,
        now: Instant,
    ) -> Result<Instant, AcquireError> {
        if let (Source::Store, Some(kind)) = (self.source, self.trips.failure) {
            return Err(AcquireError::Store { kind });
        }
        cost.within(self.capacity())?;
        Ok(self.turn_behind(queue.map(|queue| (queue, queue.totals())), cost, now))
    }

    fn turn_of(&self, queue: &WaitQueue<C>, ticket: Ticket, now: Instant) -> Instant {
        let waiter = queue.get(ticket).expect("only someone in line has a turn");
        self.turn_behind(Some((queue, queue.ahead_of(ticket, waiter.weight))), waiter.cost, now)
    }

    /// The store's thread serves the turns. A waiter keeps its own deadline, so that nothing which
    /// holds up that thread can strand it.
    fn set_alarm(&self, line: &mut Line<C>, ticket: Ticket, _: Instant) -> Instant {
        let deadline = line.queue.get(ticket).expect("only someone in line sets an alarm").deadline;
        line.queue.update(ticket, |waiter| waiter.alarm = deadline);
        deadline
    }
}

impl<C: Cost> Remote<C> {
    /// Keeps the pace under the rate that is now in force.
    pub(super) fn follow_rule(&mut self) {
        if let Some(pace) = &mut self.pace {
            pace.ceiling = self.view.limit().rule.spec(0).speed();
        }
    }
}
