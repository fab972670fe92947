//! A limit in this process as a scheduler's supply.

use super::forecast::{Alarm, Forecast};
use super::line::Line;
use super::state::{MAX_BACKDATING, Scheduler};
use super::supply::{Holds, Supply};
use crate::algorithm::rule::{self, Rule};
use crate::algorithm::spec::Spec;
use crate::cost::Tokens;
use crate::limit::pace::{Pace, Refused};
use crate::limit::{Change, Demand, Limit};
use crate::permit::Grant;
use crate::queue::{Ticket, WaitQueue};
use crate::time::{Instant, Span};
use crate::{AcquireError, Cause, Clock};

pub(crate) type Local<R> = Scheduler<Limit<R>>;

impl<R: Rule> Local<R> {
    /// As [`advance`](Self::advance), with its windows moved to where the calendar now has them.
    #[inline(always)]
    pub(crate) fn advance_on(&mut self, clock: &Clock, now: Instant) {
        if R::FOLLOWS_CALENDAR {
            let shift = clock.calendar_shift(now.max(self.now));
            if !rule::is_on_calendar(&self.limit.rule, shift) {
                self.move_calendar(shift);
            }
        }
        self.advance(now);
    }

    #[cold]
    fn move_calendar(&mut self, shift: i64) {
        self.limit.set_rule(rule::on_calendar(&self.limit.rule, shift), self.now);
        self.note_change();
    }

    /// Grants `cost` if it fits, and otherwise says when it will. The cost must be chargeable.
    #[inline(always)]
    pub(crate) fn take_now(&mut self, cost: R::Cost) -> Result<Grant<R::Cost>, Instant> {
        let taken = self.limit.try_take(cost, self.now).inspect(|_| self.stats.grant(cost));
        if self.limit.restrictions.is_some() {
            self.trace();
        }
        taken
    }

    /// Takes a new configuration. A limit that was changed by hand keeps the rule that it has.
    pub(crate) fn reload(&mut self, configured: R) {
        if self.limit.changed_from.is_none() {
            self.limit.reload_rule(configured, self.now);
        }
        self.limit.configure(configured);
        self.note_new_rule();
    }
}

impl<R: Rule> Supply for Limit<R> {
    type Cost = R::Cost;

    fn spec(&self, member: usize) -> Spec {
        self.rule.spec(member)
    }

    fn configured(&self, member: usize) -> Spec {
        self.configured().spec(member)
    }

    fn capacity(&self) -> R::Cost {
        self.rule.capacity()
    }

    fn weight(&self, cost: R::Cost) -> f64 {
        rule::weight(&self.rule, cost)
    }

    fn check(&self, cost: R::Cost, _: Instant) -> Result<(), AcquireError> {
        cost.within(self.rule.capacity())
    }

    fn take_at_once(&mut self, cost: R::Cost, now: Instant) -> Option<Grant<R::Cost>> {
        self.try_take(cost, now).ok()
    }

    fn turn(&self, cost: R::Cost, now: Instant) -> Instant {
        self.turn(cost, now)
    }

    fn take_turn(&mut self, cost: R::Cost, due: Instant, now: Instant) -> Grant<R::Cost> {
        self.take_turn(cost, due, now)
    }

    fn free_grant(&self, now: Instant) -> Grant<R::Cost> {
        Grant { cost: Tokens::zero(), time: now, serial: self.granted }
    }

    fn grant_life(&self) -> Span {
        MAX_BACKDATING
    }

    fn apply(&mut self, change: Change<R::Cost>, now: Instant) {
        self.apply(change, now);
    }

    fn slow_down(&mut self, call: Refused, now: Instant) {
        let pace = &mut self.restrictions.get_or_insert_default().pace;
        Pace::refused(pace, self.rule.spec(0).speed(), call, now);
    }

    fn available(&self, now: Instant) -> R::Cost {
        self.available(now)
    }

    fn pace(&self, now: Instant) -> Option<&Pace> {
        self.pace(now)
    }

    fn holds(&self, now: Instant) -> Holds {
        let resumes = now.max(self.paused_until());
        let paced = self.pace(now).map_or(now, |pace| pace.turn(0.0, now));
        let refilled = match resumes {
            Instant::NEVER => resumes,
            _ => self.rule.turn(&self.state, Tokens::ones(), resumes),
        };
        [
            (Cause::Limit, refilled - resumes),
            (Cause::Pace, paced - resumes),
            (Cause::UpstreamCount, self.counted_turn(&Demand::none(), Tokens::ones()) - now),
            (Cause::Paused, resumes - now),
        ]
    }

    fn turn_at_back(
        &self,
        queue: Option<&WaitQueue<R::Cost>>,
        cost: R::Cost,
        now: Instant,
    ) -> Result<Instant, AcquireError> {
        Ok(match queue {
            Some(queue) => Forecast { limit: self, queue, now }.turn_at_back(cost),
            None => self.turn(cost, now),
        })
    }

    fn turn_of(&self, queue: &WaitQueue<R::Cost>, ticket: Ticket, now: Instant) -> Instant {
        Forecast { limit: self, queue, now }.turn_of(ticket)
    }

    fn set_alarm(&self, line: &mut Line<R::Cost>, ticket: Ticket, now: Instant) -> Instant {
        let forecast = Forecast { limit: self, queue: &line.queue, now };
        if line.has_changed {
            line.silent_timeout = forecast.silent_timeout();
        }
        let Alarm { time, tolerance, turn } = forecast.alarm(ticket, line.silent_timeout);
        line.queue.update(ticket, |waiter| {
            waiter.alarm = time;
            waiter.tolerance = tolerance;
            waiter.last_forecast = Some((now, turn));
        });
        time
    }

    fn wake_oversleepers(&self, line: &mut Line<R::Cost>, now: Instant) {
        let Line { queue, silent_timeout, has_changed, .. } = line;
        if std::mem::take(has_changed) {
            let forecast = Forecast { limit: self, queue, now };
            *silent_timeout = forecast.silent_timeout();
            forecast.oversleepers(*silent_timeout).into_iter().for_each(|late| queue.notify(late));
        }
        if let Some((head, waiter)) = queue.head()
            && waiter.alarm > self.turn(waiter.cost, now)
        {
            queue.notify(head);
        }
    }
}
