//! The way to one limit, and the calls that are the same for a throttle and for a key.

use crate::cost::Tokens;
use crate::permit::{Grant, Issuer, Outcome};
use crate::scheduler::{Control, Schedule};
use crate::time::{Instant, Span};
use crate::{AcquireError, Clock, Cost, Feedback, Permit};

/// What a [`Request`](crate::Request) borrows: a `&Throttle`, or a [`Key`](crate::Key) of a
/// `Keyed`. This trait is sealed.
pub trait Handle: Copy + Unpin + Sealed {
    /// The limit's cost.
    type Cost: Cost;

    #[doc(hidden)]
    fn clock(&self) -> &Clock;

    #[doc(hidden)]
    fn issuer(self) -> Issuer;

    /// Decides without waiting if that is quick: it never looks at the line or at a store.
    #[doc(hidden)]
    fn try_quickly(self, cost: Self::Cost) -> Verdict<Self::Cost>;

    /// Locks the limit, brings it up to date and runs `action`. Then wakes whom that calls for.
    /// It fails only if a new key would be charged `cost`, and there is no room for it.
    #[doc(hidden)]
    fn admit<T>(
        self,
        cost: Self::Cost,
        action: impl FnOnce(&mut dyn Schedule<Self::Cost>) -> T,
    ) -> Result<T, AcquireError>;

    #[doc(hidden)]
    fn note_interruption(self) {}
}

pub trait Sealed {}

/// A decision that did not wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict<C> {
    Granted {
        time: Instant,
        serial: C,
    },
    /// The cost fits after this long.
    Wait(Span),
    /// Nothing was taken, and it takes a closer look to say why.
    Undecided,
}

impl<C> Verdict<C> {
    /// From a grant or a turn, decided at a time that may have been behind by `lag`.
    #[inline(always)]
    pub(crate) fn of(taken: Result<Grant<C>, Instant>, now: Instant, lag: Span) -> Self {
        match taken {
            Ok(Grant { time, serial, .. }) => Self::Granted { time, serial },
            Err(Instant::NEVER) => Self::Undecided,
            Err(turn) => Self::Wait((turn - now) + lag),
        }
    }
}

#[inline(always)]
pub(crate) fn try_quickly<H: Handle>(handle: H, cost: H::Cost) -> Option<Outcome<H::Cost>> {
    match handle.try_quickly(cost) {
        Verdict::Granted { time, serial } => {
            Some(Ok(handle.issuer().permit(Grant { cost, time, serial })))
        }
        Verdict::Wait(wait) => Some(Err(AcquireError::Unavailable { retry_after: wait.into() })),
        Verdict::Undecided => None,
    }
}

/// Decides where [`try_quickly`] cannot. It gives `None` if only a store can tell.
pub(crate) fn try_slowly<H: Handle>(handle: H, cost: H::Cost) -> Option<Outcome<H::Cost>> {
    handle.admit(cost, |limit| limit.try_take(cost)).unwrap_or_else(|error| Some(Err(error)))
}

/// As [`Handle::admit`], for all but a new request. A debt, a pause or a changed limit must not be
/// lost, so it adds its key even where there is no room.
pub(crate) fn with<H: Handle, T>(
    handle: H,
    action: impl FnOnce(&mut dyn Schedule<H::Cost>) -> T,
) -> T {
    handle.admit(Tokens::zero(), action).expect("a cost of zero needs no room")
}

/// As [`with`], after fetching the limit's state if that is in a store.
pub(crate) fn look<H: Handle, T>(
    handle: H,
    action: impl FnOnce(&mut dyn Schedule<H::Cost>) -> T,
) -> T {
    with(handle, action)
}

pub(crate) fn control<H: Handle>(handle: H, control: Control<H::Cost>) {
    let interrupts = control.interrupts();
    with(handle, |limit| limit.control(control));
    if interrupts {
        handle.note_interruption();
    }
}

#[inline]
pub(crate) fn settle<H: Handle>(handle: H, permit: Permit<H::Cost>, actual: H::Cost) {
    if actual != permit.cost() {
        control(handle, Control::Settle(permit, actual));
    }
}

#[inline]
pub(crate) fn report<H: Handle>(handle: H, permit: Permit<H::Cost>, feedback: Feedback<H::Cost>) {
    if feedback.is_news(permit.cost()) {
        control(handle, Control::Report(permit, feedback));
    }
}

/// Runs a slow path out of line.
///
/// Its result gets a place of its own. If it shared one with the fast path's, that would be written
/// to memory too, and the caller's first move of it would stall for longer than the whole call.
#[inline(always)]
pub(crate) fn aside<T>(slow: impl FnOnce() -> T) -> T {
    #[cold]
    #[inline(never)]
    fn run<T>(slow: impl FnOnce() -> T, result: &mut Option<T>) {
        *result = Some(slow());
    }
    let mut result = None;
    run(slow, &mut result);
    result.expect("it was just set")
}
