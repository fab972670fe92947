//! A session's round trips: when to make one, what it carries, and what follows from the answer.

use super::message::{Answer, Change, Offer, Request, Status};
use super::numbers::LARGEST;
use super::session::{Session, Trip, is_outage};
use super::step::{HORIZON, LEAD};
use super::turns::Turn;
use super::view::{NEWS_DELAY, View};
use crate::algorithm::rule::{self, Rule};
use crate::algorithm::spec::Kind;
use crate::cost::Tokens;
use crate::limit::Limit;
use crate::permit::Grant;
use crate::queue::Ticket;
use crate::time::{Instant, Span};
use crate::{AcquireError, Priority, StoreErrorKind};

/// One round trip offers at most this many waiters of a priority.
const MOST_OFFERS: usize = 256;

/// Waiters that arrived within this span, and that this much of the rate serves, make one claim.
const CLAIM_SPAN: Span = Span::millis(25);

/// A turn that is not used within this of its arrival goes back, since a pause may have begun.
const TURN_LIFE: Span = Span::millis(48);

/// After a failure, the store is asked again this much later unless a caller needs it sooner.
const RETRY: Span = Span::millis(250);

/// An unused session is kept this long. One that knows its limit to be low is kept while that lasts.
const IDLE: Span = Span::secs(60);

impl Session {
    /// When the next round trip is due.
    pub(super) fn next_trip(&self) -> Instant {
        let has_news = self.must_ask || !self.outbox.is_empty();
        let is_needed = !self.newcomers.is_empty() || !self.observers.is_empty();
        match self.failure {
            _ if self.trip.is_some() => Instant::NEVER,
            _ if is_needed => self.now,
            Some((_, retry_at)) if has_news || self.queue.len() > 0 => retry_at,
            Some(_) => Instant::NEVER,
            None if has_news => self.now,
            None => Priority::HIGHEST_FIRST
                .map(|it| self.next_trip_for(it))
                .into_iter()
                .min()
                .expect("there are three"),
        }
    }

    fn next_trip_for(&self, priority: Priority) -> Instant {
        let needs_turns =
            !self.queue.cost_of(priority).minus(self.turns[priority as usize].total()).is_zero();
        let claim =
            self.view.as_ref().and_then(|view| Some((view, view.claim(self.id, priority)?)));
        match claim {
            // It is withdrawn with a delay, since a caller that retries would only renew it.
            Some((view, _)) if !needs_turns => view.received + NEWS_DELAY,
            Some((view, claim)) if self.has_stale_claim => {
                view.to_local(claim.ask_at).min(view.received + NEWS_DELAY)
            }
            Some((view, claim)) => view.to_local(claim.ask_at),
            None if needs_turns => self.paced(self.weight_of_turns()) - LEAD.in_nanos(),
            None => Instant::NEVER,
        }
    }

    fn weight_of_turns(&self) -> f64 {
        self.turns.iter().map(|turns| rule::weight(&self.rule, turns.total())).sum()
    }

    /// When the session next has something to do with no caller's help, apart from a round trip.
    pub(super) fn next_event(&self) -> Instant {
        let lapses = self.turns.iter().map(|turns| turns.next_lapse());
        let turn = self.next_turn().map(|(_, turn)| turn);
        let deadline = self.queue.totals().first_deadline;
        // While changes are unconfirmed it keeps a timer, by which a flush finds it.
        let was_asked_for = self.trip.as_ref().is_some_and(|trip| trip.was_asked_for);
        let unconfirmed =
            (!self.outbox.is_empty() || self.must_ask || was_asked_for).then(|| self.now + RETRY);
        lapses.chain(turn).chain(unconfirmed).fold(deadline, Instant::min)
    }

    /// Starts a round trip, if one is due.
    pub(super) fn request(&mut self) -> Option<Request> {
        if self.next_trip() > self.now {
            return None;
        }
        // While the fallback is in force, a round trip only finds out whether the store is back.
        let offers = if self.active_fallback().is_some() { Vec::new() } else { self.offers() };
        let (merged, changes) = (self.merged(&offers), self.outbox.to_send(self.now));
        let clock = self.view.as_ref().map_or(self.now.in_micros(), |view| {
            view.clock + (self.now - view.received).in_micros()
        });
        let request = Request {
            client: self.id,
            valid_until: clock + self.common.timeout.in_micros(),
            known: self.view.as_ref().map(|view| view.known()).unwrap_or_default(),
            statement: self.statement,
            offers: merged
                .map_or_else(|| offers.iter().map(|&(_, offer)| offer).collect(), |it| vec![it]),
            changes,
        };
        (self.has_stale_claim, self.must_not_merge) = (false, false);
        self.trip = Some(Trip {
            sent: self.now,
            offers,
            is_merged: merged.is_some(),
            newcomers: self.newcomers.len(),
            last_change: request.changes.last().map_or(0, |change| change.0),
            stated_at: self.statement.stated_at,
            was_asked_for: std::mem::take(&mut self.must_ask),
            observers: std::mem::take(&mut self.observers),
        });
        Some(request)
    }

