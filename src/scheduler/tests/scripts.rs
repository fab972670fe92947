//! Random scripts of every operation, held to the promises.
//!
//! Each script is played twice. In one run somebody looks at the scheduler whenever time has passed.
//! The other is left to itself: a waiter looks only when it is woken or its alarm comes, and some
//! never look again. Time is simulated, so a grant bears its true turn however late it is collected,
//! and a missing wake-up or a late alarm fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::oracle::Settings;
use crate::algorithm::rule::Rule;
use crate::algorithm::spec::{Kind, Setting};
use crate::algorithm::{Algorithm, Bucket, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog};
use crate::cost::Tokens;
use crate::feedback::{Name, Remaining, Unit};
use crate::limit::{Change, Limit};
use crate::notifier::Notifier;
use crate::permit::Outcome;
use crate::queue::Ticket;
use crate::scheduler::forecast::SHORT_LINE;
use crate::scheduler::{Ask, Control, Local, Options, Schedule, Scheduler, Step};
use crate::time::{Instant, Span};
use crate::{AcquireError, Feedback, Priority, Rate};

struct Sleeper {
    ticket: Ticket,
    alarm: Instant,
    notifier: Arc<Notifier>,
    is_abandoned: bool,
}

struct Run<R: Rule> {
    scheduler: Local<R>,
    asleep: BTreeMap<usize, Sleeper>,
    /// When each caller learnt its outcome.
    ended: BTreeMap<usize, (Instant, Outcome<R::Cost>)>,
    wake_ups: usize,
}

impl<R: Rule> Run<R> {
    fn new(rule: R) -> Self {
        let scheduler = Scheduler::new(
            Limit::new(rule, 0),
            Options { is_simulated: true, ..Options::default() },
        );
        Self { scheduler, asleep: BTreeMap::new(), ended: BTreeMap::new(), wake_ups: 0 }
    }

    fn with<T>(&mut self, now: Instant, action: impl FnOnce(&mut Local<R>) -> T) -> T {
        self.scheduler.advance(now);
        let result = action(&mut self.scheduler);
        self.scheduler.finish().iter().for_each(|waiter| waiter.notify());
        result
    }

    fn follow(
        &mut self,
        id: usize,
        step: Step<R::Cost>,
        notifier: Arc<Notifier>,
        is_abandoned: bool,
        now: Instant,
    ) {
        match step {
            Step::Sleep { ticket, alarm } => {
                assert!(alarm > now, "an alarm in the past would spin");
                self.asleep.insert(id, Sleeper { ticket, alarm, notifier, is_abandoned });
            }
            Step::Done(outcome) => _ = self.ended.insert(id, (now, outcome)),
        }
    }

    fn join(&mut self, id: usize, ask: Ask<R::Cost>, is_abandoned: bool, now: Instant) {
        let notifier = Arc::default();
        let step = self.with(now, |scheduler| scheduler.join(ask, &notifier));
        self.follow(id, step, notifier, is_abandoned, now);
    }

    /// The first alarm that somebody will hear.
    fn next_alarm(&self) -> Option<Instant> {
        self.asleep.values().filter(|it| !it.is_abandoned).map(|it| it.alarm).min()
    }

