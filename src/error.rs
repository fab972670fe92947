//! Why a request was refused, and why a limit could not be set.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::time::{self, Nanos};

/// Why a request was not granted. A request that fails takes nothing.
///
/// ```
/// use penstock::{AcquireError, TokenBucket};
///
/// let bucket = TokenBucket::new(5, "1/min")?;
/// bucket.try_acquire(5)?;
/// assert!(matches!(bucket.try_acquire(1), Err(AcquireError::Unavailable { .. })));
/// assert!(matches!(bucket.acquire(6, None), Err(AcquireError::ExceedsCapacity { .. })));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AcquireError {
    /// `try_acquire` would have to wait, or a fail-fast request cannot make its timeout.
    #[non_exhaustive]
    Unavailable {
        /// A wait that is long enough, if nobody else takes tokens meanwhile.
        retry_after: Duration,
    },
    /// The timeout passed before the request's turn.
    TimedOut,
    /// The cost can never be granted, so it is not waited on.
    #[non_exhaustive]
    ExceedsCapacity {
        /// What was asked for. For a tuple, of the first limit that is too small.
        cost: u64,
        /// The most that this limit grants at once.
        capacity: u64,
    },
    /// `max_waiters` are already in line.
    QueueFull,
    /// A [`Keyed`](crate::Keyed) is at `max_keys`, and a bounded sweep found no key to drop.
    TooManyKeys,
    /// `close()` was called.
    Closed,
}

impl AcquireError {
    /// How long to wait before asking again, if that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        match *self {
            Self::Unavailable { retry_after } => Some(retry_after),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn not_before(turn: Nanos, now: Nanos) -> Self {
        Self::Unavailable { retry_after: time::until(turn, now) }
    }
}

impl fmt::Display for AcquireError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unavailable { retry_after } => {
                write!(f, "rate limit reached: retry after {retry_after:?}")
            }
            Self::TimedOut => f.write_str("timed out waiting for the rate limit"),
            Self::ExceedsCapacity { cost, capacity } => {
                write!(f, "a cost of {cost} can never be granted: the capacity is {capacity}")
            }
            Self::QueueFull => f.write_str("the line is full: `max_waiters` are already waiting"),
            Self::TooManyKeys => f.write_str("no room for a new key: `max_keys` are in use"),
            Self::Closed => f.write_str("the rate limiter is closed"),
        }
    }
}

impl Error for AcquireError {}

/// A rate, capacity or burst that makes no limit. The message names the value and the cause.
///
/// ```
/// let error = penstock::TokenBucket::new(10, "100/month").unwrap_err();
/// assert_eq!(
///     error.to_string(),
///     r#"invalid rate "100/month": months and years have no fixed length; write days, as in "100/30d""#,
/// );
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError(String);

impl ConfigError {
    pub(crate) fn new(what: &str, value: impl fmt::Debug, cause: impl fmt::Display) -> Self {
        Self(format!("invalid {what} {value:?}: {cause}"))
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for ConfigError {}
