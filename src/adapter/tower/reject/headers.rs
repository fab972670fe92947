//! The IETF's `RateLimit` field.

use std::cmp::Reverse;
use std::time::Duration;

use ::http::{HeaderMap, HeaderName, HeaderValue};

use crate::{Cost, Status};

const RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");
const PREFIX: &str = r#""default";r="#;

/// The largest whole number that a structured field can hold.
const MAX_INTEGER: u64 = 999_999_999_999_999;

/// Rounded up, so that a client who waits this long is not early.
pub(super) fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs().saturating_add((wait.subsec_nanos() > 0).into()).clamp(1, MAX_INTEGER)
}

/// What the field says. The tighter of two is the lesser.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Quota {
    remaining: u64,
    /// Until there is more. It is known only when nothing remains.
    seconds: Reverse<Option<u64>>,
}

impl Quota {
    pub(super) fn spent(wait: Duration) -> Self {
        Self { remaining: 0, seconds: Reverse(Some(whole_seconds(wait))) }
    }

    pub(super) fn of<C: Cost>(status: &Status<C>) -> Self {
        if !status.retry_after.is_zero() {
            return Self::spent(status.retry_after);
        }
        let available = (0..C::MEMBERS).map(|member| status.available.member(member));
        Self { remaining: available.fold(MAX_INTEGER, u64::min), seconds: Reverse(None) }
    }

    /// Reads only what [`tell`](Self::tell) writes.
    fn read(value: &HeaderValue) -> Option<Self> {
        let numbers = value.to_str().ok()?.strip_prefix(PREFIX)?;
        let (remaining, seconds) = match numbers.split_once(";t=") {
            Some((remaining, seconds)) => (remaining, Some(seconds.parse().ok()?)),
            None => (numbers, None),
        };
        Some(Self { remaining: remaining.parse().ok()?, seconds: Reverse(seconds) })
    }

    /// Adds the field, or keeps the tighter if another layer has. Other policies' items stay.
    pub(super) fn tell(self, headers: &mut HeaderMap) {
        let mut values = headers.iter_mut().filter(|(name, _)| **name == RATE_LIMIT);
        match values.find_map(|(_, value)| Some((Self::read(value)?, value))) {
            Some((other, value)) => *value = self.min(other).to_value(),
            None => _ = headers.append(RATE_LIMIT, self.to_value()),
        }
    }

    fn to_value(self) -> HeaderValue {
        let text = match self.seconds.0 {
            Some(seconds) => format!("{PREFIX}{};t={seconds}", self.remaining),
            None => format!("{PREFIX}{}", self.remaining),
        };
        text.try_into().expect("it is plain ASCII")
    }
}

/// Whether a layer has added the field.
pub(super) fn has_quota(headers: &HeaderMap) -> bool {
    headers.get_all(RATE_LIMIT).iter().any(|value| Quota::read(value).is_some())
}
