//! An exact rolling window, kept as a log of grants.

use std::collections::VecDeque;
use std::time::Duration;

use super::algorithm;
use super::rule::{Rule, Setting};
use super::window::Window;
use crate::permit::Moment;
use crate::time::{self, Nanos, SECOND};
use crate::{ConfigError, IntoRate};

/// At most N in every `(now − period, now]`. An entry exactly one period old has left.
///
/// A grant takes amortised O(1) whatever its cost, and a refusal's hint O(log N). Memory follows
/// the calls in the window: 16 bytes for each, and none up front. The default is 5 per 10 s.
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

algorithm!(SlidingLog: Rolling, refills_steadily: false);

impl SlidingLog {
    /// A rolling window of the rate's period, limited to its count.
    ///
    /// # Errors
    ///
    /// If the rate is invalid or its count is not whole.
    pub fn new(rate: impl IntoRate) -> Result<Self, ConfigError> {
        Ok(Self::from_rule(Rolling { window: Window::new(rate)?, margin: 0 }))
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
        self.rule.margin = time::nanos(margin);
        self
    }
}

impl Default for SlidingLog {
    fn default() -> Self {
        Self::from_rule(Rolling { window: Window { count: 5, period: 10 * SECOND }, margin: 0 })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rolling {
    window: Window,
    margin: Nanos,
}

/// Tokens are numbered as they are granted, modulo 2^64, so that the entry that holds a given one
/// is found by searching and not by summing.
#[derive(Clone, Debug, Default)]
pub struct Log {
    /// Oldest first, no two at one time.
    entries: VecDeque<Entry>,
    /// The number of the last token that was dropped from the log.
    dropped: u64,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    time: Nanos,
    last_token: u64,
}

/// A log holds no more than this, whatever the debts, so that token numbers compare as signed.
const MOST_HELD: u64 = 1 << 62;

impl Log {
    /// The number of the last token before the entry at `index`.
    #[inline]
    fn before(&self, index: usize) -> u64 {
        index.checked_sub(1).map_or(self.dropped, |index| self.entries[index].last_token)
    }

    #[inline]
    fn last_token(&self) -> u64 {
        self.entries.back().map_or(self.dropped, |entry| entry.last_token)
    }

    /// How many of the oldest entries pass `test`, in O(log) of the answer. A grant goes on to
    /// drop the entries that it searched, which pays for the search.
    #[inline]
    fn count_oldest(&self, test: impl Fn(&Entry) -> bool) -> usize {
        let passes = |count: usize| self.entries.get(count - 1).is_some_and(&test);
        let (mut count, mut step) = (0, 1);
        while passes(count + step) {
            count += step;
            step *= 2;
        }
        while step > 1 {
            step /= 2;
            count += if passes(count + step) { step } else { 0 };
        }
        count
    }
}

impl Rolling {
    #[inline]
    fn leaves(&self, entry: &Entry) -> Nanos {
        entry.time.saturating_add(self.window.period).saturating_add(self.margin)
    }

    /// When a token leaves the window: zero if it was dropped, `None` if it is not in the log yet.
    #[inline]
    fn token_leaves(&self, log: &Log, token: u64) -> Option<Nanos> {
        let is_after = |other: u64| token.wrapping_sub(other) as i64 > 0;
        if !is_after(log.dropped) {
            return Some(0);
        }
        let index = log.count_oldest(|entry| is_after(entry.last_token));
        log.entries.get(index).map(|entry| self.leaves(entry))
    }

    #[inline]
    fn drop_expired(&self, log: &mut Log, now: Nanos) {
        while let Some(entry) = log.entries.pop_front_if(|entry| self.leaves(entry) <= now) {
            log.dropped = entry.last_token;
        }
        if log.entries.capacity() > 64.max(4 * log.entries.len()) {
            log.entries.shrink_to(2 * log.entries.len());
        }
    }
}

impl Rule for Rolling {
    type Cost = u64;
    type State = Log;

    fn fresh(&self) -> Log {
        Log::default()
    }

    fn is_fresh(&self, log: &Log, now: Nanos) -> bool {
        log.entries.back().is_none_or(|entry| self.leaves(entry) <= now)
    }

    #[inline]
    fn capacity(&self) -> u64 {
        self.window.count
    }

    #[inline]
    fn available(&self, log: &Log, now: Nanos) -> u64 {
        let expired = log.count_oldest(|entry| self.leaves(entry) <= now);
        self.window.count.saturating_sub(log.last_token().wrapping_sub(log.before(expired)))
    }

    #[inline]
    fn turn(&self, log: &Log, cost: u64, now: Nanos) -> Nanos {
        self.turn_in_fork(log, log, cost, now)
    }

    #[inline]
    fn take(&self, log: &mut Log, cost: u64, now: Nanos) {
        let time = log.entries.back().map_or(now, |newest| newest.time.max(now));
        self.drop_expired(log, time);
        let held = log.last_token().wrapping_sub(log.dropped);
        let entry =
            Entry { time, last_token: log.last_token().wrapping_add(cost.min(MOST_HELD - held)) };
        // Only a debt can find N entries in the window. It joins the newest, to bound the memory.
        let is_full = log.entries.len() as u64 >= self.window.count;
        match log.entries.back_mut() {
            Some(newest) if newest.time == time || is_full => *newest = entry,
            _ => log.entries.push_back(entry),
        }
    }

    /// Takes O(grants since this one).
    fn refund(&self, log: &mut Log, tokens: u64, granted: Moment, now: Nanos) {
        self.drop_expired(log, now);
        let Ok(index) = log.entries.binary_search_by_key(&granted.real, |entry| entry.time) else {
            return;
        };
        let held = log.entries[index].last_token.wrapping_sub(log.before(index));
        for entry in log.entries.range_mut(index..) {
            entry.last_token = entry.last_token.wrapping_sub(tokens.min(held));
        }
        if tokens >= held {
            log.entries.remove(index);
        }
    }

    /// A fork holds only the grants to come, and carries on the numbering.
    fn fork(&self, log: &Log) -> Log {
        Log { entries: VecDeque::new(), dropped: log.last_token() }
    }

    #[inline]
    fn turn_in_fork(&self, log: &Log, fork: &Log, cost: u64, now: Nanos) -> Nanos {
        let must_leave = fork.last_token().wrapping_add(cost).wrapping_sub(self.window.count);
        let leaves =
            self.token_leaves(log, must_leave).or_else(|| self.token_leaves(fork, must_leave));
        leaves.expect("a cost within the capacity waits for no token of its own").max(now)
    }

    fn changed(&self, _: usize, setting: Setting) -> Result<Self, ConfigError> {
        Ok(Self { window: self.window.changed(setting)?, ..*self })
    }

    /// What has left the old window does not come back into a longer one.
    fn adopt(&self, old: &Self, log: &mut Log, now: Nanos) {
        old.drop_expired(log, now);
    }
}
