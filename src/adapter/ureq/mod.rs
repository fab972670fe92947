//! Middleware for `ureq`. Needs feature `ureq`.
//!
//! An [`AcquireError`](crate::AcquireError) comes as `ureq::Error::Other`. If the wait
//! outlasts the request's global timeout, the error is ureq's `Timeout`.
//!
//! ```
//! use penstock::Keyed;
//! use penstock::algorithm::Bucket;
//! use penstock::ureq::RateLimit;
//!
//! let limit = RateLimit::per_host(Keyed::from(Bucket::new(10, "5/s")?));
//! let agent = ureq::Agent::config_builder().middleware(limit).build().new_agent();
//! # Ok::<(), penstock::ConfigError>(())
//! ```

mod settings;

use std::time::{Duration, Instant};

use ::http::{HeaderMap, Request, Response, StatusCode, Uri};
use ::ureq::middleware::{Middleware, MiddlewareNext};
use ::ureq::{Body, Error, RequestExt, ResponseExt, SendBody, Timeout};

use self::settings::Settings;
pub use super::client::{Charge, Estimate};
use super::client::{Gate, options};
use crate::AcquireError;
use crate::algorithm::{Algorithm, Bucket};

/// A wait shorter than this is not taken off the request's timeout.
const NO_WAIT: Duration = Duration::from_millis(1);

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
/// use penstock::ureq::RateLimit;
///
/// let tokens = Keyed::from(Bucket::new(10, "5/s")?);
/// let token_of = |request: &Parts| request.headers.get("authorization").cloned();
/// let limit = RateLimit::per_key(tokens, token_of);
/// # Ok::<(), penstock::ConfigError>(())
/// ```
#[derive(Debug)]
pub struct RateLimit<A: Algorithm = Bucket> {
    gate: Gate<A::Cost>,
    status_as_error: Option<bool>,
}

options!(RateLimit);

impl<A: Algorithm> RateLimit<A> {
    fn with_gate(gate: Gate<A::Cost>) -> Self {
        Self { gate, status_as_error: None }
    }

    /// Whether a 4xx or 5xx becomes `Error::StatusCode`. By default the agent or the request says.
    ///
    /// ureq drops the headers when it makes that error, so the middleware turns it off for each
    /// request and makes the error itself. For such requests ureq sets up TLS afresh with each new
    /// connection. To avoid that, give the agent `false` and the middleware `true`.
    #[must_use]
    pub fn http_status_as_error(mut self, status_as_error: bool) -> Self {
        self.status_as_error = Some(status_as_error);
        self
    }
}

impl<A: Algorithm> Middleware for RateLimit<A> {
    fn handle(
        &self,
        request: Request<SendBody>,
        next: MiddlewareNext,
    ) -> Result<Response<Body>, Error> {
        let settings = Settings::of(&request)?;
        let (parts, body) = request.into_parts();
        let call = self.gate.call(&parts.extensions, || parts.clone());
        let call = call.map_err(|error| Error::Other(error.into()))?;

        let start = Instant::now();
        let patience = self.gate.patience(settings.global_timeout);
        let outcome = call.limit.wait(call.cost, call.priority, patience);
        let permit = outcome.map_err(|error| match error {
            AcquireError::TimedOut if patience == settings.global_timeout => {
                Error::Timeout(Timeout::Global)
            }
            error => Error::Other(error.into()),
        })?;
        let flight = self.gate.start(permit);

        let request = configure(Request::from_parts(parts, body), settings, start.elapsed())?;
        let mut response = match next.handle(request) {
            Ok(response) => response,
            // Middleware further in may make this error too.
            Err(Error::StatusCode(code)) => {
                let status = StatusCode::from_u16(code).unwrap_or_default();
                self.gate.report(call, flight, status, &HeaderMap::new(), || None);
                return Err(Error::StatusCode(code));
            }
            Err(error) => return Err(error),
        };
        let status = response.status();
        if response.extensions().is_empty() {
            response.extensions_mut().insert(MadeUp);
        }
        let charge = self.gate.report(call, flight, status, response.headers(), || uri(&response));
        charge.attach(response.extensions_mut());

        let is_error = status.is_client_error() || status.is_server_error();
        if is_error && self.status_as_error.unwrap_or(settings.status_as_error) {
            return Err(Error::StatusCode(status.as_u16()));
        }
        Ok(response)
    }
}

/// Asks for the response whatever its status, and takes the wait off the global timeout, which ureq
/// starts only after the middleware.
fn configure(
    request: Request<SendBody>,
    settings: Settings,
    waited: Duration,
) -> Result<Request<SendBody>, Error> {
    let has_lost_time = settings.global_timeout.is_some() && waited > NO_WAIT;
    if !settings.status_as_error && !has_lost_time {
        // Only a request that keeps the agent's settings fills its TLS cache.
        return Ok(request);
    }
    let time_left = settings.global_timeout.map(|timeout| timeout.saturating_sub(waited));
    let config = request.middleware_config().ok_or_else(settings::missing)?;
    Ok(config.http_status_as_error(false).timeout_global(time_left).build())
}

/// Marks a response that middleware further in made up, as a mock does. Those from ureq have their
/// URI as an extension, and `get_uri` panics without it.
#[derive(Clone)]
struct MadeUp;

fn uri(response: &Response<Body>) -> Option<Uri> {
    response.extensions().get::<MadeUp>().is_none().then(|| response.get_uri().clone())
}
