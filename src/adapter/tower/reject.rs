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

use super::admission::{Admission, Admit, Asking, PerKey, Refund};
use crate::algorithm::Algorithm;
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
#[derive(Clone)]
pub struct RejectLayer(Arc<dyn Admit>);

impl RejectLayer {
    /// One limit for all requests.
    pub fn new<A: Algorithm>(throttle: impl Into<Arc<Throttle<A>>>) -> Self {
        Self(Arc::new(throttle.into()))
    }

    /// One limit for each key that `key` finds. Requests for which it finds none share one more.
    ///
    /// Nothing but `key` looks at the request, so no header is trusted unless you say so.
    pub fn per_key<K, A>(
        keyed: impl Into<Arc<Keyed<K, A>>>,
        key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) -> Self
    where
        K: Clone + Hash + Eq + Send + Sync + 'static,
        A: Algorithm,
    {
        Self(Arc::new(PerKey { keyed: keyed.into(), key }))
    }
}

impl<S> Layer<S> for RejectLayer {
    type Service = Reject<S>;

    fn layer(&self, inner: S) -> Reject<S> {
        Reject { inner, layer: self.clone() }
    }
}

/// The service that a [`RejectLayer`] makes.
#[derive(Clone, Debug)]
pub struct Reject<S> {
    inner: S,
    layer: RejectLayer,
}

impl<S, In, Out> Service<Request<In>> for Reject<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    Out: Default,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = RejectFuture<S, Request<In>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (parts, body) = request.into_parts();
        let admission = self.layer.0.admit(&parts);
        let request = Request::from_parts(parts, body);
        match admission {
            Admission::Decided(Ok(refund)) => RejectFuture {
                called: Some(self.inner.call(request)),
                admitted: Some(Ok(refund)),
                asking: None,
            },
            Admission::Decided(refused) => {
                RejectFuture { called: None, admitted: Some(refused), asking: None }
            }
            Admission::Pending(asking) => {
                // The future takes the service that is ready, and leaves a clone.
                let clone = self.inner.clone();
                let asking = Box::new((asking, std::mem::replace(&mut self.inner, clone), request));
                RejectFuture { called: None, admitted: None, asking: Some(asking) }
            }
        }
    }
}

pin_project! {
    /// The response of a [`Reject`] service.
    pub struct RejectFuture<S, R>
    where
        S: Service<R>,
    {
        asking: Option<Box<(Asking, S, R)>>,
        admitted: Option<Result<Refund, AcquireError>>,
        #[pin]
        called: Option<S::Future>,
    }
}

/// Marks a response as one of ours, so that the layers outside give their tokens back.
#[derive(Clone, Copy)]
struct Rejected;

impl<S: Service<R, Response = Response<Out>>, R, Out: Default> Future for RejectFuture<S, R> {
    type Output = Result<Response<Out>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(asking) = this.asking {
            let admitted = this.admitted.insert(ready!(asking.0.as_mut().poll(cx)));
            let asked = this.asking.take().filter(|_| admitted.is_ok()).map(|asked| *asked);
            this.called.set(asked.map(|(_, mut service, request)| service.call(request)));
        }
        if let Some(Err(error)) = this.admitted {
            return Poll::Ready(Ok(rejection(error)));
        }
        let response =
            ready!(this.called.as_pin_mut().expect("it is called once admitted").poll(cx))?;
        if let Some(Ok(refund)) = this.admitted.take()
            && response.extensions().get::<Rejected>().is_some()
        {
            refund();
        }
        Poll::Ready(Ok(response))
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

impl fmt::Debug for RejectLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RejectLayer").finish_non_exhaustive()
    }
}

impl<S: Service<R>, R> fmt::Debug for RejectFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RejectFuture").field("called", &self.called.is_some()).finish()
    }
}
