//! Clients at an upstream whose limit they do not know, in simulated time.
//!
//! The upstreams do their own arithmetic, and say nothing but yes or 429.

#![allow(dead_code, reason = "the test and the benchmark each use a part")]

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::time::Duration;

use penstock::algorithm::Bucket;
use penstock::{Feedback, ManualClock, Permit, Throttle, TokenBucket};

/// An answer takes 50 ms, give or take this share, half of it each way.
const ANSWER: f64 = 0.05;
const JITTER: f64 = 0.1;

/// All times are seconds, and all rates calls per second.
#[derive(Clone, Copy, Debug)]
pub enum Upstream {
    Bucket {
        rate: f64,
        burst: f64,
    },
    Fixed {
        count: f64,
        period: f64,
    },
    Sliding {
        count: f64,
        period: f64,
    },
    /// A bucket that falls to a quarter after a third of the run, and rises eightfold after two.
    Changing {
        rate: f64,
    },
    /// No limit, but one answer in 1,000 is a 429.
    Stray,
    /// A bucket that refuses everything from minute 10 to minute 20.
    Outage {
        rate: f64,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub upstream: Upstream,
    pub clients: usize,
    /// For each client.
    pub callers: usize,
    /// The rate that each client is configured with.
    pub told: f64,
    pub seconds: f64,
    pub seed: u64,
}

/// Something that decides when to call.
pub trait Client {
    /// Starts the call with this number, or says how long to wait first.
    fn try_call(&mut self, call: u64, now: f64) -> Result<(), f64>;
    fn answer(&mut self, call: u64, is_accepted: bool, now: f64);
    fn rate(&self) -> f64;
}

pub struct Penstock {
    bucket: TokenBucket,
    clock: ManualClock,
    permits: HashMap<u64, Permit>,
}

impl Penstock {
    /// With a burst of a tenth of a second.
    pub fn boxed(rate: f64) -> Box<dyn Client> {
        let (clock, bucket) =
            (ManualClock::new(), Bucket::new((rate / 10.0).ceil() as u64, rate).unwrap());
        Box::new(Self {
            bucket: Throttle::builder(bucket).clock(clock.clone()).build(),
            clock,
            permits: HashMap::new(),
        })
    }

    fn at(&self, now: f64) -> &TokenBucket {
        self.clock.advance(Duration::from_secs_f64(now).saturating_sub(self.clock.elapsed()));
        &self.bucket
    }
}

impl Client for Penstock {
    fn try_call(&mut self, call: u64, now: f64) -> Result<(), f64> {
        let permit = self
            .at(now)
            .try_acquire(1)
            .map_err(|error| error.retry_after().unwrap().as_secs_f64())?;
        self.permits.insert(call, permit);
        Ok(())
    }

    fn answer(&mut self, call: u64, is_accepted: bool, now: f64) {
        let permit = self.permits.remove(&call).unwrap();
        self.at(now)
            .report(permit, if is_accepted { Feedback::accepted() } else { Feedback::throttled() });
    }

    fn rate(&self) -> f64 {
        self.bucket.rate().per_second()
    }
}

#[derive(Default)]
pub struct Outcome {
    /// When each accepted call arrived, and from which client.
    pub accepted: Vec<(f64, usize)>,
    pub refused: usize,
    /// The first client's rate after each of its answers.
    pub rates: Vec<(f64, f64)>,
}

impl Outcome {
    pub fn share_refused(&self) -> f64 {
        self.refused as f64 / (self.refused + self.accepted.len()) as f64
    }

    /// The smallest client's calls, over an even share.
    pub fn least_share(&self, clients: usize) -> f64 {
        let calls =
            (0..clients).map(|client| self.accepted.iter().filter(|call| call.1 == client).count());
        (calls.min().unwrap() * clients) as f64 / self.accepted.len() as f64
    }
}

impl Scenario {
    /// One client with 32 callers, or as many as it takes to reach the limit, that is told ten times
    /// the limit. It runs for 10,000 calls, five minutes and 60 windows at least.
    pub fn of(upstream: Upstream) -> Self {
        let mut scenario =
            Self { upstream, clients: 1, callers: 32, told: 100.0, seconds: 1_800.0, seed: 1 };
        let rate = scenario.limit_at(0.0);
        let period = match upstream {
            Upstream::Fixed { period, .. } | Upstream::Sliding { period, .. } => period,
            Upstream::Stray => return scenario,
            Upstream::Outage { .. } => {
                return Self { told: 10.0 * rate, seconds: 1_860.0, ..scenario };
            }
            Upstream::Changing { .. } => 15.0,
            Upstream::Bucket { .. } => 0.0,
        };
        scenario.callers = scenario.callers.max((2.0 * rate * ANSWER) as usize);
        let least = if rate > 2_000.0 { 60.0 } else { 300.0 };
        Self {
            told: 10.0 * rate,
            seconds: (10_000.0 / rate).max(60.0 * period).max(least),
            ..scenario
        }
    }

