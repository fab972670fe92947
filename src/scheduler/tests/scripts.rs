//! Random scripts of every operation, held to the promises.
//!
//! Each script is played twice. In one run somebody looks at the scheduler every nanosecond, so
//! everyone ends at their true turn. The other is left to itself: a waiter looks only when it is
//! woken or its alarm comes, and some never look again. So a missing wake-up or a late alarm fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::oracle::Settings;
use crate::algorithm::rule::Rule;
use crate::algorithm::spec::{Kind, Setting};
use crate::algorithm::{Algorithm, Bucket, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog};
use crate::cost::Tokens;
use crate::limit::{Change, Limit};
use crate::notifier::Notifier;
use crate::permit::Outcome;
use crate::queue::Ticket;
use crate::scheduler::{Ask, Control, Local, Options, Schedule, Scheduler, Step};
use crate::time::{Instant, Span};
use crate::{Feedback, Priority, Rate};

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

#[derive(Clone, Copy, PartialEq)]
enum Mix {
    /// Joins at one priority, and nothing else.
    Steady,
    /// Also priorities, timeouts, cancels and tasks that are never polled again.
    Leaving,
    /// Also refunds, debts, pauses, new limits and feedback.
    Everything,
}

struct Script<R: Rule> {
    random: Rng,
    mix: Mix,
    now: Instant,
    watched: Run<R>,
    alone: Run<R>,
    asks: Vec<Ask<R::Cost>>,
    /// For each waiter of the run that is left alone, the longest wait that it was ever told.
    joined_and_told: BTreeMap<usize, (Instant, Span)>,
    settled: Vec<usize>,
}

impl<R: Rule> Script<R> {
    fn both(&mut self, action: impl Fn(&mut Run<R>, Instant)) {
        for run in [&mut self.watched, &mut self.alone] {
            action(run, self.now);
            run.run_waiters(self.now);
        }
    }

    fn pass(&mut self, nanos: u64) {
        for _ in 0..nanos {
            self.now = self.now + Span(1);
            self.watched.with(self.now, |_| ());
            let wake_ups = self.alone.wake_ups;
            self.both(|_, _| ());
            if self.alone.wake_ups > wake_ups {
                self.note_waits();
            }
        }
    }

    fn cost(&mut self) -> R::Cost {
        let capacity = self.watched.scheduler.capacity();
        Tokens::from_fn(|index| {
            (self.random.u64(1..=capacity.member(index).min(9)) >> self.random.u32(..3)).max(1)
        })
    }

    fn join(&mut self) {
        let (id, mut ask, mut is_abandoned) = (self.asks.len(), Ask::new(self.cost()), false);
        if self.mix != Mix::Steady {
            ask.priority = self
                .random
                .choice([Priority::Low, Priority::Normal, Priority::Normal, Priority::High])
                .unwrap();
            ask.timeout = if self.random.bool() {
                Span::FOREVER
            } else {
                Span(self.random.u64(..600) >> self.random.u32(..5))
            };
            ask.is_task = self.random.bool();
            is_abandoned = ask.is_task && self.random.u8(..3) > 0;
        }
        self.asks.push(ask);
        self.both(|run, now| run.join(id, ask, is_abandoned, now));
    }

    fn change(&mut self) {
        let (cost, small, choice) = (self.cost(), self.random.u64(1..=9), self.random.u8(..12));
        let rate = Rate::new(small, Duration::from_nanos(self.random.u64(9..30))).unwrap();
        let has_permit = |id: &usize| !self.settled.contains(id) && self.alone.ended[id].1.is_ok();
        let holder =
            self.alone.ended.keys().copied().filter(has_permit).nth_back(self.random.usize(..8));
        self.settled.extend(holder);
        let is_refund = self.random.u8(..4) > 0;
        self.both(|run, now| {
            let permit = holder
                .map(|id| run.ended[&id].1.as_ref().unwrap())
                .map(|it| it.issuer.permit(it.grant));
            run.with(now, |scheduler| match (choice, permit) {
                (0, _) => scheduler.control(&Control::Change(Change::Pause(Span(9 * small)))),
                (1, _) => scheduler.control(&Control::Change(Change::Resume)),
                (2, _) => scheduler.control(&Control::Change(Change::LowerTo(cost))),
                (3, _) => _ = scheduler.set(0, Setting::Rate(rate)),
                (4, _) => _ = scheduler.set(0, Setting::Capacity(small)),
                (5, Some(permit)) => {
                    let feedback =
                        Feedback::accepted().remaining(cost, Duration::from_nanos(30 * small));
                    scheduler.control(&Control::Report(permit, feedback));
                }
                (_, Some(permit)) => {
                    let actual = if is_refund {
                        permit.cost().minus(cost)
                    } else {
                        permit.cost().plus(cost)
                    };
                    scheduler.control(&Control::Settle(permit, actual));
                }
                _ => {}
            });
        });
    }

