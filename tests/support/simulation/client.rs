//! What decides when to call.

use std::collections::HashMap;
use std::time::Duration;

use penstock::algorithm::Bucket;
use penstock::{Feedback, ManualClock, Permit, Throttle, TokenBucket};

use super::Scenario;
use super::upstream::Answer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub number: u64,
    pub estimate: u64,
    /// A client may look at it only once the call is answered.
    pub cost: u64,
}

pub trait Client {
    /// Starts the call, or says how long to wait first.
    fn try_call(&mut self, call: Call, now: f64) -> Result<(), f64>;
    fn answer(&mut self, call: Call, answer: Answer, now: f64);
    fn rate(&self) -> f64;
}

pub type NewClient = fn(&Scenario) -> Box<dyn Client>;

pub struct Penstock {
    bucket: TokenBucket,
    clock: ManualClock,
    permits: HashMap<u64, Permit>,
}

impl Penstock {
    /// With a burst of a tenth of a second, or of the largest call, times the overestimate.
    pub fn boxed(scenario: &Scenario) -> Box<dyn Client> {
        let burst = ((scenario.told / 10.0).ceil() as u64).max(scenario.most_cost);
        let bucket = Bucket::new(burst * scenario.overestimate, scenario.told).unwrap();
        let clock = ManualClock::new();
        let bucket = Throttle::builder(bucket).clock(clock.clone()).build();
        Box::new(Self { bucket, clock, permits: HashMap::new() })
    }

    fn at(&self, now: f64) -> &TokenBucket {
        self.clock.advance(Duration::from_secs_f64(now).saturating_sub(self.clock.elapsed()));
        &self.bucket
    }
}

impl Client for Penstock {
    fn try_call(&mut self, call: Call, now: f64) -> Result<(), f64> {
        let outcome = self.at(now).try_acquire(call.estimate);
        let permit = outcome.map_err(|error| error.retry_after().unwrap().as_secs_f64())?;
        self.permits.insert(call.number, permit);
        Ok(())
    }

    /// A refused call is settled at 1, as the HTTP adapters do.
    fn answer(&mut self, call: Call, answer: Answer, now: f64) {
        let feedback = match answer {
            Answer::Accepted => Feedback::accepted().cost(call.cost),
            Answer::Refused => Feedback::throttled().cost(1),
            Answer::RetryAfter(span) => Feedback::throttled().cost(1).retry_after(span),
        };
        let permit = self.permits.remove(&call.number).unwrap();
        self.at(now).report(permit, feedback);
    }

    fn rate(&self) -> f64 {
        self.bucket.rate().per_second()
    }
}
