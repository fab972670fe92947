//! Time as the limiters count it. All arithmetic on it saturates.

use std::time::Duration;

/// Nanoseconds: a span, or an instant counted from a clock's origin.
pub(crate) type Nanos = u64;

/// An instant that no clock reaches. A sum that saturates lands here, so it is never due.
pub(crate) const NEVER: Nanos = Nanos::MAX;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000 * MILLISECOND;

#[inline]
pub(crate) fn nanos(span: Duration) -> Nanos {
    saturate(span.as_nanos())
}

/// The instant that lies `span` after the origin, held short of [`NEVER`].
#[inline]
pub(crate) fn instant(span: Duration) -> Nanos {
    nanos(span).min(NEVER - 1)
}

#[inline]
pub(crate) fn saturate(wide: u128) -> u64 {
    u64::try_from(wide).unwrap_or(u64::MAX)
}

/// How long it is from `now` until `then`.
#[inline]
pub(crate) fn until(then: Nanos, now: Nanos) -> Duration {
    match then {
        NEVER => Duration::MAX,
        _ => Duration::from_nanos(then.saturating_sub(now)),
    }
}
