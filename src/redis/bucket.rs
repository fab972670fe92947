//! A shared bucket's calls.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Error;
use super::lane::Lane;
use super::script::{Answer, Verb};
use crate::cost::Tokens;
use crate::{AcquireError, Permit};

/// A token bucket that all processes share by its name. From
/// [`Store::bucket`](super::Store::bucket).
///
/// Every call can fail with [`Error::Store`], within the store's timeout.
///
/// ```no_run
/// use std::time::Duration;
///
/// let store = penstock::redis::Store::connect("redis://127.0.0.1/")?;
/// let tokens = store.bucket("model-api", 90_000, "90k/min")?;
///
/// let permit = tokens.acquire(4_000, Duration::from_secs(5))?;
/// tokens.settle(permit, 1_250)?;
/// tokens.pause_for(Duration::from_secs(30))?; // after a 429: every instance backs off
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Bucket(pub(super) Arc<Lane>);

impl Bucket {
    /// Takes `cost` tokens if they are there and no turn is reserved. It waits only for the store.
    ///
    /// # Errors
    ///
    /// As [`acquire`](Self::acquire) with a timeout of zero.
    pub fn try_acquire(&self, cost: u64) -> Result<Permit, Error> {
        self.acquire(cost, Duration::ZERO)
    }

    /// Reserves the next turn for `cost` tokens, and blocks until it comes.
    ///
    /// # Errors
    ///
    /// Refuses at once: with [`Unavailable`](AcquireError::Unavailable) if the turn lies beyond
    /// `timeout`, or with [`ExceedsCapacity`](AcquireError::ExceedsCapacity).
    pub fn acquire(
        &self,
        cost: u64,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Permit, Error> {
        let Some(verb) = self.take(cost, timeout.into())? else { return Ok(Permit::new(0, 0)) };
        let (permit, wait) = reserved(cost, self.0.call(verb)?)?;
        std::thread::sleep(wait);
        Ok(permit)
    }

    /// How long until `cost` could be granted, counting the reserved turns. It takes nothing.
    ///
    /// # Errors
    ///
    /// Refuses with [`ExceedsCapacity`](AcquireError::ExceedsCapacity).
    pub fn time_until(&self, cost: u64) -> Result<Duration, Error> {
        let Some(verb) = self.peek(cost)? else { return Ok(Duration::ZERO) };
        Ok(self.0.call(verb)?.wait)
    }

    /// Replaces a grant's estimated cost with the `actual` one.
    ///
    /// A debt is always charged. Unlike [`Throttle::settle`](crate::Throttle::settle), it drops a
    /// refund while any caller waits for its turn, since that turn would be given out twice.
    ///
    /// # Errors
    ///
    /// If the store fails. A refund is never sent twice, so it may be lost with a connection.
    pub fn settle(&self, permit: Permit, actual: u64) -> Result<(), Error> {
        if let Some(verb) = settlement(&permit, actual) {
            self.0.call(verb)?;
        }
        Ok(())
    }

    /// Gives no process a new turn within `span`, and stops the refill meanwhile. It never
    /// shortens a pause. Turns that are already reserved go ahead.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub fn pause_for(&self, span: Duration) -> Result<(), Error> {
        self.0.call(Verb::Pause { span })?;
        Ok(())
    }

    /// The greatest cost that can be granted.
    pub fn capacity(&self) -> u64 {
        self.0.limit.capacity
    }

    /// What to ask the store, or `None` if the cost is zero.
    fn take(&self, cost: u64, timeout: Option<Duration>) -> Result<Option<Verb>, AcquireError> {
        cost.within(self.capacity())?;
        let (asked, patience) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
        match patience.is_zero().then(|| self.0.remembered_wait(cost, asked)).flatten() {
            Some(retry_after) => Err(AcquireError::Unavailable { retry_after }),
            None => Ok((cost > 0).then_some(Verb::Take { cost, asked, patience })),
        }
    }

    fn peek(&self, cost: u64) -> Result<Option<Verb>, AcquireError> {
        cost.within(self.capacity())?;
        Ok((cost > 0).then_some(Verb::Peek { cost }))
    }
}

/// The same calls for tasks, with feature `tokio`. Round trips run on the runtime's blocking pool,
/// so they never block a worker. Each fails as its blocking twin does.
///
/// ```no_run
/// # async fn call(bucket: penstock::redis::Bucket) -> Result<(), penstock::redis::Error> {
/// let permit = bucket.acquire_async(4_000, None).await?;
/// bucket.settle_async(permit, 1_250).await?;
/// # Ok(()) }
/// ```
#[cfg(feature = "tokio")]
impl Bucket {
    /// As [`acquire`](Self::acquire), and with a timeout of zero as `try_acquire`. If it is dropped
    /// after it has reserved a turn, the turn is wasted.
    pub async fn acquire_async(
        &self,
        cost: u64,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Permit, Error> {
        let Some(verb) = self.take(cost, timeout.into())? else { return Ok(Permit::new(0, 0)) };
        let (permit, wait) = reserved(cost, self.0.call_async(verb).await?)?;
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Ok(permit)
    }

    /// As [`time_until`](Self::time_until).
    pub async fn time_until_async(&self, cost: u64) -> Result<Duration, Error> {
        let Some(verb) = self.peek(cost)? else { return Ok(Duration::ZERO) };
        Ok(self.0.call_async(verb).await?.wait)
    }

    /// As [`settle`](Self::settle).
    pub async fn settle_async(&self, permit: Permit, actual: u64) -> Result<(), Error> {
        if let Some(verb) = settlement(&permit, actual) {
            self.0.call_async(verb).await?;
        }
        Ok(())
    }

    /// As [`pause_for`](Self::pause_for).
    pub async fn pause_for_async(&self, span: Duration) -> Result<(), Error> {
        self.0.call_async(Verb::Pause { span }).await?;
        Ok(())
    }
}

/// The permit for a reserved turn, and how long to sleep before handing it over.
fn reserved(cost: u64, answer: Answer) -> Result<(Permit, Duration), AcquireError> {
    match answer.is_refusal {
        true => Err(AcquireError::Unavailable { retry_after: answer.wait }),
        false => Ok((Permit::new(cost, answer.turn), answer.wait_left())),
    }
}

fn settlement(permit: &Permit, actual: u64) -> Option<Verb> {
    match actual.checked_sub(permit.cost) {
        Some(0) => None,
        Some(tokens) => Some(Verb::Owe { tokens }),
        None => Some(Verb::Refund { tokens: permit.cost - actual, granted: permit.granted.due }),
    }
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bucket")
            .field("key", &String::from_utf8_lossy(&self.0.limit.key))
            .field("capacity", &self.capacity())
            .finish_non_exhaustive()
    }
}
