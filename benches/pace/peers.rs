//! Two other ways to learn a rate, written from their descriptions.

use std::collections::HashMap;

use crate::simulation::Client;

/// An even drip whose rate someone else sets.
struct Drip {
    rate: f64,
    last_call: f64,
}

impl Drip {
    fn try_call(&mut self, now: f64) -> Result<(), f64> {
        let wait = self.last_call + 1.0 / self.rate - now;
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
    pub fn boxed(told: f64) -> Box<dyn Client> {
        Box::new(Self {
            drip: Drip { rate: told, last_call: f64::MIN },
            told,
            last_cut: -1.0,
            started: HashMap::new(),
        })
    }
}

impl Client for IncreaseAndCut {
    fn try_call(&mut self, call: u64, now: f64) -> Result<(), f64> {
        self.drip.try_call(now).map(|()| _ = self.started.insert(call, now))
    }

    fn answer(&mut self, call: u64, is_accepted: bool, now: f64) {
        let is_news = self.started.remove(&call) > Some(self.last_cut);
        if is_accepted {
            self.drip.rate = (self.drip.rate + self.told / 1_000.0).min(self.told);
        } else if is_news {
            (self.drip.rate, self.last_cut) = (self.drip.rate / 2.0, now);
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
    pub fn boxed(told: f64) -> Box<dyn Client> {
        let drip = Drip { rate: told, last_call: f64::MIN };
        Box::new(Self { drip, told, peak: None, measured: 0.0, answers: 0.0, measured_at: 0.0 })
    }
}

impl Client for Adaptive {
    fn try_call(&mut self, _: u64, now: f64) -> Result<(), f64> {
        self.drip.try_call(now)
    }

    fn answer(&mut self, _: u64, is_accepted: bool, now: f64) {
        let half_second = (2.0 * now).floor() / 2.0;
        self.answers += 1.0;
        if half_second > self.measured_at {
            self.measured =
                0.8 * self.answers / (half_second - self.measured_at) + 0.2 * self.measured;
            (self.answers, self.measured_at) = (0.0, half_second);
        }
        if !is_accepted {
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
