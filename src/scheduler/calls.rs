//! How a scheduler answers its callers.

use std::sync::Arc;
use std::time::Duration;

use super::schedule::{Ask, Control, Schedule, Step};
use super::state::Scheduler;
use super::supply::Supply;
use crate::algorithm::spec::Setting;
use crate::cost::{Rates, Tokens};
use crate::limit::{self, Change};
use crate::notifier::Notifier;
use crate::permit::Outcome;
use crate::queue::Ticket;
use crate::time::{Instant, Span};
use crate::{AcquireError, Cause, ConfigError, Feedback, Permit, Rate, Status};

impl<S: Supply> Scheduler<S> {
    fn settle(&mut self, permit: &Permit<S::Cost>, mut actual: S::Cost) {
        let grant = permit.grant;
        if permit.issuer != self.options.issuer {
            // Another's permit can only add a debt.
            actual = actual.greatest(grant.cost);
        }
        if actual != grant.cost {
            self.stats.settle(grant.cost, actual);
            self.limit.apply(Change::Settle { grant, actual }, self.now);
        }
    }

    fn report(&mut self, permit: &Permit<S::Cost>, feedback: &Feedback<S::Cost>) {
        let grant = permit.grant;
        let granted = self.limit.time_of(&grant).min(self.now);
        let is_ours = permit.issuer == self.options.issuer && !grant.cost.is_zero();
        let after = is_ours.then_some(grant.serial);
        let spec = |member| self.limit.spec(member);
        for said in feedback.counts(&self.options.names, grant.cost, self.now - granted, spec) {
            self.limit.apply(Change::Count { said, after }, self.now);
        }
        if let Some(actual) = feedback.cost {
            self.settle(permit, actual);
        }
        if let Some(pause) = feedback.pause() {
            self.limit.apply(Change::Pause(pause), self.now);
            if feedback.drains {
                let longest = feedback.max_pause.saturating_sub(pause.into());
                let left = Tokens::from_fn(|at| limit::drained(self.limit.spec(at), longest));
                self.limit.apply(Change::LowerTo(left), self.now);
            }
        }
        self.stats.throttled += u64::from(feedback.is_throttled);
        if feedback.is_throttled && self.options.learns_pace {
            let call = feedback.refused(self.limit.weight(grant.cost), granted, self.now);
            self.limit.slow_down(call, self.now);
        }
    }

    fn turn_at_back(&self, cost: S::Cost) -> Result<Instant, AcquireError> {
        let queue = self.line.as_ref().map(|line| &line.queue).filter(|queue| queue.len() > 0);
        self.limit.turn_at_back(queue, cost, self.now)
    }

    /// What holds back one more token longest, if that is `wait` away.
    fn cause(&self, wait: Span) -> Cause {
        let holds = self.limit.holds(self.now);
        let (cause, held) = holds.into_iter().max_by_key(|hold| hold.1).expect("there are four");
        let is_line = match cause {
            _ if held == Span::ZERO => true,
            Cause::Limit => self.waiting() > 0,
            _ => self.waiting() > 0 && wait > held.times(2),
        };
        if is_line { Cause::Line } else { cause }
    }
}

impl<S: Supply> Schedule<S::Cost> for Scheduler<S> {
    fn try_take(&mut self, cost: S::Cost) -> Option<Outcome<S::Cost>> {
        self.decide(cost).or_else(|| {
            let refusal = |turn| Err(AcquireError::not_before(turn, self.now));
            self.answer_time(cost).is_none().then(|| self.turn_at_back(cost).and_then(refusal))
        })
    }

    fn join(&mut self, ask: Ask<S::Cost>, notifier: &Arc<Notifier>) -> Step<S::Cost> {
        if let Some(outcome) = self.decide(ask.cost) {
            return Step::Done(outcome);
        }
        let ticket = self.enqueue(ask, notifier);
        self.step(ticket)
    }

    fn poll(&mut self, ticket: Ticket) -> Step<S::Cost> {
        self.step(ticket)
    }

    fn cancel(&mut self, ticket: Ticket) {
        let line = self.line.as_mut().expect("there is a line while anyone holds a ticket");
        if let Some(waiter) = line.queue.remove(ticket) {
            line.note_leaving(ticket, waiter.joined, &mut self.stats, self.now);
        } else if let Some(Ok(permit)) = line.queue.collect(ticket) {
            self.settle(&permit, Tokens::zero());
        }
        self.note_change();
    }

    fn renew(&mut self, permit: Permit<S::Cost>) -> Option<Permit<S::Cost>> {
        let cost = permit.cost();
        let granted = self.limit.time_of(&permit.grant);
        let is_recent = self.now - granted <= self.limit.grant_life();
        if is_recent && granted >= self.spendable_from && !self.is_closed {
            return Some(permit);
        }
        // It has had its turn, so it may take the tokens again before anyone in line does.
        self.settle(&permit, Tokens::zero());
        let grant = self.check(cost).ok().and_then(|()| self.limit.take_at_once(cost, self.now));
        self.stats.settle(Tokens::zero(), grant.map_or_else(Tokens::zero, |grant| grant.cost));
        self.note_change();
        grant.map(|grant| self.options.issuer.permit(grant))
    }

    fn control(&mut self, control: &Control<S::Cost>) {
        // A pause that has ended unseen must not pass for the one that may begin here.
        self.trace();
        if control.interrupts() {
            self.spendable_from = self.now + Span(1);
        }
        match control {
            Control::Settle(permit, actual) => self.settle(permit, *actual),
            Control::Report(permit, feedback) => self.report(permit, feedback),
            Control::Change(change) => self.limit.apply(*change, self.now),
            Control::Close => self.is_closed = true,
        }
        self.note_new_rule();
    }

    fn set(&mut self, member: usize, setting: Setting) -> Result<(), ConfigError> {
        self.limit.configured(member).changed(setting)?;
        self.control(&Control::Change(Change::Set { member, setting }));
        Ok(())
    }

    fn available(&self) -> S::Cost {
        let is_shut = self.is_closed || self.waiting() > 0;
        if is_shut { Tokens::zero() } else { self.limit.available(self.now) }
    }

    fn time_until(&self, cost: S::Cost) -> Result<Duration, AcquireError> {
        self.check(cost)?;
        let turn = if cost.is_zero() { self.now } else { self.turn_at_back(cost)? };
        Ok(turn.wait_from(self.now))
    }

    fn waiting(&self) -> usize {
        self.line.as_ref().map_or(0, |line| line.waiting())
    }

    fn capacity(&self) -> S::Cost {
        self.limit.capacity()
    }

    fn rate(&self, member: usize) -> Rate {
        let rate = self.limit.spec(member).rate;
        self.limit.pace(self.now).map_or(rate, |pace| rate.slowed_to(pace.share()))
    }

    fn status(&self) -> Result<Status<S::Cost>, AcquireError> {
        let retry_after = self.time_until(Tokens::ones())?;
        Ok(Status {
            available: self.available(),
            retry_after,
            cause: (!retry_after.is_zero()).then(|| self.cause(retry_after.into())),
            capacity: self.capacity(),
            configured_rate: Rates::from_fn(|member| self.limit.configured(member).rate),
            rate: Rates::from_fn(|member| self.rate(member)),
            waiting: self.waiting(),
            is_fallback: self.limit.is_fallback(),
        })
    }
}
