//! Time as the limiters count it, in ticks of a nanosecond. All arithmetic on it saturates.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A point in time: the ticks since a clock's origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Instant(pub(crate) u64);

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Span(pub(crate) u64);

impl Instant {
    pub(crate) const ORIGIN: Self = Self(0);

    /// No clock reaches this. A sum that saturates lands here, so it is never due.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// The instant that lies `elapsed` after the origin, held short of [`NEVER`](Self::NEVER).
    #[inline]
    pub(crate) fn at(elapsed: Duration) -> Self {
        Self(Span::from(elapsed).0.min(u64::MAX - 1))
    }

    /// How long a caller has to wait at `now` for this instant.
    #[inline]
    pub(crate) fn wait_from(self, now: Self) -> Duration {
        if self == Self::NEVER { Duration::MAX } else { (self - now).into() }
    }
}

impl Span {
    pub(crate) const ZERO: Self = Self(0);
    pub(crate) const FOREVER: Self = Self(u64::MAX);

    pub(crate) const fn micros(micros: u64) -> Self {
        Self(micros * 1_000)
    }

    pub(crate) const fn millis(millis: u64) -> Self {
        Self::micros(millis * 1_000)
    }

    pub(crate) const fn secs(secs: u64) -> Self {
        Self::millis(secs * 1_000)
    }

    #[inline]
    pub(crate) fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl From<Duration> for Span {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(saturate(duration.as_nanos()))
    }
}

impl From<Span> for Duration {
    #[inline]
    fn from(span: Span) -> Self {
        Self::from_nanos(span.0)
    }
}

macro_rules! saturating {
    ($($left:ident $trait:ident $right:ident = $output:ident: $method:ident, $with:ident;)+) => {$(
        impl $trait<$right> for $left {
            type Output = $output;

            #[inline]
            fn $method(self, other: $right) -> $output {
                $output(self.0.$with(other.0))
            }
        }
    )+};
}

saturating! {
    Span Add Span = Span: add, saturating_add;
    Span Sub Span = Span: sub, saturating_sub;
    Instant Add Span = Instant: add, saturating_add;
    Instant Sub Span = Instant: sub, saturating_sub;
    Instant Sub Instant = Span: sub, saturating_sub;
}

#[inline]
pub(crate) fn saturate(wide: u128) -> u64 {
    u64::try_from(wide).unwrap_or(u64::MAX)
}
