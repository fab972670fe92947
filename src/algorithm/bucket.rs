//! The token bucket.

use super::history::History;
use super::rule::Rule;
use super::spec::{Kind, Spec};
use super::traits::algorithm;
use crate::permit::Grant;
use crate::rate::{MAX_COUNT, checked_capacity};
use crate::time::{self, Instant, Span};
use crate::{ConfigError, IntoRate, Rate};

/// What is in a bucket. Nothing runs in the background: the refill is added when tokens are taken.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Balance {
    /// The whole tokens that were there at `last_refill`. It is below zero after a debt.
    pub(crate) tokens: f64,
    /// During a pause this is the pause's end, so that nothing is added before then.
    pub(crate) last_refill: Instant,
    /// The parts of the next token. Adding these to the float would round, and drift over time.
    pub(crate) fraction: u64,
    pub(crate) history: History,
}

impl Refill {
    /// Adds what has flowed in since `last_refill`. What does not fit is lost.
    #[inline(always)]
    fn refill(&self, balance: &mut Balance, now: Instant) {
        let parts = self.parts_gained(balance, now);
        if parts >= self.parts_missing(balance, self.capacity) {
            balance.tokens = self.capacity as i64 as f64;
            balance.fraction = 0;
            balance.history = History::full_at(now);
        } else {
            self.add_parts(balance, parts);
            balance.history.fade(self.tokens_in(now - balance.last_refill));
        }
        balance.last_refill = balance.last_refill.max(now);
    }

    /// When `cost` tokens will be there: now, or as soon as the deficit has been refilled.
    #[inline(always)]
    pub(super) fn due(&self, balance: &Balance, cost: u64, now: Instant) -> Instant {
        let deficit =
            self.parts_missing(balance, cost).saturating_sub(self.parts_gained(balance, now));
        if deficit == 0 {
            return now;
        }
        let wait = Span(time::saturate(divide(deficit - 1, self.count) + 1));
        now.max(balance.last_refill) + wait
    }

    /// The parts that the bucket has at `now` beyond its whole `tokens`.
    #[inline(always)]
    fn parts_gained(&self, balance: &Balance, now: Instant) -> u128 {
        u128::from((now - balance.last_refill).0) * u128::from(self.count)
            + u128::from(balance.fraction)
    }

    /// By how many parts the whole `tokens` fall short of `target`.
    #[inline(always)]
    fn parts_missing(&self, balance: &Balance, target: u64) -> u128 {
        let missing = if balance.tokens >= 0.0 {
            target.saturating_sub(balance.tokens as i64 as u64)
        } else {
            std::hint::cold_path();
            target.saturating_add(-balance.tokens as u64)
        };
        u128::from(missing) * u128::from(self.period)
    }

    /// Makes `parts` what the bucket has beyond its whole `tokens`, and carries over whole ones.
    #[inline(always)]
    fn add_parts(&self, balance: &mut Balance, parts: u128) {
        balance.fraction = parts as u64;
        if parts >= u128::from(self.period) {
            let whole = divide(parts, self.period) as u64;
            balance.tokens += whole as f64;
            balance.fraction = (parts - u128::from(whole) * u128::from(self.period)) as u64;
        }
    }

    /// Roughly how many tokens flow in over `span`. Only the bound on refunds uses this.
    #[inline(always)]
    fn tokens_in(&self, span: Span) -> f64 {
        span.0 as f64 * self.speed
    }

    /// Charges `cost` to a waiter that had to wait for `needed` tokens.
    ///
    /// Its wait was rounded up to a whole tick. The refill of that sliver is kept even if it lies
    /// over the capacity, or at capacity 1 and 3/s the third turn would come after 1 s.
    pub(super) fn take_due(&self, balance: &mut Balance, needed: u64, cost: u64, due: Instant) {
        let gained = self.parts_gained(balance, due);
        let missing = self.parts_missing(balance, needed);
        let sliver = gained.checked_sub(missing).filter(|&parts| parts < u128::from(self.count));
        let was_short = balance.tokens < needed as f64;
        self.refill(balance, due);
        if let Some(sliver) = sliver.filter(|_| was_short) {
            balance.tokens = needed as f64;
            self.add_parts(balance, sliver);
        }
        balance.tokens -= cost as f64;
        balance.history.note_grant(cost as f64);
    }

    /// Puts back up to `allowed(balance)` tokens.
    pub(super) fn put_back(
        &self,
        balance: &mut Balance,
        now: Instant,
        allowed: impl FnOnce(&mut Balance) -> u64,
    ) {
        self.refill(balance, now);
        balance.tokens += allowed(balance) as f64;
        if balance.tokens >= self.capacity as f64 {
            self.refill(balance, now);
        }
    }
}

/// A bucket's settings: `count` tokens every `period` ticks, up to `capacity`.
///
/// To keep the sums exact, a token is `period` parts, and each tick adds `count` of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refill {
    capacity: u64,
    count: u64,
    period: u64,
    /// `count / period`.
    speed: f64,
    rate: Rate,
}

