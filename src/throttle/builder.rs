//! A throttle's options.

use super::Throttle;
use super::front::{Front, Terms};
use super::gate::Locked;
use crate::Clock;
use crate::algorithm::Algorithm;
use crate::algorithm::rule::Rule;
use crate::queue::{Ledger, Options};
use crate::sync::Mutex;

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

impl<A: Algorithm> ThrottleBuilder<A> {
    pub(super) fn new(algorithm: A) -> Self {
        Self { algorithm, clock: Clock::default(), max_waiters: usize::MAX }
    }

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
        let Self { algorithm, clock, max_waiters } = self;
        let rule = algorithm.rule();
        let options = Options { max_waiters, simulated: clock.is_simulated() };
        let ledger = Ledger::new(rule, rule.fresh(), options);
        let locked = Mutex::new(Locked { ledger, terms: Terms::default() });
        Throttle { front: Front::new(), clock, locked: locked.into() }
    }
}
