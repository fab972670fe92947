//! An exact rolling window, kept as a log of grants.

use std::time::Duration;

use super::log::Log;
use super::rule::Rule;
use super::spec::{Kind, Spec};
use super::traits::algorithm;
use crate::permit::Grant;
use crate::time::{Instant, Span};
use crate::{ConfigError, IntoRate};

/// At most N in every `(now − period, now]`. An entry exactly one period old has left.
///
/// A grant takes amortised O(1) whatever its cost, and a hint or a refund O(log N). Memory
/// follows the calls in the window: 16 bytes for each, and none up front. The default is 5 per 10 s.
///
/// ```
/// use penstock::algorithm::SlidingLog;
/// use penstock::replay;
/// use std::time::Duration;
///
/// let mut log = SlidingLog::new("2/10s")?;
/// let timeline = replay(&mut log, [8, 9, 10, 18].map(Duration::from_secs));
/// assert_eq!(timeline, [true, true, false, true]);
/// # Ok::<(), penstock::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct SlidingLog {
    rule: Rolling,
    state: Log,
}

algorithm!(SlidingLog: Rolling);

impl SlidingLog {
    /// A rolling window of the rate's period, limited to its count.
    ///
    /// # Errors
    ///
    /// If the rate is invalid or its count is not whole.
    pub fn new(rate: impl IntoRate) -> Result<Self, ConfigError> {
        Spec::window(Kind::SlidingLog, rate.into_rate()?).map(Self::from_spec)
    }

    /// Lengthens the window, since the network bunches calls that left evenly. Set it to the
    /// jitter that you expect.
    ///
    /// ```
    /// use penstock::Limiter;
    /// use penstock::algorithm::SlidingLog;
    /// use std::time::Duration;
    ///
    /// let mut log = SlidingLog::new("1/s")?.margin(Duration::from_millis(50));
    /// log.allow(Duration::ZERO);
    /// assert_eq!(log.allow(Duration::ZERO).retry_after(), Some(Duration::from_millis(1050)));
    /// # Ok::<(), penstock::ConfigError>(())
    /// ```
    #[must_use]
    pub fn margin(mut self, margin: Duration) -> Self {
        self.rule.0.margin = margin.into();
        self
    }
}

impl Default for SlidingLog {
    fn default() -> Self {
        Self::new("5/10s").expect("this is a valid rate")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rolling(Spec);

/// Up to this many entries a log is exact, whatever its [`Spec::resolution`].
const ALWAYS_EXACT: usize = 64;

impl Rolling {
    /// When a grant that was made at `time` leaves the window.
    #[inline]
    fn leaves(&self, time: Instant) -> Instant {
        time + self.0.period + self.0.margin
    }

    /// When the token with this number leaves the window, if it has been granted.
    #[inline]
    fn token_leaves(&self, log: &Log, token: u64) -> Option<Instant> {
        if log.has_dropped(token) {
            return Some(Instant::ORIGIN);
        }
        log.time_of(token).map(|time| self.leaves(time))
    }

    #[inline]
    fn drop_expired(&self, log: &mut Log, now: Instant) {
        log.drop_oldest(|time| self.leaves(time) <= now);
    }
}

impl Rule for Rolling {
    type Cost = u64;
    type State = Log;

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

    fn fresh(&self) -> Log {
        Log::default()
    }

    #[inline]
    fn available(&self, log: &Log, now: Instant) -> u64 {
        self.0.count.saturating_sub(log.tokens_after(|time| self.leaves(time) <= now))
    }

    #[inline]
    fn turn(&self, log: &Log, cost: u64, now: Instant) -> Instant {
        self.turn_in_fork(log, log, cost, now)
    }

    #[inline]
    fn take(&self, log: &mut Log, cost: u64, now: Instant) {
        self.drop_expired(log, now);
        // A grant may join the newest entry, which then takes the later time and so leaves no
        // sooner. Only debts can make a log twice as long as its count.
        let slot = |time: Instant| time.0.checked_div(self.0.resolution.0).unwrap_or(time.0);
        let joins_newest = log.newest().is_some_and(|newest| {
            newest >= now
                || log.len() as u64 > 2 * self.0.count
                || (log.len() >= ALWAYS_EXACT && slot(newest) == slot(now))
        });
        log.add(cost, now, joins_newest);
    }

    fn refund(&self, log: &mut Log, tokens: u64, grant: &Grant<u64>, now: Instant) {
        if self.leaves(grant.time) > now {
            log.remove(tokens, grant.time, self.0.resolution);
        }
    }

    /// What has left the old window does not come back into a longer one.
    fn migrate(&self, old: &Self, log: &mut Log, now: Instant) {
        old.drop_expired(log, now);
    }

    /// Each token waits for the one that was granted a whole count before it.
    fn earliest(&self, log: &Log, ahead: u64, cost: u64, now: Instant) -> Instant {
        let Some(before) = ahead.saturating_add(cost).checked_sub(1) else { return now };
        let window: Span = self.0.period + self.0.margin;
        self.turn(log, before % self.0.count + 1, now) + window.times(before / self.0.count)
    }

    fn fork(&self, log: &Log) -> Log {
        log.continuation()
    }

    #[inline]
    fn turn_in_fork(&self, log: &Log, fork: &Log, cost: u64, now: Instant) -> Instant {
        let must_leave = fork.last_token().wrapping_add(cost).wrapping_sub(self.0.count);
        let leaves =
            self.token_leaves(log, must_leave).or_else(|| self.token_leaves(fork, must_leave));
        leaves.expect("a cost within the capacity waits for no token of its own").max(now)
    }
}
