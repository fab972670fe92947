//! A rolling window estimated from two counters.

use super::algorithm;
use super::rule::{Rule, Setting};
use super::window::Window;
use crate::permit::Moment;
use crate::time::Nanos;
use crate::{ConfigError, IntoRate};

/// At most N in the current fixed window plus the previous one, which is weighted by how much of
/// it a rolling window still overlaps.
///
/// The arithmetic is exact and the memory constant. The rule itself is an estimate: it takes the
/// previous window's calls to be evenly spread, so a true rolling window can hold more than N.
///
/// ```
/// use penstock::Limiter;
/// use penstock::algorithm::SlidingCounter;
/// use std::time::Duration;
///
/// let mut counter = SlidingCounter::new("100/min")?;
/// counter.allow_n(Duration::from_secs(10), 80);
/// // A quarter into the next minute, three quarters of the 80 still count.
/// assert_eq!(counter.allow(Duration::from_secs(75)).remaining(), 39);
/// # Ok::<(), penstock::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct SlidingCounter {
    rule: Weighted,
    state: Counts,
}

algorithm!(SlidingCounter: Weighted, refills_steadily: false);

impl SlidingCounter {
    /// Windows of the rate's period, limited to its count.
    ///
    /// # Errors
    ///
    /// If the rate is invalid or its count is not whole.
    pub fn new(rate: impl IntoRate) -> Result<Self, ConfigError> {
        Window::new(rate).map(Weighted).map(Self::from_rule)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weighted(Window);

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// When `current` began: the window's start, or later if the period has changed.
    since: Nanos,
    current: u64,
    previous: u64,
}

impl Weighted {
    #[inline]
    fn at(&self, counts: &Counts, now: Nanos) -> Counts {
        let start = self.0.start(now);
        if start <= counts.since {
            return *counts;
        }
        let previous = if start - counts.since <= self.0.period { counts.current } else { 0 };
        Counts { since: start, current: 0, previous }
    }

    /// How much of the previous window a rolling one overlaps at `now`.
    #[inline]
    fn overlap(&self, counts: &Counts, now: Nanos) -> u128 {
        (self.0.period - now.max(counts.since) % self.0.period).into()
    }

    /// The weighted count, rounded up.
    #[inline]
    fn used(&self, counts: &Counts, now: Nanos) -> u64 {
        let counts = self.at(counts, now);
        let weighted = u128::from(counts.previous) * self.overlap(&counts, now);
        counts.current.saturating_add(weighted.div_ceil(self.0.period.into()) as u64)
    }
}

impl Rule for Weighted {
    type Cost = u64;
    type State = Counts;

    fn fresh(&self) -> Counts {
        Counts::default()
    }

    #[inline]
    fn capacity(&self) -> u64 {
        self.0.count
    }

    #[inline]
    fn available(&self, counts: &Counts, now: Nanos) -> u64 {
        self.0.count.saturating_sub(self.used(counts, now))
    }

    #[inline]
    fn turn(&self, counts: &Counts, cost: u64, now: Nanos) -> Nanos {
        let counts = self.at(counts, now);
        let (allowed, period) = (self.0.count - cost, u128::from(self.0.period));
        // The count that has to fade, the room that it must fit, and in which window it fades.
        let (fading, room, windows) = match allowed.checked_sub(counts.current) {
            Some(room) => (u128::from(counts.previous), u128::from(room), 1),
            None => (counts.current.into(), allowed.into(), 2),
        };
        if windows == 1 && fading * self.overlap(&counts, now) <= room * period {
            return now;
        }
        let wait = windows * period - room * period / fading;
        self.0.start(counts.since).saturating_add(wait as Nanos)
    }

    #[inline]
    fn take(&self, counts: &mut Counts, cost: u64, now: Nanos) {
        *counts = self.at(counts, now);
        counts.current = counts.current.saturating_add(cost);
    }

    fn refund(&self, counts: &mut Counts, tokens: u64, granted: Moment, now: Nanos) {
        *counts = self.at(counts, now);
        if granted.real >= counts.since {
            counts.current = counts.current.saturating_sub(tokens);
        }
    }

    #[inline]
    fn indifferent(&self, counts: &Counts, from: Nanos, to: Nanos) -> Option<Nanos> {
        self.0.indifferent(counts.since, from, to)
    }

    fn changed(&self, _: usize, setting: Setting) -> Result<Self, ConfigError> {
        self.0.changed(setting).map(Self)
    }

    /// Under a new period, all that the old one still counts moves into the current window.
    fn adopt(&self, old: &Self, counts: &mut Counts, now: Nanos) {
        if self.0.period != old.0.period {
            let since = old.at(counts, now).since.max(self.0.start(now));
            *counts = Counts { since, current: old.used(counts, now), previous: 0 };
        }
    }
}
