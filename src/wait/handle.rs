//! The way to one limit, and the calls that are the same for a throttle and for a key.

use crate::cost::Tokens;
use crate::limit::Change;
use crate::permit::{Grant, Issuer, Outcome, Serial};
use crate::scheduler::{Control, Schedule};
use crate::store::{Client, Link};
use crate::tally::Tally;
use crate::time::{Instant, Span};
use crate::{AcquireError, Clock, Cost, Feedback, Permit, Status};

/// What a [`Request`](crate::Request) borrows: a `&Throttle`, or a [`Key`](crate::Key) of a
/// `Keyed`. This trait is sealed.
#[expect(private_bounds, reason = "that seals it")]
pub trait Handle: Access<<Self as Handle>::Cost> + Unpin {
    /// The limit's cost.
    type Cost: Cost;
}

/// How a call gets to its limit.
pub(crate) trait Access<C: Cost>: Copy {
    fn clock(&self) -> &Clock;

    fn issuer(self) -> Issuer;

    /// Decides without waiting if that is quick: it never looks at the line or at a store.
    fn try_quickly(self, cost: C) -> Verdict<C>;

    /// Locks the limit, brings it up to date and runs `action`. Then wakes whom that calls for.
    /// It fails only if a new key would be charged `cost`, and there is no room for it.
    fn visit<T>(
        self,
        cost: C,
        action: impl FnOnce(&mut dyn Schedule<C>) -> T,
    ) -> Result<T, AcquireError>;

    fn note_interruption(self) {}

    /// The count of calls that got `Unavailable`.
    fn refusals(&self) -> &Tally;

    fn link(&self) -> Option<&Link<C>>;

    /// The limit's client, if it is in a store. This adds no key.
    fn client(self) -> Option<Client<C>>;

    /// As [`with`], for what changes only when the limit is set. A key that is not held has to ask
    /// its store.
    fn read_settings<T>(self, read: impl FnOnce(&mut dyn Schedule<C>) -> T) -> T {
        self.visit(C::zero(), read).expect("a cost of zero needs no room")
    }
}

/// A decision that did not wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict<C> {
    Granted {
        time: Instant,
        serial: Serial<C>,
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

/// The outcome, if it is quick to find. A wait is a refusal only if `refuses` says so.
#[inline(always)]
fn outcome_of<H: Handle>(
    handle: H,
    cost: H::Cost,
    refuses: impl FnOnce() -> bool,
) -> Option<Outcome<H::Cost>> {
    match handle.try_quickly(cost) {
        Verdict::Granted { time, serial } => {
            Some(Ok(handle.issuer().permit(Grant { cost, time, serial })))
        }
        Verdict::Wait(wait) if refuses() => {
            Some(Err(AcquireError::Unavailable { retry_after: wait.into() }))
        }
        Verdict::Wait(_) | Verdict::Undecided => None,
    }
}

/// For adapters, whose caller may never see the refusal.
#[inline(always)]
pub(crate) fn try_quickly<H: Handle>(handle: H, cost: H::Cost) -> Option<Outcome<H::Cost>> {
    outcome_of(handle, cost, || true)
}

/// For a caller that is refused and counted if it `is_try`, and otherwise goes on to wait.
#[inline(always)]
pub(crate) fn decide_quickly<H: Handle>(
    handle: H,
    cost: H::Cost,
    is_try: bool,
) -> Option<Outcome<H::Cost>> {
    outcome_of(handle, cost, || is_try.then(|| handle.refusals().add_one()).is_some())
}

/// Decides where [`try_quickly`] cannot. It gives `None` if only a store can tell.
pub(crate) fn try_slowly<H: Handle>(handle: H, cost: H::Cost) -> Option<Outcome<H::Cost>> {
    handle.visit(cost, |limit| limit.try_take(cost)).unwrap_or_else(|error| Some(Err(error)))
}

/// Passes on the outcome that a caller gets, and counts it if it is a refusal.
#[inline(always)]
pub(crate) fn counted<H: Handle>(handle: H, outcome: Outcome<H::Cost>) -> Outcome<H::Cost> {
    if let Err(AcquireError::Unavailable { .. }) = outcome {
        handle.refusals().add_one();
    }
    outcome
}

/// As [`Access::visit`], for all but a new request. A debt, a pause or a changed limit must not be
/// lost, so it adds its key even where there is no room.
pub(crate) fn with<H: Handle, T>(
    handle: H,
    action: impl FnOnce(&mut dyn Schedule<H::Cost>) -> T,
) -> T {
    handle.visit(Tokens::zero(), action).expect("a cost of zero needs no room")
}

/// Reads the limit as it is now, which in a store takes a round trip. It adds no key.
pub(crate) fn look<H: Handle, T>(
    handle: H,
    read: impl FnOnce(&mut dyn Schedule<H::Cost>) -> T,
) -> T {
    match handle.client() {
        Some(client) => client.look(read),
        None => with(handle, read),
    }
}

/// Reads the limit as this process last saw it. It adds no key.
pub(crate) fn recall<H: Handle, T>(
    handle: H,
    read: impl FnOnce(&mut dyn Schedule<H::Cost>) -> T,
) -> T {
    match handle.client() {
        Some(client) => client.with(read),
        None => with(handle, read),
    }
}

/// An outcome, and the status that it leaves.
pub(crate) type Decided<C> = (Outcome<C>, Option<Status<C>>);

pub(crate) fn with_status<H: Handle>(handle: H, outcome: Outcome<H::Cost>) -> Decided<H::Cost> {
    let is_decision = matches!(outcome, Ok(_) | Err(AcquireError::Unavailable { .. }));
    (outcome, is_decision.then(|| recall(handle, |limit| limit.status().ok())).flatten())
}

pub(crate) fn change<H: Handle>(handle: H, change: Change<H::Cost>) {
    control(handle, Control::Change(change));
}

pub(crate) fn control<H: Handle>(handle: H, control: Control<H::Cost>) {
    let interrupts = control.interrupts();
    with(handle, |limit| limit.control(&control));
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
