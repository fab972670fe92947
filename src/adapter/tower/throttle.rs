//! The layer that makes calls wait.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tower_layer::Layer;
use tower_service::Service;

use super::deferred::{BoxError, Inner, ResponseFuture};
use crate::adapter::waiting::Waiting;
use crate::algorithm::{Algorithm, Bucket};
use crate::wait::handle;
use crate::{Permit, Throttle};

/// Charges one token for each call. All of its services, and their clones, share one limit.
#[derive(Debug)]
pub struct ThrottleLayer<A: Algorithm<Cost = u64> = Bucket>(Arc<Throttle<A>>);

impl<A: Algorithm<Cost = u64>> ThrottleLayer<A> {
    /// A layer that waits on `throttle`.
    pub fn new(throttle: impl Into<Arc<Throttle<A>>>) -> Self {
        Self(throttle.into())
    }
}

impl<A: Algorithm<Cost = u64>> Clone for ThrottleLayer<A> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S, A: Algorithm<Cost = u64>> Layer<S> for ThrottleLayer<A> {
    type Service = Throttled<S, A>;

    fn layer(&self, inner: S) -> Throttled<S, A> {
        let inner = Inner::new(inner);
        let throttle = Arc::clone(&self.0);
        Throttled { inner, throttle, waiting: Waiting::new(), reserved: None }
    }
}

/// A service that is ready once it has a token.
///
/// It keeps the token until `call`, and refunds it if it is dropped first. A clone starts with
/// none. If the token may no longer be spent at `call`, as during a pause, the response waits for
/// another before the inner service is called.
///
/// Its error is an [`AcquireError`](crate::AcquireError) or the inner service's, boxed.
///
/// # Panics
///
/// If it is called before `poll_ready` was ready, as tower allows.
#[derive(Debug)]
pub struct Throttled<S, A: Algorithm<Cost = u64> = Bucket> {
    inner: Inner<S>,
    throttle: Arc<Throttle<A>>,
    waiting: Waiting<u64>,
    /// The token, and the throttle's epoch from before it was granted.
    reserved: Option<(Permit, Option<(u64, u32)>)>,
}

impl<S, A, Request> Service<Request> for Throttled<S, A>
where
    S: Service<Request, Error: Into<BoxError>>,
    A: Algorithm<Cost = u64>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S, Request, A>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        // The token comes last, so that none is held while the inner service is busy.
        ready!(self.inner.poll_ready(cx)).map_err(Into::into)?;
        if self.reserved.is_none() {
            let epoch = self.throttle.epoch();
            self.reserved = Some((ready!(self.waiting.poll(cx, &self.throttle, 1))?, epoch));
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request) -> Self::Future {
        let (permit, epoch) =
            self.reserved.take().expect("`poll_ready` must be ready before `call`");
        if epoch.is_some() && epoch == self.throttle.epoch() {
            return self.inner.call(request, Some(permit), &self.throttle);
        }
        let permit = handle::with(&*self.throttle, |limit| limit.renew(permit));
        self.inner.call(request, permit, &self.throttle)
    }
}

impl<S: Clone, A: Algorithm<Cost = u64>> Clone for Throttled<S, A> {
    fn clone(&self) -> Self {
        ThrottleLayer(Arc::clone(&self.throttle)).layer(self.inner.clone_service())
    }
}

impl<S, A: Algorithm<Cost = u64>> Drop for Throttled<S, A> {
    fn drop(&mut self) {
        if let Some((permit, _)) = self.reserved.take() {
            self.throttle.settle(permit, 0);
        }
    }
}
