//! Who is next, and when. No clock, no lock and no sleeping: time comes in as an argument, and
//! alarms and a list of waiters to wake go out.
//!
//! Tokens are taken when a request is granted, not when it joins. So leaving the line needs no
//! refund, and a change of rate needs no repricing.

mod account;
mod control;
mod line;
mod plan;
mod stats;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use self::account::Account;
pub use self::line::Priority;
pub(crate) use self::line::Ticket;
use self::line::{Line, Waiter};
use self::plan::{Forecast, Trust};
pub use self::stats::Stats;
use crate::AcquireError;
use crate::algorithm::rule::{self, Rule, Verdict};
use crate::cost::Tokens;
use crate::permit::{Moment, Outcome, Permit};
use crate::time::{self, MILLISECOND, NEVER, Nanos};

/// A waiter that wakes late is charged at its turn, but no longer ago than this. It covers the
/// overshoot of a sleep, and keeps a long stall from being followed by a flood.
const MAX_BACKDATING: Nanos = 2 * MILLISECOND;

/// A ledger's settings, apart from its rule.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) max_waiters: usize,
    /// Time that passes between calls is simulated: nobody is late, however long it is.
    pub(crate) simulated: bool,
}

/// A request that is prepared to wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask<C> {
    pub(crate) cost: C,
    pub(crate) priority: Priority,
    pub(crate) timeout: Nanos,
    pub(crate) fail_fast: bool,
}

/// What a caller does next.
#[derive(Debug, PartialEq)]
pub(crate) enum Step<C> {
    Done(Outcome<C>),
    /// Sleep until `alarm` or until woken, then [`poll`](Ledger::poll).
    Sleep {
        ticket: Ticket,
        alarm: Nanos,
    },
}

/// One limit and those who wait on it. `H` is whatever wakes a waiter.
///
/// The holder calls [`advance`](Self::advance) first, and wakes [`to_wake`](Self::to_wake) last.
/// Between any two calls nobody in line is due, and the head's alarm is not after its turn.
#[derive(Debug)]
pub struct Ledger<R: Rule, H> {
    account: Account<R>,
    line: Line<R::Cost, H>,
    /// Has a meaning only while someone is in line.
    forecast: Forecast<R>,
    /// Outcomes that their waiters have not yet come to collect.
    finished: BTreeMap<Ticket, Outcome<R::Cost>>,
    closed: bool,
    options: Options,
    pub(crate) stats: Stats<R::Cost>,
    pub(crate) to_wake: Vec<H>,
}

impl<R: Rule, H: Clone> Ledger<R, H> {
    pub(crate) fn new(rule: R, state: R::State, options: Options) -> Self {
        let account = Account { rule, state, now: 0, paused_until: 0 };
        Self {
            forecast: Forecast::new(&account),
            account,
            line: Line::new(),
            finished: BTreeMap::new(),
            closed: false,
            options,
            stats: Stats::new(),
            to_wake: Vec::new(),
        }
    }

    /// Brings the ledger up to `now`, serving all who fell due on the way.
    #[inline(always)]
    pub(crate) fn advance(&mut self, now: Nanos) {
        let now = now.max(self.account.now);
        self.account.sit_out_pause(now);
        if !self.line.is_empty() {
            self.serve(now);
        }
        self.account.now = now;
    }

