//! Predicting turns. A prediction sets alarms and hints, and a grant never rests on one.
//!
//! A short line is played out grant by grant, which is exact. A long one is bounded from the sums
//! of its costs, in O(log n). Alarms then use a bound that is never late, and hints one that is
//! never early. For a single token bucket the two are the same.

use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;

use crate::Priority;
use crate::algorithm::rule::{self, Rule};
use crate::algorithm::spec::Kind;
use crate::cost::Tokens;
use crate::limit::Limit;
use crate::queue::{Place, Ticket, Totals, WaitQueue, Waiter};
use crate::time::{Instant, Span};

/// A line of up to this many is played out.
pub(crate) const SHORT_LINE: usize = 128;

/// An alarm may be too late by one part in this many of the true wait.
const TOLERANCE: u64 = 10;

/// How often a span is halved to find how long a waiter is sure to be held. Less wakes it more often
/// in an overloaded line; more makes each look dearer.
const HALVINGS: usize = 4;

/// A task that is never polled again times out without anyone noticing. In a long line, those
/// behind a task that may time out therefore look again by themselves.
#[derive(Clone, Copy, Debug)]
pub(super) struct SilentTimeout {
    /// No task times out before this.
    first_deadline: Instant,
    /// Turns before this are ahead of all tasks that may time out.
    first_turn: Instant,
}

pub(super) struct Alarm {
    pub(super) time: Instant,
    /// By how much it may become too late.
    pub(super) tolerance: Span,
    /// The turn that was forecast, which is no earlier.
    pub(super) turn: Instant,
}

pub(super) struct Forecast<'a, R: Rule> {
    pub(super) limit: &'a Limit<R>,
    pub(super) queue: &'a WaitQueue<R::Cost>,
    pub(super) now: Instant,
}

