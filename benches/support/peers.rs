//! The other limiters, each with its default features and set up as its docs advise.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::{DefaultDirectRateLimiter, Quota};
use parking_lot::{Condvar, Mutex};
use penstock::TokenBucket;

/// A bucket that starts full.
#[derive(Clone, Copy)]
pub struct Limit {
    pub capacity: u64,
    pub per_second: f64,
}

impl Limit {
    pub const fn new(capacity: u64, per_second: f64) -> Self {
        Self { capacity, per_second }
    }

    fn interval(self) -> Duration {
        Duration::from_secs_f64(1.0 / self.per_second)
    }

    pub fn bucket(self) -> penstock::algorithm::Bucket {
        penstock::algorithm::Bucket::new(self.capacity, self.per_second).unwrap()
    }

    pub fn penstock(self) -> TokenBucket {
        self.bucket().into()
    }

    pub fn quota(self) -> Quota {
        Quota::with_period(self.interval()).unwrap().allow_burst(nonzero(self.capacity))
    }

    pub fn governor(self) -> DefaultDirectRateLimiter {
        governor::RateLimiter::direct(self.quota())
    }

    pub fn ratelimit(self) -> ratelimit::Ratelimiter {
        let builder = match self.per_second {
            1.0.. => ratelimit::Ratelimiter::builder(self.per_second as u64),
            _ => ratelimit::Ratelimiter::builder(1).period(self.interval()),
        };
        builder.max_tokens(self.capacity).initial_available(self.capacity).build().unwrap()
    }

    /// It refills in steps of a millisecond or more.
    pub fn leaky_bucket(self) -> leaky_bucket::RateLimiter {
        let interval = self.interval().max(Duration::from_millis(1));
        let refill = (interval.as_secs_f64() * self.per_second).round() as usize;
        let capacity = self.capacity as usize;
        leaky_bucket::RateLimiter::builder()
            .max(capacity)
            .initial(capacity)
            .interval(interval)
            .refill(refill)
            .build()
    }

    pub fn throttle_net(self) -> throttle_net::Throttle {
        let (amount, period) = self.per_period();
        throttle_net::Throttle::builder().rate(amount, period).burst(self.capacity as u32).build()
    }

    /// The rate as a whole number in a period.
    pub fn per_period(self) -> (u32, Duration) {
        if self.per_second >= 1.0 {
            (self.per_second as u32, Duration::from_secs(1))
        } else {
            (1, self.interval())
        }
    }

    pub fn mutex(self) -> MutexBucket {
        MutexBucket {
            limit: self,
            state: Mutex::new((self.capacity as f64, Instant::now())),
            condvar: Condvar::new(),
        }
    }
}

pub fn nonzero(count: u64) -> NonZeroU32 {
    NonZeroU32::new(count.try_into().unwrap()).unwrap()
}

/// The bucket that people write themselves: one mutex and one condvar.
pub struct MutexBucket {
    limit: Limit,
    state: Mutex<(f64, Instant)>,
    condvar: Condvar,
}

impl MutexBucket {
    /// Fails with the wait in seconds.
    fn take(&self, (tokens, last): &mut (f64, Instant), cost: u64) -> Result<(), f64> {
        let now = Instant::now();
        let refill = (now - *last).as_secs_f64() * self.limit.per_second;
        (*tokens, *last) = ((*tokens + refill).min(self.limit.capacity as f64), now);
        if *tokens < cost as f64 {
            return Err((cost as f64 - *tokens) / self.limit.per_second);
        }
        *tokens -= cost as f64;
        Ok(())
    }

    pub fn try_acquire(&self, cost: u64) -> Result<(), f64> {
        self.take(&mut self.state.lock(), cost)
    }

    pub fn acquire(&self, cost: u64) {
        let mut state = self.state.lock();
        while let Err(wait) = self.take(&mut state, cost) {
            self.condvar.wait_for(&mut state, Duration::from_secs_f64(wait));
        }
    }
}
