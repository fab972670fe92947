//! One counter that starts over at each multiple of the period.

use super::algorithm;
use super::rule::{Rule, Setting};
use super::window::Window;
use crate::permit::Moment;
use crate::time::Nanos;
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

algorithm!(FixedWindow: Fixed, refills_steadily: false);

impl FixedWindow {
    /// Windows of the rate's period, each of which admits its count.
    ///
    /// # Errors
    ///
    /// If the rate is invalid or its count is not whole.
    pub fn new(rate: impl IntoRate) -> Result<Self, ConfigError> {
        Window::new(rate).map(Fixed).map(Self::from_rule)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fixed(Window);

#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    /// When counting began: the window's start, or later if the period has changed.
    since: Nanos,
    used: u64,
}

impl Fixed {
    #[inline]
    fn at(&self, count: &Count, now: Nanos) -> Count {
        let start = self.0.start(now);
        if start <= count.since { *count } else { Count { since: start, used: 0 } }
    }
}

impl Rule for Fixed {
    type Cost = u64;
    type State = Count;

    fn fresh(&self) -> Count {
        Count::default()
    }

    #[inline]
    fn capacity(&self) -> u64 {
        self.0.count
    }

    #[inline]
    fn available(&self, count: &Count, now: Nanos) -> u64 {
        self.0.count.saturating_sub(self.at(count, now).used)
    }

    #[inline]
    fn turn(&self, count: &Count, cost: u64, now: Nanos) -> Nanos {
        if cost <= self.available(count, now) { now } else { self.0.end(count.since) }
    }

    #[inline]
    fn take(&self, count: &mut Count, cost: u64, now: Nanos) {
        *count = self.at(count, now);
        count.used = count.used.saturating_add(cost);
    }

    fn refund(&self, count: &mut Count, tokens: u64, granted: Moment, _: Nanos) {
        if granted.real >= count.since {
            count.used = count.used.saturating_sub(tokens);
        }
    }

    #[inline]
    fn indifferent(&self, count: &Count, from: Nanos, to: Nanos) -> Option<Nanos> {
        self.0.indifferent(count.since, from, to)
    }

    fn changed(&self, _: usize, setting: Setting) -> Result<Self, ConfigError> {
        self.0.changed(setting).map(Self)
    }

    /// What the old window has used counts against the new one.
    fn adopt(&self, old: &Self, count: &mut Count, now: Nanos) {
        *count = old.at(count, now);
        count.since = count.since.max(self.0.start(now));
    }
}
