//! How a task waits.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::handle::{self, Handle, aside};
use super::request::Request;
use crate::clock::Timer;
use crate::notifier::Notifier;
use crate::permit::Outcome;
use crate::queue::Ticket;
use crate::scheduler::Step;
use crate::time::Instant;
use crate::{AcquireError, Permit};

/// The future of `acquire_async` and of an awaited [`Request`]. Needs feature `tokio` or
/// `async-io`.
///
/// It joins the line when first polled, and its timeout starts then. It is safe to cancel: if it
/// is dropped it leaves the line, and a grant that it has not yet seen is settled at cost zero.
///
/// # Panics
///
/// If it must wait on the system clock and has no timer: inside a tokio runtime whose timers are
/// not enabled, or outside tokio without feature `async-io`.
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct Acquire<H: Handle> {
    request: Request<H>,
    /// Boxed, so that a future that never waits stays small.
    place: Option<Box<Place>>,
    renews: bool,
    is_counted: bool,
}

struct Place {
    ticket: Ticket,
    joined: Instant,
    notifier: Arc<Notifier>,
    timer: Option<(Instant, Timer)>,
}

impl<H: Handle> IntoFuture for Request<H> {
    type Output = Result<Permit<H::Cost>, AcquireError>;
    type IntoFuture = Acquire<H>;

    #[inline]
    fn into_future(mut self) -> Acquire<H> {
        self.ask.is_task = true;
        Acquire { request: self, place: None, renews: false, is_counted: true }
    }
}

impl<H: Handle> Future for Acquire<H> {
    type Output = Result<Permit<H::Cost>, AcquireError>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if this.place.is_none()
            && let Some(outcome) = this.request.decide_at_once()
        {
            return Poll::Ready(outcome);
        }
        aside(|| this.poll_in_line(cx))
    }
}

impl<H: Handle> Acquire<H> {
    /// For adapters, which spend a permit at once. If the task comes back late for its grant, as
    /// during a pause, it waits again.
    #[cfg(feature = "tokio")]
    pub(crate) fn renewing(mut self) -> Self {
        self.renews = true;
        self
    }

    /// For a layer that may ask a store again, and counts a request's refusal itself.
    #[cfg(all(feature = "http", feature = "tower"))]
    pub(crate) async fn uncounted(mut self) -> Outcome<H::Cost> {
        self.is_counted = false;
        std::future::poll_fn(|cx| self.poll_in_line(cx)).await
    }

    fn poll_in_line(&mut self, cx: &mut Context<'_>) -> Poll<Outcome<H::Cost>> {
        let handle = self.request.handle;
        let notifier =
            self.place.as_ref().map_or_else(Arc::default, |place| Arc::clone(&place.notifier));
        let mut has_spun = false;
        loop {
            // The notifier has no waker while we look, so a task that serves itself is not woken.
            notifier.reset();
            let step = self.place.as_ref().and_then(|place| {
                handle::with(handle, |limit| match limit.poll(place.ticket) {
                    Step::Done(Ok(permit)) if self.renews => {
                        limit.renew(permit).map(Ok).map(Step::Done)
                    }
                    step => Some(step),
                })
            });
            let waited = || self.place.as_ref().map(|place| handle.clock().now() - place.joined);
            let join = || self.request.join(&notifier, waited().unwrap_or_default());
            let (ticket, alarm) = match step.unwrap_or_else(join) {
                Step::Sleep { ticket, alarm } => (ticket, alarm),
                Step::Done(outcome) => {
                    self.place = None;
                    return Poll::Ready(if self.is_counted {
                        handle::counted(handle, outcome)
                    } else {
                        outcome
                    });
                }
            };
            let has_slept = self.place.is_some();
            let place = self.place.get_or_insert_with(|| {
                let joined = handle.clock().now();
                Box::new(Place { ticket, joined, notifier: Arc::clone(&notifier), timer: None })
            });
            place.ticket = ticket;
            if has_slept && !has_spun && handle.clock().spin_if_close(alarm) {
                has_spun = true;
                continue;
            }
            place.timer.take_if(|(set_for, _)| *set_for != alarm);
            let (_, timer) =
                place.timer.get_or_insert_with(|| (alarm, handle.clock().timer(alarm, &notifier)));
            if timer.poll(cx).is_pending() && !notifier.listen(cx.waker()) {
                return Poll::Pending;
            }
            place.timer = None;
        }
    }
}

impl<H: Handle> Drop for Acquire<H> {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn cancel(handle: impl Handle, place: &Place) {
            handle::with(handle, |limit| limit.cancel(place.ticket));
        }
        if let Some(place) = self.place.take() {
            cancel(self.request.handle, &place);
        }
    }
}

impl<H: Handle> fmt::Debug for Acquire<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire")
            .field("request", &self.request)
            .field("in_line", &self.place.is_some())
            .finish()
    }
}
