//! Why a request was refused, and why a limit could not be set.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::time::Instant;

/// Why a request was not granted. A request that fails takes nothing.
///
/// ```
/// use penstock::{AcquireError, TokenBucket};
/// use std::assert_matches;
///
/// let bucket = TokenBucket::new(5, "1/min")?;
/// bucket.try_acquire(5)?;
/// assert_matches!(bucket.try_acquire(1), Err(AcquireError::Unavailable { .. }));
/// assert_matches!(bucket.acquire(6, None), Err(AcquireError::ExceedsCapacity { .. }));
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
    /// A key's text is longer than the 1,024 bytes that a store takes.
    KeyTooLong,
    /// `close()` was called.
    Closed,
    /// The limit's store gave no usable answer. Its `last_error()` has the full text.
    #[non_exhaustive]
    Store {
        /// What kind of failure it was.
        kind: StoreErrorKind,
    },
}

/// The ways in which a store can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The server cannot be reached, or the file cannot be opened or written.
    Unreachable,
    /// The server gave no answer, or the file stayed locked, for the store's timeout.
    TimedOut,
    /// The password is wrong, or the user may not run the commands that a limit needs.
    Denied,
    /// The server is a replica, or the file is read-only.
    ReadOnly,
    /// What is stored is damaged, or was written by a later version.
    Format,
    /// The name is in use with another algorithm.
    OtherAlgorithm,
    /// The URL is invalid, or the server is of the wrong kind or refuses for a reason of its own.
    Setup,
}

impl fmt::Display for StoreErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreachable => "it cannot be reached",
            Self::TimedOut => "it did not answer in time",
            Self::Denied => "it denies access",
            Self::ReadOnly => "it is read-only",
            Self::Format => "its data is damaged or from a later version",
            Self::OtherAlgorithm => "the name is in use with another algorithm",
            Self::Setup => "it is not set up for this",
        })
    }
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
    pub(crate) fn not_before(turn: Instant, now: Instant) -> Self {
        Self::Unavailable { retry_after: turn.wait_from(now).max(Duration::from_nanos(1)) }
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
            Self::KeyTooLong => {
                f.write_str("the key is longer than the 1,024 bytes that a store takes")
            }
            Self::Closed => f.write_str("the rate limiter is closed"),
            Self::Store { kind } => write!(f, "the rate limit's store failed: {kind}"),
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
