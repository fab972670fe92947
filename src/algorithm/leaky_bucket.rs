//! The leaky bucket: a token bucket that holds nothing and grants on credit.

use super::algorithm;
use super::balance::Balance;
use super::bucket::Refill;
use super::rule::{Rule, Setting};
use crate::permit::Moment;
use crate::time::Nanos;
use crate::{ConfigError, IntoRate};

/// An even drip with no burst: after a grant of `n`, the next is due `n / rate` later.
///
/// Any cost is admissible, so the capacity is `u64::MAX`, and so is what is available whenever a
/// grant is due. The leaky bucket "as a meter", which does allow a burst, is
/// [`Bucket`](super::Bucket).
///
/// ```
/// use penstock::Limiter;
/// use penstock::algorithm::LeakyBucket;
/// use std::time::Duration;
///
/// let mut drip = LeakyBucket::new("10/s")?;
/// assert!(drip.allow_n(Duration::ZERO, 5).is_allowed());
/// assert_eq!(drip.allow(Duration::ZERO).retry_after(), Some(Duration::from_millis(500)));
/// # Ok::<(), penstock::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct LeakyBucket {
    rule: Drip,
    state: Balance,
}

algorithm!(LeakyBucket: Drip, refills_steadily: true);

impl LeakyBucket {
    /// A drip at `rate`, whose first grant is due at once.
    ///
    /// # Errors
    ///
    /// If the rate is invalid.
    pub fn new(rate: impl IntoRate) -> Result<Self, ConfigError> {
        Ok(Self::from_rule(Drip(Refill::new(0, rate.into_rate()?))))
    }
}

/// A bucket of capacity zero. A grant is due when the last one has been paid off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Drip(Refill);

impl Rule for Drip {
    type Cost = u64;
    type State = Balance;

    fn fresh(&self) -> Balance {
        self.0.fresh()
    }

    #[inline]
    fn capacity(&self) -> u64 {
        u64::MAX
    }

    #[inline]
    fn available(&self, balance: &Balance, now: Nanos) -> u64 {
        if self.0.is_fresh(balance, now) { u64::MAX } else { 0 }
    }

    #[inline]
    fn turn(&self, balance: &Balance, _: u64, now: Nanos) -> Nanos {
        self.0.turn(balance, 0, now)
    }

    #[inline]
    fn take(&self, balance: &mut Balance, cost: u64, now: Nanos) {
        self.0.take(balance, cost, now);
    }

    fn take_turn(&self, balance: &mut Balance, cost: u64, at: Moment) {
        self.0.take_due(balance, 0, cost, at.due);
    }

    fn refund(&self, balance: &mut Balance, tokens: u64, granted: Moment, now: Nanos) {
        self.0.refund(balance, tokens, granted, now);
    }

    /// Nothing is ever saved up, so there is nothing to lower.
    fn lower_to(&self, _: &mut Balance, _: u64, _: Nanos) {}

    fn skip(&self, balance: &mut Balance, from: Nanos, to: Nanos) {
        self.0.skip(balance, from, to);
    }

    fn changed(&self, member: usize, setting: Setting) -> Result<Self, ConfigError> {
        match setting {
            Setting::Rate(_) => self.0.changed(member, setting).map(Self),
            Setting::Capacity(capacity) => {
                Err(ConfigError::new("capacity", capacity, "a leaky bucket has only a rate"))
            }
        }
    }

    fn adopt(&self, old: &Self, balance: &mut Balance, now: Nanos) {
        self.0.adopt(&old.0, balance, now);
    }
}