/// `1/s` and `60/min` are the same bucket.
impl PartialEq for Refill {
    fn eq(&self, other: &Self) -> bool {
        (self.capacity, self.count, self.period) == (other.capacity, other.count, other.period)
    }
}

/// Divides in 64 bits where that is enough, which is several times faster.
#[inline(always)]
fn divide(parts: u128, by: u64) -> u128 {
    match u64::try_from(parts) {
        Ok(_) if by == 1 => parts,
        Ok(parts) => (parts / by).into(),
        Err(_) => parts / u128::from(by),
    }
}

impl Rule for Refill {
    type Cost = u64;
    type State = Balance;

    const REFILLS_STEADILY: bool = true;

    fn from_specs(spec: impl Fn(usize) -> Spec) -> Self {
        let spec @ Spec { capacity, count, period, rate, .. } = spec(0);
        Self { capacity, count, period: period.0, speed: spec.speed(), rate }
    }

    #[inline]
    fn spec(&self, _: usize) -> Spec {
        let Self { capacity, count, period, rate, .. } = *self;
        let period = Span(period);
        let margin = Span::ZERO;
        let resolution = Span::ZERO;
        Spec {
            kind: Kind::Bucket,
            rate,
            count,
            period,
            capacity,
            margin,
            resolution,
            calendar_shift: 0,
        }
    }

    #[inline]
    fn capacity(&self) -> u64 {
        self.capacity
    }

    fn fresh(&self) -> Balance {
        Balance { tokens: self.capacity as f64, ..Balance::default() }
    }

    #[inline]
    fn is_fresh(&self, balance: &Balance, now: Instant) -> bool {
        self.parts_gained(balance, now) >= self.parts_missing(balance, self.capacity)
    }

    #[inline]
    fn available(&self, balance: &Balance, now: Instant) -> u64 {
        let mut balance = *balance;
        self.refill(&mut balance, now);
        balance.tokens as u64
    }

    #[inline(always)]
    fn turn(&self, balance: &Balance, cost: u64, now: Instant) -> Instant {
        self.due(balance, cost, now)
    }

    #[inline(always)]
    fn take(&self, balance: &mut Balance, cost: u64, now: Instant) {
        self.refill(balance, now);
        balance.history.note_grant(cost as f64);
        balance.tokens -= cost as f64;
    }

    fn take_turn(&self, balance: &mut Balance, cost: u64, due: Instant, _: Instant) {
        self.take_due(balance, cost, cost, due);
    }

    fn refund(
        &self,
        balance: &mut Balance,
        tokens: u64,
        grant: &Grant<u64>,
        later: u64,
        now: Instant,
    ) {
        let is_last_grant = balance.last_refill <= grant.time;
        self.put_back(balance, now, |Balance { tokens: held, history, .. }| {
            let refilled = if is_last_grant { 0.0 } else { self.tokens_in(now - grant.time) };
            let own_share = history.share_of(grant.cost, refilled, later);
            history.allow_refund(tokens, grant.time, own_share, self.capacity as f64 - *held)
        });
    }

    fn lower_to(&self, balance: &mut Balance, remaining: u64, now: Instant) {
        if remaining < self.capacity {
            self.refill(balance, now);
            if balance.tokens >= remaining as f64 {
                balance.tokens = remaining as f64;
                balance.fraction = 0;
            }
        }
    }

    fn pause(&self, balance: &mut Balance, now: Instant, until: Instant) {
        self.refill(balance, now);
        balance.last_refill = until;
        balance.history.end_burst();
    }

    fn migrate(&self, old: &Self, balance: &mut Balance, now: Instant) {
        old.refill(balance, now);
        let fraction = u128::from(balance.fraction) * u128::from(self.period);
        balance.fraction = (fraction / u128::from(old.period)) as u64;
        balance.history.end_burst();
        self.refill(balance, now);
    }

    /// Use beyond a smaller capacity leaves the bucket empty, and not in debt.
    fn reload(&self, old: &Self, balance: &mut Balance, now: Instant) {
        old.refill(balance, now);
        let left = balance.tokens + (self.capacity as f64 - old.capacity as f64);
        if left >= balance.tokens.min(0.0) {
            balance.tokens = left;
        } else {
            old.lower_to(balance, 0, now);
        }
        self.migrate(&Self { capacity: self.capacity, ..*old }, balance, now);
    }

    #[inline]
    fn earliest(&self, balance: &Balance, ahead: u64, cost: u64, now: Instant) -> Instant {
        let mut balance = *balance;
        if self.is_fresh(&balance, now) {
            self.refill(&mut balance, now);
        }
        self.due(&balance, ahead.saturating_add(cost), now)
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

algorithm!(Bucket: Refill);

impl Bucket {
    /// A full bucket of `capacity` tokens that refills at `rate`.
    ///
    /// # Errors
    ///
    /// If the capacity is zero or above 2<sup>53</sup>, or the rate is invalid.
    pub fn new(capacity: u64, rate: impl IntoRate) -> Result<Self, ConfigError> {
        Ok(Self::from_spec(Spec::bucket(
            Kind::Bucket,
            checked_capacity(capacity)?,
            rate.into_rate()?,
        )))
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
