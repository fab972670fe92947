//! Random scripts of every operation, played on a ledger and on the oracle.
//!
//! A waiter looks at the ledger only when it is woken or its alarm comes, and must still end at the
//! very nanosecond that the oracle says. So a missing wake-up or a late alarm fails here.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::oracle::{Kind, Oracle, Waiter};
use crate::algorithm::rule::{Rule, Setting};
use crate::algorithm::{Algorithm, Bucket, FixedWindow, SlidingLog};
use crate::queue::{Ask, Ledger, Options, Step, Ticket};
use crate::time::{NEVER, Nanos};
use crate::{AcquireError, Permit, Priority, Rate};

struct Script<R: Rule<Cost = u64>> {
    random: Rng,
    ledger: Ledger<R, usize>,
    oracle: Oracle,
    asleep: BTreeMap<usize, (Ticket, Nanos)>,
    ended: Vec<(usize, Result<Nanos, AcquireError>)>,
    permits: Vec<Permit>,
}

/// At most one token a nanosecond.
fn random_rate(random: &mut Rng) -> (u64, Nanos, Rate) {
    let (count, period) = (random.u64(1..=7), random.u64(7..=23));
    (count, period, Rate::new(count, Duration::from_nanos(period)).unwrap())
}

impl<R: Rule<Cost = u64>> Script<R> {
    fn ledger(&mut self) -> &mut Ledger<R, usize> {
        self.ledger.advance(self.oracle.now);
        &mut self.ledger
    }

    fn follow(&mut self, id: usize, step: Step<u64>) {
        match step {
            Step::Sleep { ticket, alarm } => {
                assert!(alarm > self.oracle.now, "an alarm in the past would spin");
                self.asleep.insert(id, (ticket, alarm));
            }
            Step::Done(outcome) => {
                self.asleep.remove(&id);
                self.ended.push((
                    id,
                    outcome.as_ref().map(|permit| permit.granted.due).map_err(|error| *error),
                ));
                self.permits.extend(outcome);
            }
        }
    }

    /// Runs whoever is woken or due, and compares how they ended.
    fn run_waiters(&mut self) {
        self.oracle.serve();
        loop {
            let due = self.asleep.iter().find(|(_, sleep)| sleep.1 <= self.oracle.now);
            let Some(id) = self.ledger.to_wake.pop().or(due.map(|(&id, _)| id)) else { break };
            if let Some(&(ticket, _)) = self.asleep.get(&id) {
                let step = self.ledger().poll(ticket);
                self.follow(id, step);
            }
        }
        self.ended.sort_by_key(|ended| ended.0);
        self.oracle.ended.sort_by_key(|ended| ended.0);
        assert_eq!(std::mem::take(&mut self.ended), std::mem::take(&mut self.oracle.ended));
    }

    fn join(&mut self, id: usize, cost: u64) {
        let priority = self
            .random
            .choice([Priority::Low, Priority::Normal, Priority::Normal, Priority::High])
            .unwrap();
        let timeout = if self.random.bool() { NEVER } else { self.random.u64(0..60) };
        let fail_fast = self.random.u8(0..4) == 0;
        let step = self.ledger().join(Ask { cost, priority, timeout, fail_fast }, &id);
        self.follow(id, step);

        let oracle = &mut self.oracle;
        let wait = if fail_fast { oracle.wait(cost, Some(priority)) } else { 0 };
        if cost <= oracle.available() {
            oracle.take(cost);
            oracle.ended.push((id, Ok(oracle.now)));
        } else if wait > timeout {
            oracle.ended.push((id, Err(AcquireError::not_before(wait, 0))));
        } else {
            oracle.enqueue(Waiter {
                id,
                cost,
                priority,
                deadline: oracle.now.saturating_add(timeout),
                key: 0,
            });
        }
    }