    /// The first waiters of each priority whom no turn covers yet.
    fn offers(&self) -> Vec<(Ticket, Offer)> {
        let (mut offers, horizon) = (Vec::new(), self.now + HORIZON.in_nanos());
        let claim_weight = CLAIM_SPAN.0 as f64 * self.rule.spec(0).speed();
        let in_store =
            |time: Instant| self.view.as_ref().map_or(time.in_micros(), |view| view.to_store(time));
        for priority in Priority::HIGHEST_FIRST {
            let mut covered = self.turns[priority as usize].total();
            let uncovered = self.queue.iter(priority).skip_while(|(_, waiter)| {
                let is_covered = waiter.cost.minus(covered).is_zero();
                covered = covered.minus(waiter.cost);
                is_covered
            });
            let (mut arrival, mut weight, mut weight_ahead) =
                (Instant::ORIGIN, f64::MAX, self.weight_of_turns());
            for (ticket, waiter) in uncovered.take(MOST_OFFERS) {
                if self.paced(weight_ahead) > horizon {
                    break;
                }
                (weight, weight_ahead) = (weight + waiter.weight, weight_ahead + waiter.weight);
                if weight > claim_weight || waiter.joined - arrival > CLAIM_SPAN {
                    (arrival, weight) = (waiter.joined, waiter.weight);
                }
                // An admitted waiter has an alarm. The newcomers are in the order of their tickets.
                let newcomer = || {
                    self.newcomers
                        .binary_search_by_key(&ticket, |it| it.ticket)
                        .map(|at| self.newcomers[at])
                };
                let waits = waiter.alarm > Instant::ORIGIN || newcomer().is_ok_and(|it| it.waits());
                let cost = waiter.cost.least([LARGEST; 4]);
                offers.push((
                    ticket,
                    Offer {
                        priority,
                        waits,
                        arrival: in_store(arrival),
                        weight: waiter.weight,
                        cost,
                    },
                ));
            }
        }
        offers
    }

    /// All offers as one, if there seems to be plenty. That spares the store a step for each. If it
    /// is refused, they are offered one by one.
    fn merged(&self, offers: &[(Ticket, Offer)]) -> Option<Offer> {
        let ([(_, first), .., (_, last)], Some(view)) = (offers, &self.view) else { return None };
        let add = |sum: Offer, (_, next): &(Ticket, Offer)| Offer {
            cost: sum.cost.plus(next.cost),
            weight: sum.weight + next.weight,
            ..sum
        };
        let sum = offers[1..].iter().fold(Offer { waits: false, ..*first }, add);
        // A leaky bucket admits any sum, and would let them all go at once.
        let is_summable = first.priority == last.priority
            && self.specs.iter().all(|spec| spec.kind != Kind::LeakyBucket);
        let is_plenty = view.record.claims.is_empty()
            && sum.cost.minus(view.available(self.id, self.now)).is_zero();
        (is_summable && is_plenty && !self.must_not_merge).then_some(sum)
    }

    /// Ends the round trip that is under way.
    pub(super) fn receive(&mut self, answer: Result<Answer, StoreErrorKind>) {
        let mut trip = self.trip.take().expect("an answer follows a request");
        let mut answer = match answer {
            Ok(answer) => answer,
            Err(kind) => return self.fail(trip, kind),
        };
        self.failure = None;
        if answer.status == Status::Lost {
            self.restore_lost_state();
        } else {
            self.outbox.confirm(trip.last_change);
            self.adopt_settings(&answer, &trip);
            self.view = Some(Box::new(View {
                record: answer.record,
                received: self.now,
                clock: answer.clock,
            }));
        }
        if trip.is_merged {
            self.must_not_merge = answer.turns[0].is_none();
            answer.turns = vec![answer.turns[0]; trip.offers.len()];
        }
        if answer.status != Status::Done || self.must_not_merge {
            self.must_ask = true;
            return self.observers.append(&mut trip.observers);
        }
        self.take_turns(&trip, &answer.turns);
        self.queue.to_notify.append(&mut trip.observers);
        // Turns that were asked for before we heard of a pause must not be used.
        if trip.sent < self.spendable_from {
            return self.give_back_turns(Instant::NEVER);
        }
        self.admit_newcomers(&trip, &answer.turns);
    }

    fn adopt_settings(&mut self, answer: &Answer, trip: &Trip) {
        let stored = &answer.record.specs;
        let in_force = if *stored == self.statement.specs {
            self.statement.in_nanos
        } else {
            stored.in_nanos()
        };
        if trip.stated_at == self.statement.stated_at && in_force != self.specs {
            self.set_specs(in_force);
        }
    }

