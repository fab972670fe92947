//! Counters of what a limiter has done.

use std::time::Duration;

use crate::cost::Cost;
use crate::time::Span;

/// What a limiter has done since it was made. The counters saturate.
///
/// ```
/// let bucket = penstock::TokenBucket::new(10, "1/s")?;
/// bucket.try_acquire(3)?;
/// assert_eq!(bucket.stats().granted, 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats<C = u64> {
    /// Tokens granted, at the cost that was asked. Settling does not change it.
    pub granted: C,
    /// Tokens really used: those granted, less what settling took off and plus what it added.
    pub used: C,
    /// Calls that were [reported](crate::Throttle::report) as refused by the upstream: its 429s.
    pub throttled: u64,
    /// Calls that got [`Unavailable`](crate::AcquireError::Unavailable).
    pub refused: u64,
    /// Calls that had to wait, however they ended.
    pub waited: u64,
    /// The time spent in line by calls that have left it.
    pub time_waited: Duration,
    /// Calls that ended in [`TimedOut`](crate::AcquireError::TimedOut).
    pub timeouts: u64,
}

impl<C: Cost> Stats<C> {
    pub(crate) fn new() -> Self {
        Self {
            granted: C::zero(),
            used: C::zero(),
            throttled: 0,
            refused: 0,
            waited: 0,
            time_waited: Duration::ZERO,
            timeouts: 0,
        }
    }

    #[inline]
    pub(crate) fn grant(&mut self, tokens: C) {
        self.granted = self.granted.plus(tokens);
        self.used = self.used.plus(tokens);
    }

    pub(crate) fn settle(&mut self, estimate: C, actual: C) {
        self.used = self.used.minus(estimate).plus(actual);
    }

    pub(crate) fn leave_line(&mut self, waited: Span) {
        self.time_waited = self.time_waited.saturating_add(waited.into());
    }

    /// Adds what other counters have counted between two moments.
    #[cfg(feature = "_store")]
    pub(crate) fn add_since(&mut self, before: &Self, after: &Self) {
        self.granted = self.granted.plus(after.granted.minus(before.granted));
        self.used =
            self.used.plus(after.used.minus(before.used)).minus(before.used.minus(after.used));
        self.throttled += after.throttled - before.throttled;
        self.waited += after.waited - before.waited;
        self.time_waited = self.time_waited.saturating_add(after.time_waited - before.time_waited);
        self.timeouts += after.timeouts - before.timeouts;
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.granted = self.granted.plus(other.granted);
        self.used = self.used.plus(other.used);
        self.throttled += other.throttled;
        self.refused += other.refused;
        self.waited += other.waited;
        self.time_waited = self.time_waited.saturating_add(other.time_waited);
        self.timeouts += other.timeouts;
    }
}
