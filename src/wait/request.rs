//! A request's options, and how a thread waits for it.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Gate, aside};
use crate::bell::Bell;
use crate::permit::Outcome;
use crate::queue::{Ask, Step};
use crate::{AcquireError, Permit, Priority, time};

/// A request with options, from [`Throttle::request`](crate::Throttle::request) or
/// [`Keyed::request`](crate::Keyed::request).
///
/// End it with [`wait`](Self::wait), or with `.await` under feature `tokio` or `async-io`.
/// `G` is the limiter or the key that it borrows, and is always inferred.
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
pub struct Request<G: Gate> {
    pub(super) gate: G,
    ask: Ask<G::Cost>,
    deadline: Option<Instant>,
}

impl<G: Gate> Request<G> {
    #[inline]
    pub(crate) fn new(gate: G, cost: G::Cost) -> Self {
        Self { gate, ask: Ask::new(cost), deadline: None }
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
        self.ask.timeout = timeout.into().map_or(time::NEVER, time::nanos);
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
    pub fn wait(self) -> Result<Permit<G::Cost>, AcquireError> {
        match self.grant_at_once() {
            Some(permit) => Ok(permit),
            None => aside(move || self.wait_in_line()),
        }
    }

    fn wait_in_line(self) -> Outcome<G::Cost> {
        let bell = Arc::default();
        let mut step = self.join(&bell);
        loop {
            match step {
                Step::Done(outcome) => return outcome,
                Step::Sleep { ticket, alarm } => {
                    self.gate.clock().sleep(alarm, &bell);
                    step = self.gate.with(|ledger| ledger.poll(ticket));
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn grant_at_once(&self) -> Option<Permit<G::Cost>> {
        self.gate.try_quickly(self.ask.cost).outcome(self.ask.cost)?.ok()
    }

    pub(super) fn join(&self, bell: &Arc<Bell>) -> Step<G::Cost> {
        let mut ask = self.ask;
        if let Some(deadline) = self.deadline {
            ask.timeout = ask.timeout.min(time::nanos(self.gate.clock().time_left(deadline)));
        }
        let joined = self.gate.admit(ask.cost, |ledger| ledger.join(ask, bell));
        joined.unwrap_or_else(|error| Step::Done(Err(error)))
    }
}

impl<G: Gate> fmt::Debug for Request<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("cost", &self.ask.cost)
            .field("priority", &self.ask.priority)
            .finish_non_exhaustive()
    }
}
