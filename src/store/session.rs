//! One process's side of one stored limit: its line, and the turns that it holds. No clock, no lock
//! and no I/O. `trips.rs` has the round trips, and `calls.rs` what callers ask of it.

use std::sync::Arc;

use super::any_rule::{AnyRule, Specs, Wide};
use super::message::{Offer, Statement};
use super::outbox::Outbox;
use super::turns::Turns;
use super::view::View;
use crate::algorithm::rule::Rule;
use crate::cost::Tokens;
use crate::limit::Limit;
use crate::limit::pace::Pace;
use crate::notifier::Notifier;
use crate::permit::{Issuer, Outcome};
use crate::queue::{Ticket, Totals, WaitQueue};
use crate::scheduler::MAX_BACKDATING;
use crate::scheduler::latest;
use crate::sync::Mutex;
use crate::time::{Instant, Span};
use crate::{AcquireError, Priority, Stats, StoreErrorKind};

/// What all sessions of one limiter have in common.
#[derive(Debug)]
pub(super) struct Common {
    pub(super) fallback: Option<Specs>,
    pub(super) max_waiters: usize,
    pub(super) timeout: Span,
    pub(super) stats: Mutex<Stats<Wide>>,
}

#[derive(Debug)]
pub(super) struct Session {
    pub(super) common: Arc<Common>,
    /// Its name in the store's claims.
    pub(super) id: u64,
    pub(super) issuer: Issuer,
    pub(super) now: Instant,

    /// The settings that this process wants, and those in force, which another may have stated.
    pub(super) statement: Statement,
    pub(super) specs: Specs,
    pub(super) rule: AnyRule,
    pub(super) pace: Option<Pace>,
    pub(super) is_closed: bool,
    /// Permits from before this have to be renewed.
    pub(super) spendable_from: Instant,

    pub(super) queue: WaitQueue<Wide>,
    /// How many are in line for a turn. Only they have an alarm.
    pub(super) waiting: usize,
    /// Those in line for whom the store has not answered yet. Until it has, they do not time out.
    pub(super) newcomers: Vec<Newcomer>,
    pub(super) turns: [Turns; 3],

    pub(super) outbox: Outbox,
    pub(super) view: Option<Box<View>>,
    pub(super) trip: Option<Trip>,
    /// Whether to make a round trip even if nobody waits and the outbox is empty.
    pub(super) must_ask: bool,
    /// Whether the current caller will send the request that it has caused.
    pub(super) is_sent_by_caller: bool,
    /// Whether a waiter has left, so that our claim may be for too much.
    pub(super) has_stale_claim: bool,
    /// Whether the last offers were refused as one.
    pub(super) must_not_merge: bool,
    /// Those who wait for the end of the next round trip.
    pub(super) observers: Vec<Arc<Notifier>>,
    /// How the last round trip failed, and when to try again unasked.
    pub(super) failure: Option<(StoreErrorKind, Instant)>,
    /// It is made at the first outage, and is in force only while the store is down.
    pub(super) fallback: Option<Box<Limit<AnyRule>>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Newcomer {
    pub(super) ticket: Ticket,
    pub(super) joined: Instant,
    pub(super) deadline: Instant,
    pub(super) fail_fast: bool,
}

/// The round trip that is under way.
#[derive(Debug)]
pub(super) struct Trip {
    pub(super) sent: Instant,
    pub(super) offers: Vec<(Ticket, Offer)>,
    /// Whether they were sent as one.
    pub(super) is_merged: bool,
    /// How many newcomers there were, and the last change that it carries.
    pub(super) newcomers: usize,
    pub(super) last_change: u64,
    pub(super) stated_at: Instant,
    /// Whether `must_ask` was set, so that it may carry news even without changes.
    pub(super) was_asked_for: bool,
    pub(super) observers: Vec<Arc<Notifier>>,
}

impl Newcomer {
    pub(super) fn waits(&self) -> bool {
        self.deadline > self.joined
    }
}

impl Session {
    pub(super) fn new(
        common: Arc<Common>,
        issuer: Issuer,
        specs: Specs,
        stated_at: Instant,
    ) -> Self {
        Self {
            common,
            id: Issuer::random().0 >> 12,
            issuer,
            now: Instant::ORIGIN,
            statement: Statement::of(&specs, stated_at),
            specs,
            rule: specs.rule(),
            pace: None,
            is_closed: false,
            spendable_from: Instant::ORIGIN,
            queue: WaitQueue::new(),
            waiting: 0,
            newcomers: Vec::new(),
            turns: Default::default(),
            outbox: Outbox::default(),
            view: None,
            trip: None,
            must_ask: false,
            is_sent_by_caller: false,
            has_stale_claim: false,
            must_not_merge: false,
            observers: Vec::new(),
            failure: None,
            fallback: None,
        }
    }

