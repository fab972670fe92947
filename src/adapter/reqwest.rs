//! Middleware for `reqwest`, through `reqwest-middleware`. Needs feature `reqwest`.
//!
//! An [`AcquireError`](crate::AcquireError) comes as `reqwest_middleware::Error::Middleware`. Add
//! it after any middleware that retries, so that each try waits for its token.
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

use ::http::Extensions;
use reqwest_middleware::reqwest::{Request, Response, Url};
use reqwest_middleware::{Error, Middleware, Next};

use super::client::Scope;
pub use super::client::{Charge, Estimate, RateLimit};
use crate::algorithm::Algorithm;

#[async_trait::async_trait]
impl<A: Algorithm> Middleware for RateLimit<A> {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let key = |url: &Url| self.key(url.scheme(), url.host_str(), url.port());
        let host = key(request.url());
        let cost = self.cost_of(extensions).map_err(Error::middleware)?;
        let own_timeout = request.timeout().map(|&timeout| (timeout, Instant::now()));
        let patience = self.patience(request.timeout().copied());
        let permit = match &self.scope {
            Scope::All(throttle) => throttle.acquire_async(cost, patience).renewing().await,
            Scope::PerHost(hosts) => hosts.acquire_async(&host, cost, patience).renewing().await,
        };
        let permit = permit.map_err(Error::middleware)?;
        *request.timeout_mut() =
            own_timeout.map(|(timeout, start)| timeout.saturating_sub(start.elapsed()));

        let mut response = next.run(request, extensions).await?;
        let charge = self
            .report(permit, response.status(), response.headers(), host, || key(response.url()));
        charge.attach(response.extensions_mut());
        Ok(response)
    }
}