    pub fn limit_at(&self, time: f64) -> f64 {
        match self.upstream {
            Upstream::Outage { .. } if (600.0..1_200.0).contains(&time) => 0.0,
            Upstream::Bucket { rate, .. } | Upstream::Outage { rate } => rate,
            Upstream::Fixed { count, period } | Upstream::Sliding { count, period } => {
                count / period
            }
            Upstream::Changing { rate } => {
                rate * [1.0, 0.25, 2.0][((3.0 * time / self.seconds) as usize).min(2)]
            }
            Upstream::Stray => self.told,
        }
    }

    /// The share of the quota that was used. After an outage it is that of the minute that begins
    /// ten minutes later.
    pub fn share_used(&self, outcome: &Outcome) -> f64 {
        let from = if matches!(self.upstream, Upstream::Outage { .. }) { 1_800.0 } else { 0.0 };
        let step = (self.seconds - from) / 300.0;
        let quota: f64 = (0..300)
            .map(|index| step * self.limit_at(from + (f64::from(index) + 0.5) * step))
            .sum();
        outcome.accepted.iter().filter(|call| call.0 >= from).count() as f64 / quota
    }

    pub fn run(&self, new_client: fn(f64) -> Box<dyn Client>) -> Outcome {
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        enum Event {
            Ask,
            Arrive(u64),
            Answer(u64, bool),
        }
        let nanos = |seconds: f64| (seconds * 1e9).ceil() as u64;
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut clients: Vec<_> =
            (0..self.clients).map(|_| (new_client(self.told), self.callers, 0)).collect();
        let mut events: BinaryHeap<_> =
            (0..self.clients).map(|client| Reverse((0, client, Event::Ask))).collect();
        let (mut meter, mut outcome, mut calls) = (Meter::default(), Outcome::default(), 0);
        while let Some(Reverse((time, index, event))) =
            events.pop().filter(|event| event.0.0 < nanos(self.seconds))
        {
            let (now, (client, idle, next_ask)) = (time as f64 / 1e9, &mut clients[index]);
            let is_accepted = matches!(event, Event::Arrive(_))
                && meter.admit(self, now, random.u32(..1_000) == 0);
            let mut one_way =
                || time + nanos(ANSWER / 2.0 * (1.0 + JITTER * (2.0 * random.f64() - 1.0)));
            match event {
                Event::Ask if time != *next_ask => continue,
                Event::Ask => {}
                Event::Arrive(call) => {
                    outcome.accepted.extend(is_accepted.then_some((now, index)));
                    outcome.refused += usize::from(!is_accepted);
                    events.push(Reverse((one_way(), index, Event::Answer(call, is_accepted))));
                    continue;
                }
                Event::Answer(call, is_accepted) => {
                    client.answer(call, is_accepted, now);
                    outcome.rates.extend((index == 0).then(|| (now, client.rate())));
                    *idle += 1;
                }
            }
            while *idle > 0 {
                if let Err(wait) = client.try_call(calls, now) {
                    let ask = time + nanos(wait).max(1);
                    if std::mem::replace(next_ask, ask) != ask {
                        events.push(Reverse((ask, index, Event::Ask)));
                    }
                    break;
                }
                events.push(Reverse((one_way(), index, Event::Arrive(calls))));
                (*idle, calls) = (*idle - 1, calls + 1);
            }
        }
        outcome
    }
}

#[derive(Default)]
struct Meter {
    level: f64,
    checked: f64,
    log: VecDeque<f64>,
}

impl Meter {
    fn admit(&mut self, scenario: &Scenario, now: f64, is_stray: bool) -> bool {
        let (rate, checked) = (scenario.limit_at(now), std::mem::replace(&mut self.checked, now));
        // The upstream's windows do not begin with the run.
        let window = |time: f64, period: f64| (time / period + 0.37).floor();
        let drained = (self.level - (now - checked) * rate).max(0.0);
        let (level, brim) = match scenario.upstream {
            Upstream::Stray => return !is_stray,
            Upstream::Bucket { burst, .. } => (drained, burst),
            Upstream::Changing { .. } | Upstream::Outage { .. } => (drained, rate),
            Upstream::Fixed { count, period } => (
                if window(now, period) == window(checked, period) { self.level } else { 0.0 },
                count,
            ),
            Upstream::Sliding { count, period } => {
                while self.log.pop_front_if(|time| *time <= now - period).is_some() {}
                let fits = (self.log.len() as f64) < count;
                self.log.extend(fits.then_some(now));
                return fits;
            }
        };
        let fits = level + 1.0 <= brim;
        self.level = level + f64::from(u8::from(fits));
        fits
    }
}

/// Each scenario with its name, the least share of the quota to use, and the most to be refused.
pub fn scenarios() -> Vec<(String, Scenario, f64, f64)> {
    let mut all = Vec::new();
    for (name, rate, small) in [
        ("10/min", 1.0 / 6.0, 2.0),
        ("5/s", 5.0, 2.0),
        ("100/s", 100.0, 3.0),
        ("500/s", 500.0, 10.0),
        ("10,000/s", 1e4, 100.0),
    ] {
        for burst in [small, (rate * 10.0_f64).clamp(10.0, 10_000.0)] {
            all.push((
                format!("bucket, {name}, burst {burst}"),
                Scenario::of(Upstream::Bucket { rate, burst }),
                0.95,
                0.01,
            ));
        }
    }
    for (count, period) in [
        (10.0, 1.0),
        (100.0, 1.0),
        (500.0, 1.0),
        (100.0, 10.0),
        (1_000.0, 10.0),
        (30.0, 60.0),
        (200.0, 60.0),
        (600.0, 60.0),
        (3_000.0, 60.0),
    ] {
        all.push((
            format!("fixed window, {count}/{period}s"),
            Scenario::of(Upstream::Fixed { count, period }),
            0.9,
            0.03,
        ));
        all.push((
            format!("sliding window, {count}/{period}s"),
            Scenario::of(Upstream::Sliding { count, period }),
            0.9,
            0.03,
        ));
    }
    // The first guess is a share of what the client was told, and may be far too low or too high.
    let bucket = |rate, burst| Upstream::Bucket { rate, burst };
    for (name, upstream, least_used, most_refused) in [
        ("bucket, 80/s, burst 5", bucket(80.0, 5.0), 0.9, 0.02),
        ("bucket, 50/s, burst 2", bucket(50.0, 2.0), 0.9, 0.02),
        ("bucket, 50/s, burst 50", bucket(50.0, 50.0), 0.9, 0.02),
        ("bucket, 30/s, burst 5", bucket(30.0, 5.0), 0.9, 0.02),
        ("bucket, 3/s, burst 5", bucket(3.0, 5.0), 0.9, 0.35),
        ("fixed window, 50/1s", Upstream::Fixed { count: 50.0, period: 1.0 }, 0.85, 0.03),
        ("sliding window, 50/1s", Upstream::Sliding { count: 50.0, period: 1.0 }, 0.85, 0.03),
    ] {
        let scenario = Scenario { told: 100.0, seconds: 60.0, ..Scenario::of(upstream) };
        let name = format!("first minute, told 100/s: {name}");
        all.push((name, scenario, least_used, most_refused));
    }
    let four =
        Scenario { clients: 4, ..Scenario::of(Upstream::Bucket { rate: 100.0, burst: 20.0 }) };
    all.extend([
        (
            "100/s, then 25/s, then 200/s".into(),
            Scenario::of(Upstream::Changing { rate: 100.0 }),
            0.9,
            0.03,
        ),
        ("four clients on 100/s".into(), Scenario { seconds: 1_200.0, ..four }, 0.95, 0.02),
        ("one stray 429 in 1,000".into(), Scenario::of(Upstream::Stray), 0.9, 1.0),
        (
            "100/s, after ten minutes of 429s".into(),
            Scenario::of(Upstream::Outage { rate: 100.0 }),
            0.9,
            1.0,
        ),
    ]);
    all
}
