//! A limit in this process, and its line.
//!
//! Tokens are taken when a request is granted, not when it joins. So leaving the line needs no
//! refund, and a change of rate needs no repricing.

use std::sync::Arc;
use std::time::Duration;

use super::forecast::{Alarm, Forecast, SilentTimeout};
use super::schedule::{Ask, Control, Schedule, Step};
use crate::algorithm::rule::{self, Rule};
use crate::algorithm::spec::Setting;
use crate::cost::Tokens;
use crate::limit::Limit;
use crate::notifier::Notifier;
use crate::permit::{Grant, Issuer, Outcome};
use crate::queue::{Ticket, WaitQueue};
use crate::time::{Instant, Span};
use crate::{AcquireError, Clock, ConfigError, Cost, Feedback, Permit, Rate, Stats};

/// A waiter that wakes late is charged at its turn, but no longer ago than this. It covers the
/// overshoot of a sleep, and keeps a long stall from being followed by a flood.
pub(crate) const MAX_BACKDATING: Span = Span::millis(2);

/// A scheduler's settings, apart from its rule.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub(crate) issuer: Issuer,
    pub(crate) max_waiters: usize,
    /// Time that passes between calls is simulated: nobody is late, however long it is.
    pub(crate) is_simulated: bool,
}

impl Options {
    pub(crate) fn new(max_waiters: usize, clock: &Clock) -> Self {
        Self { issuer: Issuer::random(), max_waiters, is_simulated: clock.is_simulated() }
    }
}

/// One limit and those who wait on it.
///
/// Whoever locks it calls [`advance`](Self::advance) first and [`finish`](Self::finish) last. In
/// between, nobody in line is due. Afterwards the head's alarm is not after its turn, and no other
/// alarm is too late by more than its tolerance.
#[derive(Debug)]
pub struct Scheduler<R: Rule> {
    pub(crate) limit: Limit<R>,
    /// It never goes back.
    pub(crate) now: Instant,
    /// There is one only while somebody waits, or has an outcome to collect.
    line: Option<Box<Line<R::Cost>>>,
    is_closed: bool,
    /// Permits from before this have to be renewed, because the upstream has pushed back since.
    spendable_from: Instant,
    options: Options,
    pub(crate) stats: Stats<R::Cost>,
}

#[derive(Debug)]
struct Line<C: Cost> {
    queue: WaitQueue<C>,
    silent_timeout: Option<SilentTimeout>,
    /// Whether turns may have moved up since the alarms were last checked.
    has_changed: bool,
}

impl<R: Rule> Scheduler<R> {
    pub(crate) fn new(limit: Limit<R>, options: Options) -> Self {
        let (now, stats) = (Instant::ORIGIN, Stats::new());
        Self { limit, now, line: None, is_closed: false, spendable_from: now, options, stats }
    }

    /// Brings the scheduler up to `now`, serving all who fell due on the way.
    #[inline(always)]
    pub(crate) fn advance(&mut self, now: Instant, clock: &Clock) {
        let now = now.max(self.now);
        if R::FOLLOWS_CALENDAR {
            let shift = clock.calendar_shift(now);
            if !rule::is_on_calendar(&self.limit.rule, shift) {
                self.set_rule(rule::on_calendar(&self.limit.rule, shift));
            }
        }
        if self.line.is_some() {
            self.serve(now);
        }
        self.now = now;
    }

    /// Plays out turns and deadlines up to `now`, in the order in which they fall.
    fn serve(&mut self, now: Instant) {
        let Some(line) = &mut self.line else { return };
        while let Some((head, waiter)) = line.queue.head() {
            let (cost, turn) = (waiter.cost, self.limit.turn(waiter.cost, self.now));
            let (ticket, outcome) = match line.queue.deadline_by(now) {
                Some((deadline, late)) if deadline < turn => {
                    self.now = self.now.max(deadline);
                    self.stats.timeouts += 1;
                    line.has_changed = true;
                    (late, Err(AcquireError::TimedOut))
                }
                _ if turn <= now => {
                    let served = if self.options.is_simulated { turn } else { now };
                    self.now = turn.max(served - MAX_BACKDATING);
                    let grant = self.limit.take_turn(cost, self.now, served);
                    self.stats.grant(cost);
                    line.has_changed |= self.limit.pace(now).is_some();
                    (head, Ok(self.options.issuer.permit(grant)))
                }
                _ => break,
            };
            let joined = line.queue.finish(ticket, outcome);
            self.stats.leave_line(self.now - joined);
        }
    }

