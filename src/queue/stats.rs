//! Counters of what a limiter has done.

use std::time::Duration;

use crate::cost::Cost;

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
    /// Calls that had to wait, however they ended.
    pub waited: u64,
    /// The time spent in line by calls that have left it.
    pub time_waited: Duration,
    /// Calls that ended in [`TimedOut`](crate::AcquireError::TimedOut).
    pub timeouts: u64,
}

impl<C: Cost> Stats<C> {
    pub(crate) fn new() -> Self {
        Self { granted: C::zero(), waited: 0, time_waited: Duration::ZERO, timeouts: 0 }
    }

    #[inline]
    pub(crate) fn grant(&mut self, tokens: C) {
        self.granted = self.granted.plus(tokens);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.grant(other.granted);
        self.waited += other.waited;
        self.time_waited = self.time_waited.saturating_add(other.time_waited);
        self.timeouts += other.timeouts;
    }
}
