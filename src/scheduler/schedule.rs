//! What callers can ask of a limit whose lock they hold.

use std::sync::Arc;
use std::time::Duration;

use crate::algorithm::spec::Setting;
use crate::limit::Change;
use crate::notifier::Notifier;
use crate::permit::Outcome;
use crate::queue::{Ticket, Waiter};
use crate::time::{Instant, Span};
use crate::{AcquireError, ConfigError, Cost, Feedback, Permit, Priority, Rate, Status};

/// A request that is prepared to wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask<C> {
    pub(crate) cost: C,
    pub(crate) priority: Priority,
    pub(crate) timeout: Span,
    pub(crate) fail_fast: bool,
    pub(crate) is_task: bool,
}

impl<C: Copy> Ask<C> {
    /// From a thread, at normal priority, for as long as it takes.
    #[inline]
    pub(crate) fn new(cost: C) -> Self {
        Self {
            cost,
            priority: Priority::Normal,
            timeout: Span::FOREVER,
            fail_fast: false,
            is_task: false,
        }
    }

    /// Its place in line, which has no deadline and no alarm yet.
    pub(crate) fn waiter(&self, weight: f64, notifier: &Arc<Notifier>, now: Instant) -> Waiter<C> {
        Waiter {
            cost: self.cost,
            weight,
            joined: now,
            deadline: Instant::NEVER,
            is_task: self.is_task,
            alarm: Instant::ORIGIN,
            tolerance: Span::ZERO,
            last_forecast: None,
            notifier: Arc::clone(notifier),
        }
    }
}

/// What a caller does next.
#[derive(Debug, PartialEq)]
pub(crate) enum Step<C> {
    Done(Outcome<C>),
    /// Sleep until `alarm` or until notified, and then [`poll`](Schedule::poll).
    Sleep {
        ticket: Ticket,
        alarm: Instant,
    },
}

/// A change to a running limit. Each takes effect for those already waiting.
#[allow(clippy::large_enum_variant, reason = "it lives on the stack, for one call")]
#[derive(Debug)]
pub(crate) enum Control<C> {
    Settle(Permit<C>, C),
    Report(Permit<C>, Feedback<C>),
    Change(Change<C>),
    Close,
}

impl<C: Cost> Control<C> {
    /// Whether this may forbid calls for which permits have been granted already.
    pub(crate) fn interrupts(&self) -> bool {
        match self {
            Self::Settle(..) => false,
            Self::Report(_, feedback) => feedback.is_throttled || feedback.pause().is_some(),
            Self::Change(change) => change.interrupts(),
            Self::Close => true,
        }
    }
}

/// One limit and those who wait on it, whether the tokens are in this process or in a store.
pub(crate) trait Schedule<C: Cost> {
    /// Grants `cost` if it fits and nobody is in line. It gives `None` if only a store can tell.
    fn try_take(&mut self, cost: C) -> Option<Outcome<C>>;

    /// Grants a request, refuses it, or puts it in line.
    fn join(&mut self, ask: Ask<C>, notifier: &Arc<Notifier>) -> Step<C>;

    /// Gives a waiter its outcome, or its next alarm.
    fn poll(&mut self, ticket: Ticket) -> Step<C>;

    /// Withdraws a request. If it was granted unseen, it is settled at cost zero.
    #[cfg_attr(not(feature = "_async"), allow(dead_code, reason = "only a task is cancelled"))]
    fn cancel(&mut self, ticket: Ticket);

    /// Makes sure that a permit may be spent now, however long it has been held. If it may not, it
    /// is settled at cost zero, and its holder has to ask again.
    #[cfg_attr(not(feature = "tokio"), allow(dead_code, reason = "only adapters renew"))]
    fn renew(&mut self, permit: Permit<C>) -> Option<Permit<C>>;

    fn control(&mut self, control: &Control<C>);

    fn set(&mut self, member: usize, setting: Setting) -> Result<(), ConfigError>;

    fn available(&self) -> C;

    fn time_until(&self, cost: C) -> Result<Duration, AcquireError>;

    fn waiting(&self) -> usize;

    fn capacity(&self) -> C;

    fn rate(&self, member: usize) -> Rate;

    fn status(&self) -> Result<Status<C>, AcquireError>;
}