    /// Gives the waiters to notify: those who have an outcome, and those who would oversleep.
    pub(crate) fn finish(&mut self) -> Vec<Arc<Notifier>> {
        let Some(line) = &mut self.line else { return Vec::new() };
        let Line { queue, silent_timeout, has_changed } = &mut **line;
        if std::mem::take(has_changed) {
            let forecast = Forecast { limit: &self.limit, queue, now: self.now };
            *silent_timeout = forecast.silent_timeout();
            forecast.oversleepers(*silent_timeout).into_iter().for_each(|late| queue.notify(late));
        }
        if let Some((head, waiter)) = queue.head()
            && waiter.alarm > self.limit.turn(waiter.cost, self.now)
        {
            queue.notify(head);
        }
        let waiters = std::mem::take(&mut queue.to_notify);
        self.line.take_if(|line| line.queue.is_unused());
        waiters
    }

    /// Whether requests can be decided without a look at the line.
    #[inline(always)]
    pub(crate) fn is_calm(&self) -> bool {
        self.line.is_none() && !self.is_closed
    }

    pub(crate) fn has_line(&self) -> bool {
        self.line.is_some()
    }

    /// Grants `cost` if it fits, and otherwise says when it will. The cost must be chargeable.
    #[inline(always)]
    pub(crate) fn take_now(&mut self, cost: R::Cost) -> Result<Grant<R::Cost>, Instant> {
        self.limit.try_take(cost, self.now).inspect(|_| self.stats.grant(cost))
    }

    /// Runs under `rule` from now on. Waiters that no longer fit are refused.
    #[cold]
    pub(crate) fn set_rule(&mut self, rule: R) {
        if rule != self.limit.rule {
            self.limit.set_rule(rule, self.now);
            self.refuse_waiters(|largest| largest.within(rule.capacity()));
            self.note_change();
        }
    }

    /// Refuses each waiter whose cost fails `check`.
    fn refuse_waiters(&mut self, check: impl Fn(R::Cost) -> Result<(), AcquireError>) {
        let Some(line) = &mut self.line else { return };
        while let Some((ticket, error)) = line.queue.find_refused(&check) {
            self.stats.leave_line(self.now - line.queue.finish(ticket, Err(error)));
        }
    }

    /// Serves whoever fits after a change, and has the others' alarms checked.
    fn note_change(&mut self) {
        if let Some(line) = &mut self.line {
            line.has_changed = true;
            self.serve(self.now);
        }
    }

