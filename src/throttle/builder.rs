//! A throttle's options.

use super::shared::Throttle;
use crate::Clock;
use crate::algorithm::Algorithm;
use crate::scheduler::Options;
use crate::store::{KeyPart, Placement};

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
    options: Options,
    placement: Placement,
}

impl<A: Algorithm> Throttle<A> {
    /// Starts a throttle with a store, a clock or a bound on its line.
    pub fn builder(algorithm: A) -> ThrottleBuilder<A> {
        ThrottleBuilder {
            algorithm,
            clock: Clock::default(),
            options: Options::default(),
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
    pub fn store(mut self, store: &impl crate::Store, name: impl AsRef<[u8]>) -> Self {
        self.placement.set_store(store.owner(), name.as_ref());
        self
    }

    /// Runs this limit, in this process alone, while the store is down. Without one, requests then
    /// fail with [`Store`](crate::AcquireError::Store).
    #[cfg(feature = "_store")]
    pub fn fallback(mut self, algorithm: impl Algorithm<Cost = A::Cost>) -> Self {
        self.placement.set_fallback(&algorithm.rule());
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
        self.options.max_waiters = max_waiters.try_into().unwrap_or(u32::MAX);
        self
    }

    /// Gives the upstream's name for each limit, in the order of the tuple. A remaining count with
    /// that name then counts that limit's tokens.
    ///
    /// A name is what the header calls the count: `tokens`, `input-tokens`, an IETF policy's name or
    /// GitHub's resource. A count that has none is `default`. Without this, `tokens` goes to the one
    /// limit that a call cost more than 1, other counts of tokens are followed only at zero, and the
    /// rest count calls.
    pub fn counts<const N: usize>(mut self, names: [&str; N]) -> Self {
        self.options.set_names::<A::Cost, N>(names);
        self
    }

    /// Whether a run of 429s slows the limiter to a pace that the upstream takes. By default it does.
    pub fn learn_pace(mut self, learns_pace: bool) -> Self {
        self.options.learns_pace = learns_pace;
        self
    }

    /// Makes the throttle, with all of its tokens.
    pub fn build(self) -> Throttle<A> {
        let link = self.placement.link(self.options);
        let options = Options { is_simulated: self.clock.is_simulated(), ..self.options };
        Throttle::placed(self.algorithm.rule(), options, self.clock, link, KeyPart::None)
    }
}
