//! The layer that refuses requests on a server.

use std::fmt;
use std::sync::Arc;

use ::http::request::Parts;
use tower_layer::Layer;

use super::service::Reject;
use super::target::Limits;
use crate::algorithm::{Algorithm, Bucket};
use crate::{Keyed, Throttle};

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
pub struct RejectLayer<K = (), A: Algorithm = Bucket>(pub(super) Arc<Limits<K, A>>);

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

impl<K, A: Algorithm> Clone for RejectLayer<K, A> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K, A: Algorithm> fmt::Debug for RejectLayer<K, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RejectLayer").finish_non_exhaustive()
    }
}
