//! The leaky bucket: a token bucket that holds nothing and grants on credit.

use super::bucket::{Balance, Refill};
use super::rule::Rule;
use super::spec::{Kind, Spec};
use super::traits::algorithm;
use crate::permit::Grant;
use crate::time::Instant;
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

algorithm!(LeakyBucket: Drip);

impl LeakyBucket {
    /// A drip at `rate`, whose first grant is due at once.
    ///
    /// # Errors
    ///
    /// If the rate is invalid.
    pub fn new(rate: impl IntoRate) -> Result<Self, ConfigError> {
        Ok(Self::from_spec(Spec::bucket(Kind::LeakyBucket, 0, rate.into_rate()?)))
    }
}

/// A bucket of capacity zero. A grant is due when the last one has been paid off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Drip(Refill);

impl Rule for Drip {
    type Cost = u64;
    type State = Balance;

    const REFILLS_STEADILY: bool = true;

    fn from_specs(spec: impl Fn(usize) -> Spec) -> Self {
        Self(Refill::from_specs(spec))
    }

    #[inline]
    fn spec(&self, _: usize) -> Spec {
        Spec { kind: Kind::LeakyBucket, ..self.0.spec(0) }
    }

    #[inline]
    fn capacity(&self) -> u64 {
        u64::MAX
    }

    fn fresh(&self) -> Balance {
        self.0.fresh()
    }

    #[inline]
    fn available(&self, balance: &Balance, now: Instant) -> u64 {
        if self.0.is_fresh(balance, now) { u64::MAX } else { 0 }
    }

    #[inline]
    fn turn(&self, balance: &Balance, _: u64, now: Instant) -> Instant {
        self.0.due(balance, 0, now)
    }

    #[inline]
    fn take(&self, balance: &mut Balance, cost: u64, now: Instant) {
        self.0.take(balance, cost, now);
    }

    fn take_turn(&self, balance: &mut Balance, cost: u64, due: Instant, _: Instant) {
        self.0.take_due(balance, 0, cost, due);
    }

    /// A later grant shows that this one had been paid off, so only the last can be refunded.
    fn refund(&self, balance: &mut Balance, tokens: u64, grant: &Grant<u64>, now: Instant) {
        if balance.history.last_full <= grant.time {
            self.0.put_back(balance, now, |_| tokens);
        }
    }

    /// Nothing is ever saved up, so there is nothing to lower.
    fn lower_to(&self, _: &mut Balance, _: u64, _: Instant) {}

    fn pause(&self, balance: &mut Balance, now: Instant, until: Instant) {
        self.0.pause(balance, now, until);
    }

    fn migrate(&self, old: &Self, balance: &mut Balance, now: Instant) {
        self.0.migrate(&old.0, balance, now);
    }

    fn earliest(&self, balance: &Balance, ahead: u64, cost: u64, now: Instant) -> Instant {
        // In a tuple, a request that costs this member nothing need not wait for its last grant.
        if cost == 0 { now } else { self.0.earliest(balance, ahead, 0, now) }
    }
}
