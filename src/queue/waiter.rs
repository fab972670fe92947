//! One waiter, and the totals of many.

use std::sync::Arc;

use super::priority::Priority;
use super::sum_tree::Summed;
use crate::Cost;
use crate::limit::Demand;
use crate::notifier::Notifier;
use crate::time::{Instant, Span};

/// Names one waiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    pub(super) serial: u64,
    pub(crate) priority: Priority,
}

#[derive(Debug)]
pub(crate) struct Waiter<C> {
    pub(crate) cost: C,
    /// The cost as one number, for sharing the tokens among priorities.
    pub(crate) weight: f64,
    pub(crate) joined: Instant,
    pub(crate) deadline: Instant,
    /// A task may never be polled again. A thread always wakes.
    pub(crate) is_task: bool,
    /// When it will look again by itself. It is the origin once the waiter has been notified.
    pub(crate) alarm: Instant,
    /// By how much its alarm may be too late before it is woken to set a new one.
    pub(crate) tolerance: Span,
    /// When it last looked, and the turn that was forecast then.
    pub(crate) last_forecast: Option<(Instant, Instant)>,
    pub(crate) notifier: Arc<Notifier>,
}

/// What a run of waiters amounts to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Totals<C> {
    pub(crate) demand: Demand<C>,
    pub(crate) smallest: C,
    pub(crate) largest: C,
    pub(crate) first_deadline: Instant,
    pub(crate) first_task_deadline: Instant,
    /// If nobody's turn is before this, everybody's alarm is within its tolerance.
    pub(crate) tolerable_from: Instant,
}

impl<C: Cost> Totals<C> {
    #[cfg(feature = "_store")]
    pub(crate) fn none() -> Self {
        Waiter::zero()
    }

    #[cfg(feature = "_store")]
    pub(crate) fn widen(self) -> Totals<[u64; crate::cost::MAX_MEMBERS]> {
        let Demand { cost, calls, weight } = self.demand;
        let demand = Demand { cost: cost.widen(), calls, weight };
        Totals {
            demand,
            smallest: self.smallest.widen(),
            largest: self.largest.widen(),
            ..Totals::none()
        }
    }

    #[inline]
    pub(crate) fn and(&self, other: &Self) -> Self {
        Self {
            demand: self.demand.and(&other.demand),
            smallest: self.smallest.least(other.smallest),
            largest: self.largest.greatest(other.largest),
            first_deadline: self.first_deadline.min(other.first_deadline),
            first_task_deadline: self.first_task_deadline.min(other.first_task_deadline),
            tolerable_from: self.tolerable_from.max(other.tolerable_from),
        }
    }
}

impl<C: Cost> Summed for Waiter<C> {
    type Sum = Totals<C>;

    #[inline]
    fn zero() -> Totals<C> {
        Totals {
            demand: Demand::none(),
            smallest: C::from_fn(|_| u64::MAX),
            largest: C::zero(),
            first_deadline: Instant::NEVER,
            first_task_deadline: Instant::NEVER,
            tolerable_from: Instant::ORIGIN,
        }
    }

    #[inline]
    fn sum(&self) -> Totals<C> {
        Totals {
            demand: Demand { cost: self.cost, calls: 1, weight: self.weight },
            smallest: self.cost,
            largest: self.cost,
            first_deadline: self.deadline,
            first_task_deadline: if self.is_task { self.deadline } else { Instant::NEVER },
            tolerable_from: self.alarm - self.tolerance,
        }
    }

    #[inline]
    fn add(left: &Totals<C>, right: &Totals<C>) -> Totals<C> {
        left.and(right)
    }
}
