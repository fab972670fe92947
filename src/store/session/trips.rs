//! A session's round trips: what each carries, and what follows from the answer.

use std::sync::Arc;

use super::offers::Front;
use super::remote::{Source, is_restrictive};
use super::turns::Turn;
use super::view::View;
use super::{NEWS_DELAY, Session};
use crate::algorithm::rule;
use crate::notifier::Notifier;
use crate::queue::Ticket;
use crate::scheduler::supply::Supply;
use crate::store::StoreError;
use crate::store::health::is_outage;
use crate::store::protocol::journal::{Answer, Errand, Fold};
use crate::store::protocol::{AnyRule, LEAD, Reply, Request};
use crate::time::{Instant, Span};
use crate::{AcquireError, Cost, StoreErrorKind};

/// A turn that is not used within this, and the round trip, goes back: a pause may have begun.
const TURN_LIFE: Span = Span(NEWS_DELAY.0 - Span::millis(2).0);

/// A session makes one round trip at a time.
#[derive(Debug, Default)]
pub(super) struct Trips {
    pub(super) under_way: Option<Trip>,
    /// When the last one ended, and how if it failed.
    pub(super) ended: Option<Instant>,
    pub(super) failure: Option<StoreErrorKind>,
    /// Whether this session keeps asking until the store is back.
    pub(super) is_probing: bool,
    /// Who waits for the next one to end.
    pub(super) observers: Vec<Arc<Notifier>>,
    /// Whether a write is due though no caller or change calls for one.
    pub(super) must_write: bool,
    /// Only a process that has used a limit restores it.
    pub(super) has_written: bool,
    pub(super) lost_from: Option<u64>,
    /// The configurations that the store has not heard the end of, and when each ended.
    pub(super) reloads: Vec<(AnyRule, Instant)>,
    /// Whether the last answer found callers waiting. Those are about to ask again.
    had_waiters: bool,
    /// The waiter for whom the store holds a claim.
    pub(super) claimant: Option<Ticket>,
    fold: Fold,
}

#[derive(Debug)]
pub(super) struct Trip {
    sent: Instant,
    number: u64,
    is_look: bool,
    was_store_up: bool,
    front: Front,
    reloads: usize,
    observers: Vec<Arc<Notifier>>,
}

impl Trips {
    fn aged_reloads(&self, now: Instant) -> Vec<(AnyRule, Span)> {
        self.reloads.iter().map(|&(rule, ended)| (rule, now - ended)).collect()
    }
}

impl<C: Cost> Session<C> {
    /// Brings the session up to `now`. Turns lapse first, in case the process has been frozen.
    #[inline]
    pub(crate) fn catch_up(&mut self, now: Instant) {
        self.limit.give_back(|turn| turn.lapses <= now, now);
        // A change could bring back a pace that is forgotten.
        self.limit.pace.take_if(|pace| pace.is_forgotten(now));
        self.advance(now);
        self.follow_health();
    }

    #[inline]
    fn follow_health(&mut self) {
        if self.limit.follow_health(self.now) {
            self.note_new_rule();
            self.admit_newcomers(|_| false);
        }
    }

    /// Starts a round trip, if one is due.
    pub(crate) fn request(&mut self) -> Option<Errand> {
        if self.next_trip() > self.now {
            return None;
        }
        let now = self.now;
        let is_stored = self.limit.source == Source::Store;
        let (front, offers) = if is_stored { self.offers() } else { Default::default() };
        let has_waiters = self.limit.trips.had_waiters || self.is_anyone_patient();
        let remote = &mut self.limit;
        // What does not cover the head goes back with its offer, which may not fit without it.
        remote.give_back(|_| front.covered == 0 && !offers.is_empty(), now);
        let round_trip = remote.round_trip();
        let held = remote.turns.total();
        let wants_stock = is_stored && (!offers.is_empty() || remote.stock.is_low(held));
        let rule = &remote.view.limit().rule;
        let is_paced = remote.pace.as_ref().is_some_and(|pace| pace.is_slowing());
        let spare = (wants_stock && !is_paced)
            .then(|| remote.stock.wanted(rule, held, has_waiters, round_trip, now))
            .flatten();
        if wants_stock {
            remote.stock.forget_delivery();
        }

        let health = remote.tie.health(remote.node);
        let timeout = remote.tie.dispatcher.timeout.into();
        let trips = &mut remote.trips;
        let number = remote.tie.next_number();
        let request = Request {
            client: remote.id,
            number,
            lost_from: trips.lost_from,
            valid_until: health.store_time(now).map(|time| time + timeout),
            round_trip,
            rule: *remote.view.limit().configured(),
            reloads: trips.aged_reloads(now),
            known: trips.has_written.then(|| remote.view.known(now)),
            changes: remote.outbox.send(number, now),
            offers,
            spare,
        };
        let is_look = !std::mem::take(&mut trips.must_write)
            && request.is_empty()
            && remote.view.claim_of(remote.id).is_none();
        trips.under_way = Some(Trip {
            sent: now,
            number,
            is_look,
            was_store_up: health.outage().is_none(),
            front,
            reloads: trips.reloads.len(),
            observers: std::mem::take(&mut trips.observers),
        });
        Some(Errand { request, write: (!is_look).then(|| std::mem::take(&mut trips.fold)) })
    }

