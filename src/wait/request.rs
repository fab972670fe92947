//! A request's options, and how a thread waits for it.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::handle::{self, Handle, aside};
use crate::notifier::Notifier;
use crate::permit::Outcome;
use crate::scheduler::{Ask, Step};
use crate::time::Span;
use crate::{AcquireError, Permit, Priority};

/// A request with options, from [`Throttle::request`](crate::Throttle::request) or
/// [`Keyed::request`](crate::Keyed::request).
///
/// End it with [`wait`](Self::wait), or with `.await` under feature `tokio` or `async-io`.
/// `H` is the limiter or the key that it borrows.
///
/// ```
/// use penstock::{Priority, TokenBucket};
/// use std::time::Duration;
///
/// let bucket = TokenBucket::new(1, "1/min")?;
/// bucket.request(1).priority(Priority::High).wait()?;
///
/// let refused = bucket.request(1).timeout(Duration::from_secs(5)).fail_fast().wait();
/// assert!(refused.unwrap_err().retry_after().is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a request does nothing until you `wait()` or `.await` it"]
pub struct Request<H: Handle> {
    pub(super) handle: H,
    pub(super) ask: Ask<H::Cost>,
    deadline: Option<Instant>,
    /// Whether it is a `try_acquire`, which passes nobody and waits only for a store's answer.
    is_try: bool,
}

impl<H: Handle> Request<H> {
    #[inline]
    pub(crate) fn new(handle: H, cost: H::Cost) -> Self {
        Self { handle, ask: Ask::new(cost), deadline: None, is_try: false }
    }

    #[inline]
    pub(crate) fn try_only(handle: H, cost: H::Cost) -> Self {
        Self { is_try: true, ..Self::new(handle, cost).timeout(Duration::ZERO).fail_fast() }
    }

    /// Sets how urgent the request is. The default is [`Priority::Normal`].
    #[inline]
    pub fn priority(mut self, priority: Priority) -> Self {
        self.ask.priority = priority;
        self
    }

    /// Gives up after waiting this long. The default, `None`, waits as long as it takes.
    ///
    /// A timeout that cannot be met is still waited out, since a refund or a cancel may yet meet
    /// it. See [`fail_fast`](Self::fail_fast).
    #[inline]
    pub fn timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.ask.timeout = timeout.into().map_or(Span::FOREVER, Span::from);
        self
    }

    /// Gives up at this instant, or at the timeout if that is earlier.
    ///
    /// On a [`ManualClock`](crate::ManualClock) it is a timeout of the time that is left.
    #[inline]
    pub fn deadline(mut self, deadline: impl Into<Instant>) -> Self {
        self.deadline = Some(deadline.into());
        self
    }

    /// Refuses at once, with [`Unavailable`](AcquireError::Unavailable), if the request's turn lies
    /// beyond its timeout or deadline as the line stands.
    #[inline]
    pub fn fail_fast(mut self) -> Self {
        self.ask.fail_fast = true;
        self
    }

    /// Blocks the thread until the request is granted.
    ///
    /// # Errors
    ///
    /// Any [`AcquireError`]. Nothing was taken.
    #[inline(always)]
    pub fn wait(self) -> Result<Permit<H::Cost>, AcquireError> {
        match self.decide_at_once() {
            Some(outcome) => outcome,
            None => aside(move || self.wait_in_line()),
        }
    }

    fn wait_in_line(self) -> Outcome<H::Cost> {
        let notifier = Arc::default();
        let clock = self.handle.clock();
        let mut step = self.join(&notifier, Span::ZERO);
        if let (Step::Sleep { alarm, .. }, Some(link)) = (&step, self.handle.link()) {
            link.send(&notifier, *alarm);
        }
        let mut has_slept = false;
        loop {
            let (ticket, alarm) = match step {
                Step::Done(outcome) => return handle::counted(self.handle, outcome),
                Step::Sleep { ticket, alarm } => (ticket, alarm),
            };
            if !(has_slept && clock.spin_if_close(alarm)) {
                clock.sleep(alarm, &notifier);
            }
            has_slept = true;
            step = handle::with(self.handle, |limit| limit.poll(ticket));
        }
    }

    /// The outcome, if it is quick to find and final.
    #[inline(always)]
    pub(super) fn decide_at_once(&self) -> Option<Outcome<H::Cost>> {
        handle::decide_quickly(self.handle, self.ask.cost, self.is_try)
    }

    /// Asks for a place in line, having `waited` so much of the timeout already.
    pub(super) fn join(&self, notifier: &Arc<Notifier>, waited: Span) -> Step<H::Cost> {
        let mut ask = self.ask;
        if ask.timeout < Span::FOREVER {
            ask.timeout = ask.timeout - waited;
        }
        if let Some(deadline) = self.deadline {
            ask.timeout = ask.timeout.min(self.handle.clock().time_left(deadline).into());
        }
        let joined = self.handle.visit(ask.cost, |limit| {
            let outcome = self.is_try.then(|| limit.try_take(ask.cost)).flatten();
            outcome.map_or_else(|| limit.join(ask, notifier), Step::Done)
        });
        joined.unwrap_or_else(|error| Step::Done(Err(error)))
    }
}

/// Grants `cost` if it fits and nobody is in line. It waits only for a store's answer.
#[inline(always)]
pub(crate) fn try_acquire<H: Handle>(handle: H, cost: H::Cost) -> Outcome<H::Cost> {
    let try_slowly = move || match handle::try_slowly(handle, cost) {
        Some(outcome) => handle::counted(handle, outcome),
        None => Request::try_only(handle, cost).wait_in_line(),
    };
    match handle::decide_quickly(handle, cost, true) {
        Some(outcome) => outcome,
        None => aside(try_slowly),
    }
}

impl<H: Handle> fmt::Debug for Request<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("cost", &self.ask.cost)
            .field("priority", &self.ask.priority)
            .finish_non_exhaustive()
    }
}