    /// Plays out turns and deadlines up to `now`, in the order in which they fall.
    fn serve(&mut self, now: Nanos) {
        while let Some((ticket, &Waiter { cost, turn: planned, .. })) = self.line.head() {
            let turn = self.account.turn(cost);
            if let Some((deadline, late)) = self.line.first_deadline()
                && deadline < turn
                && deadline <= now
            {
                self.account.now = self.account.now.max(deadline);
                self.stats.timeouts += 1;
                self.finish(late, Err(AcquireError::TimedOut));
            } else if turn <= now {
                let granted = match self.options.simulated {
                    true => Moment::at(turn),
                    false => {
                        Moment { due: turn.max(now.saturating_sub(MAX_BACKDATING)), real: now }
                    }
                };
                let Account { rule, state, .. } = &self.account;
                if granted.due > turn && rule.indifferent(state, turn, now).is_none() {
                    // The stall has cost tokens, so every later turn has moved.
                    self.forecast.doubt(Trust::Guess);
                } else if granted.due != planned {
                    self.forecast.doubt(Trust::Rough);
                }
                self.account.now = granted.due;
                self.account.rule.take_turn(&mut self.account.state, cost, granted);
                self.stats.grant(cost);
                self.line.note_served(ticket);
                self.finish(ticket, Ok(Permit { cost, granted }));
            } else {
                if let Some(head) = self.line.get_mut(ticket).filter(|head| head.alarm > turn) {
                    head.alarm = turn;
                    self.to_wake.push(head.handle.clone());
                }
                break;
            }
        }
    }

    /// Takes a waiter out of line, and keeps its outcome for it.
    fn finish(&mut self, ticket: Ticket, outcome: Outcome<R::Cost>) {
        if outcome.is_err() {
            self.forecast.doubt(Trust::Rough);
        }
        let handle = self.leave(ticket);
        self.to_wake.extend(handle);
        self.finished.insert(ticket, outcome);
    }

    fn leave(&mut self, ticket: Ticket) -> Option<H> {
        let waiter = self.line.remove(ticket)?;
        let waited = time::until(self.account.now, waiter.joined);
        self.stats.time_waited = self.stats.time_waited.saturating_add(waited);
        Some(waiter.handle)
    }

    /// Grants `cost` if it fits and nobody is in line.
    pub(crate) fn try_take(&mut self, cost: R::Cost) -> Outcome<R::Cost> {
        self.check(cost)?;
        if (self.line.is_empty() || cost.is_zero())
            && let Some(outcome) = self.account.try_take(cost).outcome(cost)
        {
            return outcome.inspect(|_| self.stats.grant(cost));
        }
        Err(AcquireError::not_before(self.turn_at_back(cost, Trust::Rough)?, self.account.now))
    }

    /// Advances and decides, unless that takes a look at the line. It tries the `coarse` time
    /// first, and reads `now` only if it must. Counting a grant is left to the caller.
    #[inline(always)]
    pub(crate) fn try_quickly(
        &mut self,
        cost: R::Cost,
        coarse: Option<Nanos>,
        now: impl FnOnce() -> Nanos,
    ) -> Verdict {
        if self.closed || !self.line.is_empty() {
            return Verdict::Undecided;
        }
        let account = &mut self.account;
        let coarse = coarse.filter(|_| !account.is_paused());
        match rule::try_take_coarsely(&account.rule, &mut account.state, cost, coarse) {
            Verdict::Undecided => {
                self.advance(now());
                self.account.try_take(cost)
            }
            verdict => verdict,
        }
    }

    /// Charges tokens granted at `at` without the ledger, before it is advanced past that.
    pub(crate) fn charge(&mut self, tokens: R::Cost, at: Nanos) {
        self.account.rule.take(&mut self.account.state, tokens, at);
        self.stats.grant(tokens);
    }

    /// Grants a request, refuses it, or puts it in line.
    pub(crate) fn join(&mut self, ask: Ask<R::Cost>, handle: &H) -> Step<R::Cost> {
        match self.enqueue(ask, handle) {
            Ok(ticket) => {
                self.serve(self.account.now);
                let step = self.poll(ticket);
                self.stats.waited += u64::from(matches!(step, Step::Sleep { .. }));
                step
            }
            Err(outcome) => Step::Done(outcome),
        }
    }

