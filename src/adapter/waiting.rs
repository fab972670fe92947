//! Acquiring from a `poll_*` method, which has nothing to borrow a throttle from between calls.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use crate::Throttle;
use crate::algorithm::Algorithm;
use crate::permit::Outcome;
use crate::wait::handle;

type Pending<C> = Pin<Box<dyn Future<Output = Outcome<C>> + Send + Sync>>;

/// A place in a throttle's line, held from one poll to the next. Dropping it leaves the line.
pub(super) struct Waiting<C>(Option<Pending<C>>);

impl<C: crate::Cost> Waiting<C> {
    pub(super) fn new() -> Self {
        Self(None)
    }

    #[inline]
    pub(super) fn is_in_line(&self) -> bool {
        self.0.is_some()
    }

    /// Carries on waiting, or else asks for `cost`. It allocates only if that takes the lock. The permit may be
    /// spent at once, however long ago the last poll was.
    #[inline(always)]
    pub(super) fn poll<A: Algorithm<Cost = C>>(
        &mut self,
        cx: &mut Context<'_>,
        throttle: &Arc<Throttle<A>>,
        cost: C,
    ) -> Poll<Outcome<C>> {
        let pending = match &mut self.0 {
            Some(pending) => pending,
            None => match handle::try_quickly(&**throttle, cost) {
                Some(Ok(permit)) => return Poll::Ready(Ok(permit)),
                _ => {
                    let throttle = Arc::clone(throttle);
                    self.0.insert(Box::pin(async move {
                        throttle.acquire_async(cost, None).renewing().await
                    }))
                }
            },
        };
        let outcome = ready!(pending.as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(outcome)
    }
}

impl<C: crate::Cost> fmt::Debug for Waiting<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Waiting").field(&self.is_in_line()).finish()
    }
}
