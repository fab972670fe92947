//! A throttle's options.

use super::shared::Throttle;
use crate::Clock;
use crate::algorithm::Algorithm;
#[cfg(feature = "_store")]
use crate::store::{KeyPart, Placement, Specs, Store};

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
    #[cfg(feature = "_store")]
    placement: Placement,
}

impl<A: Algorithm> Throttle<A> {
    /// Starts a throttle with a store, a clock or a bound on its line.
    pub fn builder(algorithm: A) -> ThrottleBuilder<A> {
        ThrottleBuilder {
            algorithm,
            clock: Clock::default(),
            max_waiters: usize::MAX,
            #[cfg(feature = "_store")]
            placement: Placement::default(),
        }
    }
}

impl<A: Algorithm> From<A> for Throttle<A> {
    fn from(algorithm: A) -> Self {
        Self::builder(algorithm).build()
    }
}

impl<A: Algorithm> ThrottleBuilder<A> {
    /// Keeps the limit in `store`, where all processes that use this `name` share it. A name is any
    /// bytes and needs no set-up. The limit then runs on the store's clock.
    ///
    /// Needs feature `redis` or `sqlite`.
    #[cfg(feature = "_store")]
    pub fn store(mut self, store: &impl Store, name: impl AsRef<[u8]>) -> Self {
        self.placement.set_store(store, name.as_ref());
        self
    }

    /// Runs this limit, in this process alone, while the store is down. Without one, requests then
    /// fail with [`Store`](crate::AcquireError::Store).
    #[cfg(feature = "_store")]
    pub fn fallback(mut self, algorithm: impl Algorithm<Cost = A::Cost>) -> Self {
        self.placement.fallback = Some(Specs::of(&algorithm.rule()));
        self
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
        let rule = self.algorithm.rule();
        #[cfg(feature = "_store")]
        if let Some(link) = self.placement.link(self.max_waiters) {
            return Throttle::stored(rule, link, KeyPart::None);
        }
        Throttle::local(rule, self.max_waiters, self.clock)
    }
}
