//! What callers ask of a session.

use std::sync::Arc;
use std::time::Duration;

use super::any_rule::{AnyRule, Specs, Wide};
use super::message::{Change, Statement};
use super::session::{Newcomer, Session};
use super::step::HORIZON;
use super::view::NEWS_DELAY;
use crate::algorithm::rule::{self, Rule};
use crate::algorithm::spec::Setting;
use crate::cost::Tokens;
use crate::limit::Limit;
use crate::limit::pace::Pace;
use crate::notifier::Notifier;
use crate::permit::{Grant, Outcome};
use crate::queue::Ticket;
use crate::scheduler::{Ask, Control, Schedule, Step};
use crate::time::{Instant, Span};
use crate::{AcquireError, ConfigError, Cost, Feedback, Permit, Priority, Rate};

fn narrow<C: Cost>(wide: Wide) -> C {
    C::from_fn(|index| wide[index])
}

fn map<From: Copy, To>(permit: Permit<From>, convert: impl Fn(From) -> To) -> Permit<To> {
    let Grant { cost, time, serial } = permit.grant;
    permit.issuer.permit(Grant { cost: convert(cost), time, serial: convert(serial) })
}

impl Session {
    fn check(&self, cost: Wide) -> Result<(), AcquireError> {
        if self.is_closed {
            return Err(AcquireError::Closed);
        }
        cost.within(self.rule.capacity())?;
        match self.active_fallback().zip(self.failure) {
            Some((fallback, (kind, _))) => {
                cost.within(fallback.rule.capacity()).map_err(|_| AcquireError::Store { kind })
            }
            None => Ok(()),
        }
    }

    /// Ends a request that is impossible or free.
    fn decide_trivially(&self, cost: Wide) -> Option<Outcome<Wide>> {
        let free = || self.issuer.permit(Grant { cost, time: Instant::ORIGIN, serial: cost });
        self.check(cost).map(|()| cost.is_zero().then(free)).transpose()
    }

    /// When `cost` fits at the back of the line, if it is known without asking that this is later
    /// than `margin` from now.
    fn known_wait(&self, priority: Priority, cost: Wide, margin: Span) -> Option<Instant> {
        let is_current = self.view.as_ref().is_some_and(|view| view.is_current(self.now));
        let is_known =
            is_current && self.failure.is_none() && self.outbox.is_empty() && !self.must_ask;
        let turn = self.predict(priority, self.queue.totals(), cost);
        let is_certain = (is_known && self.queue.len() == 0) || self.paced(0.0) > self.now + margin;
        (is_certain && turn > self.now + margin).then_some(turn)
    }

    /// When a permit was granted, on this process's clock.
    fn local_time(&self, permit: &Permit<Wide>) -> Instant {
        match &self.view {
            _ if permit.issuer == self.fallback_issuer() => permit.grant.time,
            Some(view) if permit.issuer == self.issuer => view.to_local(permit.grant.time),
            _ => self.now,
        }
    }

    fn settle(&mut self, permit: &Permit<Wide>, mut actual: Wide) {
        let (grant, now) = (&permit.grant, self.now);
        let fallback_issuer = self.fallback_issuer();
        match &mut self.fallback {
            Some(fallback) if permit.issuer == fallback_issuer => {
                fallback.settle(grant, actual, now)
            }
            _ => {
                // Another's permit can only add a debt.
                actual =
                    if permit.issuer == self.issuer { actual } else { actual.greatest(grant.cost) };
                self.outbox.settle(grant, actual, now);
            }
        }
        self.common.stats.lock().settle(grant.cost, actual);
        if let Some(pace) = &mut self.pace {
            pace.settle(rule::weight(&self.rule, actual) - rule::weight(&self.rule, grant.cost));
        }
    }

    fn pause(&mut self, span: Span) {
        self.outbox.push(Change::Pause(span), self.now);
        self.change_fallback(|fallback, now| fallback.pause(now + span, now));
    }

    fn lower_to(&mut self, remaining: Wide) {
        self.outbox.lower_to(&remaining[..self.specs.members], self.now);
        self.change_fallback(|fallback, now| fallback.lower_to(remaining, now));
    }

