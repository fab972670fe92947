//! A limit on a `tower` service. Needs feature `tower`.
//!
//! ```
//! use penstock::TokenBucket;
//! use penstock::tower::ThrottleLayer;
//! use std::sync::Arc;
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let bucket = Arc::new(TokenBucket::new(10, "100/s")?);
//! let service = ServiceBuilder::new()
//!     .layer(ThrottleLayer::new(bucket))
//!     .service_fn(async |name: &str| Ok::<_, std::io::Error>(format!("hello, {name}")));
//! assert_eq!(service.oneshot("world").await?, "hello, world");
//! # Ok(()) }
//! ```

use std::error::Error;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::TryFutureExt;
use futures_util::future::ErrInto;
use tower_layer::Layer;
use tower_service::Service;

use super::waiting::Waiting;
use crate::algorithm::{Algorithm, Bucket};
use crate::{Permit, Throttle};

type BoxError = Box<dyn Error + Send + Sync>;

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
        Throttled { inner, throttle: Arc::clone(&self.0), waiting: Waiting::new(), permit: None }
    }
}

/// A service that is ready once it has a token.
///
/// It keeps the token until `call`, and refunds it if it is dropped first. A clone starts with
/// none. Its error is an [`AcquireError`](crate::AcquireError) or the inner service's, boxed.
///
/// # Panics
///
/// If it is called before `poll_ready` was ready, as tower allows.
#[derive(Debug)]
pub struct Throttled<S, A: Algorithm<Cost = u64> = Bucket> {
    inner: S,
    throttle: Arc<Throttle<A>>,
    waiting: Waiting<u64>,
    permit: Option<Permit>,
}

impl<S, A, Request> Service<Request> for Throttled<S, A>
where
    S: Service<Request, Error: Into<BoxError>>,
    A: Algorithm<Cost = u64>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = ErrInto<S::Future, BoxError>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        // The token comes last. Tokens held while the inner service is busy would all be spent at
        // once when it recovers.
        ready!(self.inner.poll_ready(cx)).map_err(Into::into)?;
        if self.permit.is_none() {
            self.permit = Some(ready!(self.waiting.poll(cx, &self.throttle, 1))?);
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request) -> Self::Future {
        self.permit.take().expect("`poll_ready` must be ready before `call`");
        self.inner.call(request).err_into()
    }
}

impl<S: Clone, A: Algorithm<Cost = u64>> Clone for Throttled<S, A> {
    fn clone(&self) -> Self {
        ThrottleLayer(Arc::clone(&self.throttle)).layer(self.inner.clone())
    }
}

impl<S, A: Algorithm<Cost = u64>> Drop for Throttled<S, A> {
    fn drop(&mut self) {
        if let Some(permit) = self.permit.take() {
            self.throttle.settle(permit, 0);
        }
    }
}
