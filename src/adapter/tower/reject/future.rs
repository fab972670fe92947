//! One request's way through a [`Reject`](super::Reject) service.

use std::fmt;
use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use ::http::Response;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::refusal::{Rejected, rejection};
use super::target::{Asking, Target};
use crate::algorithm::Algorithm;
use crate::permit::Outcome;

pin_project! {
    /// The response of a [`Reject`](super::Reject) service.
    pub struct RejectFuture<S, R, K, A>
    where
        S: Service<R>,
        A: Algorithm,
    {
        pub(super) target: Target<K, A>,
        pub(super) asking: Option<Box<(Asking<A::Cost>, S, R)>>,
        pub(super) outcome: Option<Outcome<A::Cost>>,
        #[pin]
        pub(super) called: Option<S::Future>,
    }
}

impl<S, R, K, A, Out> Future for RejectFuture<S, R, K, A>
where
    S: Service<R, Response = Response<Out>>,
    K: Clone + Hash + Eq + Send + Sync + 'static,
    A: Algorithm,
    Out: Default,
{
    type Output = Result<Response<Out>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(asking) = this.asking {
            let outcome = this.outcome.insert(ready!(asking.0.as_mut().poll(cx)));
            let asked = this.asking.take().filter(|_| outcome.is_ok()).map(|asked| *asked);
            this.called.set(asked.map(|(_, mut service, request)| service.call(request)));
        }
        if let Some(Err(error)) = this.outcome {
            return Poll::Ready(Ok(rejection(error)));
        }
        let poll = this.called.as_pin_mut().expect("it is called once admitted").poll(cx);
        if let Poll::Ready(Ok(response)) = &poll
            && response.extensions().get::<Rejected>().is_some()
            && let Some(Ok(permit)) = this.outcome.take()
        {
            this.target.refund(permit);
        }
        poll
    }
}

impl<S: Service<R>, R, K, A: Algorithm> fmt::Debug for RejectFuture<S, R, K, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RejectFuture").field("called", &self.called.is_some()).finish()
    }
}
