//! The service that decides each request.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::task::{Context, Poll};

use ::http::request::Parts;
use ::http::{Request, Response};
use tower_service::Service;

use super::future::RejectFuture;
use super::layer::RejectLayer;
use super::refusal::{OnRefusal, Responder};
use super::target::Target;
use crate::AcquireError;
use crate::algorithm::{Algorithm, Bucket};
use crate::cost::Tokens;

/// The service that a [`RejectLayer`] makes.
///
/// A refusal releases whatever the inner service reserved in `poll_ready`.
pub struct Reject<S, K = (), A: Algorithm = Bucket, R = ()> {
    pub(super) inner: S,
    pub(super) layer: RejectLayer<K, A, R>,
}

impl<S: Clone, K: Clone + Hash + Eq + Send + Sync + 'static, A: Algorithm, R> Reject<S, K, A, R> {
    #[inline(always)]
    fn decide<In, Out>(
        &mut self,
        request: Request<In>,
        responder: impl FnOnce(&R) -> Responder<A::Cost, Response<Out>>,
    ) -> RejectFuture<S, Request<In>, K, A>
    where
        S: Service<Request<In>, Response = Response<Out>>,
    {
        let (parts, body) = request.into_parts();
        let cost = self.layer.policy.cost_of(&parts);
        if cost.is_zero() {
            return RejectFuture::exempt(&mut self.inner, Request::from_parts(parts, body));
        }
        let target = Target::of(&self.layer.policy, &parts);
        let outcome = if target.has_line() { None } else { target.try_take(cost) };
        match outcome {
            Some(Ok(permit)) => {
                let request = Request::from_parts(parts, body);
                RejectFuture::admitted(&mut self.inner, request, target, Some(permit), None)
            }
            Some(Err(error)) => {
                self.refuse((parts, body), target, error, &responder(&self.layer.on_refusal))
            }
            None => {
                std::hint::cold_path();
                let request = Request::from_parts(parts, body);
                let responder = responder(&self.layer.on_refusal);
                RejectFuture::deciding(self.take_ready(), request, target, cost, responder)
            }
        }
    }

    #[inline(never)]
    fn refuse<In, Out>(
        &mut self,
        request: (Parts, In),
        target: Target<K, A>,
        error: AcquireError,
        responder: &Responder<A::Cost, Response<Out>>,
    ) -> RejectFuture<S, Request<In>, K, A>
    where
        S: Service<Request<In>, Response = Response<Out>>,
    {
        target.count(error);
        let future = RejectFuture::over_limit(&mut self.inner, request, target, error, responder);
        if future.is_refused() {
            drop(self.take_ready());
        }
        future
    }

    /// Takes the service that is ready, and leaves a clone, which has nothing reserved.
    fn take_ready(&mut self) -> S {
        let clone = self.inner.clone();
        std::mem::replace(&mut self.inner, clone)
    }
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
        self.decide(request, |()| Responder::with_empty_body())
    }
}

impl<S, K, A, In, Out> Service<Request<In>> for Reject<S, K, A, OnRefusal<Out, A::Cost>>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    K: Clone + Hash + Eq + Send + Sync + 'static,
    A: Algorithm,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = RejectFuture<S, Request<In>, K, A>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        self.decide(request, |on_refusal| Responder::Hook(Arc::clone(&on_refusal.0)))
    }
}

impl<S: Clone, K, A: Algorithm, R: Clone> Clone for Reject<S, K, A, R> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

impl<S: fmt::Debug, K, A: Algorithm, R> fmt::Debug for Reject<S, K, A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reject").field("inner", &self.inner).finish_non_exhaustive()
    }
}
