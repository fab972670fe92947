//! One limit's settings, in a form that is the same for every algorithm.

use crate::rate::checked_capacity;
use crate::time::Span;
use crate::{ConfigError, Rate};

/// Which algorithm a limit runs. The numbers are part of the stored formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Bucket = 1,
    LeakyBucket = 2,
    FixedWindow = 3,
    SlidingLog = 4,
    SlidingCounter = 5,
}

impl Kind {
    #[cfg(feature = "_store")]
    pub(crate) fn numbered(number: u64) -> Option<Self> {
        let all = [
            Self::Bucket,
            Self::LeakyBucket,
            Self::FixedWindow,
            Self::SlidingLog,
            Self::SlidingCounter,
        ];
        all.into_iter().find(|&kind| kind as u64 == number)
    }

    #[inline]
    pub(crate) fn is_bucket(self) -> bool {
        matches!(self, Self::Bucket | Self::LeakyBucket)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spec {
    pub(crate) kind: Kind,
    /// The rate as the user gave it.
    pub(crate) rate: Rate,
    /// The rate as `count` tokens every `period`. For a bucket it is in lowest terms.
    pub(crate) count: u64,
    pub(crate) period: Span,
    /// What a bucket holds, or a window's count. A leaky bucket holds nothing.
    pub(crate) capacity: u64,
    /// How much longer than its period a log's window is.
    pub(crate) margin: Span,
    /// How far apart the grants may be that share one entry of a long log. It is zero in a process,
    /// where the log is exact.
    pub(crate) resolution: Span,
    /// How many ticks the calendar is ahead of the clock. Windows start by the calendar.
    pub(crate) calendar_shift: i64,
}

/// A change to a running limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Setting {
    Rate(Rate),
    Capacity(u64),
}

impl Spec {
    pub(crate) fn bucket(kind: Kind, capacity: u64, rate: Rate) -> Self {
        let (count, period) = rate.per_nanosecond();
        let period = Span(period);
        let margin = Span::ZERO;
        let resolution = Span::ZERO;
        Self { kind, rate, count, period, capacity, margin, resolution, calendar_shift: 0 }
    }

    pub(crate) fn window(kind: Kind, rate: Rate) -> Result<Self, ConfigError> {
        let cause = r#"a window needs a whole count; lengthen the period, as in "5/2s""#;
        let (count, period) = rate.whole().ok_or_else(|| ConfigError::new("rate", rate, cause))?;
        Ok(Self { count, period, ..Self::bucket(kind, count, rate) })
    }

    /// From the numbers that a store holds, if they make a limit.
    #[cfg(feature = "_store")]
    pub(crate) fn stored(kind: Kind, capacity: u64, rate: Rate, margin: Span) -> Option<Self> {
        Some(match kind {
            Kind::Bucket => Self::bucket(kind, checked_capacity(capacity).ok()?, rate),
            Kind::LeakyBucket => Self::bucket(kind, 0, rate),
            _ => Self { margin, ..Self::window(kind, rate).ok()? },
        })
    }

    pub(crate) fn changed(self, setting: Setting) -> Result<Self, ConfigError> {
        let Self { kind, margin, resolution, calendar_shift, .. } = self;
        let spec = match (setting, kind) {
            (Setting::Capacity(capacity), Kind::LeakyBucket) => {
                return Err(ConfigError::new(
                    "capacity",
                    capacity,
                    "a leaky bucket has only a rate",
                ));
            }
            (Setting::Capacity(capacity), Kind::Bucket) => {
                Self::bucket(kind, checked_capacity(capacity)?, self.rate)
            }
            (Setting::Capacity(count), _) => {
                Self::window(kind, Rate::new(checked_capacity(count)?, self.rate.period())?)?
            }
            (Setting::Rate(rate), _) if kind.is_bucket() => Self::bucket(kind, self.capacity, rate),
            (Setting::Rate(rate), _) => Self::window(kind, rate)?,
        };
        Ok(Self { margin, resolution, calendar_shift, ..spec })
    }

    /// Whether `other` decides alike, however its rate is written and whatever its calendar.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let numbers = |it: &Self| (it.kind, it.capacity, it.count, it.period, it.margin);
        numbers(self) == numbers(other)
    }

    /// Tokens per tick.
    #[inline]
    pub(crate) fn speed(&self) -> f64 {
        self.count as f64 / (self.period + self.margin).0 as f64
    }
}
