//! The calendar that fixed windows and sliding counters share.

use super::spec::Spec;
use crate::time::{Instant, Span};

impl Spec {
    /// How far `time` lies into its window.
    #[inline]
    pub(crate) fn time_into_window(&self, time: Instant) -> Span {
        Span(time.0.wrapping_add_signed(self.calendar_shift) % self.period.0)
    }

    /// When the window that holds `time` began.
    #[inline]
    pub(super) fn window_start(&self, time: Instant) -> Instant {
        time - self.time_into_window(time)
    }

    /// When the window that holds `time` ends.
    #[inline]
    pub(crate) fn window_end(&self, time: Instant) -> Instant {
        time + Span(self.period.0 - self.time_into_window(time).0)
    }
}