    /// Ends the round trip that is under way, and gives the observers to notify.
    pub(crate) fn receive(&mut self, answer: Result<Answer, StoreError>) -> Vec<Arc<Notifier>> {
        let mut trip = self.limit.trips.under_way.take().expect("an answer follows a request");
        self.limit.trips.ended = Some(self.now);
        match answer {
            Ok(answer) => self.succeed(&mut trip, answer),
            Err(error) => self.fail(&mut trip, error),
        }
        trip.observers
    }

    fn succeed(&mut self, trip: &mut Trip, answer: Answer) {
        let Answer { clock, reply, record, fold, must_fold } = answer;
        let now = self.now;
        let remote = &mut self.limit;
        let health = remote.tie.health(remote.node);
        let trips = &mut remote.trips;
        health.note_answer(trip.sent, clock, now);
        // A store that can be read may still refuse to write.
        let outage = health.outage().filter(|_| !trip.is_look || trips.is_probing);
        trips.failure.take().filter(|&it| !is_outage(it)).into_iter().chain(outage).for_each(
            |kind| {
                health.note_recovery(kind);
            },
        );
        trips.is_probing = false;
        if !trip.is_look {
            trips.fold = fold;
        }
        // A look has changed only a copy. If it has found use to restore, that must be written.
        let must_redo = reply.is_void || (trip.is_look && trips.has_written && reply.has_changed);
        trips.must_write |= must_fold || (must_redo && !(trip.is_look && reply.is_void));
        if must_redo {
            trips.observers.append(&mut trip.observers);
            return self.follow_health();
        }
        if !trip.is_look {
            remote.outbox.confirm_sent();
            trips.has_written = true;
            trips.lost_from = None;
            trips.reloads.drain(..trip.reloads);
        }
        let configured = *remote.view.limit().configured();
        remote.view = View::new(record, clock, Some(now));
        self.bring_view_up_to_date(&configured);
        self.limit.follow_health(now);
        self.hand_out(&trip.front, &reply);
    }

    /// Applies what this process has changed and the store has not heard.
    fn bring_view_up_to_date(&mut self, configured: &AnyRule) {
        let remote = &mut self.limit;
        if !remote.trips.reloads.is_empty() {
            remote.view.reload(&remote.trips.aged_reloads(self.now), configured, self.now);
        }
        for numbered in remote.outbox.pending(self.now) {
            remote.view.apply(numbered.aged(), self.now);
        }
        remote.follow_rule();
    }

    fn hand_out(&mut self, front: &Front, reply: &Reply) {
        let now = self.now;
        self.limit.trips.had_waiters = self.is_anyone_patient();
        let remote = &mut self.limit;
        let round_trip = remote.round_trip();
        // These turns were asked for before a change of our own, and may be against it.
        let is_outdated = remote.outbox.pending(now).any(|it| is_restrictive(&it.change));
        let is_shut = is_outdated && remote.is_shut(now);
        let offered = &front.tickets[front.covered..];
        let mut is_granted = vec![false; offered.len()];
        for &(offer, grant) in &reply.turns {
            let due = now + (grant.time - remote.view.record.seen);
            let lapses = (now + TURN_LIFE + round_trip).max(due + LEAD);
            let turn = Turn { due, lapses, grant, left: grant.cost };
            if is_shut || (is_outdated && offer.is_none()) {
                remote.post(turn.refund(), now);
                continue;
            }
            remote.turns.push(turn);
            match offer.and_then(|at| is_granted.get_mut(at)) {
                Some(is_granted) => *is_granted = true,
                None => remote.stock.note_delivery(remote.turns.total(), round_trip),
            }
        }
        let refused = || offered.iter().zip(&is_granted).filter(|it| !it.1).map(|it| *it.0);

        // Those who do not wait go first if they were refused, so that they take nobody's turn.
        self.drop_impossible();
        for ticket in refused() {
            let patience = self.line.as_ref().and_then(|line| line.newcomers.get(&ticket).copied());
            patience.filter(|it| !it.waits).into_iter().for_each(|it| self.admit(ticket, it));
        }
        self.note_change();
        // One whose turn has gone to someone more urgent stays a newcomer, and is offered again.
        let mut sorted: Vec<_> = refused().collect();
        sorted.sort_unstable();
        self.admit_newcomers(|ticket| sorted.binary_search(&ticket).is_ok());
        let is_in_line =
            |&ticket: &_| self.line.as_ref().is_some_and(|it| it.queue.get(ticket).is_some());
        self.limit.trips.claimant = refused().find(is_in_line);
    }