    fn try_take(&mut self, cost: u64) {
        let (outcome, wait) = (self.ledger().try_take(cost), self.oracle.wait(cost, None));
        assert_eq!(outcome.is_ok(), wait == 0);
        match outcome {
            Ok(permit) => {
                self.oracle.take(cost);
                self.permits.push(permit);
            }
            Err(error) => assert!(error.retry_after() >= Some(Duration::from_nanos(wait))),
        }
    }

    fn step(&mut self, id: usize, eagerness: u8) {
        let cost = self.random.u64(0..=self.oracle.capacity);
        let small = self.random.u64(1..=9);
        match self.random.u8(0..26 + eagerness) {
            0..=5 => (0..small).for_each(|_| {
                self.oracle.tick();
                self.run_waiters();
            }),
            // One long step, in which nobody gets to run.
            6..=7 => (0..3 * small).for_each(|_| self.oracle.tick()),
            8..=10 => self.try_take(cost),
            11 => assert_eq!(self.ledger().available(), self.oracle.available()),
            12 => {
                let wait = Duration::from_nanos(self.oracle.wait(cost, None));
                assert_eq!(self.ledger().time_until(cost), Ok(wait));
            }
            13..=14 if !self.asleep.is_empty() => {
                let id = *self.random.choice(self.asleep.keys()).unwrap();
                let (ticket, _) = self.asleep.remove(&id).unwrap();
                self.ledger().cancel(ticket);
                self.oracle.line.retain(|waiter| waiter.id != id);
            }
            15..=17 if !self.permits.is_empty() => {
                let recent = self.permits.len().saturating_sub(self.random.usize(1..4));
                let permit = self.permits.remove(recent);
                let actual = self.random.u64(0..=permit.cost + 2);
                self.ledger().settle(&permit, actual);
                self.oracle.settle(permit.cost, permit.granted.due, actual);
            }
            18 => {
                self.ledger().pause_for(2 * small);
                self.oracle.paused_until =
                    self.oracle.paused_until.max(self.oracle.now + 2 * small);
            }
            19 => {
                self.ledger().resume();
                self.oracle.paused_until = 0;
            }
            20 => {
                self.ledger().lower_to(cost);
                self.oracle.lower_to(cost);
            }
            21 => {
                let (count, period, rate) = random_rate(&mut self.random);
                self.ledger().set(0, Setting::Rate(rate)).unwrap();
                self.oracle.set_rate(count, period);
            }
            22 => {
                self.ledger().set(0, Setting::Capacity(small)).unwrap();
                self.oracle.set_capacity(small);
            }
            _ => self.join(id, cost),
        }
        self.run_waiters();
    }
}

fn agrees_with_the_oracle<A: Algorithm<Cost = u64>>(kind: Kind, make: impl Fn(u64, Rate) -> A) {
    for seed in 0..300 {
        // Shown only if the test fails.
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let (capacity, (count, period, rate)) = (random.u64(1..=9), random_rate(&mut random));
        let rule = make(capacity, rate).rule();
        let options = Options { max_waiters: usize::MAX, simulated: true };
        let mut script = Script {
            random,
            ledger: Ledger::new(rule, rule.fresh(), options),
            oracle: Oracle::new(kind, capacity, count, period),
            asleep: BTreeMap::new(),
            ended: Vec::new(),
            permits: Vec::new(),
        };
        // A few scripts build lines that are too long to be planned exactly.
        let eagerness = if seed % 30 == 0 { 100 } else { 2 };
        (0..300).for_each(|id| script.step(id, eagerness));
    }
}

#[test]
fn bucket_agrees_with_the_oracle() {
    agrees_with_the_oracle(Kind::Bucket, |capacity, rate| Bucket::new(capacity, rate).unwrap());
}

#[test]
fn fixed_window_agrees_with_the_oracle() {
    agrees_with_the_oracle(Kind::FixedWindow, |_, rate| FixedWindow::new(rate).unwrap());
}

#[test]
fn sliding_log_agrees_with_the_oracle() {
    agrees_with_the_oracle(Kind::SlidingLog, |_, rate| SlidingLog::new(rate).unwrap());
}
