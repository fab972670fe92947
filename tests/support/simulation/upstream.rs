//! Upstreams that do their own arithmetic, and say little but yes or 429.

use std::collections::VecDeque;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub enum Limit {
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
    /// A bucket of one second's burst that goes round these rates, and keeps each for `each`.
    Changing {
        rates: &'static [f64],
        each: f64,
    },
}

impl Limit {
    pub fn rate_at(&self, time: f64) -> f64 {
        match *self {
            Self::Bucket { rate, .. } => rate,
            Self::Fixed { count, period } | Self::Sliding { count, period } => count / period,
            Self::Changing { rates, each } => rates[(time / each) as usize % rates.len()],
        }
    }

    pub fn window(&self) -> f64 {
        match *self {
            Self::Fixed { period, .. } | Self::Sliding { period, .. } => period,
            Self::Bucket { .. } | Self::Changing { .. } => 0.0,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Upstream {
    pub limit: Limit,
    /// The share of calls that get a 429 at random, before the limit sees them.
    pub stray: f64,
    /// For how long a call over the limit shuts the upstream.
    pub penalty: f64,
    /// Whether it says how much of the penalty is left.
    pub sends_retry_after: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    Accepted,
    Refused,
    RetryAfter(Duration),
}

/// An upstream at work.
pub struct Meter {
    upstream: Upstream,
    random: fastrand::Rng,
    level: f64,
    checked: f64,
    shut_until: f64,
    /// The time and the cost of each call in a sliding window.
    log: VecDeque<(f64, f64)>,
}

impl Meter {
    pub fn new(upstream: Upstream, random: fastrand::Rng) -> Self {
        Self { upstream, random, level: 0.0, checked: 0.0, shut_until: 0.0, log: VecDeque::new() }
    }

    pub fn answer(&mut self, cost: f64, now: f64) -> Answer {
        if self.random.f64() < self.upstream.stray {
            return Answer::Refused;
        }
        if now >= self.shut_until {
            if self.admit(cost, now) {
                return Answer::Accepted;
            }
            self.shut_until = now + self.upstream.penalty;
        }
        if self.upstream.sends_retry_after {
            Answer::RetryAfter(Duration::from_secs_f64((self.shut_until - now).ceil()))
        } else {
            Answer::Refused
        }
    }

    fn admit(&mut self, cost: f64, now: f64) -> bool {
        let checked = std::mem::replace(&mut self.checked, now);
        let rate = self.upstream.limit.rate_at(now);
        let drained = (self.level - (now - checked) * rate).max(0.0);
        let brim = match self.upstream.limit {
            Limit::Bucket { burst, .. } => {
                self.level = drained;
                burst
            }
            Limit::Changing { .. } => {
                self.level = drained.min(rate);
                rate
            }
            Limit::Fixed { count, period } => {
                // The upstream's windows do not begin with the run.
                let window = |time: f64| (time / period + 0.37).floor();
                if window(now) != window(checked) {
                    self.level = 0.0;
                }
                count
            }
            Limit::Sliding { count, period } => {
                while let Some((_, old)) = self.log.pop_front_if(|call| call.0 <= now - period) {
                    self.level -= old;
                }
                self.log.extend((self.level + cost <= count).then_some((now, cost)));
                count
            }
        };
        let fits = self.level + cost <= brim;
        if fits {
            self.level += cost;
        }
        fits
    }
}
