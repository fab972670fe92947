//! The record of a grant.

use std::hash::{BuildHasher, RandomState};

use crate::AcquireError;
use crate::cost::Tokens;
use crate::time::Instant;

/// How every way of acquiring ends.
pub(crate) type Outcome<C> = Result<Permit<C>, AcquireError>;

/// Proof that tokens were granted.
///
/// A permit borrows nothing, and dropping it does nothing: the tokens are spent. Keep it only to
/// [`settle`](crate::Throttle::settle) or [`report`](crate::Throttle::report) it. Only the limiter
/// and the key that granted it give a refund for it.
///
/// ```
/// let bucket = penstock::TokenBucket::new(10, "1/s")?;
/// assert_eq!(bucket.try_acquire(3)?.cost(), 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// It cannot be cloned, so it is settled at most once:
///
/// ```compile_fail,E0382
/// let bucket = penstock::TokenBucket::new(10, "1/s").unwrap();
/// let permit = bucket.try_acquire(3).unwrap();
/// bucket.settle(permit, 0);
/// bucket.settle(permit, 0);
/// ```
#[derive(Debug, PartialEq, Eq)]
pub struct Permit<C = u64> {
    pub(crate) grant: Grant<C>,
    pub(crate) issuer: Issuer,
}

impl<C: Copy> Permit<C> {
    /// The tokens that were taken.
    pub fn cost(&self) -> C {
        self.grant.cost
    }
}

/// What a limit has to know of a grant to settle it later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grant<C> {
    pub(crate) cost: C,
    pub(crate) time: Instant,
    pub(crate) serial: Serial<C>,
}

/// All that a limit has granted up to some moment. It puts grants in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Serial<C> {
    pub(crate) tokens: C,
    /// The calls in the high half, and the life in the low one. As two fields they would be written
    /// apart and copied together, which stalls the processor for half as long as a grant takes.
    order: u64,
}

impl<C> Serial<C> {
    /// It wraps, so only differences count.
    #[inline(always)]
    pub(crate) fn calls(&self) -> u32 {
        (self.order >> 32) as u32
    }

    /// A limit begins another life when it is reset, and a key when it is dropped and comes back.
    /// Counting then starts again.
    #[inline(always)]
    pub(crate) fn life(&self) -> u32 {
        self.order as u32
    }
}

impl<C: Tokens> Serial<C> {
    #[inline(always)]
    pub(crate) fn new(tokens: C, calls: u32, life: u32) -> Self {
        Self { tokens, order: u64::from(calls) << 32 | u64::from(life) }
    }

    pub(crate) fn start_of(life: u32) -> Self {
        Self::new(C::zero(), 0, life)
    }

    /// The serial after `calls` more grants of `tokens` in all.
    #[inline(always)]
    pub(crate) fn plus(self, tokens: C, calls: u32) -> Self {
        Self {
            tokens: self.tokens.plus(tokens),
            order: self.order.wrapping_add(u64::from(calls) << 32),
        }
    }

    pub(crate) fn is_after(&self, other: &Self) -> bool {
        self.calls().wrapping_sub(other.calls()).cast_signed() > 0
    }

    #[inline(always)]
    pub(crate) fn map<D>(self, convert: impl Fn(C) -> D) -> Serial<D> {
        Serial { tokens: convert(self.tokens), order: self.order }
    }
}

impl<C: Tokens> Grant<C> {
    pub(crate) fn map<D>(self, convert: impl Fn(C) -> D) -> Grant<D> {
        Grant { cost: convert(self.cost), time: self.time, serial: self.serial.map(convert) }
    }
}

/// Tells one limit's permits from those of every other limiter and key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Issuer(pub(crate) u32);

impl Issuer {
    pub(crate) fn random() -> Self {
        Self(RandomState::new().hash_one(()) as u32)
    }

    #[inline]
    pub(crate) fn permit<C>(self, grant: Grant<C>) -> Permit<C> {
        Permit { grant, issuer: self }
    }
}
