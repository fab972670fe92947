//! Middleware for `ureq`. Needs feature `ureq`.
//!
//! An [`AcquireError`](crate::AcquireError) comes as `ureq::Error::Other`. If the wait
//! outlasts the request's own timeout, the error is ureq's `Timeout`.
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

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ::http::{HeaderMap, Request, Response, StatusCode, Uri};
use ::ureq::middleware::{Middleware, MiddlewareNext};
use ::ureq::{Body, Error, RequestExt, ResponseExt, SendBody};

use self::settings::Settings;
use super::client::Scope;
pub use super::client::{Charge, Estimate, RateLimit};
use crate::AcquireError;
use crate::algorithm::Algorithm;

/// A wait shorter than this is not taken off the request's timeout.
const NO_WAIT: Duration = Duration::from_millis(1);

impl<A: Algorithm> RateLimit<A> {
    /// Whether a 4xx or 5xx becomes `Error::StatusCode`. By default the agent or the request says.
    #[must_use]
    pub fn http_status_as_error(mut self, status_as_error: bool) -> Self {
        self.ureq.status_as_error = Some(status_as_error);
        self
    }

    fn key_of_uri(&self, uri: &Uri) -> String {
        self.key(uri.scheme_str().unwrap_or_default(), uri.host(), uri.port_u16())
    }
}

impl<A: Algorithm> Middleware for RateLimit<A> {
    fn handle(
        &self,
        mut request: Request<SendBody>,
        next: MiddlewareNext,
    ) -> Result<Response<Body>, Error> {
        let (start, host, settings) =
            (Instant::now(), self.key_of_uri(request.uri()), Settings::of(&request)?);
        let cost =
            self.cost_of(request.extensions()).map_err(|error| Error::Other(error.into()))?;
        let patience = self.patience(settings.timeout.map(|(timeout, _)| timeout));
        let permit = match &self.scope {
            Scope::All(throttle) => throttle.acquire(cost, patience),
            Scope::PerHost(hosts) => hosts.acquire(&host, cost, patience),
        };
        let permit = permit.map_err(|error| match (error, settings.timeout) {
            (AcquireError::TimedOut, Some((timeout, kind))) if patience == Some(timeout) => {
                Error::Timeout(kind)
            }
            _ => Error::Other(error.into()),
        })?;

        // ureq drops the headers when it turns a status into an error, so we ask for the response
        // and make that error ourselves. But a request with settings of its own never fills the
        // agent's TLS cache, so the first one over TLS keeps the agent's.
        let is_tls = request.uri().scheme_str() == Some("https");
        let fills_tls_cache = is_tls
            && self.ureq.status_as_error != Some(false)
            && !self.ureq.has_tls_cache.swap(true, Relaxed);
        let time_left = settings.timeout.filter(|_| start.elapsed() > NO_WAIT);
        if !fills_tls_cache && (settings.status_as_error || time_left.is_some()) {
            let mut config = request
                .middleware_config()
                .ok_or_else(settings::missing)?
                .http_status_as_error(false);
            if let Some((timeout, _)) = time_left {
                config = config.timeout_global(Some(timeout.saturating_sub(start.elapsed())));
            }
            request = config.build();
        }

        let mut response = match next.handle(request) {
            Ok(response) => response,
            Err(error) => {
                if let Error::StatusCode(status) = error {
                    let status = StatusCode::from_u16(status).unwrap_or_default();
                    self.report(permit, status, &HeaderMap::new(), host, String::new);
                } else if fills_tls_cache {
                    self.ureq.has_tls_cache.store(false, Relaxed);
                }
                return Err(error);
            }
        };
        let status = response.status();
        let charge = self.report(permit, status, response.headers(), host, || {
            self.key_of_uri(response.get_uri())
        });
        charge.attach(response.extensions_mut());
        let is_error = status.is_client_error() || status.is_server_error();
        if is_error && self.ureq.status_as_error.unwrap_or(settings.status_as_error) {
            return Err(Error::StatusCode(status.as_u16()));
        }
        Ok(response)
    }
}
