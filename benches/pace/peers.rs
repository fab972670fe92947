//! Two other ways to learn a rate, written from their descriptions.
//!
//! Both count calls and know nothing of costs, so they are told the rate in calls of the mean cost.

use std::collections::HashMap;

use crate::simulation::Scenario;
use crate::simulation::client::{Call, Client};
use crate::simulation::upstream::Answer;

fn mean_cost(scenario: &Scenario) -> f64 {
    (1 + scenario.most_cost) as f64 / 2.0
}

/// An even drip whose rate someone else sets.
struct Drip {
    rate: f64,
    last_call: f64,
    paused_until: f64,
}

impl Drip {
    fn new(rate: f64) -> Self {
        Self { rate, last_call: f64::MIN, paused_until: 0.0 }
    }

    fn obey(&mut self, answer: Answer, now: f64) {
        if let Answer::RetryAfter(span) = answer {
            self.paused_until = now + span.as_secs_f64();
        }
    }

    fn try_call(&mut self, now: f64) -> Result<(), f64> {
        let wait = (self.last_call + 1.0 / self.rate).max(self.paused_until) - now;
        if wait > 1e-9 {
            return Err(wait);
        }
        self.last_call = now;
        Ok(())
    }
}

/// Plain increase and cut: it halves once for each burst of 429s, and each accepted call adds back
/// a share of the configured rate.
pub struct IncreaseAndCut {
    drip: Drip,
    told: f64,
    last_cut: f64,
    started: HashMap<u64, f64>,
}

impl IncreaseAndCut {
    pub fn boxed(scenario: &Scenario) -> Box<dyn Client> {
        let told = scenario.told / mean_cost(scenario);
        Box::new(Self { drip: Drip::new(told), told, last_cut: -1.0, started: HashMap::new() })
    }
}

impl Client for IncreaseAndCut {
    fn try_call(&mut self, call: Call, now: f64) -> Result<(), f64> {
        self.drip.try_call(now).map(|()| _ = self.started.insert(call.number, now))
    }

    fn answer(&mut self, call: Call, answer: Answer, now: f64) {
        self.drip.obey(answer, now);
        let is_news = self.started.remove(&call.number) > Some(self.last_cut);
        if answer == Answer::Accepted {
            self.drip.rate = (self.drip.rate + self.told / 1_000.0).min(self.told);
        } else if is_news {
            self.drip.rate /= 2.0;
            self.last_cut = now;
        }
    }

    fn rate(&self) -> f64 {
        self.drip.rate
    }
}

/// The adaptive retry mode of AWS's SDKs: a 429 cuts to 0.7 of the measured rate, which then
/// follows a cubic in time, up to twice the measured rate and never under one call in 2 s.
pub struct Adaptive {
    drip: Drip,
    told: f64,
    /// The rate and the time of the last 429.
    peak: Option<(f64, f64)>,
    measured: f64,
    answers: f64,
    measured_at: f64,
}

impl Adaptive {
    pub fn boxed(scenario: &Scenario) -> Box<dyn Client> {
        let told = scenario.told / mean_cost(scenario);
        let drip = Drip::new(told);
        Box::new(Self { drip, told, peak: None, measured: 0.0, answers: 0.0, measured_at: 0.0 })
    }
}

impl Client for Adaptive {
    fn try_call(&mut self, _: Call, now: f64) -> Result<(), f64> {
        self.drip.try_call(now)
    }

    fn answer(&mut self, _: Call, answer: Answer, now: f64) {
        self.drip.obey(answer, now);
        let half_second = (2.0 * now).floor() / 2.0;
        self.answers += 1.0;
        if half_second > self.measured_at {
            self.measured =
                0.8 * self.answers / (half_second - self.measured_at) + 0.2 * self.measured;
            self.answers = 0.0;
            self.measured_at = half_second;
        }
        if answer != Answer::Accepted {
            self.peak = Some((self.measured.min(self.drip.rate), now));
        }
        if let Some((peak, at)) = self.peak {
            let cubic = 0.4 * (now - at - (peak * 0.3 / 0.4).cbrt()).powi(3) + peak;
            self.drip.rate = cubic.min(2.0 * self.measured).max(0.5).min(self.told);
        }
    }

    fn rate(&self) -> f64 {
        self.drip.rate
    }
}
