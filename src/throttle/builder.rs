//! A throttle's options.

use super::shared::Throttle;
use crate::Clock;
use crate::algorithm::Algorithm;

/// Sets up a [`Throttle`]. From [`Throttle::builder`].
///
/// ```
/// use penstock::algorithm::Bucket;
/// use penstock::{AcquireError, Throttle};
///
/// let bucket = Throttle::builder(Bucket::new(1, "1/h")?).max_waiters(0).build();
/// bucket.acquire(1, None)?;
/// assert_eq!(bucket.acquire(1, None), Err(AcquireError::QueueFull));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ThrottleBuilder<A> {
    algorithm: A,
    clock: Clock,
    max_waiters: usize,
}

impl<A: Algorithm> Throttle<A> {
    /// Starts a throttle with a store, a clock or a bound on its line.
    pub fn builder(algorithm: A) -> ThrottleBuilder<A> {
        ThrottleBuilder { algorithm, clock: Clock::default(), max_waiters: usize::MAX }
    }
}

impl<A: Algorithm> From<A> for Throttle<A> {
    fn from(algorithm: A) -> Self {
        Self::builder(algorithm).build()
    }
}

impl<A: Algorithm> ThrottleBuilder<A> {
    /// Runs on this clock, such as a [`ManualClock`](crate::ManualClock), and not the system's.
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.clock = clock.into();
        self
    }

    /// Refuses with [`QueueFull`](crate::AcquireError::QueueFull) while this many are in line.
    /// By default the line has no bound.
    pub fn max_waiters(mut self, max_waiters: usize) -> Self {
        self.max_waiters = max_waiters;
        self
    }

    /// Makes the throttle, with all of its tokens.
    pub fn build(self) -> Throttle<A> {
        let rule = self.algorithm.rule();
        Throttle::local(rule, self.max_waiters, self.clock)
    }
}
