//! Middleware for `ureq`. Needs feature `ureq`.
//!
//! An [`AcquireError`](crate::AcquireError) comes as `ureq::Error::Other`.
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

use ::http::{Request, Response, Uri};
use ::ureq::middleware::{Middleware, MiddlewareNext};
use ::ureq::{Body, Error, RequestExt, ResponseExt, SendBody};

pub use super::http::RateLimit;
use super::http::Scope;
use crate::algorithm::Algorithm;

impl<A: Algorithm<Cost = u64>> RateLimit<A> {
    /// Whether `ureq` turns a 4xx or 5xx into `Error::StatusCode`, as it does by default.
    ///
    /// Set it here, not on the agent or the request. `ureq` drops the headers when it makes that
    /// error, so this middleware has to make it instead, and it cannot read their setting.
    #[must_use]
    pub fn http_status_as_error(mut self, status_as_error: bool) -> Self {
        self.status_as_error = status_as_error;
        self
    }

    fn key_of_uri(&self, uri: &Uri) -> String {
        self.key(uri.scheme_str().unwrap_or_default(), uri.host(), uri.port_u16())
    }
}

impl<A: Algorithm<Cost = u64>> Middleware for RateLimit<A> {
    fn handle(
        &self,
        request: Request<SendBody>,
        next: MiddlewareNext,
    ) -> Result<Response<Body>, Error> {
        let host = self.key_of_uri(request.uri());
        let permit = match &self.scope {
            Scope::All(throttle) => throttle.acquire(1, self.timeout),
            Scope::PerHost(hosts) => hosts.acquire(&host, 1, self.timeout),
        };
        permit.map_err(|error| Error::Other(error.into()))?;

        let config = request.middleware_config().ok_or_else(|| {
            Error::Other("an earlier middleware dropped the request's extensions".into())
        })?;
        let response = next.handle(config.http_status_as_error(false).build())?;
        let status = response.status();
        self.follow(status, response.headers(), &host, || self.key_of_uri(response.get_uri()));
        if self.status_as_error && (status.is_client_error() || status.is_server_error()) {
            return Err(Error::StatusCode(status.as_u16()));
        }
        Ok(response)
    }
}
