//! A count of tokens per period.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use super::fraction::{self, Fraction};
use crate::ConfigError;
use crate::time::{self, Span};

const SECOND: Span = Span::secs(1);

/// The largest count or capacity: up to here an `f64` holds every whole number.
pub(crate) const MAX_COUNT: u64 = 1 << 53;

/// The longest period, about 146 years. Any `u64` times this fits an `i128` with a bit to spare.
const MAX_PERIOD: Span = Span(1 << 62);

/// A count of tokens per period.
///
/// A rate keeps both numbers: `120/min` and `2/s` refill a bucket alike, but they are different
/// windows. A float is read as the simplest fraction that it stands for, so `1.0 / 3.0` is one
/// token every three seconds exactly.
///
/// ```
/// use penstock::Rate;
/// use std::time::Duration;
///
/// let rate: Rate = "100 per minute".parse()?;
/// assert_eq!(rate, Rate::new(100, Duration::from_secs(60))?);
/// assert_eq!((rate.count(), rate.period().as_secs()), (100.0, 60));
/// assert_eq!(rate.to_string(), "100/min");
/// assert_eq!(Rate::try_from(2.5)?.per_second(), 2.5);
/// # Ok::<(), penstock::ConfigError>(())
/// ```
///
/// # As text
///
/// Spaces and letter case do not matter, except where a letter has two meanings.
///
/// | Part | Forms |
/// | --- | --- |
/// | count | `100`, `2.5`, `90_000`, `1e6`; times `k`, `M`, `G`, `Ki`, `Mi` or `Gi` |
/// | what is counted, if you like | any words, such as `requests`, `points` or `input tokens`; `B` is bytes |
/// | before the period | `/`, `per`, `every`, `each`, `a`, `an` or `in` |
/// | period | `ns`, `us`, `ms`, `s`, `min`, `h`, `day` or `week`, short or in full, with a number if you like; or several, as in `1m30s` |
/// | short forms | `rps`, `rpm`, `rph`, `rpd`, and the same for other things, as in `qps`, `TPM` or `IPM` |
///
/// Text with two meanings is an error: `100`, `1,000/min`, `5Mb/s`, `100/month`, `1B/min`,
/// `1000/1M`. So is a list of rates, which is a tuple of limits, and text of over 200 bytes.
///
/// With feature `serde`, a rate is stored as its text.
#[derive(Clone, Copy, PartialEq)]
pub struct Rate {
    pub(super) count: f64,
    pub(super) period: Span,
}

impl Rate {
    #[cfg(feature = "_store")]
    pub(crate) const FASTEST: Self = Self { count: MAX_COUNT as f64, period: Span(1) };

    /// `count` tokens every `period`.
    ///
    /// # Errors
    ///
    /// If either is zero, the count is above 2<sup>53</sup>, or the period is above 146 years.
    pub fn new(count: u64, period: Duration) -> Result<Self, ConfigError> {
        let exact = if count > MAX_COUNT { f64::MAX } else { count as f64 };
        Self::checked(exact, period.into()).map_err(|cause| {
            ConfigError::new("rate", format_args!("{count} per {period:?}"), cause)
        })
    }

    /// The tokens in one period.
    pub fn count(&self) -> f64 {
        self.count
    }

    /// The period.
    pub fn period(&self) -> Duration {
        self.period.into()
    }

    /// Tokens per second.
    pub fn per_second(&self) -> f64 {
        self.count * SECOND.0 as f64 / self.period.0 as f64
    }

