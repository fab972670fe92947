//! One limit, shared by threads and tasks.

mod builder;
mod front;
mod gate;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use crossbeam_utils::CachePadded;

pub use self::builder::ThrottleBuilder;
use self::front::Front;
use self::gate::Locked;
use crate::algorithm::{Algorithm, Bucket};
use crate::sync::Mutex;
use crate::wait::{Gate, Ledger};
use crate::{AcquireError, Clock, ConfigError, IntoRate, Member, Permit, Request, Stats, time};

/// A token bucket that threads share in an `Arc`. See [`Throttle`] for its methods.
///
/// ```
/// use penstock::TokenBucket;
/// use std::sync::Arc;
///
/// let bucket = Arc::new(TokenBucket::new(5, "200/s")?);
/// let workers = (0..8).map(|_| {
///     let bucket = Arc::clone(&bucket);
///     std::thread::spawn(move || bucket.acquire(1, None))
/// });
/// for worker in workers.collect::<Vec<_>>() {
///     worker.join().unwrap()?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub type TokenBucket = Throttle<Bucket>;

/// Any [algorithm](crate::algorithm), shared by threads and tasks that wait in one fair line.
///
/// Every method takes `&self`, so put it in an `Arc` or a `static`.
///
/// ```
/// use penstock::Throttle;
/// use penstock::algorithm::{Bucket, SlidingLog};
///
/// let calls = Throttle::from(SlidingLog::new("100/min")?);
/// calls.acquire(1, None)?;
///
/// // Several limits are taken together or not at all, each at its own cost.
/// let model = Throttle::from((SlidingLog::new("60/min")?, Bucket::new(90_000, "90k/min")?));
/// model.acquire([1, 2_000], None)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Throttle<A: Algorithm> {
    front: Front,
    clock: Clock,
    /// Padded, so that taking the lock does not evict `clock` from other processors' caches.
    locked: CachePadded<Mutex<Locked<A::Rule>>>,
}

impl TokenBucket {
    /// A full bucket of `capacity` tokens that refills at `rate`: tokens per second as an `f64`,
    /// text such as `"600/min"`, or a [`Rate`](crate::Rate).
    ///
    /// # Errors
    ///
    /// If the capacity is zero or above 2<sup>53</sup>, or the rate is invalid.
    pub fn new(capacity: u64, rate: impl IntoRate) -> Result<Self, ConfigError> {
        Bucket::new(capacity, rate).map(Self::from)
    }
}

impl<A: Algorithm> From<A> for Throttle<A> {
    fn from(algorithm: A) -> Self {
        Self::builder(algorithm).build()
    }
}

/// Acquiring.
impl<A: Algorithm> Throttle<A> {
    /// Starts a throttle with a clock or a bound on its line.
    pub fn builder(algorithm: A) -> ThrottleBuilder<A> {
        ThrottleBuilder::new(algorithm)
    }

    /// Takes `cost` tokens if they are there and nobody is in line. It never waits.
    ///
    /// ```
    /// let bucket = penstock::TokenBucket::new(5, "1/min")?;
    /// assert!(bucket.try_acquire(3).is_ok());
    /// assert!(bucket.try_acquire(3).unwrap_err().retry_after().is_some());
    /// # Ok::<(), penstock::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Unavailable`](AcquireError::Unavailable),
    /// [`ExceedsCapacity`](AcquireError::ExceedsCapacity) or [`Closed`](AcquireError::Closed).
    #[inline(always)]
    pub fn try_acquire(&self, cost: A::Cost) -> Result<Permit<A::Cost>, AcquireError> {
        self.try_take(cost)
    }

    /// Takes `cost` tokens, blocking until its turn or for `timeout` at most. With `None` it waits
    /// as long as it takes. A cost of zero is granted at once.
    ///
    /// ```
    /// use penstock::{AcquireError, TokenBucket};
    /// use std::time::Duration;
    ///
    /// let bucket = TokenBucket::new(5, "1/min")?;
    /// bucket.acquire(3, None)?;
    /// assert_eq!(bucket.acquire(3, Duration::from_millis(1)), Err(AcquireError::TimedOut));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`TimedOut`](AcquireError::TimedOut), [`ExceedsCapacity`](AcquireError::ExceedsCapacity),
    /// [`QueueFull`](AcquireError::QueueFull) or [`Closed`](AcquireError::Closed).
    #[inline(always)]
    pub fn acquire(
        &self,
        cost: A::Cost,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Permit<A::Cost>, AcquireError> {
        self.request(cost).timeout(timeout).wait()
    }

    /// As [`acquire`](Self::acquire), for a task. It waits in the same line as threads. Needs
    /// feature `tokio` or `async-io`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let bucket = penstock::TokenBucket::new(1, "100/s")?;
    /// bucket.acquire_async(1, None).await?;
    /// bucket.acquire_async(1, None).await?;
    /// # Ok(()) }
    /// ```
    #[cfg(any(feature = "tokio", feature = "async-io"))]
    #[inline]
    pub fn acquire_async(
        &self,
        cost: A::Cost,
        timeout: impl Into<Option<Duration>>,
    ) -> crate::Acquire<&Self> {
        self.request(cost).timeout(timeout).into_future()
    }

    /// Starts a request with a priority, a deadline or fail-fast. See [`Request`].
    #[inline]
    pub fn request(&self, cost: A::Cost) -> Request<&Self> {
        Request::new(self, cost)
    }
}

/// Looking. None of these takes tokens.
///
/// ```
/// let bucket = penstock::TokenBucket::new(5, "1/min")?;
/// bucket.try_acquire(3)?;
/// assert_eq!((bucket.available(), bucket.capacity(), bucket.waiting()), (2, 5, 0));
/// assert!(bucket.time_until(2)?.is_zero());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl<A: Algorithm> Throttle<A> {
    /// What [`try_acquire`](Self::try_acquire) could take now. That is nothing while anyone is in
    /// line, during a pause, and after closing.
    pub fn available(&self) -> A::Cost {
        self.with(|ledger| ledger.available())
    }

