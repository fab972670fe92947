//! The token bucket.
//!
//! Floats drift when a little refill is added on every call, so `(tokens, last_refill)` is an
//! anchor: the balance is worked out from it each time, in whole *parts* of a token. A grant only
//! subtracts from `tokens`. The anchor moves when the bucket is found full, so it also tells
//! whether a refund has already come back as refill. Apart from that it moves only once in
//! 2<sup>52</sup> tokens, to keep them exact.

use super::algorithm;
use super::balance::{Anchor, Balance};
use super::rule::{Rule, Setting};
use crate::permit::Moment;
use crate::rate::{MAX_COUNT, checked_capacity};
use crate::time::{self, Nanos};
use crate::{ConfigError, IntoRate, Rate};

/// `count` tokens every `period` nanoseconds, in lowest terms, up to `capacity`.
/// A token is `period` parts, and a nanosecond adds `count` of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refill {
    capacity: u64,
    count: u64,
    period: u64,
}

impl Refill {
    /// The balance at `now` in parts, before it is capped.
    #[inline]
    fn level(&self, balance: &Balance, now: Nanos) -> i128 {
        let Anchor { tokens, last_refill, parts } = balance.anchor();
        let whole = i128::from(tokens as i64) * i128::from(self.period as i64);
        whole + parts + self.refill(now.saturating_sub(last_refill))
    }

    /// When `cost` tokens will be there: now, or as soon as the deficit has been refilled.
    #[inline]
    fn due(&self, balance: &Balance, cost: u64, now: Nanos) -> Nanos {
        let deficit = self.parts(cost) - self.level(balance, now);
        if deficit <= 0 {
            return now;
        }
        let wait = time::saturate(divide(deficit - 1, self.count) + 1);
        now.max(balance.last_refill()).saturating_add(wait)
    }

    /// Moves the anchor to `now` if the bucket is full. What flowed over is lost.
    #[inline]
    fn cap(&self, balance: &mut Balance, now: Nanos) {
        if self.is_fresh(balance, now) {
            *balance = self.full(balance.last_refill().max(now));
        }
    }

    /// Charges `cost` to a waiter that had to wait for `needed` tokens.
    ///
    /// Its wait was rounded up to a whole nanosecond. The refill of that sliver is kept even if it
    /// lies over the cap, or at capacity 1 and 3/s the third turn would come after 1 s.
    pub(super) fn take_due(&self, balance: &mut Balance, needed: u64, cost: u64, due: Nanos) {
        let level = self.level(balance, due);
        if self.is_fresh(balance, due) && level - self.parts(needed) < self.refill(1) {
            self.cap(balance, due);
            self.set_level(balance, level - self.parts(cost), due);
        } else {
            self.take(balance, cost, due);
        }
    }

    /// Makes `level` the balance at `now`. A debt stops at 2^64 tokens.
    #[cold]
    fn set_level(&self, balance: &mut Balance, level: i128, now: Nanos) {
        let (period, mut last_refill) = (self.parts(1), balance.last_refill());
        let elapsed = now.saturating_sub(last_refill);
        let mut parts = level.max(-(period << 64)) - self.refill(elapsed);
        if parts <= LOWEST as i128 * period {
            let whole_periods = elapsed - elapsed % self.period;
            last_refill += whole_periods;
            parts += self.refill(whole_periods);
        }
        let tokens = parts.div_euclid(period).max(LOWEST as i128);
        parts -= tokens * period;
        *balance = Balance::new(Anchor { tokens: tokens as f64, last_refill, parts });
    }

    #[inline]
    fn full(&self, last_refill: Nanos) -> Balance {
        Balance::new(Anchor { tokens: self.capacity as i64 as f64, last_refill, parts: 0 })
    }

    pub(super) fn new(capacity: u64, rate: Rate) -> Self {
        let (count, period) = rate.per_nanosecond();
        Self { capacity, count, period }
    }

    #[inline]
    fn refill(&self, span: Nanos) -> i128 {
        i128::from(span) * i128::from(self.count)
    }

    #[inline]
    fn parts(&self, tokens: u64) -> i128 {
        i128::from(tokens) * i128::from(self.period)
    }
}

/// The anchor moves before `tokens` falls this low, well inside the whole numbers of an `f64`.
const LOWEST: f64 = -((MAX_COUNT / 2) as f64);

/// Divides a number that is not negative, in 64 bits where it fits them.
#[inline]
fn divide(parts: i128, by: u64) -> u128 {
    match u64::try_from(parts) {
        Ok(parts) => (parts / by).into(),
        Err(_) => parts as u128 / u128::from(by),
    }
}

impl Rule for Refill {
    type Cost = u64;
    type State = Balance;

    fn fresh(&self) -> Balance {
        self.full(0)
    }

    #[inline]
    fn is_fresh(&self, balance: &Balance, now: Nanos) -> bool {
        self.level(balance, now) >= self.parts(self.capacity)
    }

    #[inline]
    fn capacity(&self) -> u64 {
        self.capacity
    }

    #[inline]
    fn available(&self, balance: &Balance, now: Nanos) -> u64 {
        time::saturate(divide(self.level(balance, now).max(0), self.period)).min(self.capacity)
    }

