//! A rolling window estimated from two counters.

use super::rule::Rule;
use super::spec::{Kind, Spec};
use super::traits::algorithm;
use crate::permit::Grant;
use crate::time::{self, Instant, Span};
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

algorithm!(SlidingCounter: Weighted);

impl SlidingCounter {
    /// Windows of the rate's period, limited to its count.
    ///
    /// # Errors
    ///
    /// If the rate is invalid or its count is not whole.
    pub fn new(rate: impl IntoRate) -> Result<Self, ConfigError> {
        Spec::window(Kind::SlidingCounter, rate.into_rate()?).map(Self::from_spec)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Weighted(Spec);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    /// When `current` began: the window's start, or later if the period has changed.
    pub(crate) since: Instant,
    pub(crate) current: u64,
    pub(crate) previous: u64,
}

impl Weighted {
    #[inline]
    fn at(&self, counts: &Counts, now: Instant) -> Counts {
        let start = self.0.window_start(now);
        if start <= counts.since {
            return *counts;
        }
        let previous = if start - counts.since <= self.0.period { counts.current } else { 0 };
        Counts { since: start, current: 0, previous }
    }

    /// How much of the previous window a rolling one overlaps at `now`.
    #[inline]
    fn overlap(&self, counts: &Counts, now: Instant) -> u128 {
        (self.0.period.0 - self.0.time_into_window(now.max(counts.since)).0).into()
    }

    /// The weighted count, rounded up.
    #[inline]
    fn used(&self, counts: &Counts, now: Instant) -> u64 {
        let counts = self.at(counts, now);
        let weighted = u128::from(counts.previous) * self.overlap(&counts, now);
        counts.current.saturating_add(weighted.div_ceil(self.0.period.0.into()) as u64)
    }
}

impl Rule for Weighted {
    type Cost = u64;
    type State = Counts;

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

    fn fresh(&self) -> Counts {
        Counts::default()
    }

    #[inline]
    fn available(&self, counts: &Counts, now: Instant) -> u64 {
        self.0.count.saturating_sub(self.used(counts, now))
    }

    #[inline]
    fn turn(&self, counts: &Counts, cost: u64, now: Instant) -> Instant {
        let counts = self.at(counts, now);
        let allowed = self.0.count - cost;
        let period = u128::from(self.0.period.0);
        // The count that has to fade, the room that it must fit, and in which window it fades.
        let (fading, room, windows) = match allowed.checked_sub(counts.current) {
            Some(room) => (u128::from(counts.previous), u128::from(room), 1),
            None => (counts.current.into(), allowed.into(), 2),
        };
        if windows == 1 && fading * self.overlap(&counts, now) <= room * period {
            return now;
        }
        self.0.window_start(counts.since) + Span((windows * period - room * period / fading) as u64)
    }

    #[inline]
    fn take(&self, counts: &mut Counts, cost: u64, now: Instant) {
        *counts = self.at(counts, now);
        counts.current = counts.current.saturating_add(cost);
    }

    fn refund(&self, counts: &mut Counts, tokens: u64, grant: &Grant<u64>, _: u64, now: Instant) {
        *counts = self.at(counts, now);
        if grant.time >= counts.since {
            counts.current = counts.current.saturating_sub(tokens);
        }
    }

    /// If the windows move, all that the old ones still count goes into the current one.
    fn migrate(&self, old: &Self, counts: &mut Counts, now: Instant) {
        if (self.0.period, self.0.calendar_shift) != (old.0.period, old.0.calendar_shift) {
            let since = old.at(counts, now).since.max(self.0.window_start(now));
            *counts = Counts { since, current: old.used(counts, now), previous: 0 };
        }
    }

    fn earliest(&self, counts: &Counts, ahead: u64, cost: u64, now: Instant) -> Instant {
        let counts = self.at(counts, now);
        let total = ahead.saturating_add(cost);
        // Until a window is over, some of the one before still counts, and that rounds up to one.
        let room =
            self.0.count.saturating_sub(counts.current).saturating_sub(counts.previous.min(1));
        match total.saturating_sub(room) {
            0 if total == 0 => now,
            0 => self.turn(&counts, total, now),
            excess => {
                let per_window = u128::from((self.0.count - 1).max(1));
                let wait =
                    (u128::from(excess - 1) * u128::from(self.0.period.0)).div_ceil(per_window);
                self.0.window_end(counts.since) + Span(time::saturate(wait))
            }
        }
    }
}
