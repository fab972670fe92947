//! One counter that starts over at each multiple of the period.

use super::rule::Rule;
use super::spec::{Kind, Spec};
use super::traits::algorithm;
use crate::permit::Grant;
use crate::time::Instant;
use crate::{ConfigError, IntoRate};

/// At most N in each window. Windows start at multiples of the period, which on the system clock
/// are the calendar's minutes, hours and UTC days.
///
/// Up to 2N can pass around the edge between two windows.
///
/// ```
/// use penstock::algorithm::FixedWindow;
/// use penstock::replay;
/// use std::time::Duration;
///
/// let mut window = FixedWindow::new("2/10s")?;
/// let timeline = replay(&mut window, [0, 1, 2, 10].map(Duration::from_secs));
/// assert_eq!(timeline, [true, true, false, true]);
/// # Ok::<(), penstock::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct FixedWindow {
    rule: Fixed,
    state: Count,
}

algorithm!(FixedWindow: Fixed);

impl FixedWindow {
    /// Windows of the rate's period, each of which admits its count.
    ///
    /// # Errors
    ///
    /// If the rate is invalid or its count is not whole.
    pub fn new(rate: impl IntoRate) -> Result<Self, ConfigError> {
        Spec::window(Kind::FixedWindow, rate.into_rate()?).map(Self::from_spec)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fixed(Spec);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Count {
    /// When counting began: the window's start, or later if the period has changed.
    pub(crate) since: Instant,
    pub(crate) used: u64,
}

impl Fixed {
    #[inline]
    fn at(&self, count: &Count, now: Instant) -> Count {
        let start = self.0.window_start(now);
        if start <= count.since { *count } else { Count { since: start, used: 0 } }
    }
}

impl Rule for Fixed {
    type Cost = u64;
    type State = Count;

    const FOLLOWS_CALENDAR: bool = true;

    fn from_specs(spec: impl Fn(usize) -> Spec) -> Self {
        Self(spec(0))
    }

    #[inline]
    fn spec(&self, _: usize) -> Spec {
        self.0
    }

    #[inline]
    fn capacity(&self) -> u64 {
        self.0.capacity
    }

    fn fresh(&self) -> Count {
        Count::default()
    }

    #[inline]
    fn available(&self, count: &Count, now: Instant) -> u64 {
        self.0.count.saturating_sub(self.at(count, now).used)
    }

    #[inline]
    fn turn(&self, count: &Count, cost: u64, now: Instant) -> Instant {
        if cost <= self.available(count, now) { now } else { self.0.window_end(count.since) }
    }

    #[inline]
    fn take(&self, count: &mut Count, cost: u64, now: Instant) {
        *count = self.at(count, now);
        count.used = count.used.saturating_add(cost);
    }

    fn refund(&self, count: &mut Count, tokens: u64, grant: &Grant<u64>, _: Instant) {
        if grant.time >= count.since {
            count.used = count.used.saturating_sub(tokens);
        }
    }

    /// What the old window has used counts against the new one, unless the calendar has jumped
    /// ahead and so ended it.
    fn migrate(&self, old: &Self, count: &mut Count, now: Instant) {
        let jump = self.0.calendar_shift.saturating_sub(old.0.calendar_shift).max(0);
        *count = old.at(count, now);
        if now.0.saturating_add_signed(jump) >= old.0.window_end(count.since).0 {
            *count = Count { since: now, used: 0 };
        }
        count.since = count.since.max(self.0.window_start(now));
    }

    fn earliest(&self, count: &Count, ahead: u64, cost: u64, now: Instant) -> Instant {
        let count = self.at(count, now);
        match ahead.saturating_add(cost).saturating_sub(self.available(&count, now)) {
            0 => now,
            excess => {
                self.0.window_end(count.since) + self.0.period.times((excess - 1) / self.0.count)
            }
        }
    }
}
