//! Limits on a `tower` service. Needs feature `tower`.
//!
//! [`ThrottleLayer`] makes a client's calls wait. With feature `http`, `RejectLayer` has a server
//! answer 429 at once.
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

mod deferred;
#[cfg(feature = "http")]
mod reject;
mod throttle;

pub use self::deferred::ResponseFuture;
#[cfg(feature = "http")]
pub use self::reject::{OnRefusal, Refusal, Reject, RejectFuture, RejectLayer};
pub use self::throttle::{ThrottleLayer, Throttled};
