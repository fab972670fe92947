//! What a limit is doing now.

use std::fmt;
use std::time::Duration;

use crate::cost::{Cost, Rates};

/// A limit at one moment, from [`Throttle::status`](crate::Throttle::status).
///
/// It prints as one line. With feature `serde` it is `Serialize`, with `retry_after` in seconds.
///
/// ```
/// use penstock::{Cause, TokenBucket};
///
/// let bucket = TokenBucket::new(5, "1/min")?;
/// bucket.pause_for(std::time::Duration::from_secs(30));
/// let status = bucket.status()?;
/// assert_eq!((status.available, status.cause), (0, Some(Cause::Paused)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Status<C: Cost = u64> {
    /// What `try_acquire` could take.
    pub available: C,
    /// How long until one more token, of each limit in a tuple. It is zero if there is one.
    pub retry_after: Duration,
    /// What holds that token back longest.
    pub cause: Option<Cause>,
    /// The greatest cost that can be granted.
    pub capacity: C,
    /// The rate that the limiter was built or reloaded with.
    pub configured_rate: C::Rates,
    /// The rate in force: the configured one, one from `set_rate`, a learned pace or the fallback's.
    pub rate: C::Rates,
    /// How many threads and tasks of this process are in line.
    pub waiting: usize,
    /// Whether the store is down, and the fallback is in force.
    pub is_fallback: bool,
}

/// Why a call would have to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The limit is used up.
    Limit,
    /// Others are in line, here or in another process.
    Line,
    /// `pause_for` was called, or the upstream sent `Retry-After`.
    Paused,
    /// One of the upstream's remaining counts has run out.
    UpstreamCount,
    /// The pace that was learned from 429s.
    Pace,
}

/// One or two words: `limit`, `line`, `paused`, `upstream count` or `pace`.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Limit => "limit",
            Self::Line => "line",
            Self::Paused => "paused",
            Self::UpstreamCount => "upstream count",
            Self::Pace => "pace",
        })
    }
}

impl<C: Cost> fmt::Display for Status<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for member in 0..C::MEMBERS {
            let rate = self.rate.member(member);
            let configured = self.configured_rate.member(member);
            f.write_str(if member == 0 { "" } else { " and " })?;
            match (self.available.member(member), self.capacity.member(member)) {
                (_, u64::MAX) => write!(f, "a drip at {rate}")?,
                (available, capacity) => {
                    write!(f, "{available} of {capacity} available at {rate}")?
                }
            }
            if rate != configured {
                write!(f, " (configured {configured})")?;
            }
        }
        match (self.cause, self.retry_after) {
            (Some(cause), Duration::MAX) => write!(f, ", with no end in sight ({cause})")?,
            (Some(cause), wait) => write!(f, ", next in {wait:.1?} ({cause})")?,
            (None, _) => {}
        }
        if self.waiting > 0 {
            write!(f, ", {} waiting", self.waiting)?;
        }
        f.write_str(if self.is_fallback { ", on the fallback" } else { "" })
    }
}

#[cfg(feature = "serde")]
mod serialize {
    use serde::ser::{Serialize, SerializeStruct, Serializer};

    use super::{Cause, Cost, Status};

    /// As its `Display` text.
    impl Serialize for Cause {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_str(self)
        }
    }

    impl<C: Cost<Rates: Serialize> + Serialize> Serialize for Status<C> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut fields = serializer.serialize_struct("Status", 8)?;
            fields.serialize_field("available", &self.available)?;
            fields.serialize_field("retry_after", &self.retry_after.as_secs_f64())?;
            fields.serialize_field("cause", &self.cause)?;
            fields.serialize_field("capacity", &self.capacity)?;
            fields.serialize_field("configured_rate", &self.configured_rate)?;
            fields.serialize_field("rate", &self.rate)?;
            fields.serialize_field("waiting", &self.waiting)?;
            fields.serialize_field("is_fallback", &self.is_fallback)?;
            fields.end()
        }
    }
}