    /// The fallback, if it is in force.
    pub(super) fn active_fallback(&self) -> Option<&Limit<AnyRule>> {
        self.fallback.as_deref().filter(|_| self.failure.is_some_and(|(kind, _)| is_outage(kind)))
    }

    /// Permits of the fallback are settled with it, and not with the store.
    pub(super) fn fallback_issuer(&self) -> Issuer {
        Issuer(!self.issuer.0)
    }

    /// The learned pace, unless it is forgotten by `now`.
    pub(super) fn pace(&self, now: Instant) -> Option<&Pace> {
        self.pace.as_ref().filter(|pace| !pace.is_forgotten(now))
    }

    /// When a request is due by the learned pace, behind others of this weight.
    pub(super) fn paced(&self, weight_ahead: f64) -> Instant {
        self.pace(self.now).map_or(self.now, |pace| pace.turn(weight_ahead, self.now))
    }

    /// Who is served next and when, among those whose tokens are at hand.
    pub(super) fn next_turn(&self) -> Option<(Ticket, Instant)> {
        if let Some(fallback) = self.active_fallback() {
            let (ticket, head) = self.queue.head()?;
            return Some((ticket, fallback.turn(head.cost, self.now).max(self.paced(0.0))));
        }
        let first = |priority: Priority| {
            let (ticket, waiter) = self.queue.iter(priority).next()?;
            let due = self.turns[priority as usize].due(waiter.cost).max(self.paced(0.0));
            (due < Instant::NEVER).then_some((ticket, due, waiter.weight))
        };
        let firsts = [Priority::Low, Priority::Normal, Priority::High].map(first);
        let soonest = firsts.iter().flatten().map(|first| first.1).min()?;
        let next = self.queue.shares.next(|it| {
            firsts[it as usize].filter(|first| first.1 == soonest).map(|first| first.2)
        })?;
        firsts[next as usize].map(|(ticket, due, _)| (ticket, due))
    }

    /// Brings the session up to `now`. Turns that nobody took go back to the store.
    pub(super) fn advance(&mut self, now: Instant) {
        self.now = self.now.max(now);
        self.give_back_turns(self.now);
        self.serve();
    }

    pub(super) fn give_back_turns(&mut self, lapsed_by: Instant) {
        for turns in &mut self.turns {
            while let Some(turn) = turns.pop_lapsed(lapsed_by) {
                self.outbox.settle(&turn.grant, turn.grant.cost.minus(turn.left), self.now);
            }
        }
    }

    /// Serves all who are due, and then times out those whose deadline has passed.
    pub(super) fn serve(&mut self) {
        loop {
            if let Some((ticket, _)) = self.next_turn().filter(|&(_, turn)| turn <= self.now) {
                let waiter = self.queue.get(ticket).expect("it is in line");
                let (cost, weight, joined) = (waiter.cost, waiter.weight, waiter.joined);
                // As in a local line, a late wake-up loses none of the rate.
                let due = joined.max(self.now - MAX_BACKDATING);
                let permit = match self.active_fallback().map(|fallback| fallback.turn(cost, due)) {
                    Some(turn) => {
                        let fallback = self.fallback.as_mut().expect("it is in force");
                        let grant = fallback.take_turn(cost, turn.min(self.now), self.now);
                        self.fallback_issuer().permit(grant)
                    }
                    None => self.issuer.permit(self.turns[ticket.priority as usize].take(cost)),
                };
                Pace::take(&mut self.pace, weight, due);
                self.finish(ticket, Ok(permit));
            } else if let Some((_, ticket)) = self.queue.deadline_by(self.now) {
                self.finish(ticket, Err(AcquireError::TimedOut));
            } else {
                return;
            }
        }
    }

