//! The record of a grant.

use std::hash::{BuildHasher, RandomState};

use crate::AcquireError;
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
pub struct Grant<C> {
    pub(crate) cost: C,
    pub(crate) time: Instant,
    /// All the tokens that the limit had granted, these included. It puts grants in order.
    pub(crate) serial: C,
}

/// Tells one limit's permits from those of every other limiter and key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Issuer(pub(crate) u64);

impl Issuer {
    pub(crate) fn random() -> Self {
        Self(RandomState::new().hash_one(()))
    }

    #[inline]
    pub(crate) fn permit<C>(self, grant: Grant<C>) -> Permit<C> {
        Permit { grant, issuer: self }
    }
}