    pub(crate) fn checked(count: f64, period: Span) -> Result<Self, &'static str> {
        let rate = Self { count, period };
        if !count.is_finite() {
            Err("the count must be a finite number")
        } else if count <= 0.0 {
            Err("the count must be above zero")
        } else if count > MAX_COUNT as f64 {
            Err("the count must be at most 2^53")
        } else if period == Span::ZERO {
            Err("the period must be longer than zero")
        } else if period > MAX_PERIOD {
            Err("the period must be at most 146 years")
        } else if rate.per(Span(1), MAX_PERIOD.0).is_none() {
            Err("one token would take more than 146 years")
        } else {
            Ok(rate)
        }
    }

    /// Tokens per `unit` of time, as the closest fraction whose denominator is at most `limit`.
    pub(crate) fn per(&self, unit: Span, limit: u64) -> Option<Fraction> {
        let (top, bottom) = fraction::meant_by(self.count)?;
        let top = u128::from(top) * u128::from(unit.0);
        let bottom = u128::from(bottom) * u128::from(self.period.0);
        fraction::convergents(top, bottom, (MAX_COUNT, limit)).last().filter(|&(top, _)| top > 0)
    }

    pub(crate) fn per_nanosecond(&self) -> Fraction {
        self.per(Span(1), MAX_PERIOD.0).expect("checked when the rate was made")
    }

    /// The count and the period, if the count is whole.
    pub(crate) fn whole(&self) -> Option<(u64, Span)> {
        (self.count.fract() == 0.0).then_some((self.count as u64, self.period))
    }

    /// This rate slowed to `share` of itself, over the same period.
    pub(crate) fn slowed_to(self, share: f64) -> Self {
        // A pace is an estimate, and people read it.
        let count = format!("{:.2e}", self.count * share).parse().unwrap_or(self.count);
        Self::checked(count, self.period)
            .ok()
            .filter(|_| share < 1.0 && count < self.count)
            .unwrap_or(self)
    }

    /// The count times `factor`, rounded down. `None` unless the factor is positive and in range.
    pub(crate) fn count_times(&self, factor: f64) -> Option<u64> {
        let a = fraction::meant_by(self.count)?;
        let b = fraction::meant_by(factor)?;
        let product = |a, b| u128::from(a) * u128::from(b);
        Some(time::saturate(product(a.0, b.0) / product(a.1, b.1)))
    }
}

// The count is never NaN or a zero of either sign, so equal rates have equal bits.
impl Eq for Rate {}

impl Hash for Rate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.count.to_bits(), self.period).hash(state);
    }
}

impl fmt::Debug for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Tokens per second.
impl TryFrom<f64> for Rate {
    type Error = ConfigError;

    fn try_from(per_second: f64) -> Result<Self, ConfigError> {
        Self::checked(per_second, SECOND)
            .map_err(|cause| ConfigError::new("rate", per_second, cause))
    }
}

/// What a constructor takes as a rate: a [`Rate`], its text, or tokens per second as an `f64`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a rate",
    note = "write text such as \"10/s\", tokens per second as a float such as 10.0, or a `Rate`"
)]
pub trait IntoRate {
    /// Makes the rate.
    ///
    /// # Errors
    ///
    /// If the value is not a positive, finite rate.
    fn into_rate(self) -> Result<Rate, ConfigError>;
}

impl IntoRate for Rate {
    fn into_rate(self) -> Result<Rate, ConfigError> {
        Ok(self)
    }
}

impl IntoRate for f64 {
    fn into_rate(self) -> Result<Rate, ConfigError> {
        self.try_into()
    }
}

impl<T: AsRef<str> + ?Sized> IntoRate for &T {
    fn into_rate(self) -> Result<Rate, ConfigError> {
        self.as_ref().parse()
    }
}

impl IntoRate for String {
    fn into_rate(self) -> Result<Rate, ConfigError> {
        self.parse()
    }
}

/// Checks that a capacity is at least one token and can be counted exactly.
pub(crate) fn checked_capacity(capacity: u64) -> Result<u64, ConfigError> {
    match capacity {
        1..=MAX_COUNT => Ok(capacity),
        0 => Err(ConfigError::new("capacity", capacity, "it must be at least 1")),
        _ => Err(ConfigError::new("capacity", capacity, "it must be at most 2^53")),
    }
}
