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

use ::http::Extensions;
use reqwest_middleware::reqwest::{Request, Response, Url};
use reqwest_middleware::{Error, Middleware, Next};

pub use super::http::RateLimit;
use super::http::Scope;
use crate::algorithm::Algorithm;

#[async_trait::async_trait]
impl<A: Algorithm<Cost = u64>> Middleware for RateLimit<A> {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let key = |url: &Url| self.key(url.scheme(), url.host_str(), url.port());
        let host = key(request.url());
        let permit = match &self.scope {
            Scope::All(throttle) => throttle.acquire_async(1, self.timeout).await,
            Scope::PerHost(hosts) => hosts.acquire_async(&host, 1, self.timeout).await,
        };
        permit.map_err(Error::middleware)?;

        let response = next.run(request, extensions).await?;
        self.follow(response.status(), response.headers(), &host, || key(response.url()));
        Ok(response)
    }
}
