//! A refusal, told apart from a store that failed.

use std::fmt;
use std::time::Duration;

use crate::AcquireError;

/// Why a call on a shared [`Bucket`](super::Bucket) did not succeed. Neither kind is a grant.
///
/// ```no_run
/// use penstock::redis::{Error, Store};
///
/// let bucket = Store::connect("redis://127.0.0.1/")?.bucket("partner-api", 20, "100/s")?;
/// match bucket.try_acquire(1) {
///     Ok(_) => println!("go"),
///     Err(Error::Refused(refusal)) => println!("wait {:?}", refusal.retry_after()),
///     Err(failure) => eprintln!("{failure}"),
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The limit said no.
    Refused(AcquireError),
    /// The store gave no usable answer. The next call tries it again.
    Store(StoreError),
}

impl Error {
    /// How long to wait before asking again, if this is a refusal that knows.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused(refusal) => refusal.retry_after(),
            Self::Store(_) => None,
        }
    }
}

impl From<AcquireError> for Error {
    fn from(refusal: AcquireError) -> Self {
        Self::Refused(refusal)
    }
}

impl From<StoreError> for Error {
    fn from(failure: StoreError) -> Self {
        Self::Store(failure)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Store(failure) => failure.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

/// A store that is down, slow or set up wrongly, or a key that holds something unknown. The
/// message names the address and the cause, and never the password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreError(pub(super) String);

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for StoreError {}
