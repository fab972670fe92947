//! The token bucket.
//!
//! Floats drift when a little refill is added on every call, so `(tokens, last_refill)` is an
//! anchor: the balance is worked out from it each time, in whole *parts* of a token. A grant only
//! subtracts from `tokens`. The anchor moves when the bucket is found full, or before a number
//! stops being exact, so it also tells whether a refund has already come back as refill.

use super::algorithm;
use super::rule::{Rule, Setting};
use crate::permit::Moment;
use crate::rate::{MAX_COUNT, checked_capacity};
use crate::time::{self, Nanos};
use crate::{ConfigError, IntoRate, Rate};

#[derive(Clone, Copy, Debug)]
pub struct Balance {
    /// What was there at `last_refill`, less all that has been taken since. Often below zero.
    tokens: f64,
    last_refill: Nanos,
}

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
        self.parts_of(balance.tokens) + self.refill(now.saturating_sub(balance.last_refill))
    }

    /// When `cost` tokens will be there: now, or as soon as the deficit has been refilled.
    #[inline]
    fn due(&self, balance: &Balance, cost: u64, now: Nanos) -> Nanos {
        let deficit = self.parts(cost) - self.level(balance, now);
        if deficit <= 0 {
            return now;
        }
        let wait = time::saturate(divide(deficit - 1, self.count) + 1);
        now.max(balance.last_refill).saturating_add(wait)
    }

    /// Moves the anchor to `now` if the bucket is full. What flowed over is lost.
    #[inline]
    fn cap(&self, balance: &mut Balance, now: Nanos) {
        if self.is_fresh(balance, now) {
            balance.tokens = self.capacity as i64 as f64;
            balance.last_refill = balance.last_refill.max(now);
        }
    }

    /// Charges `cost` to a waiter that had to wait for `needed` tokens.
    ///
    /// Its wait was rounded up to a whole nanosecond. The refill of that sliver is kept even if it
    /// lies over the cap, or at capacity 1 and 3/s the third turn would come after 1 s.
    pub(super) fn take_due(&self, balance: &mut Balance, needed: u64, cost: u64, due: Nanos) {
        let level = self.level(balance, due);
        if self.is_fresh(balance, due) && level - self.parts(needed) < self.refill(1) {
            balance.last_refill = balance.last_refill.max(due);
            self.set_level(balance, level - self.parts(cost), due);
        } else {
            self.take(balance, cost, due);
        }
    }

    /// Makes `level` the balance at `now`, keeping the anchor if that is exact.
    #[cold]
    fn set_level(&self, balance: &mut Balance, level: i128, now: Nanos) {
        let elapsed = now.saturating_sub(balance.last_refill);
        balance.tokens =
            self.exactly(level.saturating_sub(self.refill(elapsed))).unwrap_or_else(|| {
                let rest = elapsed % self.period;
                balance.last_refill += elapsed - rest;
                self.at_most(level.saturating_sub(self.refill(rest)))
            });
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

    /// `tokens` is whole, unless a pause, a change or a waiter's sliver left a fraction in it.
    #[inline]
    fn parts_of(&self, tokens: f64) -> i128 {
        #[cold]
        fn fractional(tokens: f64, period: u64) -> i128 {
            tokens as i128 * i128::from(period) + (tokens.fract() * period as f64).round() as i128
        }
        match tokens as i64 {
            whole if whole as f64 == tokens => i128::from(whole) * i128::from(self.period as i64),
            _ => fractional(tokens, self.period),
        }
    }

    /// `parts` as tokens, rounded down. A debt stops at 2^64 tokens.
    fn at_most(&self, parts: i128) -> f64 {
        let period = i128::from(self.period);
        let parts = parts.max(-(period << 64));
        let mut tokens = (parts / period) as f64 + (parts % period) as f64 / period as f64;
        while self.parts_of(tokens) > parts {
            tokens = tokens.next_down();
        }
        tokens
    }

    fn exactly(&self, parts: i128) -> Option<f64> {
        Some(self.at_most(parts))
            .filter(|&tokens| tokens > LOWEST && self.parts_of(tokens) == parts)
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
        Balance { tokens: self.capacity as f64, last_refill: 0 }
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

    #[inline]
    fn take(&self, balance: &mut Balance, cost: u64, now: Nanos) {
        self.cap(balance, now);
        let left = balance.tokens - cost as i64 as f64;
        if cost <= MAX_COUNT && left > LOWEST {
            balance.tokens = left;
        } else {
            self.set_level(balance, self.level(balance, now) - self.parts(cost), now);
        }
    }

    fn take_turn(&self, balance: &mut Balance, cost: u64, at: Moment) {
        self.take_due(balance, cost, cost, at.due);
    }

    fn refund(&self, balance: &mut Balance, tokens: u64, granted: Moment, now: Nanos) {
        if granted.due < balance.last_refill || self.is_fresh(balance, now) {
            return;
        }
        let level = self.level(balance, now) + self.parts(tokens);
        if level < self.parts(self.capacity) && tokens <= MAX_COUNT && balance.tokens > LOWEST {
            balance.tokens += tokens as f64;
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
        match self.exactly(self.parts_of(balance.tokens) - self.refill(to - from)) {
            Some(tokens) => balance.tokens = tokens,
            None => balance.last_refill = balance.last_refill.saturating_add(to - from),
        }
    }

    #[inline]
    fn indifferent(&self, balance: &Balance, from: Nanos, to: Nanos) -> Option<Nanos> {
        (!self.is_fresh(balance, to)).then_some(from.max(balance.last_refill))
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