    fn step(&mut self, eagerness: u8) {
        match self.random.u8(..12 + eagerness) {
            0..=4 => {
                let nanos = self.random.u64(1..15);
                self.pass(nanos);
            }
            5..=6 if self.mix != Mix::Steady => {
                let is_in_both = |id: &&usize| self.watched.asleep.contains_key(id);
                let ids: Vec<_> = self.alone.asleep.keys().filter(is_in_both).copied().collect();
                let id = self.random.choice(ids).filter(|id| {
                    self.mix == Mix::Everything || !self.alone.asleep[id].is_abandoned
                });
                self.both(|run, now| {
                    let sleeper = id.and_then(|id| run.asleep.remove(&id));
                    sleeper.inspect(|it| run.with(now, |scheduler| scheduler.cancel(it.ticket)));
                });
            }
            7..=9 if self.mix == Mix::Everything => self.change(),
            _ => self.join(),
        }
        self.note_waits();
    }

    /// In a short line, a waiter's wait is as long as its first alarm says, or any later one. In a
    /// long one the alarm may be only for a look, and the wait is at most that of a newcomer.
    fn note_waits(&mut self) {
        let at_back =
            self.now + self.watched.scheduler.time_until(Tokens::from_fn(|_| 1)).unwrap().into();
        let is_short = self.watched.scheduler.waiting() < 100;
        for (&id, sleeper) in &self.alone.asleep {
            let (joined, told) = self.joined_and_told.entry(id).or_insert((self.now, Span::ZERO));
            *told = (*told).max(if is_short { sleeper.alarm } else { at_back } - *joined);
        }
    }

    /// Lets the line run out. Promise 6: the hint that is given before is enough.
    fn finish(&mut self) {
        let (cost, now) = (self.cost(), self.now);
        let hint = self.watched.with(now, |scheduler| scheduler.time_until(cost).unwrap());
        self.pass(Span::from(hint).0);
        let now = self.now;
        assert!(
            self.watched
                .with(now, |it| it.time_until(cost).unwrap().is_zero() && it.waiting() == 0)
        );
        while self.alone.asleep.values().any(|it| !it.is_abandoned) {
            assert!(self.now < Instant(200_000), "someone sleeps for good");
            self.pass(1);
        }
    }

    fn check_nobody_overslept(&self) {
        for (id, (time, outcome)) in &self.alone.ended {
            let (true_time, true_outcome) = &self.watched.ended[id];
            assert_eq!(
                outcome.as_ref().map(|it| it.grant),
                true_outcome.as_ref().map(|it| it.grant),
                "waiter {id}"
            );
            let told = self.joined_and_told.get(id).map_or(Span::ZERO, |it| it.1);
            let allowed = if self.mix == Mix::Steady { Span::ZERO } else { Span(told.0 / 10) };
            assert!(
                *time - *true_time <= allowed,
                "waiter {id} went at {time:?}, not {true_time:?}, and was told {told:?}"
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
        grants.sort_by_key(|(_, grant)| grant.serial.calls);
        grants.into_iter().map(|(id, grant)| (id, grant.time.0, grant.cost.member(0))).collect()
    }

    /// Promises 1, 2 and 3, where nothing is settled or changed.
    fn check_rule_and_order(&mut self, settings: Settings, is_alone: bool) {
        let (mut past, mut last_of) = (Vec::new(), BTreeMap::new());
        for (id, time, cost) in self.grants() {
            assert!(settings.admits(&past, cost, time), "too many at {time}");
            assert!(
                last_of.insert(self.asks[id].priority, id) < Some(id),
                "waiter {id} was passed"
            );
            let has_waited = self.joined_and_told.get(&id).is_some_and(|it| it.0.0 + 1 < time);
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
    for seed in 0..150 {
        // It is shown only if the test fails.
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let settings = Settings {
            kind,
            capacity: random.u64(1..=9),
            count: random.u64(1..=7),
            period: random.u64(7..=23),
        };
        let rule = make(
            settings.capacity,
            Rate::new(settings.count, Duration::from_nanos(settings.period)).unwrap(),
        )
        .rule();
        let mix = [Mix::Steady, Mix::Leaving, Mix::Everything][seed as usize % 3];
        let (watched, alone, joined_and_told) = (Run::new(rule), Run::new(rule), BTreeMap::new());
        let mut script = Script {
            random,
            mix,
            now: Instant::ORIGIN,
            watched,
            alone,
            asks: Vec::new(),
            joined_and_told,
            settled: Vec::new(),
        };
        // A few scripts build lines that are too long to be played out.
        let is_long = seed % 75 < 3;
        (0..if is_long { 420 } else { 120 })
            .for_each(|_| script.step(if is_long { 30 } else { 0 }));
        let waits = script.joined_and_told.len();
        script.finish();
        script.check_nobody_overslept();
        if mix == Mix::Steady && !is_long {
            assert_eq!(script.alone.wake_ups, waits, "promise 4");
        }
        if mix != Mix::Everything {
            script.check_rule_and_order(settings, A::Cost::MEMBERS == 1);
        }
    }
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
    let second = Bucket::new(7, Rate::new(3, Duration::from_nanos(11)).unwrap()).unwrap();
    keeps_the_promises(Kind::SlidingLog, |_, rate| {
        (SlidingLog::new(rate).unwrap(), second.clone())
    });
}