impl<R: Rule> Forecast<'_, R> {
    fn is_short(&self) -> bool {
        self.queue.len() <= SHORT_LINE
    }

    /// When a waiter has to look again.
    pub(super) fn alarm(&self, ticket: Ticket, silent: Option<SilentTimeout>) -> Alarm {
        let waiter = self.queue.get(ticket).expect("only someone in line sets an alarm");
        let now = self.now;
        let head_turn = self.head_turn();
        let turn = match self.is_short() {
            true => self.played_end(ticket),
            false => {
                self.earliest(&self.queue.ahead_of(ticket, waiter.weight), waiter.cost, head_turn)
            }
        };
        let mut time = turn.min(waiter.deadline);
        // If its turn has been moving up, it expects that to go on. An alarm that is early costs
        // one look, and one that keeps falling behind would cost many.
        if let Some((then, old_turn)) = waiter.last_forecast.filter(|it| it.0 < now && turn < it.1)
        {
            let passed = (now - then).0 as f64;
            let moved = (old_turn - turn).0 as f64;
            time = time.min(now + Span(((turn - now).0 as f64 * passed / (passed + moved)) as u64));
        }
        if let Some(silent) = silent.filter(|silent| turn >= silent.first_turn) {
            let held = self.held_until(ticket, waiter.cost, silent.first_deadline.max(now)..time);
            time = time.min(held + Span((held - waiter.joined).0 / TOLERANCE));
        }
        // Nothing happens before `head_turn`, which is still to come. The head may expect to be
        // passed once another has timed out, but the scheduler holds it to its present turn.
        time = time.max(head_turn);
        if self.queue.head().is_some_and(|head| head.0 == ticket) {
            time = time.min(self.limit.turn(waiter.cost, now));
        }
        // The wait up to the alarm is the true one and the tolerance together.
        let tolerance = Span((time - waiter.joined).0 / (TOLERANCE + 1));
        Alarm { time, tolerance, turn }
    }

    /// A time in `span`, or its start, before which no task's timeout lets a waiter through.
    fn held_until(&self, ticket: Ticket, cost: R::Cost, mut span: Range<Instant>) -> Instant {
        let place = self.queue.place_of(ticket);
        for _ in 0..HALVINGS {
            let middle = span.start + Span((span.end - span.start).0 / 2);
            match self.is_held_until(middle, ticket.priority, place, cost) {
                true => span.start = middle,
                false => span.end = middle,
            }
        }
        span.start
    }

    /// Whether those ahead of `place` who stay until `time` are enough to hold `cost` up so long.
    fn is_held_until(
        &self,
        time: Instant,
        priority: Priority,
        place: Place,
        cost: R::Cost,
    ) -> bool {
        self.earliest(&self.queue.staying(priority, place, time), cost, self.now) >= time
    }

    /// A time by which someone in line has had their turn.
    pub(super) fn turn_of(&self, ticket: Ticket) -> Instant {
        let waiter = self.queue.get(ticket).expect("only someone in line has a turn");
        if self.is_short() {
            return self.played_end(ticket);
        }
        latest(self.limit, &self.queue.ahead_of(ticket, waiter.weight), waiter.cost, self.now)
    }

    /// A time by which `cost` fits once everyone in line has been served.
    pub(super) fn turn_at_back(&self, cost: R::Cost) -> Instant {
        if !self.is_short() {
            return latest(self.limit, &self.queue.totals(), cost, self.now);
        }
        let Continue((fork, time)) = self.play(|_, _, _| Continue::<!>(()));
        self.limit.turn_in_fork(&fork, cost, time)
    }

    /// The waiters whose alarms have become too late.
    pub(super) fn oversleepers(&self, silent: Option<SilentTimeout>) -> Vec<Ticket> {
        let mut late = Vec::new();
        if self.is_short() {
            _ = self.play(|ticket, waiter, end| {
                late.extend((waiter.alarm - waiter.tolerance > end).then_some(ticket));
                Continue::<()>(())
            });
            return late;
        }
        let head_turn = self.head_turn();
        for priority in Priority::HIGHEST_FIRST {
            self.queue.search::<()>(priority, |group| {
                let Totals { tolerable_from, smallest, .. } = *group.totals;
                if tolerable_from == Instant::ORIGIN {
                    return Continue(false);
                }
                let turn = self.earliest(&group.ahead, smallest, head_turn);
                let is_behind_timeout = silent.is_some_and(|silent| {
                    let last = self.queue.ahead(priority, &group.before.and(group.totals), 0.0);
                    tolerable_from > silent.first_deadline
                        && self.earliest(&last, Tokens::zero(), head_turn).max(turn)
                            >= silent.first_turn
                        && !self.is_held_until(tolerable_from, priority, group.place, smallest)
                });
                // Whoever is looked at is woken at half its tolerance already. Otherwise a crowd
                // that is just within it would be looked at after every change.
                if let Some((ticket, waiter)) = group.single
                    && (is_behind_timeout || waiter.alarm - Span(waiter.tolerance.0 / 2) > turn)
                {
                    late.push(ticket);
                }
                Continue(is_behind_timeout || tolerable_from > turn)
            });
        }
        late
    }

    /// Looks in a long line for the first task that may time out.
    pub(super) fn silent_timeout(&self) -> Option<SilentTimeout> {
        let first_deadline = self.queue.totals().first_task_deadline;
        if self.is_short() || first_deadline == Instant::NEVER {
            return None;
        }
        let first_in = |priority| {
            self.queue.search(priority, |group| {
                let served =
                    |ahead: &Totals<R::Cost>| latest(self.limit, ahead, Tokens::zero(), self.now);
                let end =
                    served(&self.queue.ahead(group.priority, &group.before.and(group.totals), 0.0));
                if group.totals.first_task_deadline >= end {
                    return Continue(false);
                }
                // A group that is short beside its wait is not split, to bound the search.
                let is_short = (end - served(&group.ahead)).times(32) <= end - self.now;
                match group.single.is_some() || is_short {
                    true => Break(self.earliest(&group.ahead, Tokens::zero(), self.now)),
                    false => Continue(true),
                }
            })
        };
        let first_turn = Priority::HIGHEST_FIRST.into_iter().filter_map(first_in).min()?;
        Some(SilentTimeout { first_deadline, first_turn })
    }

    /// Nobody is served before the head is, or before someone has timed out.
    fn head_turn(&self) -> Instant {
        let turn =
            self.queue.head().map_or(self.now, |(_, head)| self.limit.turn(head.cost, self.now));
        turn.min(self.queue.totals().first_deadline)
    }

    fn earliest(&self, ahead: &Totals<R::Cost>, cost: R::Cost, floor: Instant) -> Instant {
        self.limit.earliest(&ahead.demand, cost, self.now).max(floor)
    }

    fn played_end(&self, ticket: Ticket) -> Instant {
        let end =
            self.play(|other, _, end| if other == ticket { Break(end) } else { Continue(()) });
        end.break_value().expect("the ticket is in line")
    }

    /// Plays the line out on a fork of the limit, and tells `visit` when each waiter is granted or
    /// times out. At the end it gives the fork and the time.
    fn play<B>(
        &self,
        mut visit: impl FnMut(Ticket, &Waiter<R::Cost>, Instant) -> ControlFlow<B>,
    ) -> ControlFlow<B, (Limit<R>, Instant)> {
        let mut fork = self.limit.fork();
        let mut shares = self.queue.shares;
        let mut time = self.now;
        let mut lists =
            [Priority::Low, Priority::Normal, Priority::High].map(|it| self.queue.iter(it));
        let mut heads = lists.each_mut().map(Iterator::next);
        while let Some(priority) = shares.next(|it| Some(heads[it as usize]?.1.weight)) {
            let (mut ticket, mut waiter) = heads[priority as usize].expect("it was just chosen");
            let turn = self.limit.turn_in_fork(&fork, waiter.cost, time);
            let first_to_leave = heads.iter().flatten().min_by_key(|head| head.1.deadline);
            let end = match first_to_leave.filter(|head| head.1.deadline < turn) {
                Some(&leaver) => {
                    (ticket, waiter) = leaver;
                    waiter.deadline
                }
                None if turn == Instant::NEVER => turn,
                None => {
                    fork.take_turn(waiter.cost, turn, turn);
                    shares.charge(priority, waiter.weight, |other| heads[other as usize].is_some());
                    turn
                }
            };
            time = time.max(end);
            visit(ticket, waiter, end)?;
            heads[ticket.priority as usize] = lists[ticket.priority as usize].next();
        }
        Continue((fork, time))
    }
}

