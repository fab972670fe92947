//! The layer that refuses requests on a server.

use std::fmt;
use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use ::http::header::RETRY_AFTER;
use ::http::request::Parts;
use ::http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::target::{Asking, Limits, Target};
use crate::algorithm::{Algorithm, Bucket};
use crate::permit::Outcome;
use crate::{AcquireError, Keyed, Throttle};

/// Answers 429 at once when a request is over the limit. Needs features `tower` and `http`.
///
/// Each request costs one token, of each limit if there are several. A refusal has `Retry-After`,
/// rounded up, and the IETF's `RateLimit` field. The answer is 503 if the store is down, there is no
/// room for a new key, or the limiter is closed. A request that one such layer refuses costs
/// nothing in the others. It never blocks the runtime.
///
/// ```
/// use axum::{Router, http::request::Parts, routing::get};
/// use penstock::algorithm::SlidingLog;
/// use penstock::tower::RejectLayer;
/// use penstock::{Keyed, TokenBucket};
///
/// fn api_key(request: &Parts) -> Option<String> {
///     Some(request.headers.get("x-api-key")?.to_str().ok()?.to_owned())
/// }
///
/// let app: Router = Router::new()
///     .route("/", get(async || "hello"))
///     .layer(RejectLayer::new(TokenBucket::new(500, "1000/s")?))
///     .layer(RejectLayer::per_key(Keyed::from(SlidingLog::new("100/min")?), api_key));
/// # Ok::<(), penstock::ConfigError>(())
/// ```
pub struct RejectLayer<K = (), A: Algorithm = Bucket>(Arc<Limits<K, A>>);

impl<A: Algorithm> RejectLayer<(), A> {
    /// One limit for all requests.
    pub fn new(throttle: impl Into<Arc<Throttle<A>>>) -> Self {
        Self(Arc::new(Limits::All(throttle.into())))
    }
}

impl<K, A: Algorithm> RejectLayer<K, A> {
    /// One limit for each key that `key` finds. Requests for which it finds none share one more.
    ///
    /// Nothing but `key` looks at the request, so no header is trusted unless you say so.
    pub fn per_key(
        keyed: impl Into<Arc<Keyed<K, A>>>,
        key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Limits::PerKey(keyed.into(), Box::new(key))))
    }
}

impl<S, K, A: Algorithm> Layer<S> for RejectLayer<K, A> {
    type Service = Reject<S, K, A>;

    fn layer(&self, inner: S) -> Reject<S, K, A> {
        Reject { inner, layer: self.clone() }
    }
}

/// The service that a [`RejectLayer`] makes.
pub struct Reject<S, K = (), A: Algorithm = Bucket> {
    inner: S,
    layer: RejectLayer<K, A>,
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
            Some(Err(_)) => (None, None),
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

pin_project! {
    /// The response of a [`Reject`] service.
    pub struct RejectFuture<S, R, K, A>
    where
        S: Service<R>,
        A: Algorithm,
    {
        target: Target<K, A>,
        asking: Option<Box<(Asking<A::Cost>, S, R)>>,
        outcome: Option<Outcome<A::Cost>>,
        #[pin]
        called: Option<S::Future>,
    }
}

/// Marks a response as one of ours, so that the layers outside give their tokens back.
#[derive(Clone, Copy)]
struct Rejected;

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

fn rejection<Out: Default>(error: &AcquireError) -> Response<Out> {
    /// The largest whole number that a structured field can hold.
    const MAX_SECONDS: u64 = 999_999_999_999_999;
    let mut response = Response::new(Out::default());
    response.extensions_mut().insert(Rejected);
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    if let Some(wait) = error.retry_after() {
        let seconds =
            wait.as_secs().saturating_add((wait.subsec_nanos() > 0).into()).clamp(1, MAX_SECONDS);
        let seconds = HeaderValue::from(seconds);
        let field = HeaderValue::try_from([br#""default";r=0;t="#, seconds.as_bytes()].concat());
        *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
        let headers = response.headers_mut();
        headers.insert(RETRY_AFTER, seconds);
        headers.insert(
            const { HeaderName::from_static("ratelimit") },
            field.expect("it is plain ASCII"),
        );
    }
    response
}

impl<K, A: Algorithm> Clone for RejectLayer<K, A> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S: Clone, K, A: Algorithm> Clone for Reject<S, K, A> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<K, A: Algorithm> fmt::Debug for RejectLayer<K, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RejectLayer").finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, K, A: Algorithm> fmt::Debug for Reject<S, K, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reject").field("inner", &self.inner).finish_non_exhaustive()
    }
}

impl<S: Service<R>, R, K, A: Algorithm> fmt::Debug for RejectFuture<S, R, K, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RejectFuture").field("called", &self.called.is_some()).finish()
    }
}