    fn change_fallback(&mut self, change: impl FnOnce(&mut Limit<AnyRule>, Instant)) {
        if let Some(specs) = self.common.fallback {
            change(self.fallback.get_or_insert_with(|| Limit::new(specs.rule()).into()), self.now);
        }
    }

    fn report<C: Cost>(&mut self, permit: Permit<C>, feedback: &Feedback<C>) {
        let (cost, permit, now, rule) = (permit.cost(), map(permit, C::widen), self.now, self.rule);
        let granted = self.local_time(&permit);
        for remaining in feedback.counts(cost, now - granted, |member| rule.spec(member)) {
            // The limit takes any higher serial for its own last one.
            let serial = |issuer| {
                if permit.issuer == issuer {
                    permit.grant.serial[remaining.member]
                } else {
                    1 << 53
                }
            };
            let (in_store, in_fallback) = (serial(self.issuer), serial(self.fallback_issuer()));
            self.outbox.push(Change::Allow { serial: in_store, remaining }, now);
            if let Some(fallback) = &mut self.fallback {
                fallback.allow(in_fallback, remaining, now);
            }
        }
        if let Some(actual) = feedback.cost {
            self.settle(&permit, actual.widen());
        }
        if let Some(pause) = feedback.pause() {
            self.pause(pause);
            if feedback.drains {
                self.lower_to(Limit::drained(&rule));
            }
        }
        if feedback.is_throttled {
            self.common.stats.lock().throttled += 1;
            let call = feedback.refused(rule::weight(&rule, cost.widen()), granted, now);
            Pace::refused(&mut self.pace, rule.spec(0).speed(), call, now);
        }
    }

    /// Makes `statement` this process's word on the settings, later than any that it knows of.
    pub(super) fn state(&mut self, statement: Statement) {
        let known = self.view.as_ref().map_or(Instant::ORIGIN, |view| view.record.stated_at);
        let stated_at = statement.stated_at.max(known.max(self.statement.stated_at) + Span(1));
        (self.statement, self.must_ask) = (Statement { stated_at, ..statement }, true);
        self.set_specs(statement.in_nanos);
    }

    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.refuse_waiters(|_| Err(AcquireError::Closed));
    }
}

impl<C: Cost> Schedule<C> for Session {
    fn try_take(&mut self, cost: C) -> Option<Outcome<C>> {
        let cost = cost.widen();
        let refusal = || {
            let behind_line =
                (self.waiting > 0).then(|| self.predict(Priority::Low, self.queue.totals(), cost));
            let turn = behind_line.or_else(|| self.known_wait(Priority::Low, cost, Span::ZERO))?;
            Some(Err(AcquireError::not_before(turn.max(self.now + Span::micros(1)), self.now)))
        };
        Some(self.decide_trivially(cost).or_else(refusal)?.map(|permit| map(permit, narrow)))
    }

    fn join(&mut self, ask: Ask<C>, notifier: &Arc<Notifier>) -> Step<C> {
        let Ask { cost, priority, timeout, fail_fast, is_task } = ask;
        let ask = Ask { cost: cost.widen(), priority, timeout, fail_fast, is_task };
        if let Some(outcome) = self.decide_trivially(ask.cost) {
            return Step::Done(outcome.map(|permit| map(permit, narrow)));
        }
        // The store need not be asked first where it is certain that the request has to wait.
        let has_fallback = self.active_fallback().is_some();
        let is_heard = has_fallback
            || self
                .queue
                .iter(priority)
                .next()
                .is_some_and(|(_, first)| first.alarm > Instant::ORIGIN)
            || self
                .known_wait(
                    priority,
                    ask.cost,
                    if timeout > Span::ZERO { HORIZON.in_nanos() } else { timeout },
                )
                .is_some();
        self.must_ask |= has_fallback;
        self.is_sent_by_caller = !is_task && !is_heard;

        let ticket = self
            .queue
            .push(priority, ask.waiter(rule::weight(&self.rule, ask.cost), notifier, self.now));
        let newcomer =
            Newcomer { ticket, joined: self.now, deadline: self.now + timeout, fail_fast };
        self.serve();
        if is_heard {
            self.admit(newcomer);
        } else if self.queue.get(ticket).is_some() {
            self.newcomers.push(newcomer);
        }
        self.poll(ticket)
    }