    fn forecast(&self) -> Option<Forecast<'_, R>> {
        let queue = &self.line.as_ref().filter(|line| line.queue.len() > 0)?.queue;
        Some(Forecast { limit: &self.limit, queue, now: self.now })
    }

    fn check(&self, cost: R::Cost) -> Result<(), AcquireError> {
        if self.is_closed { Err(AcquireError::Closed) } else { cost.within(self.capacity()) }
    }

    /// Decides on a request that cannot pass anyone. It gives `None` if someone is in line.
    fn decide(&mut self, cost: R::Cost) -> Option<Outcome<R::Cost>> {
        let grant = match self.check(cost) {
            Err(error) => return Some(Err(error)),
            Ok(()) if cost.is_zero() => {
                Ok(Grant { cost, time: self.now, serial: self.limit.granted })
            }
            Ok(()) if self.waiting() > 0 => return None,
            Ok(()) => self.take_now(cost),
        };
        let refusal = |turn| AcquireError::not_before(turn, self.now);
        Some(grant.map(|grant| self.options.issuer.permit(grant)).map_err(refusal))
    }

    /// Puts a request in line, unless it would fail fast or the line is full.
    fn enqueue(
        &mut self,
        ask: Ask<R::Cost>,
        notifier: &Arc<Notifier>,
    ) -> Result<Ticket, AcquireError> {
        let (now, deadline) = (self.now, self.now + ask.timeout);
        let new_line =
            || Line { queue: WaitQueue::new(), silent_timeout: None, has_changed: false }.into();
        let Line { queue, has_changed, .. } = &mut **self.line.get_or_insert_with(new_line);
        let weight = rule::weight(&self.limit.rule, ask.cost);
        let ticket = queue.push(ask.priority, ask.waiter(weight, notifier, now));

        let forecast = Forecast { limit: &self.limit, queue, now };
        let turn = ask.fail_fast.then(|| forecast.turn_of(ticket));
        let refusal = match turn.filter(|&turn| turn > deadline || turn == Instant::NEVER) {
            Some(turn) => Some(AcquireError::not_before(turn, now)),
            None => (queue.len() > self.options.max_waiters).then_some(AcquireError::QueueFull),
        };
        if let Some(refusal) = refusal {
            queue.remove(ticket);
            return Err(refusal);
        }
        // Joining moves nobody up, unless it makes a task time out or may be such a task itself.
        let (is_short, passes_others) =
            (forecast.is_short(), queue.len_of(ask.priority) < queue.len());
        if deadline != Instant::NEVER {
            queue.update(ticket, |waiter| waiter.deadline = deadline);
        }
        *has_changed |=
            queue.totals().first_task_deadline != Instant::NEVER && (passes_others || !is_short);
        Ok(ticket)
    }

    fn settle(&mut self, permit: &Permit<R::Cost>, actual: R::Cost) {
        let Grant { cost, .. } = permit.grant;
        if permit.issuer == self.options.issuer {
            self.stats.settle(cost, actual);
            self.limit.settle(&permit.grant, actual, self.now);
        } else {
            // Another's permit can only add a debt.
            self.stats.settle(cost, actual.greatest(cost));
            self.limit.settle(&permit.grant, actual.greatest(cost), self.now);
        }
    }

    fn report(&mut self, permit: &Permit<R::Cost>, feedback: &Feedback<R::Cost>) {
        let (now, mut grant) = (self.now, permit.grant);
        if permit.issuer != self.options.issuer {
            grant.serial = self.limit.granted;
        }
        let rule = self.limit.rule;
        for remaining in feedback.counts(grant.cost, now - grant.time, |member| rule.spec(member)) {
            self.limit.allow(grant.serial.member(remaining.member), remaining, now);
        }
        if let Some(actual) = feedback.cost {
            self.settle(permit, actual);
        }
        if let Some(pause) = feedback.pause() {
            self.limit.pause(now + pause, now);
            if feedback.drains {
                self.limit.lower_to(Limit::drained(&rule), now);
            }
        }
        if feedback.is_throttled {
            self.stats.throttled += 1;
            let weight = rule::weight(&rule, grant.cost);
            self.limit.slow_down(feedback.refused(weight, grant.time, now), now);
        }
    }
}

impl<R: Rule> Schedule<R::Cost> for Scheduler<R> {
    fn try_take(&mut self, cost: R::Cost) -> Option<Outcome<R::Cost>> {
        let refusal = |wait| Err(AcquireError::Unavailable { retry_after: wait });
        self.decide(cost).or_else(|| Some(self.time_until(cost).and_then(refusal)))
    }

    fn join(&mut self, ask: Ask<R::Cost>, notifier: &Arc<Notifier>) -> Step<R::Cost> {
        match self.decide(ask.cost) {
            None | Some(Err(AcquireError::Unavailable { .. })) => {}
            Some(outcome) => return Step::Done(outcome),
        }
        let ticket = match self.enqueue(ask, notifier) {
            Ok(ticket) => ticket,
            Err(refusal) => return Step::Done(Err(refusal)),
        };
        self.serve(self.now);
        let step = self.poll(ticket);
        self.stats.waited += u64::from(matches!(step, Step::Sleep { .. }));
        step
    }