    /// Runs whoever is woken or due.
    fn run_waiters(&mut self, now: Instant) {
        let is_awake =
            |it: &Sleeper| !it.is_abandoned && (it.alarm <= now || it.notifier.is_notified());
        while let Some(id) = self.asleep.iter().find(|(_, it)| is_awake(it)).map(|(&id, _)| id) {
            let Sleeper { ticket, notifier, .. } = self.asleep.remove(&id).unwrap();
            notifier.reset();
            self.wake_ups += 1;
            assert!(self.wake_ups < 100_000, "a waiter is woken over and over");
            let step = self.with(now, |scheduler| scheduler.poll(ticket));
            self.follow(id, step, notifier, false, now);
        }
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Mix {
    /// Joins at one priority, and nothing else.
    Steady,
    /// Also priorities, timeouts, cancels and tasks that are never polled again.
    Leaving,
    /// Also refunds, debts, pauses, new limits and feedback.
    Everything,
    /// Also runs of 429s, and more of the upstream's counts.
    Upstream,
}

struct Script<R: Rule> {
    random: Rng,
    mix: Mix,
    /// Every span is a multiple of this. A nanosecond finds faults of rounding, and the longer ones
    /// reach the pace's own times.
    unit: Span,
    now: Instant,
    watched: Run<R>,
    alone: Run<R>,
    /// Each request, and when it was made.
    asks: Vec<(Ask<R::Cost>, Instant)>,
    settled: Vec<usize>,
}

impl<R: Rule> Script<R> {
    fn both(&mut self, action: impl Fn(&mut Run<R>, Instant)) {
        for run in [&mut self.watched, &mut self.alone] {
            action(run, self.now);
            run.run_waiters(self.now);
        }
    }

    fn pass(&mut self, span: Span) {
        let end = self.now + span;
        while self.now < end {
            let alarms = [self.watched.next_alarm(), self.alone.next_alarm()];
            self.now = alarms.into_iter().flatten().fold(end, Instant::min);
            self.watched.with(self.now, |_| ());
            self.both(|_, _| ());
        }
    }

    fn cost(&mut self) -> R::Cost {
        let capacity = self.watched.scheduler.capacity();
        Tokens::from_fn(|index| {
            (self.random.u64(1..=capacity.member(index).min(9)) >> self.random.u32(..3)).max(1)
        })
    }

    fn join(&mut self) {
        let id = self.asks.len();
        let mut ask = Ask::new(self.cost());
        let mut is_abandoned = false;
        if self.mix != Mix::Steady {
            ask.priority = self
                .random
                .choice([Priority::Low, Priority::Normal, Priority::Normal, Priority::High])
                .unwrap();
            ask.timeout = if self.random.bool() {
                Span::FOREVER
            } else {
                self.unit.times(self.random.u64(..600) >> self.random.u32(..5))
            };
            ask.is_task = self.random.bool();
            is_abandoned = ask.is_task && self.random.u8(..3) > 0;
        }
        self.asks.push((ask, self.now));
        self.both(|run, now| run.join(id, ask, is_abandoned, now));
    }

    /// The caller of one of the last few grants that have not been settled.
    fn holder(&mut self) -> Option<usize> {
        let has_permit = |id: &usize| !self.settled.contains(id) && self.alone.ended[id].1.is_ok();
        let holders = self.alone.ended.keys().copied().filter(has_permit);
        let holder = holders.rev().take(self.random.usize(1..=8)).last();
        self.settled.extend(holder);
        holder.filter(|id| self.watched.ended.contains_key(id))
    }

    fn report(&mut self, feedback: impl Fn(R::Cost) -> Feedback<R::Cost>) {
        let Some(holder) = self.holder() else { return };
        self.both(|run, now| {
            let held = run.ended[&holder].1.as_ref().unwrap();
            let report = Control::Report(held.issuer.permit(held.grant), feedback(held.cost()));
            run.with(now, |scheduler| scheduler.control(&report));
        });
    }

    fn apply(&mut self, change: Change<R::Cost>) {
        self.both(|run, now| run.with(now, |it| it.control(&Control::Change(change))));
    }

    fn change(&mut self) {
        let cost = self.cost();
        let small = self.random.u64(1..=9);
        // A few rates are far slower than the rest, so that the next one moves turns up by much.
        let period = self.random.u64(9..30) * if self.random.u8(..5) == 0 { 50 } else { 1 };
        let rate = Rate::new(small, self.unit.times(period).into()).unwrap();
        let member = self.random.usize(..R::Cost::MEMBERS);
        let reset = Duration::from(self.unit.times(30 * small));
        match self.random.u8(..12) {
            0 => self.apply(Change::Pause(self.unit.times(9 * small))),
            1 => self.apply(Change::Resume),
            2 => self.apply(Change::LowerTo(cost)),
            3 => self.apply(Change::Set { member, setting: Setting::Rate(rate) }),
            4 => self.apply(Change::Set { member, setting: Setting::Capacity(small) }),
            5 => self.report(|_| Feedback::accepted().remaining(cost, reset)),
            6..=7 => self.report(|estimate| Feedback::accepted().cost(estimate.plus(cost))),
            _ => self.report(|estimate| Feedback::accepted().cost(estimate.minus(cost))),
        }
    }

    fn hear_a_run(&mut self) {
        (0..6).for_each(|_| self.report(|_| Feedback::throttled()));
    }

    fn hear_from_upstream(&mut self) {
        let span = self.unit.times(self.random.u64(1..2_000) >> self.random.u32(..6));
        let count = self.random.u64(..300) >> self.random.u32(..6);
        match self.random.u8(..6) {
            0 => self.report(|_| Feedback::throttled().retry_after(span.into())),
            1 => self.report(|_| Feedback::throttled().max_pause(span.into())),
            2..=3 => self.hear_a_run(),
            _ => {
                let name = Name::of(self.random.choice(["burst", "daily"]).unwrap());
                let member = self.random.usize(..R::Cost::MEMBERS);
                let units = [Unit::Calls { member, each: 1 }, Unit::Tokens { member }];
                let unit = self.random.choice(units).unwrap();
                let speed = self.random.choice([0.0, 0.03, 0.3]).unwrap() / self.unit.0 as f64;
                let said = Remaining { name, unit, count, reset: span, speed, is_window: false };
                self.apply(Change::Count { said, after: None });
            }
        }
    }

    fn step(&mut self, eagerness: u8) {
        match self.random.u8(..12 + eagerness) {
            0..=4 => {
                let span = self.unit.times(self.random.u64(1..15));
                self.pass(span);
            }
            5..=6 if self.mix != Mix::Steady => {
                let is_in_both = |id: &&usize| self.watched.asleep.contains_key(id);
                let ids: Vec<_> = self.alone.asleep.keys().filter(is_in_both).copied().collect();
                let id = self.random.choice(ids).filter(|id| {
                    self.mix >= Mix::Everything || !self.alone.asleep[id].is_abandoned
                });
                self.both(|run, now| {
                    let sleeper = id.and_then(|id| run.asleep.remove(&id));
                    sleeper.inspect(|it| run.with(now, |scheduler| scheduler.cancel(it.ticket)));
                });
            }
            7..=9 if self.mix >= Mix::Everything => self.change(),
            10 if self.mix == Mix::Upstream => self.hear_from_upstream(),
            _ => self.join(),
        }
    }

    /// Lets the line run out. Promise 6: the hint that is given before is enough.
    fn finish(&mut self) {
        let cost = self.cost();
        let hint = self.watched.with(self.now, |scheduler| scheduler.time_until(cost).unwrap());
        self.pass(hint.into());
        let left = self.watched.with(self.now, |it| (it.time_until(cost).unwrap(), it.waiting()));
        assert_eq!(left, (Duration::ZERO, 0), "a hint of {hint:?} was too short");
        while let Some(alarm) = self.alone.next_alarm() {
            assert!(alarm < Instant::NEVER, "someone sleeps for good");
            self.pass(alarm - self.now);
        }
    }

    fn check_nobody_overslept(&self) {
        for (&id, (time, outcome)) in &self.alone.ended {
            let (seen, watched) = &self.watched.ended[&id];
            let grant = outcome.as_ref().map(|it| it.grant);
            assert_eq!(grant, watched.as_ref().map(|it| it.grant), "waiter {id}");
            let (ask, joined) = self.asks[id];
            let due = match grant {
                Ok(grant) => grant.time,
                Err(AcquireError::TimedOut) => joined + ask.timeout,
                Err(_) => *seen,
            };
            let may_be_late = self.mix != Mix::Steady && grant.is_ok();
            let allowed = Span(if may_be_late { (due - joined).0 / 10 } else { 0 });
            assert!(
                *time - due <= allowed,
                "waiter {id} joined at {joined:?}, was due at {due:?} and went at {time:?}"
            );
        }
    }

    /// Each grant, in the order in which they were made, with its caller.
    fn grants(&mut self) -> Vec<(usize, u64, u64)> {
        let now = self.now;
        self.watched.asleep.values_mut().for_each(|it| it.is_abandoned = false);
        self.watched.run_waiters(now);
        let granted = self
            .watched
            .ended
            .iter()
            .filter_map(|(&id, (_, outcome))| Some((id, outcome.as_ref().ok()?.grant)));
        let mut grants: Vec<_> = granted.collect();
        grants.sort_by_key(|(_, grant)| grant.serial.calls());
        grants.into_iter().map(|(id, grant)| (id, grant.time.0, grant.cost.member(0))).collect()
    }

    /// Promises 1, 2 and 3, where nothing is settled or changed.
    fn check_rule_and_order(&mut self, settings: Settings, is_alone: bool) {
        let mut past = Vec::new();
        let mut last_of = BTreeMap::new();
        for (id, time, cost) in self.grants() {
            assert!(settings.admits(&past, cost, time), "too many at {time}");
            assert!(
                last_of.insert(self.asks[id].0.priority, id) < Some(id),
                "waiter {id} was passed"
            );
            let has_waited = self.asks[id].1.0 + 1 < time;
            if self.mix == Mix::Steady
                && is_alone
                && has_waited
                && past.last().is_some_and(|last: &(u64, u64)| last.0 + 1 < time)
            {
                assert!(
                    !settings.admits(&past, cost, time - 2),
                    "waiter {id} could have gone before {time}"
                );
            }
            past.push((time, cost));
        }
    }
}

fn keeps_the_promises<A: Algorithm>(kind: Kind, make: impl Fn(u64, Rate) -> A) {
    let mut long_and_paced = 0;
    for seed in 0..96 {
        // It is shown only if the test fails.
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let mix = [Mix::Steady, Mix::Leaving, Mix::Everything, Mix::Upstream][seed as usize % 4];
        let unit = random.choice([Span(1), Span::millis(10), Span::secs(5)]).unwrap();
        let settings = Settings {
            kind,
            capacity: random.u64(1..=9),
            count: random.u64(1..=7),
            period: unit.times(random.u64(7..=23)).0,
        };
        let rate = Rate::new(settings.count, Duration::from_nanos(settings.period)).unwrap();
        let rule = make(settings.capacity, rate).rule();
        let mut script = Script {
            random,
            mix,
            unit,
            now: Instant::ORIGIN,
            watched: Run::new(rule),
            alone: Run::new(rule),
            asks: Vec::new(),
            settled: Vec::new(),
        };
        // Some scripts go on to build lines that are too long to be played out.
        let is_long = seed % 48 < 4 || seed % 8 == 7;
        (0..120).for_each(|_| script.step(0));
        if is_long {
            (0..360).for_each(|_| script.step(30));
        }
        if mix == Mix::Upstream && script.random.u8(..4) > 0 {
            script.hear_a_run();
        }
        let scheduler = &script.watched.scheduler;
        let is_paced = scheduler.limit.pace(script.now).is_some_and(|pace| pace.is_slowing());
        long_and_paced += u32::from(is_paced && scheduler.waiting() > SHORT_LINE);
        script.finish();
        script.check_nobody_overslept();
        if mix == Mix::Steady && !is_long {
            let has_waited = |id: &usize| script.alone.ended[id].0 > script.asks[*id].1;
            let waits = (0..script.asks.len()).filter(has_waited).count();
            assert_eq!(script.alone.wake_ups, waits, "promise 4");
        }
        if mix < Mix::Everything {
            script.check_rule_and_order(settings, A::Cost::MEMBERS == 1);
        }
    }
    assert!(long_and_paced >= 3, "too few long lines had a pace to test anything");
}

#[test]
fn bucket_keeps_the_promises() {
    keeps_the_promises(Kind::Bucket, |capacity, rate| Bucket::new(capacity, rate).unwrap());
}

#[test]
fn leaky_bucket_keeps_the_promises() {
    keeps_the_promises(Kind::LeakyBucket, |_, rate| LeakyBucket::new(rate).unwrap());
}

#[test]
fn fixed_window_keeps_the_promises() {
    keeps_the_promises(Kind::FixedWindow, |_, rate| FixedWindow::new(rate).unwrap());
}

#[test]
fn sliding_log_keeps_the_promises() {
    keeps_the_promises(Kind::SlidingLog, |_, rate| SlidingLog::new(rate).unwrap());
}

#[test]
fn sliding_counter_keeps_the_promises() {
    keeps_the_promises(Kind::SlidingCounter, |_, rate| SlidingCounter::new(rate).unwrap());
}

#[test]
fn tuple_keeps_the_promises() {
    keeps_the_promises(Kind::SlidingLog, |_, rate| {
        let second = Bucket::new(7, Rate::new(7, rate.period() * 2).unwrap()).unwrap();
        (SlidingLog::new(rate).unwrap(), second)
    });
}