    fn take_turns(&mut self, trip: &Trip, turns: &[Option<Instant>]) {
        let view = self.view.as_ref().expect("an answer has just come");
        let granted = || {
            trip.offers.iter().zip(turns).filter_map(|((_, offer), turn)| Some((offer, (*turn)?)))
        };
        let mut serial = granted()
            .fold(view.record.limit.granted, |serial, (offer, _)| serial.minus(offer.cost));
        for (offer, time) in granted() {
            serial = serial.plus(offer.cost);
            // Only a leaky bucket admits a cost that is too large to send.
            let left = offer.cost.map(|tokens| if tokens == LARGEST { u64::MAX } else { tokens });
            let left = left.least(self.rule.capacity()).greatest(offer.cost);
            let grant = Grant { cost: left, time, serial };
            self.turns[offer.priority as usize].push(Turn {
                due: view.to_local(time),
                lapses: self.now + TURN_LIFE,
                grant,
                left,
            });
        }
    }

    fn admit_newcomers(&mut self, trip: &Trip, turns: &[Option<Instant>]) {
        // Those who were refused and do not wait go first, so that they take nobody else's turn.
        let refused = trip
            .offers
            .iter()
            .zip(turns)
            .filter(|((_, offer), turn)| !offer.waits && turn.is_none());
        for ((ticket, _), _) in refused {
            if let Ok(at) = self.newcomers.binary_search_by_key(ticket, |it| it.ticket) {
                self.admit(self.newcomers[at]);
            }
        }
        self.serve();
        // Where the offers were cut short and nobody had to wait, the rest have not been heard yet.
        let first_unheard = Priority::HIGHEST_FIRST.map(|priority| {
            let mut offers =
                trip.offers.iter().zip(turns).filter(|((_, offer), _)| offer.priority == priority);
            let is_cut_short = offers.clone().count() == MOST_OFFERS
                && offers.clone().all(|((_, offer), turn)| !offer.waits || turn.is_some());
            offers.next_back().filter(|_| is_cut_short).map(|((last, _), _)| *last)
        });
        let is_unheard = |ticket: Ticket| {
            first_unheard
                .iter()
                .flatten()
                .any(|last| last.priority == ticket.priority && *last < ticket)
        };
        let mut newcomers = std::mem::take(&mut self.newcomers);
        let heard: Vec<_> =
            newcomers.extract_if(..trip.newcomers, |it| !is_unheard(it.ticket)).collect();
        newcomers.retain(|it| self.queue.get(it.ticket).is_some());
        self.newcomers = newcomers;
        heard.into_iter().for_each(|newcomer| self.admit(newcomer));
    }

    /// The store has lost the record. It is lowered to what this process last knew.
    fn restore_lost_state(&mut self) {
        let Some(view) = self.view.take() else { return };
        let (limit, now) = (&view.record.limit, view.to_store(self.now).max(view.record.cursor));
        let available = limit.rule.available(&limit.state, now);
        self.outbox.lower_to(&available[..self.specs.members], self.now);
        self.outbox.push(Change::Pause(view.to_local(limit.paused_until()) - self.now), self.now);
    }

    fn fail(&mut self, mut trip: Trip, kind: StoreErrorKind) {
        self.failure = Some((kind, self.now + RETRY));
        self.queue.to_notify.append(&mut trip.observers);
        self.queue.to_notify.append(&mut self.observers);
        if !is_outage(kind) {
            self.outbox.confirm(u64::MAX);
        }
        let newcomers = std::mem::take(&mut self.newcomers);
        let Some(specs) = self.common.fallback.filter(|_| is_outage(kind)) else {
            return self.refuse_waiters(|_| Err(AcquireError::Store { kind }));
        };
        let fallback = self.fallback.get_or_insert_with(|| Limit::new(specs.rule()).into());
        if let Some(view) = &self.view {
            fallback.pause(view.to_local(view.record.limit.paused_until()), self.now);
        }
        let capacity = fallback.rule.capacity();
        self.refuse_waiters(|cost| cost.within(capacity).map_err(|_| AcquireError::Store { kind }));
        self.serve();
        newcomers.into_iter().for_each(|newcomer| self.admit(newcomer));
    }

    /// Has the next round trip carry all that this process owes the store.
    pub(super) fn prepare_flush(&mut self) -> bool {
        if self.queue.len() == 0 {
            self.give_back_turns(Instant::NEVER);
            self.must_ask |= self
                .view
                .as_ref()
                .is_some_and(|view| view.record.claims.iter().any(|it| it.client == self.id));
        }
        self.must_ask
            || !self.outbox.is_empty()
            || self.trip.as_ref().is_some_and(|trip| trip.was_asked_for)
    }

    /// Whether dropping the session loses nothing that matters.
    pub(super) fn is_idle(&self, now: Instant) -> bool {
        let is_unused = self.queue.is_unused() && self.trip.is_none() && !self.statement.is_change;
        let is_worth_keeping = |view: &View| {
            let (available, capacity) =
                (view.record.limit.available(view.to_store(now)), self.rule.capacity());
            let is_low = !capacity.minus(available).minus(available).is_zero();
            view.to_local(view.record.expires) > now && (is_low || now - view.received < IDLE)
        };
        is_unused
            && self.pace(now).is_none()
            && self.fallback.as_ref().is_none_or(|fallback| fallback.is_fresh(now))
            && !self.view.as_deref().is_some_and(is_worth_keeping)
    }
}
