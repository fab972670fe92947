//! The service that decides each request.

use std::fmt;
use std::hash::Hash;
use std::task::{Context, Poll};

use ::http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::future::RejectFuture;
use super::layer::RejectLayer;
use super::target::Target;
use crate::algorithm::{Algorithm, Bucket};

/// The service that a [`RejectLayer`] makes.
pub struct Reject<S, K = (), A: Algorithm = Bucket> {
    pub(super) inner: S,
    pub(super) layer: RejectLayer<K, A>,
}

impl<S, K, A, In, Out> Service<Request<In>> for Reject<S, K, A>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    K: Clone + Hash + Eq + Send + Sync + 'static,
    A: Algorithm,
    Out: Default,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = RejectFuture<S, Request<In>, K, A>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (parts, body) = request.into_parts();
        let target = Target::of(&self.layer.0, &parts);
        let (request, outcome) = (Request::from_parts(parts, body), target.try_take());
        let (called, asking) = match outcome {
            Some(Ok(_)) => (Some(self.inner.call(request)), None),
            Some(Err(_)) => {
                // A clone has nothing reserved.
                self.inner = self.inner.clone();
                (None, None)
            }
            None => {
                // The future takes the service that is ready, and leaves a clone.
                let clone = self.inner.clone();
                (
                    None,
                    Some(Box::new((
                        target.ask_store(),
                        std::mem::replace(&mut self.inner, clone),
                        request,
                    ))),
                )
            }
        };
        RejectFuture { target, asking, outcome, called }
    }
}

impl<S: Clone, K, A: Algorithm> Clone for Reject<S, K, A> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<S: fmt::Debug, K, A: Algorithm> fmt::Debug for Reject<S, K, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reject").field("inner", &self.inner).finish_non_exhaustive()
    }
}
