//! The settings that the three window algorithms share.

use super::rule::Setting;
use crate::rate::checked_capacity;
use crate::time::Nanos;
use crate::{ConfigError, IntoRate};

/// `count` tokens per `period`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Window {
    pub(super) count: u64,
    pub(super) period: Nanos,
}

impl Window {
    pub(super) fn new(rate: impl IntoRate) -> Result<Self, ConfigError> {
        let rate = rate.into_rate()?;
        let cause = r#"a window needs a whole count; lengthen the period, as in "5/2s""#;
        let (count, period) = rate.whole().ok_or_else(|| ConfigError::new("rate", rate, cause))?;
        Ok(Self { count, period })
    }

    pub(super) fn changed(self, setting: Setting) -> Result<Self, ConfigError> {
        match setting {
            Setting::Rate(rate) => Self::new(rate),
            Setting::Capacity(count) => Ok(Self { count: checked_capacity(count)?, ..self }),
        }
    }

    /// The last multiple of the period that is not after `time`.
    #[inline]
    pub(super) fn start(&self, time: Nanos) -> Nanos {
        time - time % self.period
    }

    /// The first multiple of the period that is after `time`.
    #[inline]
    pub(super) fn end(&self, time: Nanos) -> Nanos {
        self.start(time).saturating_add(self.period)
    }

    /// [`Rule::indifferent`](super::rule::Rule::indifferent) for a count kept `since` some time.
    #[inline]
    pub(super) fn indifferent(&self, since: Nanos, from: Nanos, to: Nanos) -> Option<Nanos> {
        // The first test spares a short window the division.
        Some(from.max(since)).filter(|&at| to.saturating_sub(at) < self.period && to < self.end(at))
    }
}