    #[inline]
    fn turn(&self, balance: &Balance, cost: u64, now: Nanos) -> Nanos {
        self.due(balance, cost, now)
    }

    #[inline(always)]
    fn take(&self, balance: &mut Balance, cost: u64, now: Nanos) {
        self.cap(balance, now);
        let tokens = balance.tokens_mut();
        let left = *tokens - cost as i64 as f64;
        if cost <= MAX_COUNT && left > LOWEST {
            *tokens = left;
        } else {
            std::hint::cold_path();
            let level = self.level(balance, now).saturating_sub(self.parts(cost));
            self.set_level(balance, level, now);
        }
    }

    fn take_turn(&self, balance: &mut Balance, cost: u64, at: Moment) {
        self.take_due(balance, cost, cost, at.due);
    }

    fn refund(&self, balance: &mut Balance, tokens: u64, granted: Moment, now: Nanos) {
        if granted.due < balance.last_refill() || self.is_fresh(balance, now) {
            return;
        }
        let level = self.level(balance, now) + self.parts(tokens);
        if level < self.parts(self.capacity)
            && tokens <= MAX_COUNT
            && *balance.tokens_mut() > LOWEST
        {
            *balance.tokens_mut() += tokens as f64;
        } else {
            self.set_level(balance, level.min(self.parts(self.capacity)), now);
        }
    }

    fn lower_to(&self, balance: &mut Balance, remaining: u64, now: Nanos) {
        self.cap(balance, now);
        if self.level(balance, now) > self.parts(remaining) {
            self.set_level(balance, self.parts(remaining), now);
        }
    }

    fn skip(&self, balance: &mut Balance, from: Nanos, to: Nanos) {
        self.cap(balance, from);
        self.set_level(balance, self.level(balance, from), to);
    }

    #[inline]
    fn indifferent(&self, balance: &Balance, from: Nanos, to: Nanos) -> Option<Nanos> {
        (!self.is_fresh(balance, to)).then_some(from.max(balance.last_refill()))
    }

    /// 100 µs of refill, and at most an eighth of the bucket.
    #[inline]
    fn spare(&self) -> u64 {
        time::saturate(divide(self.refill(100_000), self.period)).min(self.capacity / 8)
    }

    fn changed(&self, _: usize, setting: Setting) -> Result<Self, ConfigError> {
        Ok(match setting {
            Setting::Rate(rate) => Self::new(self.capacity, rate),
            Setting::Capacity(capacity) => Self { capacity: checked_capacity(capacity)?, ..*self },
        })
    }

    fn adopt(&self, old: &Self, balance: &mut Balance, now: Nanos) {
        old.cap(balance, now);
        if (self.count, self.period) != (old.count, old.period) {
            let (level, from, to) = (old.level(balance, now), old.parts(1), self.parts(1));
            let level = level.div_euclid(from) * to + level.rem_euclid(from) * to / from;
            self.set_level(balance, level, now);
        }
        self.cap(balance, now);
    }
}

/// The token bucket: it starts full, refills steadily, and holds at most its capacity.
///
/// Over any span `t` it grants at most `capacity + rate × t`. This is the arithmetic that
/// [`TokenBucket`](crate::TokenBucket) shares between threads.
///
/// ```
/// use penstock::algorithm::Bucket;
/// use penstock::replay;
/// use std::time::Duration;
///
/// let mut bucket = Bucket::new(2, "1/s")?;
/// let timeline = replay(&mut bucket, [0, 0, 0, 1].map(Duration::from_secs));
/// assert_eq!(timeline, [true, true, false, true]);
/// # Ok::<(), penstock::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Bucket {
    rule: Refill,
    state: Balance,
}

algorithm!(Bucket: Refill, refills_steadily: true);

impl Bucket {
    /// A full bucket of `capacity` tokens that refills at `rate`.
    ///
    /// # Errors
    ///
    /// If the capacity is zero or above 2<sup>53</sup>, or the rate is invalid.
    pub fn new(capacity: u64, rate: impl IntoRate) -> Result<Self, ConfigError> {
        Ok(Self::from_rule(Refill::new(checked_capacity(capacity)?, rate.into_rate()?)))
    }

    /// A full bucket that holds `burst` periods of `rate`: its count times `burst`, rounded down.
    ///
    /// ```
    /// use penstock::Throttle;
    /// use penstock::algorithm::Bucket;
    ///
    /// assert_eq!(Throttle::from(Bucket::with_burst("100/s", 1.15)?).capacity(), 115);
    /// assert_eq!(Throttle::from(Bucket::with_burst("600/min", 0.5)?).capacity(), 300);
    /// # Ok::<(), penstock::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If that is less than one token or above 2<sup>53</sup>, or the rate is invalid.
    pub fn with_burst(rate: impl IntoRate, burst: f64) -> Result<Self, ConfigError> {
        let rate = rate.into_rate()?;
        match rate.count_times(burst) {
            Some(capacity @ 1..=MAX_COUNT) => Self::new(capacity, rate),
            _ => {
                let cause = format!("at {rate} it must give a capacity from 1 to 2^53");
                Err(ConfigError::new("burst", burst, cause))
            }
        }
    }
}
