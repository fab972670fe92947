//! The record of a grant.

use crate::AcquireError;
use crate::time::Nanos;

/// How every way of acquiring ends.
pub(crate) type Outcome<C> = Result<Permit<C>, AcquireError>;

/// Proof that tokens were granted.
///
/// A permit borrows nothing, and dropping it does nothing: the tokens are spent. Keep it only to
/// [`settle`](crate::Throttle::settle) it, with the limiter that granted it.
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
    pub(crate) cost: C,
    pub(crate) granted: Moment,
}

impl<C: Copy> Permit<C> {
    #[inline]
    pub(crate) fn new(cost: C, now: Nanos) -> Self {
        Self { cost, granted: Moment::at(now) }
    }

    /// The tokens that were taken.
    pub fn cost(&self) -> C {
        self.cost
    }
}

/// When a grant happened. The two instants differ only for a waiter that woke late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// When it fell due. Buckets are charged here, so that a late wake-up loses no refill.
    pub(crate) due: Nanos,
    /// When it was handed out. Windows are charged here, since that is what the upstream sees.
    pub(crate) real: Nanos,
}

impl Moment {
    #[inline]
    pub(crate) fn at(now: Nanos) -> Self {
        Self { due: now, real: now }
    }
}
