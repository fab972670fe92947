//! The algorithms used alone, on times that the caller gives.

use std::time::Duration;

use super::rule::{self, Rule};
use crate::time::Instant;

/// Decides on requests at the times that it is told. It is object-safe, and open to your own types.
///
/// `now` is a span since any origin, the same for all calls. A time that goes back never adds
/// tokens, and times beyond 584 years count as that.
///
/// ```
/// use penstock::Limiter;
/// use penstock::algorithm::{Bucket, FixedWindow};
/// use std::time::Duration;
///
/// let limiters: [Box<dyn Limiter>; 2] =
///     [Box::new(Bucket::new(5, "1/s")?), Box::new(FixedWindow::new("5/min")?)];
/// for mut limiter in limiters {
///     assert_eq!(limiter.allow_n(Duration::ZERO, 3).remaining(), 2);
/// }
/// # Ok::<(), penstock::ConfigError>(())
/// ```
pub trait Limiter {
    /// Takes `cost` tokens if they are there at `now`. A refusal takes nothing.
    fn allow_n(&mut self, now: Duration, cost: u64) -> Decision;

    /// Takes one token if it is there at `now`.
    fn allow(&mut self, now: Duration) -> Decision {
        self.allow_n(now, 1)
    }
}

impl<L: Limiter + ?Sized> Limiter for &mut L {
    fn allow_n(&mut self, now: Duration, cost: u64) -> Decision {
        L::allow_n(self, now, cost)
    }
}

impl<L: Limiter + ?Sized> Limiter for Box<L> {
    fn allow_n(&mut self, now: Duration, cost: u64) -> Decision {
        L::allow_n(self, now, cost)
    }
}

/// A [`Limiter`]'s answer.
///
/// ```
/// use penstock::Limiter;
/// use penstock::algorithm::Bucket;
/// use std::time::Duration;
///
/// let mut bucket = Bucket::new(3, "1/s")?;
/// bucket.allow_n(Duration::ZERO, 2);
/// let decision = bucket.allow_n(Duration::ZERO, 2);
/// assert!(!decision.is_allowed());
/// assert_eq!(decision.remaining(), 1);
/// assert_eq!(decision.retry_after(), Some(Duration::from_secs(1)));
/// # Ok::<(), penstock::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    allowed: bool,
    remaining: u64,
    retry_after: Option<Duration>,
}

impl Decision {
    /// A grant that leaves `remaining` tokens.
    pub fn allowed(remaining: u64) -> Self {
        Self { allowed: true, remaining, retry_after: None }
    }

    /// A refusal. `retry_after` is `None` if the cost can never be granted.
    pub fn refused(remaining: u64, retry_after: Option<Duration>) -> Self {
        Self { allowed: false, remaining, retry_after }
    }

    /// Whether the tokens were granted.
    pub fn is_allowed(&self) -> bool {
        self.allowed
    }

    /// The greatest cost that would be granted right after this decision.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// The shortest wait after which the same request is granted. `None` if it was, or never is.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

#[inline]
pub(super) fn decide<R: Rule<Cost = u64>>(
    rule: &R,
    state: &mut R::State,
    now: Duration,
    cost: u64,
) -> Decision {
    let now = Instant::at(now);
    let taken = match cost {
        0 => Ok(()),
        _ if cost > rule.capacity() => Err(None),
        _ => rule::try_take(rule, state, cost, now).map_err(|turn| Some(turn.wait_from(now))),
    };
    let remaining = rule.available(state, now);
    taken.map_or_else(|wait| Decision::refused(remaining, wait), |()| Decision::allowed(remaining))
}

/// Asks `limiter` for one token at each of `times`, and says which were granted.
///
/// ```
/// use penstock::algorithm::LeakyBucket;
/// use std::time::Duration;
///
/// let times = [0, 50, 100].map(Duration::from_millis);
/// assert_eq!(penstock::replay(&mut LeakyBucket::new("10/s")?, times), [true, false, true]);
/// # Ok::<(), penstock::ConfigError>(())
/// ```
pub fn replay<L: Limiter + ?Sized>(
    limiter: &mut L,
    times: impl IntoIterator<Item = Duration>,
) -> Vec<bool> {
    times.into_iter().map(|now| limiter.allow(now).is_allowed()).collect()
}

/// Whether more than `limit` of the `timestamps` lie in `(now − window, now]`.
///
/// The timestamps may be in any order and any unit. A window of zero or less holds none. This
/// never overflows and never allocates.
///
/// ```
/// use penstock::over_limit;
///
/// assert!(over_limit(&[9, 1, 10], 10, 10, 2));
/// assert!(!over_limit(&[9, 0, 10], 10, 10, 2));
/// ```
pub fn over_limit(timestamps: &[i64], now: i64, window: i64, limit: usize) -> bool {
    let Ok(window) = u64::try_from(window) else { return false };
    timestamps.iter().filter(|&&time| time <= now && now.abs_diff(time) < window).count() > limit
}
