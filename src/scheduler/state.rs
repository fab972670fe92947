//! One limit and its line: who is served, and when.
//!
//! Tokens are taken when a request is granted, not when it joins. So leaving the line needs no
//! refund, and a change of rate needs no repricing.

use std::sync::Arc;

use super::forecast::SHORT_LINE;
use super::line::{Line, Patience};
use super::schedule::{Ask, Step};
use super::supply::Supply;
use crate::cost::Tokens;
use crate::events::Restraints;
use crate::feedback::{Name, Names};
use crate::notifier::Notifier;
use crate::permit::{Issuer, Outcome};
use crate::queue::Ticket;
use crate::time::{Instant, Span};
use crate::{AcquireError, Stats};

/// A waiter that wakes late is charged at its turn, but no longer ago than this. It covers the
/// overshoot of a sleep, and keeps a long stall from being followed by a flood.
pub(crate) const MAX_BACKDATING: Span = Span::millis(2);

/// A scheduler's settings, apart from its rule.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) issuer: Issuer,
    pub(crate) max_waiters: u32,
    pub(crate) names: Names,
    pub(crate) learns_pace: bool,
    /// Time that passes between calls is simulated: nobody is late, however long it is.
    pub(crate) is_simulated: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            issuer: Issuer::random(),
            max_waiters: u32::MAX,
            names: Names::default(),
            learns_pace: true,
            is_simulated: false,
        }
    }
}

impl Options {
    pub(crate) fn set_names<C: Tokens, const N: usize>(&mut self, names: [&str; N]) {
        const { assert!(N == C::MEMBERS, "`counts` needs one name for each limit") };
        self.names = std::array::from_fn(|member| names.get(member).map(|name| Name::of(name)));
    }
}

/// One limit and those who wait on it.
///
/// Whoever locks it calls [`advance`](Self::advance) first and [`finish`](Self::finish) last. In
/// between, nobody in line is due. Afterwards the head's alarm is not after its turn, and no other
/// alarm is too late by more than its tolerance.
#[derive(Debug)]
pub(crate) struct Scheduler<S: Supply> {
    pub(crate) limit: S,
    /// It never goes back.
    pub(crate) now: Instant,
    /// There is one only while somebody waits, or has an outcome to collect.
    pub(crate) line: Option<Box<Line<S::Cost>>>,
    pub(crate) is_closed: bool,
    pub(crate) restraints: Restraints,
    /// Permits from before this have to be renewed, because the upstream has pushed back since.
    pub(crate) spendable_from: Instant,
    pub(super) options: Options,
    pub(crate) stats: Stats<S::Cost>,
}

impl<S: Supply> Scheduler<S> {
    pub(crate) fn new(limit: S, options: Options) -> Self {
        Self {
            limit,
            now: Instant::ORIGIN,
            line: None,
            is_closed: false,
            restraints: Restraints::default(),
            spendable_from: Instant::ORIGIN,
            options,
            stats: Stats::new(),
        }
    }

    /// Brings the scheduler up to `now`, serving all who fell due on the way.
    #[inline(always)]
    pub(crate) fn advance(&mut self, now: Instant) {
        let now = now.max(self.now);
        if self.line.is_some() {
            self.serve(now);
        }
        self.now = now;
    }