    fn poll(&mut self, ticket: Ticket) -> Step<R::Cost> {
        let line = self.line.as_mut().expect("there is a line while anyone holds a ticket");
        if let Some(outcome) = line.queue.collect(ticket) {
            return Step::Done(outcome);
        }
        let forecast = Forecast { limit: &self.limit, queue: &line.queue, now: self.now };
        if line.has_changed {
            line.silent_timeout = forecast.silent_timeout();
        }
        let Alarm { time: alarm, tolerance, turn } = forecast.alarm(ticket, line.silent_timeout);
        line.queue.update(ticket, |waiter| {
            (waiter.alarm, waiter.tolerance, waiter.last_forecast) =
                (alarm, tolerance, Some((self.now, turn)));
        });
        Step::Sleep { ticket, alarm }
    }

    fn cancel(&mut self, ticket: Ticket) {
        let line = self.line.as_mut().expect("there is a line while anyone holds a ticket");
        if let Some(waiter) = line.queue.remove(ticket) {
            self.stats.leave_line(self.now - waiter.joined);
        } else if let Some(Ok(permit)) = line.queue.collect(ticket) {
            self.settle(&permit, Tokens::zero());
        }
        self.note_change();
    }

    fn renew(&mut self, permit: Permit<R::Cost>) -> Option<Permit<R::Cost>> {
        let Grant { cost, time, .. } = permit.grant;
        if self.now - time <= MAX_BACKDATING && time >= self.spendable_from && !self.is_closed {
            return Some(permit);
        }
        // It has had its turn, so it may take the tokens again before anyone in line does.
        self.settle(&permit, Tokens::zero());
        let grant = self.check(cost).ok().and_then(|()| self.limit.try_take(cost, self.now).ok());
        self.stats.settle(Tokens::zero(), grant.map_or_else(Tokens::zero, |grant| grant.cost));
        self.note_change();
        grant.map(|grant| self.options.issuer.permit(grant))
    }

    fn control(&mut self, control: Control<R::Cost>) {
        if control.interrupts() {
            self.spendable_from = self.now + Span(1);
        }
        match control {
            Control::Settle(permit, actual) => self.settle(&permit, actual),
            Control::Report(permit, feedback) => self.report(&permit, &feedback),
            Control::Pause(span) => self.limit.pause(self.now + span, self.now),
            Control::Resume => self.limit.resume(self.now),
            Control::LowerTo(remaining) => self.limit.lower_to(remaining, self.now),
            Control::Close => {
                self.is_closed = true;
                self.refuse_waiters(|_| Err(AcquireError::Closed));
            }
        }
        self.note_change();
    }

    fn set(&mut self, member: usize, setting: Setting) -> Result<(), ConfigError> {
        rule::changed(&self.limit.rule, member, setting).map(|rule| self.set_rule(rule))
    }

    fn available(&self) -> R::Cost {
        if self.is_closed || self.waiting() > 0 {
            Tokens::zero()
        } else {
            self.limit.available(self.now)
        }
    }

    fn time_until(&self, cost: R::Cost) -> Result<Duration, AcquireError> {
        self.check(cost)?;
        let turn = match self.forecast() {
            _ if cost.is_zero() => self.now,
            Some(forecast) => forecast.turn_at_back(cost),
            None => self.limit.turn(cost, self.now),
        };
        Ok(turn.wait_from(self.now))
    }

    fn waiting(&self) -> usize {
        self.line.as_ref().map_or(0, |line| line.queue.len())
    }

    fn capacity(&self) -> R::Cost {
        self.limit.rule.capacity()
    }

    fn rate(&self, member: usize) -> Rate {
        let rate = self.limit.rule.spec(member).rate;
        self.limit.pace(self.now).map_or(rate, |pace| rate.slowed_to(pace.share()))
    }
}