    /// Admits the newcomers who were refused, and those of whom it is now known that they have to wait.
    fn admit_newcomers(&mut self, was_refused: impl Fn(Ticket) -> bool) {
        let newcomers = self.line.iter().flat_map(|line| line.newcomers.keys());
        for ticket in newcomers.copied().collect::<Vec<_>>() {
            let line = self.line.as_ref().expect("it stays until the lock is released");
            if let Some((waiter, &patience)) =
                line.queue.get(ticket).zip(line.newcomers.get(&ticket))
                && (was_refused(ticket) || self.answer_time(waiter.cost).is_none())
            {
                self.admit(ticket, patience);
            }
        }
    }

    fn fail(&mut self, trip: &mut Trip, error: StoreError) {
        let kind = error.kind();
        let remote = &mut self.limit;
        let trips = &mut remote.trips;
        let begins_outage = remote.tie.health(remote.node).note_failure(error);
        trips.failure = Some(kind);
        trips.is_probing =
            is_outage(kind) && (trips.is_probing || begins_outage || trip.was_store_up);
        trip.observers.append(&mut trips.observers);
        if !trip.is_look {
            trips.lost_from.get_or_insert(trip.number);
        }
        remote.stock.forget_delivery();
        if !is_outage(kind) {
            // They can never count.
            remote.outbox.confirm_sent();
        }
        self.follow_health();
        if !(self.limit.is_fallback() && is_outage(kind)) {
            self.refuse_all(AcquireError::Store { kind });
        }
    }

    /// Has `notifier` told when a round trip that starts from now on has ended. Says whether it will
    /// be: there is nothing to ask while the store does not decide.
    pub(crate) fn start_look(&mut self, notifier: &Arc<Notifier>) -> bool {
        let asks = self.limit.source == Source::Store && !self.is_closed;
        self.limit.trips.observers.extend(asks.then(|| Arc::clone(notifier)));
        asks
    }

    /// As [`start_look`](Self::start_look), if the store is owed anything. Unused turns go back.
    pub(crate) fn start_flush(&mut self, notifier: &Arc<Notifier>) -> bool {
        let has_waiters = self.has_waiters();
        let remote = &mut self.limit;
        remote.give_back(|_| !has_waiters, self.now);
        let trips = &mut remote.trips;
        let owes = trips.must_write
            || trips.lost_from.is_some()
            || !remote.outbox.is_empty()
            || (!has_waiters && remote.view.claim_of(remote.id).is_some())
            || (!has_waiters && trips.under_way.as_ref().is_some_and(|trip| !trip.is_look));
        trips.observers.extend(owes.then(|| Arc::clone(notifier)));
        owes
    }

    #[inline]
    pub(crate) fn newcomers(&self) -> usize {
        self.line.as_ref().map_or(0, |line| line.newcomers.len())
    }

    pub(crate) fn is_newest_a_thread(&self) -> bool {
        let newest =
            self.line.as_ref().and_then(|it| it.queue.get(*it.newcomers.last_key_value()?.0));
        newest.is_some_and(|waiter| !waiter.is_task)
    }

    /// A session that keeps asking for a node's return stays with that node until then.
    pub(crate) fn move_to(&mut self, node: usize) {
        if !self.limit.trips.is_probing {
            self.limit.node = node;
        }
    }

    pub(crate) fn failure(&self) -> Option<StoreErrorKind> {
        self.limit.trips.failure
    }

    /// Takes a new configuration. Unless it `is_prompt`, the store hears of it with the next request,
    /// and what it has dropped by then is restored.
    pub(crate) fn reload(&mut self, rule: &AnyRule, is_prompt: bool) {
        let remote = &mut self.limit;
        let old = *remote.view.limit().configured();
        if rule::is_same(&old, rule) {
            return;
        }
        let trips = &mut remote.trips;
        let is_in_use =
            trips.has_written && remote.view.to_local(remote.view.record.expires) > self.now;
        let sent = trips.under_way.as_ref().map_or(0, |trip| trip.reloads);
        // Of those that were never sent, the store knows only the first.
        trips.reloads.truncate(sent + 1);
        trips.reloads.push((old, self.now));
        remote.view.reload(&[(old, Span::ZERO)], rule, self.now);
        for numbered in remote.outbox.pending(self.now) {
            remote.view.apply(numbered.aged(), self.now);
        }
        remote.follow_rule();
        remote.give_back(|_| true, self.now);
        remote.trips.must_write |= self.line.is_some() || (is_prompt && is_in_use);
        self.note_new_rule();
    }
}