    pub(super) fn finish(&mut self, ticket: Ticket, outcome: Outcome<Wide>) {
        self.note_leaving(ticket, outcome.is_err());
        let mut stats = self.common.stats.lock();
        match &outcome {
            Ok(permit) => stats.grant(permit.cost()),
            Err(error) => stats.timeouts += u64::from(*error == AcquireError::TimedOut),
        }
        self.queue.finish(ticket, outcome);
    }

    /// Counts the time that a waiter has spent in line.
    pub(super) fn note_leaving(&mut self, ticket: Ticket, gives_up: bool) {
        let waiter = self.queue.get(ticket).expect("it is in line");
        if waiter.alarm > Instant::ORIGIN {
            self.waiting -= 1;
            self.common.stats.lock().leave_line(self.now - waiter.joined);
        }
        self.has_stale_claim |= gives_up && waiter.cost != self.queue.totals().smallest;
    }

    /// Refuses each waiter whose cost fails `check`.
    pub(super) fn refuse_waiters(&mut self, check: impl Fn(Wide) -> Result<(), AcquireError>) {
        while let Some((ticket, error)) = self.queue.find_refused(&check) {
            self.finish(ticket, Err(error));
        }
    }

    /// Decides whether a newcomer that was not granted goes on waiting.
    pub(super) fn admit(&mut self, newcomer: Newcomer) {
        let Newcomer { ticket, deadline, fail_fast, .. } = newcomer;
        let Some(waiter) = self.queue.get(ticket) else { return };
        let turn = || {
            self.predict(ticket.priority, self.queue.ahead_of(ticket, waiter.weight), waiter.cost)
        };
        let refusal = match fail_fast.then(turn) {
            Some(turn) if turn > deadline || turn == Instant::NEVER || !newcomer.waits() => {
                Some(AcquireError::not_before(turn.max(self.now + Span::micros(1)), self.now))
            }
            _ if self.waiting >= self.common.max_waiters => Some(AcquireError::QueueFull),
            _ => (deadline <= self.now).then_some(AcquireError::TimedOut),
        };
        if let Some(refusal) = refusal {
            return self.finish(ticket, Err(refusal));
        }
        self.waiting += 1;
        self.common.stats.lock().waited += 1;
        self.queue.update(ticket, |waiter| (waiter.deadline, waiter.alarm) = (deadline, deadline));
    }

    /// When `cost` will have its turn behind our waiters `ahead`, as far as is known.
    pub(super) fn predict(
        &self,
        priority: Priority,
        mut ahead: Totals<Wide>,
        cost: Wide,
    ) -> Instant {
        let (paced, own_turns) = (self.paced(ahead.weight), &self.turns[priority as usize]);
        let turn = match (self.active_fallback(), &self.view) {
            (Some(fallback), _) if ahead.cost.is_zero() => fallback.turn(cost, self.now),
            (Some(fallback), _) => latest(fallback, &ahead, cost, self.now),
            (None, _) if own_turns.due(ahead.cost.plus(cost)) < Instant::NEVER => {
                own_turns.due(ahead.cost.plus(cost))
            }
            (None, Some(view)) => {
                ahead.cost =
                    self.turns.iter().fold(ahead.cost, |left, turns| left.minus(turns.total()));
                view.turn(self.id, priority, ahead, cost, self.now)
            }
            (None, None) => self.now,
        };
        turn.max(paced)
    }

    /// Runs under these settings from now on. Waiters that no longer fit are refused.
    pub(super) fn set_specs(&mut self, specs: Specs) {
        (self.specs, self.rule) = (specs, specs.rule());
        if let Some(pace) = &mut self.pace {
            pace.ceiling = self.rule.spec(0).speed();
        }
        let capacity = self.rule.capacity();
        self.refuse_waiters(|cost| cost.within(capacity));
    }
}

/// Whether a failure is one that passes, so that the fallback takes over and changes are kept.
pub(super) fn is_outage(kind: StoreErrorKind) -> bool {
    !matches!(kind, StoreErrorKind::Format | StoreErrorKind::OtherAlgorithm)
}