/// A time by which `cost` has had its turn behind `ahead`, if nobody else joins.
///
/// At worst the pace and the members of a tuple never wait at the same time, so their waits are added.
pub(crate) fn latest<R: Rule>(
    limit: &Limit<R>,
    ahead: &Totals<R::Cost>,
    cost: R::Cost,
    now: Instant,
) -> Instant {
    let total = ahead.demand.cost.plus(cost);
    let largest = ahead.largest.greatest(cost);
    // A pause or a count may keep the rule from starting, and what it gains meanwhile may be lost.
    let from = now.max(limit.paused_until()).max(limit.counted_turn(&ahead.demand, cost));
    let weight = rule::most_weight(&limit.rule, ahead.demand.cost);
    let paced = limit.pace(now).map_or(from, |pace| pace.latest(weight, from));
    let wait = |index: usize| {
        let spec = limit.rule.spec(index);
        let total = total.member(index);
        let largest = largest.member(index);
        let alone = |tokens: R::Cost| Tokens::only(index, tokens.member(index), 0);
        let own =
            if spec.kind == Kind::LeakyBucket { Tokens::only(index, 1, 0) } else { alone(cost) };
        let earliest =
            limit.rule.earliest(&limit.state, alone(ahead.demand.cost), own, from) - from;
        if spec.kind.is_bucket() || earliest == Span::ZERO {
            return earliest;
        }
        // A window may leave unused what the next request does not fit in. Two neighbouring
        // windows still hold a whole count between them.
        let per_window = match spec.kind {
            Kind::SlidingCounter => spec.count.saturating_sub(largest).max(spec.count / 4),
            _ => (spec.count + 1).saturating_sub(largest).max(spec.count / 2),
        };
        let windows =
            if per_window == 0 { total.saturating_mul(2) } else { total.div_ceil(per_window) };
        let spare = if spec.kind == Kind::SlidingCounter { 2 } else { 0 };
        (spec.period + spec.margin).times(windows.saturating_add(spare))
    };
    match from {
        Instant::NEVER => from,
        _ => (0..R::Cost::MEMBERS).map(wait).fold(paced, |time, wait| time + wait),
    }
}