    /// How long until `cost` could be granted to someone who joined the back of the line now.
    ///
    /// # Errors
    ///
    /// [`ExceedsCapacity`](AcquireError::ExceedsCapacity) or [`Closed`](AcquireError::Closed).
    pub fn time_until(&self, cost: A::Cost) -> Result<Duration, AcquireError> {
        self.with(|ledger| ledger.time_until(cost))
    }

    /// How many threads and tasks are in line.
    pub fn waiting(&self) -> usize {
        self.with(|ledger| ledger.waiting())
    }

    /// The greatest cost that can be granted: a bucket's capacity, or a window's count.
    pub fn capacity(&self) -> A::Cost {
        self.with(|ledger| ledger.capacity())
    }

    /// What it has done so far.
    pub fn stats(&self) -> Stats<A::Cost> {
        self.with(|ledger| ledger.stats)
    }
}

/// Following an upstream. Each of these takes effect for those already waiting.
impl<A: Algorithm> Throttle<A> {
    /// Replaces a grant's estimated cost with the `actual` one.
    ///
    /// If that is less, the rest is refunded, unless time has already given it back: the bucket
    /// has been full since the grant, or the grant's window is over. If it is more, the rest is
    /// charged now, and later callers wait for it. A debt in a window ends with that window.
    ///
    /// ```
    /// let tokens = penstock::TokenBucket::new(10_000, "1/h")?;
    /// let permit = tokens.acquire(4_000, None)?;
    /// tokens.settle(permit, 1_250);
    /// assert_eq!(tokens.available(), 8_750);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn settle(&self, permit: Permit<A::Cost>, actual: A::Cost) {
        Gate::settle(self, permit, actual);
    }

    /// Grants nothing for `span`, and stops a bucket's refill meanwhile. It never shortens a pause.
    ///
    /// ```
    /// let bucket = penstock::TokenBucket::new(5, "2/s")?;
    /// bucket.pause_for(std::time::Duration::from_secs(30));
    /// assert!(bucket.try_acquire(1).is_err());
    /// bucket.resume();
    /// assert!(bucket.try_acquire(1).is_ok());
    /// # Ok::<(), penstock::ConfigError>(())
    /// ```
    pub fn pause_for(&self, span: Duration) {
        self.with(|ledger| ledger.pause_for(time::nanos(span)));
    }

    /// Ends a pause now.
    pub fn resume(&self) {
        self.with(Ledger::resume);
    }

    /// Leaves at most `remaining` tokens, as when the upstream reports fewer than we count. It
    /// never raises the balance. A window counts the difference as used now.
    ///
    /// ```
    /// let bucket = penstock::TokenBucket::new(100, "1/h")?;
    /// bucket.lower_to(10);
    /// bucket.lower_to(50);
    /// assert_eq!(bucket.available(), 10);
    /// # Ok::<(), penstock::ConfigError>(())
    /// ```
    pub fn lower_to(&self, remaining: A::Cost) {
        self.with(|ledger| ledger.lower_to(remaining));
    }

    /// One limit of a tuple, counted from zero, to change it alone. See [`Member`].
    pub fn member<const INDEX: usize>(&self) -> Member<&Self> {
        Member::new::<INDEX>(self)
    }

    /// Fails every waiter and every later call with [`Closed`](AcquireError::Closed), for good.
    ///
    /// ```
    /// let bucket = penstock::TokenBucket::new(5, "2/s")?;
    /// bucket.close();
    /// assert_eq!(bucket.acquire(1, None), Err(penstock::AcquireError::Closed));
    /// # Ok::<(), penstock::ConfigError>(())
    /// ```
    pub fn close(&self) {
        self.with(Ledger::close);
    }
}

/// Changing a single limit. For a tuple, see [`member`](Self::member).
///
/// ```
/// let bucket = penstock::TokenBucket::new(100, "10/s")?;
/// bucket.set_rate("50/s")?;
/// bucket.set_capacity(10)?;
/// assert_eq!(bucket.available(), 10);
/// # Ok::<(), penstock::ConfigError>(())
/// ```
impl<A: Algorithm<Cost = u64>> Throttle<A> {
    /// Changes the rate from now on. A bucket keeps its balance and its capacity. A window takes
    /// the rate's count and period, and keeps what it has used.
    ///
    /// # Errors
    ///
    /// If the rate is invalid for this algorithm. Nothing changes.
    pub fn set_rate(&self, rate: impl IntoRate) -> Result<(), ConfigError> {
        self.member::<0>().set_rate(rate)
    }

    /// Changes a bucket's capacity or a window's count. A larger bucket fills at its usual rate.
    /// Waiters that no longer fit get [`ExceedsCapacity`](AcquireError::ExceedsCapacity).
    ///
    /// # Errors
    ///
    /// If the capacity is zero or above 2<sup>53</sup>, or this is a leaky bucket. Nothing changes.
    pub fn set_capacity(&self, capacity: u64) -> Result<(), ConfigError> {
        self.member::<0>().set_capacity(capacity)
    }
}

impl<A: Algorithm> fmt::Debug for Throttle<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (capacity, available, waiting) =
            self.with(|ledger| (ledger.capacity(), ledger.available(), ledger.waiting()));
        f.debug_struct("Throttle")
            .field("capacity", &capacity)
            .field("available", &available)
            .field("waiting", &waiting)
            .finish_non_exhaustive()
    }
}
