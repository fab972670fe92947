//! Middleware for `reqwest`, through `reqwest-middleware`. Needs feature `reqwest`.
//!
//! An [`AcquireError`](crate::AcquireError) comes as `reqwest_middleware::Error::Middleware`. Add
//! it after any middleware that retries, so that each try waits for its token.
//!
//! A timeout that passes in line comes so too, and `is_timeout()` is false for it, since only reqwest
//! can make its own errors. To tell it, downcast to
//! [`AcquireError::TimedOut`](crate::AcquireError::TimedOut).
//!
//! ```
//! use penstock::TokenBucket;
//! use penstock::reqwest::RateLimit;
//! use reqwest_middleware::{ClientBuilder, reqwest::Client};
//!
//! let limit = RateLimit::new(TokenBucket::new(10, "5/s")?);
//! let client = ClientBuilder::new(Client::new()).with(limit).build();
//! # Ok::<(), penstock::ConfigError>(())
//! ```

use std::time::Instant;

use ::http::request::Parts;
use ::http::{Extensions, Uri};
use reqwest_middleware::reqwest::{Request, Response};
use reqwest_middleware::{Error, Middleware, Next};

pub use super::client::{Charge, Estimate};
use super::client::{Gate, options};
use crate::algorithm::{Algorithm, Bucket};

/// The host that reqwest gives a response which middleware further in made up, as a mock does.
const MADE_UP: &str = "no.url.provided.local";

/// Middleware that waits for its turn before each request, and reports each response.
///
/// So the limiter follows `Retry-After` and the headers that
/// [`Feedback::from_http`](crate::Feedback::from_http) reads, and learns a pace from 429s. After a
/// pause a bucket is also emptied, by a minute's refill at most, so that calls resume at the steady
/// rate and not in a burst.
///
/// A request costs one token of each limit, unless it has an [`Estimate`] or you set another
/// [`cost`](Self::cost). Its response has a [`Charge`], to settle that once the body is read.
/// A request that has a [`Priority`](crate::Priority) as an extension waits at that priority.
///
/// The response goes back to the caller: retrying is theirs. Redirects that the client follows by
/// itself are not charged, since middleware does not see them.
///
/// ```
/// use http::request::Parts;
/// use penstock::Keyed;
/// use penstock::algorithm::Bucket;
/// use penstock::reqwest::RateLimit;
///
/// let tokens = Keyed::from(Bucket::new(10, "5/s")?);
/// let token_of = |request: &Parts| request.headers.get("authorization").cloned();
/// let limit = RateLimit::per_key(tokens, token_of);
/// # Ok::<(), penstock::ConfigError>(())
/// ```
#[derive(Debug)]
pub struct RateLimit<A: Algorithm = Bucket> {
    gate: Gate<A::Cost>,
}

options!(RateLimit);

impl<A: Algorithm> RateLimit<A> {
    fn with_gate(gate: Gate<A::Cost>) -> Self {
        Self { gate }
    }
}

#[async_trait::async_trait]
impl<A: Algorithm> Middleware for RateLimit<A> {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let call = self.gate.call(extensions, || parts(&request, extensions));
        let call = call.map_err(Error::middleware)?;

        let own_timeout = request.timeout().map(|&timeout| (timeout, Instant::now()));
        let patience = self.gate.patience(request.timeout().copied());
        let turn = call.limit.wait_async(call.cost, call.priority, patience);
        let permit = turn.await.map_err(Error::middleware)?;
        let flight = self.gate.start(permit);
        *request.timeout_mut() =
            own_timeout.map(|(timeout, start)| timeout.saturating_sub(start.elapsed()));

        let mut response = next.run(request, extensions).await?;
        let status = response.status();
        let charge = self.gate.report(call, flight, status, response.headers(), || uri(&response));
        charge.attach(response.extensions_mut());
        Ok(response)
    }
}

fn parts(request: &Request, extensions: &Extensions) -> Parts {
    let (mut parts, ()) = ::http::Request::new(()).into_parts();
    parts.method = request.method().clone();
    // reqwest itself refuses a URL that is no URI, and says why.
    parts.uri = request.url().as_str().parse().unwrap_or_default();
    parts.version = request.version();
    parts.headers = request.headers().clone();
    parts.extensions = extensions.clone();
    parts
}

fn uri(response: &Response) -> Option<Uri> {
    response.url().as_str().parse().ok().filter(|uri: &Uri| uri.host() != Some(MADE_UP))
}
