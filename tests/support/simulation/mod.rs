//! Clients at an upstream whose limit they do not know, in simulated time.
//!
//! All times are seconds, and all rates tokens per second.

#![allow(dead_code, reason = "the test and the benchmark each use a part")]

pub mod client;
pub mod named;
pub mod upstream;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use client::{Call, Client, NewClient};
use upstream::{Answer, Limit, Meter, Upstream};

/// Each way of a call takes half the latency, give or take this share.
const JITTER: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub upstream: Upstream,
    pub clients: usize,
    /// For each client.
    pub callers: usize,
    /// The rate that each client is configured with.
    pub told: f64,
    pub latency: f64,
    /// Costs are drawn evenly from 1 to this.
    pub most_cost: u64,
    /// A call is estimated at this many times its cost, and settled when it is answered.
    pub overestimate: u64,
    pub seconds: f64,
    /// The use of the quota is counted from this time on.
    pub counted_from: f64,
    pub seed: u64,
}

#[derive(Default)]
pub struct Outcome {
    /// The share of the quota that was used.
    pub used: f64,
    /// The share of the calls that were refused.
    pub refused: f64,
    /// What the smallest client used, over an even share.
    pub least_share: f64,
    /// The first client's rate after each of its answers, with the time.
    pub rates: Vec<(f64, f64)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Ask,
    Arrive(Call),
    Answer(Call, Answer),
}

/// One client, with the callers that share it.
struct Process {
    client: Box<dyn Client>,
    idle_callers: usize,
    next_call: Call,
    next_ask: u64,
    used: u64,
}

fn nanos(seconds: f64) -> u64 {
    (seconds * 1e9).ceil() as u64
}

impl Scenario {
    /// Calls of one token that take 50 ms.
    pub fn of(limit: Limit) -> Self {
        Self::with(limit, 0.05, 1)
    }

    /// One client with 32 callers, or as many as it takes to reach the limit, that is told ten times
    /// the limit. It runs for 10,000 calls, a minute or five, and 60 windows at least.
    pub fn with(limit: Limit, latency: f64, most_cost: u64) -> Self {
        let rate = limit.rate_at(0.0);
        let calls_per_second = 2.0 * rate / (1 + most_cost) as f64;
        let least_seconds = if calls_per_second >= 1_000.0 { 60.0 } else { 300.0 };
        Self {
            upstream: Upstream { limit, stray: 0.0, penalty: 0.0, sends_retry_after: false },
            clients: 1,
            callers: ((2.0 * calls_per_second * latency) as usize).max(32),
            told: 10.0 * rate,
            latency,
            most_cost,
            overestimate: 1,
            seconds: (10_000.0 / calls_per_second).max(60.0 * limit.window()).max(least_seconds),
            counted_from: 0.0,
            seed: 1,
        }
    }

    /// About how many calls it takes to run.
    pub fn calls(&self) -> f64 {
        2.0 * self.seconds * self.upstream.limit.rate_at(0.0) / (1 + self.most_cost) as f64
    }

    fn quota(&self) -> f64 {
        let step = (self.seconds - self.counted_from) / 3_000.0;
        let times = (0..3_000).map(|index| self.counted_from + (f64::from(index) + 0.5) * step);
        times.map(|time| step * self.upstream.limit.rate_at(time)).sum()
    }

    fn draw_call(&self, number: u64, random: &mut fastrand::Rng) -> Call {
        let cost = random.u64(1..=self.most_cost);
        Call { number, cost, estimate: cost * self.overestimate }
    }

    fn one_way(&self, random: &mut fastrand::Rng) -> u64 {
        nanos(self.latency / 2.0 * (1.0 + JITTER * (2.0 * random.f64() - 1.0)))
    }

    pub fn run(&self, new_client: NewClient) -> Outcome {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut meter = Meter::new(self.upstream, random.fork());
        let new_process = |_| Process {
            client: new_client(self),
            idle_callers: self.callers,
            next_call: self.draw_call(0, &mut random),
            next_ask: 0,
            used: 0,
        };
        let mut processes: Vec<_> = (0..self.clients).map(new_process).collect();
        let mut events: BinaryHeap<_> =
            (0..self.clients).map(|index| Reverse((0, index, Event::Ask))).collect();
        let mut rates = Vec::new();
        let mut calls = 0;
        let mut refusals = 0;
        while let Some(Reverse((time, index, event))) = events.pop()
            && time < nanos(self.seconds)
        {
            let now = time as f64 / 1e9;
            let process = &mut processes[index];
            match event {
                Event::Ask if time != process.next_ask => continue,
                Event::Ask => {}
                Event::Arrive(call) => {
                    let answer = meter.answer(call.cost as f64, now);
                    calls += 1;
                    if answer != Answer::Accepted {
                        refusals += 1;
                    } else if now >= self.counted_from {
                        process.used += call.cost;
                    }
                    let back = time + self.one_way(&mut random);
                    events.push(Reverse((back, index, Event::Answer(call, answer))));
                    continue;
                }
                Event::Answer(call, answer) => {
                    process.client.answer(call, answer, now);
                    process.idle_callers += 1;
                    rates.extend((index == 0).then(|| (now, process.client.rate())));
                }
            }
            while process.idle_callers > 0 {
                let call = process.next_call;
                if let Err(wait) = process.client.try_call(call, now) {
                    let ask = time + nanos(wait).max(1);
                    if std::mem::replace(&mut process.next_ask, ask) != ask {
                        events.push(Reverse((ask, index, Event::Ask)));
                    }
                    break;
                }
                let there = time + self.one_way(&mut random);
                events.push(Reverse((there, index, Event::Arrive(call))));
                process.idle_callers -= 1;
                process.next_call = self.draw_call(call.number + 1, &mut random);
            }
        }
        let used = processes.iter().map(|process| process.used as f64);
        let total: f64 = used.clone().sum();
        Outcome {
            used: total / self.quota(),
            refused: f64::from(refusals) / f64::from(calls),
            least_share: used.fold(total, f64::min) * self.clients as f64 / total,
            rates,
        }
    }
}