    /// Gives the request's place in line, or its outcome if it ends without one.
    fn enqueue(&mut self, ask: Ask<R::Cost>, handle: &H) -> Result<Ticket, Outcome<R::Cost>> {
        let (cost, now) = (ask.cost, self.account.now);
        self.check(cost).map_err(Err)?;
        if self.line.is_empty() || cost.is_zero() {
            if let Ok(permit) = self.try_take(cost) {
                return Err(Ok(permit));
            }
            self.forecast = Forecast::new(&self.account);
        }
        let ticket = self.line.ticket(ask.priority);
        let deadline = now.saturating_add(ask.timeout);
        if ask.fail_fast {
            let turn = match self.line.behind(ticket) {
                Some(_) => plan::turn_at(&self.account, &mut self.line, ticket, cost),
                None => self.turn_at_back(cost, Trust::Exact).map_err(Err)?,
            };
            if turn > deadline {
                return Err(Err(AcquireError::not_before(turn, now)));
            }
        }
        if self.line.len() >= self.options.max_waiters {
            return Err(Err(AcquireError::QueueFull));
        }
        let turn = self.forecast.add(&self.account, &self.line, ticket, cost);
        let handle = handle.clone();
        self.line.insert(ticket, Waiter { cost, joined: now, deadline, turn, alarm: 0, handle });
        Ok(ticket)
    }

    /// Gives a waiter its outcome, or its next alarm.
    pub(crate) fn poll(&mut self, ticket: Ticket) -> Step<R::Cost> {
        if let Some(outcome) = self.finished.remove(&ticket) {
            return Step::Done(outcome);
        }
        self.forecast.refresh(&self.account, &mut self.line, Trust::Guess);
        let (head, &Waiter { cost, .. }) = self.line.head().expect("unfinished, so in line");
        // The head's turn is exact and still to come, so no alarm is ever in the past.
        let first_turn = self.account.turn(cost);
        let waiter = self.line.get_mut(ticket).expect("unfinished, so in line");
        let turn = if ticket == head { first_turn } else { waiter.turn.max(first_turn) };
        waiter.alarm = turn.min(waiter.deadline);
        Step::Sleep { ticket, alarm: waiter.alarm }
    }

    /// Withdraws a request. If it was granted unseen, it is settled at cost zero.
    #[cfg(any(test, feature = "tokio", feature = "async-io"))]
    pub(crate) fn cancel(&mut self, ticket: Ticket) {
        if self.leave(ticket).is_some() {
            self.forecast.doubt(Trust::Rough);
            self.serve(self.account.now);
        } else if let Some(Ok(permit)) = self.finished.remove(&ticket) {
            self.settle(&permit, Tokens::zero());
        }
    }

    fn check(&self, cost: R::Cost) -> Result<(), AcquireError> {
        if self.closed { Err(AcquireError::Closed) } else { cost.within(self.capacity()) }
    }

    fn turn_at_back(&mut self, cost: R::Cost, needed: Trust) -> Result<Nanos, AcquireError> {
        self.check(cost)?;
        Ok(if cost.is_zero() {
            self.account.now
        } else if self.line.is_empty() {
            self.account.turn(cost)
        } else {
            self.forecast.refresh(&self.account, &mut self.line, needed);
            self.forecast.turn_at_back(&self.account, cost)
        })
    }

    pub(crate) fn time_until(&mut self, cost: R::Cost) -> Result<Duration, AcquireError> {
        Ok(time::until(self.turn_at_back(cost, Trust::Exact)?, self.account.now))
    }

    pub(crate) fn available(&self) -> R::Cost {
        if self.closed || !self.line.is_empty() || self.account.is_paused() {
            return Tokens::zero();
        }
        self.account.rule.available(&self.account.state, self.account.now)
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.account.now
    }

    pub(crate) fn capacity(&self) -> R::Cost {
        self.account.rule.capacity()
    }

    #[inline]
    pub(crate) fn waiting(&self) -> usize {
        self.line.len()
    }

    /// Whether the rule and the state are all that there is to this ledger.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.line.is_empty() && self.finished.is_empty() && !self.account.is_paused()
    }

    #[inline]
    pub(crate) fn rule_and_state(&self) -> (&R, &R::State) {
        (&self.account.rule, &self.account.state)
    }

    pub(crate) fn into_state(self) -> R::State {
        self.account.state
    }
}

impl<C> Ask<C> {
    /// At normal priority, for as long as it takes.
    pub(crate) fn new(cost: C) -> Self {
        Self { cost, priority: Priority::Normal, timeout: NEVER, fail_fast: false }
    }
}
