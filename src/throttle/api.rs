//! A throttle's calls.

use std::fmt;
use std::time::Duration;

use super::shared::{Throttle, TokenBucket};
use crate::algorithm::{Algorithm, Bucket};
use crate::limit::Change;
use crate::scheduler::Control;
use crate::wait;
use crate::wait::handle::{self, Decided};
use crate::{
    AcquireError, ConfigError, Feedback, IntoRate, Member, Permit, Rate, Request, Stats, Status,
};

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

/// Acquiring.
impl<A: Algorithm> Throttle<A> {
    /// Takes `cost` tokens if they are there and nobody is in line. It never waits for its turn.
    /// With a store it blocks for the answer, so a task uses `try_acquire_async`.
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
        wait::try_acquire(self, cost)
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
    #[cfg(feature = "_async")]
    #[inline]
    pub fn acquire_async(
        &self,
        cost: A::Cost,
        timeout: impl Into<Option<Duration>>,
    ) -> crate::Acquire<&Self> {
        self.request(cost).timeout(timeout).into_future()
    }

    /// As [`try_acquire`](Self::try_acquire), for a task. It never waits in line, and does not
    /// block while a store answers. Needs feature `tokio` or `async-io`.
    #[cfg(feature = "_async")]
    #[inline]
    pub fn try_acquire_async(&self, cost: A::Cost) -> crate::Acquire<&Self> {
        Request::try_only(self, cost).into_future()
    }

    /// As [`try_acquire`](Self::try_acquire), with the [`Status`] that the decision leaves. With a
    /// store, both take one round trip. There is a status with each grant and each
    /// [`Unavailable`](AcquireError::Unavailable).
    ///
    /// ```
    /// let bucket = penstock::TokenBucket::new(5, "1/min")?;
    /// let (outcome, status) = bucket.decide(2);
    /// assert!(outcome.is_ok() && status.unwrap().available == 3);
    /// # Ok::<(), penstock::ConfigError>(())
    /// ```
    pub fn decide(&self, cost: A::Cost) -> Decided<A::Cost> {
        handle::with_status(self, self.try_acquire(cost))
    }

    /// As [`decide`](Self::decide), for a task. Needs feature `tokio` or `async-io`.
    #[cfg(feature = "_async")]
    pub async fn decide_async(&self, cost: A::Cost) -> Decided<A::Cost> {
        handle::with_status(self, self.try_acquire_async(cost).await)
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
    /// line, during a pause, after closing, and while its store is down.
    pub fn available(&self) -> A::Cost {
        handle::look(self, |limit| limit.available())
    }

    /// How long until `cost` could be granted to someone who joined the back of the line now.
    ///
    /// # Errors
    ///
    /// [`ExceedsCapacity`](AcquireError::ExceedsCapacity) or [`Closed`](AcquireError::Closed).
    pub fn time_until(&self, cost: A::Cost) -> Result<Duration, AcquireError> {
        handle::look(self, |limit| limit.time_until(cost))
    }

    /// What is left, and why the next call would wait. It takes nothing and writes nothing.
    ///
    /// # Errors
    ///
    /// [`Closed`](AcquireError::Closed), or [`Store`](AcquireError::Store) if its store fails.
    pub fn status(&self) -> Result<Status<A::Cost>, AcquireError> {
        handle::look(self, |limit| limit.status())
    }

    /// How many threads and tasks are in line.
    pub fn waiting(&self) -> usize {
        handle::with(self, |limit| limit.waiting())
    }

    /// The greatest cost that can be granted: a bucket's capacity, or a window's count.
    pub fn capacity(&self) -> A::Cost {
        handle::with(self, |limit| limit.capacity())
    }

    /// What it has done so far.
    pub fn stats(&self) -> Stats<A::Cost> {
        self.read_stats()
    }
}

/// Following an upstream. Each of these takes effect for those already waiting.
impl<A: Algorithm> Throttle<A> {
    /// Replaces a grant's estimated cost with the `actual` one.
    ///
    /// If that is less, the rest is refunded, as far as time has not given it back already. A
    /// refund never takes the balance above the capacity, and never undoes [`lower_to`](Self::lower_to).
    /// If it is more, the rest is charged now, and later callers wait for it. A debt in a window
    /// ends with that window.
    ///
    /// ```
    /// let tokens = penstock::TokenBucket::new(10_000, "1/h")?;
    /// let permit = tokens.acquire(4_000, None)?;
    /// tokens.settle(permit, 1_250);
    /// assert_eq!(tokens.available(), 8_750);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn settle(&self, permit: Permit<A::Cost>, actual: A::Cost) {
        handle::settle(self, permit, actual);
    }

    /// Tells the limiter what the upstream said to the call that `permit` was for.
    ///
    /// It settles the cost, and takes a pause, a remaining count or a bare refusal. What the
    /// upstream says only ever slows the configured limit, never changes it, and expires. A late or
    /// out-of-order answer does no harm.
    ///
    /// ```
    /// use penstock::Feedback;
    ///
    /// let bucket = penstock::TokenBucket::new(10, "100/s")?;
    /// let permits: Result<Vec<_>, _> = (0..10).map(|_| bucket.try_acquire(1)).collect();
    /// // One 429 may be a stray. A run of them slows the bucket.
    /// for permit in permits? {
    ///     bucket.report(permit, Feedback::throttled());
    /// }
    /// assert!(bucket.rate().per_second() < 100.0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn report(&self, permit: Permit<A::Cost>, feedback: Feedback<A::Cost>) {
        handle::report(self, permit, feedback);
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
        handle::change(self, Change::Pause(span.into()));
    }

    /// Ends a pause now.
    pub fn resume(&self) {
        handle::change(self, Change::Resume);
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
        handle::change(self, Change::LowerTo(remaining));
    }

    /// Makes the limit as good as new, in every process, and serves those who wait.
    ///
    /// All of its tokens are back, and it forgets any debt, pause, remaining count, `set_rate` and
    /// `set_capacity`, and this process's learned pace. Permits from before refund nothing.
    ///
    /// ```
    /// let bucket = penstock::TokenBucket::new(5, "1/day")?;
    /// bucket.try_acquire(5)?;
    /// bucket.reset();
    /// assert_eq!(bucket.available(), 5);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reset(&self) {
        handle::change(self, Change::Reset);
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
        handle::control(self, Control::Close);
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
    /// The rate in force: the configured one, or a lower one that was learned from 429s.
    pub fn rate(&self) -> Rate {
        self.member::<0>().rate()
    }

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
            handle::with(self, |limit| (limit.capacity(), limit.available(), limit.waiting()));
        f.debug_struct("Throttle")
            .field("capacity", &capacity)
            .field("available", &available)
            .field("waiting", &waiting)
            .finish_non_exhaustive()
    }
}
