//! The waiting that [`Throttle`](crate::Throttle) and [`Keyed`](crate::Keyed) share. Threads and
//! tasks are two thin drivers over one ledger.

#[cfg(any(feature = "tokio", feature = "async-io"))]
mod future;
mod member;
mod request;

use std::sync::Arc;

#[cfg(any(feature = "tokio", feature = "async-io"))]
pub use self::future::Acquire;
pub use self::member::Member;
pub use self::request::Request;
use crate::algorithm::rule::{Rule, Verdict};
use crate::bell::Bell;
use crate::permit::Outcome;
use crate::sync::MutexGuard;
use crate::{AcquireError, Clock, Cost, Permit};

pub(crate) type Ledger<R> = crate::queue::Ledger<R, Arc<Bell>>;

/// The way to one ledger: a throttle, or one key of a keyed limiter.
pub trait Gate: Copy + Unpin {
    type Cost: Cost;
    type Rule: Rule<Cost = Self::Cost>;

    fn clock(&self) -> &Clock;

    /// Decides without waiting if that is quick: it never looks at the line.
    fn try_quickly(self, cost: Self::Cost) -> Verdict;

    /// Locks the ledger, brings it up to date and runs `action`. Then wakes whom that calls for.
    fn with<T>(self, action: impl FnOnce(&mut Ledger<Self::Rule>) -> T) -> T;

    /// As [`with`](Self::with), for a new request of `cost`, for which there may be no room.
    fn admit<T>(
        self,
        _cost: Self::Cost,
        action: impl FnOnce(&mut Ledger<Self::Rule>) -> T,
    ) -> Result<T, AcquireError> {
        Ok(self.with(action))
    }

    #[inline(always)]
    fn try_take(self, cost: Self::Cost) -> Outcome<Self::Cost> {
        match self.try_quickly(cost).outcome(cost) {
            Some(outcome) => outcome,
            None => aside(move || self.admit(cost, |ledger| ledger.try_take(cost))?),
        }
    }

    #[inline]
    fn settle(self, permit: Permit<Self::Cost>, actual: Self::Cost) {
        if actual != permit.cost {
            self.with(|ledger| ledger.settle(&permit, actual));
        }
    }
}

/// Unlocks first, so that nobody wakes only to wait for the lock, and no waker runs under it.
pub(crate) fn unlock_and_wake<T>(guard: MutexGuard<'_, T>, bells: Vec<Arc<Bell>>) {
    drop(guard);
    bells.iter().for_each(|bell| bell.ring());
}

/// Runs a slow path out of line.
///
/// Its result gets a place of its own. If it shared one with the fast path's, that would be written
/// to memory too, and the caller's first move of it would stall for longer than the whole call.
#[inline(always)]
fn aside<T>(slow: impl FnOnce() -> T) -> T {
    #[cold]
    #[inline(never)]
    fn run<T>(slow: impl FnOnce() -> T, result: &mut Option<T>) {
        *result = Some(slow());
    }
    let mut result = None;
    run(slow, &mut result);
    result.expect("it was just set")
}
