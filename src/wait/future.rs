//! How a task waits.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::{Gate, Request, aside};
use crate::bell::Bell;
use crate::clock::Timer;
use crate::permit::Outcome;
use crate::queue::{Step, Ticket};
use crate::time::Nanos;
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
pub struct Acquire<G: Gate> {
    request: Request<G>,
    /// Boxed, so that a future that never waits stays small.
    place: Option<Box<Place>>,
}

struct Place {
    ticket: Ticket,
    bell: Arc<Bell>,
    timer: Option<(Nanos, Timer)>,
}

impl<G: Gate> IntoFuture for Request<G> {
    type Output = Result<Permit<G::Cost>, AcquireError>;
    type IntoFuture = Acquire<G>;

    #[inline]
    fn into_future(self) -> Acquire<G> {
        Acquire { request: self, place: None }
    }
}

impl<G: Gate> Future for Acquire<G> {
    type Output = Result<Permit<G::Cost>, AcquireError>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if this.place.is_none()
            && let Some(permit) = this.request.grant_at_once()
        {
            return Poll::Ready(Ok(permit));
        }
        aside(|| this.poll_in_line(cx))
    }
}

impl<G: Gate> Acquire<G> {
    fn poll_in_line(&mut self, cx: &mut Context<'_>) -> Poll<Outcome<G::Cost>> {
        let gate = self.request.gate;
        let bell = self.place.as_ref().map_or_else(Arc::default, |place| Arc::clone(&place.bell));
        loop {
            // The bell has no waker while we look, so a task that serves itself is not woken again.
            bell.reset();
            let step = match &self.place {
                Some(place) => gate.with(|ledger| ledger.poll(place.ticket)),
                None => self.request.join(&bell),
            };
            let (ticket, alarm) = match step {
                Step::Sleep { ticket, alarm } => (ticket, alarm),
                Step::Done(outcome) => {
                    self.place = None;
                    return Poll::Ready(outcome);
                }
            };
            let place = self.place.get_or_insert_with(|| {
                Box::new(Place { ticket, bell: Arc::clone(&bell), timer: None })
            });
            place.timer.take_if(|(set_for, _)| *set_for != alarm);
            let (_, timer) =
                place.timer.get_or_insert_with(|| (alarm, gate.clock().timer(alarm, &bell)));
            if timer.poll(cx).is_pending() && !bell.listen(cx.waker()) {
                return Poll::Pending;
            }
            place.timer = None;
        }
    }
}

impl<G: Gate> Drop for Acquire<G> {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn cancel(gate: impl Gate, place: &Place) {
            gate.with(|ledger| ledger.cancel(place.ticket));
        }
        if let Some(place) = self.place.take() {
            cancel(self.request.gate, &place);
        }
    }
}

impl<G: Gate> fmt::Debug for Acquire<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire")
            .field("request", &self.request)
            .field("in_line", &self.place.is_some())
            .finish()
    }
}