    /// Plays out turns and deadlines up to `now`, in the order in which they fall.
    fn serve(&mut self, now: Instant) {
        let Some(line) = &mut self.line else { return };
        while let Some((head, waiter)) = line.queue.head() {
            let cost = waiter.cost;
            let turn = self.limit.turn(cost, self.now);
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
                    (head, Ok(self.options.issuer.permit(grant)))
                }
                _ => break,
            };
            line.end(ticket, outcome, &mut self.stats, self.now);
        }
    }

    /// Gives the waiters to notify: those who have an outcome, and those who would oversleep.
    pub(crate) fn finish(&mut self) -> Vec<Arc<Notifier>> {
        self.trace();
        let Some(line) = &mut self.line else { return Vec::new() };
        self.limit.wake_oversleepers(line, self.now);
        let waiters = std::mem::take(&mut line.queue.to_notify);
        self.line.take_if(|line| line.queue.is_unused());
        waiters
    }

    /// Tells an operator of a pause, a count or a pace that has begun or ended.
    #[inline]
    pub(super) fn trace(&mut self) {
        self.restraints.update(&self.limit, self.now);
    }

    /// Whether requests can be decided without a look at the line.
    #[inline(always)]
    pub(crate) fn is_calm(&self) -> bool {
        self.line.is_none() && !self.is_closed
    }

    /// Serves whoever fits after a change, and has the others' alarms checked.
    pub(crate) fn note_change(&mut self) {
        if let Some(line) = &mut self.line {
            line.has_changed = true;
            self.serve(self.now);
        }
    }

    /// As [`note_change`](Self::note_change), where some waiters may now be impossible.
    pub(crate) fn note_new_rule(&mut self) {
        self.drop_impossible();
        self.note_change();
    }

    pub(crate) fn drop_impossible(&mut self) {
        let Self { line: Some(line), limit, stats, is_closed, now, .. } = self else { return };
        let check =
            |cost| if *is_closed { Err(AcquireError::Closed) } else { limit.check(cost, *now) };
        while let Some((ticket, error)) = line.queue.find_refused(check) {
            line.end(ticket, Err(error), stats, *now);
        }
    }

    /// Ends every wait with `error`.
    #[cfg(feature = "_store")]
    pub(crate) fn refuse_all(&mut self, error: AcquireError) {
        let Some(line) = &mut self.line else { return };
        while let Some((ticket, _)) = line.queue.head() {
            line.end(ticket, Err(error), &mut self.stats, self.now);
        }
    }

    pub(super) fn check(&self, cost: S::Cost) -> Result<(), AcquireError> {
        if self.is_closed { Err(AcquireError::Closed) } else { self.limit.check(cost, self.now) }
    }

    /// Ends a request that is impossible or free, or that fits and passes nobody.
    pub(super) fn decide(&mut self, cost: S::Cost) -> Option<Outcome<S::Cost>> {
        let grant = match self.check(cost) {
            Err(error) => return Some(Err(error)),
            Ok(()) if cost.is_zero() => self.limit.free_grant(self.now),
            Ok(()) if self.line.as_ref().is_some_and(|line| line.queue.len() > 0) => return None,
            Ok(()) => self.limit.take_at_once(cost, self.now)?,
        };
        self.stats.grant(cost);
        Some(Ok(self.options.issuer.permit(grant)))
    }

    /// If only a store can tell whether `cost` has to wait, how long its answer may usually take.
    pub(crate) fn answer_time(&self, cost: S::Cost) -> Option<Span> {
        let is_behind_others = self.line.as_ref().is_some_and(|line| line.waiting() > 0);
        if is_behind_others { None } else { self.limit.answer_time(cost, self.now) }
    }

    /// Puts a request in line, as a newcomer.
    pub(super) fn enqueue(&mut self, ask: Ask<S::Cost>, notifier: &Arc<Notifier>) -> Ticket {
        let answer_time = self.answer_time(ask.cost);
        let waiter = ask.waiter(self.limit.weight(ask.cost), notifier, self.now);
        let line = self.line.get_or_insert_with(Line::new);
        let ticket = line.queue.push(ask.priority, waiter);
        let waits = ask.timeout > Span::ZERO;
        let patience =
            Patience { waits, deadline: self.now + ask.timeout, fail_fast: ask.fail_fast };
        let Some(answer_time) = answer_time else {
            self.admit(ticket, patience);
            return ticket;
        };
        line.newcomers.insert(ticket, patience);
        // A timeout is for the wait, so one that is shorter than a usual answer leaves time for that.
        if waits && ask.timeout < Span::FOREVER {
            let deadline = patience.deadline.max(self.now + answer_time);
            line.queue.update(ticket, |waiter| waiter.deadline = deadline);
        }
        ticket
    }

    /// Lets a request wait that cannot be granted yet, unless it fails fast or the line is full.
    pub(crate) fn admit(&mut self, ticket: Ticket, patience: Patience) {
        let line = self.line.as_mut().expect("there is a line while anyone holds a ticket");
        line.newcomers.remove(&ticket);
        let Patience { waits, deadline, fail_fast } = patience;
        let cost = line.queue.get(ticket).expect("a newcomer is in line").cost;
        let is_due = |line: &Line<_>| {
            line.queue.head().is_some_and(|head| head.0 == ticket)
                && self.limit.turn(cost, self.now) <= self.now
        };
        let turn = fail_fast.then(|| self.limit.turn_of(&line.queue, ticket, self.now));
        let is_late = |&turn: &Instant| {
            turn > deadline || turn == Instant::NEVER || (!waits && !is_due(line))
        };
        let refusal = match turn.filter(is_late) {
            Some(turn) => Some(AcquireError::not_before(turn, self.now)),
            None => (line.waiting() > self.options.max_waiters as usize)
                .then_some(AcquireError::QueueFull),
        };
        if let Some(refusal) = refusal {
            line.queue.finish(ticket, Err(refusal));
            return;
        }
        if deadline != Instant::NEVER {
            line.queue.update(ticket, |waiter| waiter.deadline = deadline);
        }
        // Joining moves nobody up, unless it makes a task time out or may be such a task itself.
        let passes_others = line.queue.len_of(ticket.priority) < line.queue.len();
        line.has_changed |= line.queue.totals().first_task_deadline != Instant::NEVER
            && (passes_others || line.queue.len() > SHORT_LINE);
        self.serve(self.now);
        let is_in_line = |line: &Line<_>| line.queue.get(ticket).is_some();
        self.stats.waited += u64::from(self.line.as_deref().is_some_and(is_in_line));
    }

    /// Gives a waiter its outcome, or its next alarm.
    pub(super) fn step(&mut self, ticket: Ticket) -> Step<S::Cost> {
        let line = self.line.as_mut().expect("there is a line while anyone holds a ticket");
        match line.queue.collect(ticket) {
            Some(outcome) => Step::Done(outcome),
            None => Step::Sleep { ticket, alarm: self.limit.set_alarm(line, ticket, self.now) },
        }
    }
}