    fn poll(&mut self, ticket: Ticket) -> Step<C> {
        match self.queue.collect(ticket) {
            Some(outcome) => Step::Done(outcome.map(|permit| map(permit, narrow))),
            // The store's thread keeps the time for all of them, so none depends on being polled.
            None => Step::Sleep { ticket, alarm: Instant::NEVER },
        }
    }

    fn cancel(&mut self, ticket: Ticket) {
        if self.queue.get(ticket).is_some() {
            self.note_leaving(ticket, true);
            self.queue.remove(ticket);
        } else if let Some(Ok(permit)) = self.queue.collect(ticket) {
            self.settle(&permit, Wide::zero());
        }
        self.serve();
    }

    fn renew(&mut self, permit: Permit<C>) -> Option<Permit<C>> {
        let permit = map(permit, C::widen);
        let granted = self.local_time(&permit);
        let is_paused = self.view.as_ref().is_some_and(|view| {
            view.to_local(view.record.limit.paused_until()) > granted + NEWS_DELAY
        });
        if self.now - granted <= NEWS_DELAY
            && granted >= self.spendable_from
            && !is_paused
            && !self.is_closed
        {
            return Some(map(permit, narrow));
        }
        self.settle(&permit, Wide::zero());
        None
    }

    fn control(&mut self, control: Control<C>) {
        if control.interrupts() {
            self.spendable_from = self.now + Span(1);
            self.give_back_turns(Instant::NEVER);
        }
        match control {
            Control::Settle(permit, actual) => self.settle(&map(permit, C::widen), actual.widen()),
            Control::Report(permit, feedback) => self.report(permit, &feedback),
            Control::Pause(span) => self.pause(span),
            Control::Resume => {
                self.outbox.push(Change::Resume, self.now);
                self.change_fallback(Limit::resume);
            }
            Control::LowerTo(remaining) => {
                self.lower_to(Wide::from_fn(|index| {
                    if index < C::MEMBERS { remaining.member(index) } else { u64::MAX }
                }));
            }
            Control::Close => self.close(),
        }
        self.serve();
    }

    fn set(&mut self, member: usize, setting: Setting) -> Result<(), ConfigError> {
        let rule = rule::changed(&self.rule, member, setting)?;
        let specs = Specs::new(self.specs.members, |index| rule.spec(index));
        let fingerprint = self.statement.fingerprint;
        self.state(Statement { fingerprint, is_change: true, ..Statement::of(&specs, self.now) });
        Ok(())
    }

    fn refresh(&mut self, notifier: &Arc<Notifier>) {
        match self.active_fallback() {
            Some(_) => self.queue.to_notify.push(Arc::clone(notifier)),
            None => self.observers.push(Arc::clone(notifier)),
        }
        (self.must_ask, self.is_sent_by_caller) = (true, self.active_fallback().is_none());
    }

    fn available(&self) -> C {
        narrow(match (self.active_fallback(), &self.view) {
            _ if self.is_closed || self.waiting > 0 || self.paced(0.0) > self.now => Wide::zero(),
            (Some(fallback), _) => fallback.available(self.now),
            (None, Some(view)) if self.failure.is_none() => view.available(self.id, self.now),
            (None, _) => Wide::zero(),
        })
    }

    fn time_until(&self, cost: C) -> Result<Duration, AcquireError> {
        self.check(cost.widen())?;
        match self.failure {
            _ if cost.is_zero() => Ok(Duration::ZERO),
            Some((kind, _)) if self.active_fallback().is_none() => {
                Err(AcquireError::Store { kind })
            }
            _ => Ok(self
                .predict(Priority::Low, self.queue.totals(), cost.widen())
                .wait_from(self.now)),
        }
    }

    fn waiting(&self) -> usize {
        self.waiting
    }

    fn capacity(&self) -> C {
        narrow(self.rule.capacity())
    }

    fn rate(&self, member: usize) -> Rate {
        let rate = self.rule.spec(member).rate;
        self.pace(self.now).map_or(rate, |pace| rate.slowed_to(pace.share()))
    }
}
