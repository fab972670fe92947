//! The layer that refuses requests on a server, and its options.

use std::fmt;
use std::sync::Arc;

use ::http::request::Parts;
use ::http::{Response, response};
use tower_layer::Layer;

use super::policy::{Limits, Policy};
use super::refusal::{OnRefusal, Refusal};
use super::service::Reject;
use crate::algorithm::{Algorithm, Bucket};
use crate::{Keyed, Throttle};

/// Answers 429 when a request is over the limit. Needs features `tower` and `http`.
///
/// By default each request costs one token, of each limit if there are several, and a refusal is
/// answered with [`Refusal::response`]. It never waits for tokens, and never blocks the runtime.
///
/// Layers stack in any order. A request that one refuses costs nothing in the others. While a layer
/// further in is still asking its store, this one holds back its own refusals, for five seconds at
/// most, since those tokens may come back.
///
/// `R` is `()`, or an [`OnRefusal`] after [`on_refusal`](Self::on_refusal).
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
pub struct RejectLayer<K = (), A: Algorithm = Bucket, R = ()> {
    pub(super) policy: Arc<Policy<K, A>>,
    pub(super) on_refusal: R,
}

impl<A: Algorithm> RejectLayer<(), A> {
    /// One limit for all requests.
    pub fn new(throttle: impl Into<Arc<Throttle<A>>>) -> Self {
        Self { policy: Arc::new(Policy::new(Limits::All(throttle.into()))), on_refusal: () }
    }
}

impl<K, A: Algorithm> RejectLayer<K, A> {
    /// One limit for each key that `key` finds. Requests for which it finds none share one more.
    ///
    /// Only your functions look at the request, so no header is trusted unless you say so.
    pub fn per_key(
        keyed: impl Into<Arc<Keyed<K, A>>>,
        key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        let limits = Limits::PerKey(keyed.into(), Arc::new(key));
        Self { policy: Arc::new(Policy::new(limits)), on_refusal: () }
    }
}

impl<K, A: Algorithm, R> RejectLayer<K, A, R> {
    /// Sets what each request costs.
    ///
    /// A cost of zero is exempt: no key is looked for, no limit or store is touched, and the
    /// response is left alone. A cost above the capacity is refused, with no `Retry-After`.
    ///
    /// ```
    /// # use {axum::http::request::Parts, penstock::{TokenBucket, tower::RejectLayer}};
    /// let layer = RejectLayer::new(TokenBucket::new(100, "10/s")?)
    ///     .cost(|request: &Parts| if request.uri.path() == "/health" { 0 } else { 1 });
    /// # Ok::<(), penstock::ConfigError>(())
    /// ```
    #[must_use]
    pub fn cost(mut self, cost: impl Fn(&Parts) -> A::Cost + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.policy).cost = Some(Arc::new(cost));
        self
    }

    /// Whether every response gets the IETF's `RateLimit` field, and not only a refusal.
    ///
    /// It has the tokens that are left, as in `"default";r=4`, and when none is, the seconds until
    /// the next, as in `"default";r=0;t=12`. Of a tuple or of stacked layers, it tells the tightest
    /// limit. It is what this process last saw, so it costs no round trip to a store.
    ///
    /// ```
    /// # use penstock::{TokenBucket, tower::RejectLayer};
    /// let layer = RejectLayer::new(TokenBucket::new(100, "10/s")?).headers(true);
    /// # Ok::<(), penstock::ConfigError>(())
    /// ```
    #[must_use]
    pub fn headers(mut self, has_headers: bool) -> Self {
        Arc::make_mut(&mut self.policy).has_headers = has_headers;
        self
    }

    /// Replaces a request's cost with what `actual` gives for its response. `None` keeps the cost.
    ///
    /// The cost is taken before the request is served, so requests that arrive together cannot
    /// overrun the limit. It is kept if the service fails, or the client hangs up first.
    ///
    /// ```
    /// # use {axum::http::response, penstock::{TokenBucket, tower::RejectLayer}};
    /// let only_failures = RejectLayer::new(TokenBucket::new(5, "1/min")?)
    ///     .settle(|response: &response::Parts| response.status.is_success().then_some(0));
    /// # Ok::<(), penstock::ConfigError>(())
    /// ```
    #[must_use]
    pub fn settle(
        mut self,
        actual: impl Fn(&response::Parts) -> Option<A::Cost> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.policy).settle = Some(Arc::new(actual));
        self
    }

    /// Has `respond` answer each request that the limit refuses. `B` is the inner service's body.
    ///
    /// If it gives `None`, the request passes and takes nothing from this limit. That makes a dry
    /// run, or a server that stays open while its store is down.
    ///
    /// ```
    /// use axum::{body::Body, http::request::Parts};
    /// use penstock::TokenBucket;
    /// use penstock::tower::{Refusal, RejectLayer};
    ///
    /// let layer = RejectLayer::new(TokenBucket::new(100, "10/s")?).on_refusal(
    ///     |_: &Parts, refusal: Refusal| {
    ///         let mut response = refusal.response();
    ///         *response.body_mut() = Body::from("slow down");
    ///         Some(response)
    ///     },
    /// );
    /// # Ok::<(), penstock::ConfigError>(())
    /// ```
    #[must_use]
    pub fn on_refusal<B>(
        self,
        respond: impl Fn(&Parts, Refusal<A::Cost>) -> Option<Response<B>> + Send + Sync + 'static,
    ) -> RejectLayer<K, A, OnRefusal<B, A::Cost>> {
        RejectLayer { policy: self.policy, on_refusal: OnRefusal(Arc::new(respond)) }
    }
}

impl<S, K, A: Algorithm, R: Clone> Layer<S> for RejectLayer<K, A, R> {
    type Service = Reject<S, K, A, R>;

    fn layer(&self, inner: S) -> Self::Service {
        Reject { inner, layer: self.clone() }
    }
}

impl<K, A: Algorithm, R: Clone> Clone for RejectLayer<K, A, R> {
    fn clone(&self) -> Self {
        Self { policy: Arc::clone(&self.policy), on_refusal: self.on_refusal.clone() }
    }
}

impl<K, A: Algorithm, R> fmt::Debug for RejectLayer<K, A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RejectLayer").finish_non_exhaustive()
    }
}
