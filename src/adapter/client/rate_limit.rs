//! Which limit a request falls under, and what is done with its response.

use std::sync::Arc;
use std::time::Duration;

use ::http::{Extensions, HeaderMap, StatusCode};

use super::charge::{Charge, Estimate};
use crate::algorithm::{Algorithm, Bucket};
use crate::cost::Tokens;
use crate::{ConfigError, Feedback, Keyed, Permit, Throttle};

/// Middleware that waits for its turn before each request, and reports each response.
///
/// So the limiter follows `Retry-After` and the headers that [`Feedback::from_http`] reads, and
/// learns a pace from 429s. After a pause a bucket is also emptied, by a minute's refill at most,
/// so that calls resume at the steady rate and not in a burst.
///
/// A request costs one token of each limit, unless it has an [`Estimate`] or you set another
/// [`cost`](Self::cost). Its response has a [`Charge`], to settle that once the body is read.
///
/// The response goes back to the caller: retrying is theirs. Redirects that the client follows by
/// itself are not charged, since middleware does not see them.
#[derive(Debug)]
pub struct RateLimit<A: Algorithm = Bucket> {
    pub(crate) scope: Scope<A>,
    cost: A::Cost,
    timeout: Option<Duration>,
    max_pause: Duration,
    #[cfg(feature = "ureq")]
    pub(crate) ureq: UreqOptions,
}

#[cfg(feature = "ureq")]
#[derive(Debug, Default)]
pub(crate) struct UreqOptions {
    pub(crate) status_as_error: Option<bool>,
    /// Whether the agent has made a TLS connection with its own settings.
    pub(crate) has_tls_cache: std::sync::atomic::AtomicBool,
}

#[derive(Debug)]
pub(crate) enum Scope<A: Algorithm> {
    All(Arc<Throttle<A>>),
    PerHost(Arc<Keyed<String, A>>),
}

impl<A: Algorithm> RateLimit<A> {
    /// One limit for all requests.
    pub fn new(throttle: impl Into<Arc<Throttle<A>>>) -> Self {
        Self::with_scope(Scope::All(throttle.into()))
    }

    /// One limit for each host. A key is the host in lower case, and its port unless that is the
    /// scheme's own: `example.org`, `localhost:8080`.
    pub fn per_host(hosts: impl Into<Arc<Keyed<String, A>>>) -> Self {
        Self::with_scope(Scope::PerHost(hosts.into()))
    }

    fn with_scope(scope: Scope<A>) -> Self {
        Self {
            scope,
            cost: Tokens::from_fn(|_| 1),
            timeout: None,
            max_pause: Duration::from_secs(3600),
            #[cfg(feature = "ureq")]
            ureq: UreqOptions::default(),
        }
    }

    /// What a request costs that has no [`Estimate`]. The default is one token of each limit.
    #[must_use]
    pub fn cost(mut self, cost: A::Cost) -> Self {
        self.cost = cost;
        self
    }

    /// Fails a request that has waited this long for its token. By default it waits as long as it
    /// takes, or until the request's own timeout.
    #[must_use]
    pub fn timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.timeout = timeout.into();
        self
    }

    /// Cuts any longer wait that the upstream asks for to this. The default is one hour.
    #[must_use]
    pub fn max_pause(mut self, max_pause: Duration) -> Self {
        self.max_pause = max_pause;
        self
    }

    /// The key of a URL's host, or nothing if all hosts share one limit.
    pub(crate) fn key(&self, scheme: &str, host: Option<&str>, port: Option<u16>) -> String {
        let (Scope::PerHost(_), Some(host)) = (&self.scope, host) else { return String::new() };
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        match (scheme, port) {
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => host,
            (_, Some(port)) => format!("{host}:{port}"),
        }
    }

    pub(crate) fn cost_of(&self, request: &Extensions) -> Result<A::Cost, ConfigError> {
        request.get::<Estimate>().map_or(Ok(self.cost), Estimate::cost)
    }

    /// How long a request may wait that has this timeout of its own.
    pub(crate) fn patience(&self, own: Option<Duration>) -> Option<Duration> {
        self.timeout.into_iter().chain(own).min()
    }

    /// Reports a response to the host that was `asked`. A pause also holds for the one that
    /// `answered`, which a redirect may have changed. Gives what settles the permit later.
    pub(crate) fn report(
        &self,
        permit: Permit<A::Cost>,
        status: StatusCode,
        headers: &HeaderMap,
        asked: String,
        answered: impl FnOnce() -> String,
    ) -> Charge<A::Cost> {
        let mut feedback = Feedback::from_http(status, headers).max_pause(self.max_pause);
        feedback.drains = true;
        let (grant, issuer) = (permit.grant, permit.issuer);
        if feedback.is_throttled {
            // The upstream did no work for it, so it counts only as a request.
            feedback = feedback.cost(grant.cost.least(Tokens::from_fn(|_| 1)));
        }
        let unsettled = feedback.cost.is_none().then(|| issuer.permit(grant));
        match &self.scope {
            Scope::All(throttle) => {
                throttle.report(permit, feedback);
                let throttle = Arc::clone(throttle);
                Charge::new(unsettled.map(|permit| move |actual| throttle.settle(permit, actual)))
            }
            Scope::PerHost(hosts) => {
                hosts.report(&asked, permit, feedback);
                if let Some(other) =
                    feedback.pause().map(|_| answered()).filter(|host| *host != asked)
                {
                    (feedback.is_throttled, feedback.cost) = (false, None);
                    hosts.report(&other, issuer.permit(grant), feedback);
                }
                let hosts = Arc::clone(hosts);
                Charge::new(
                    unsettled.map(|permit| move |actual| hosts.settle(&asked, permit, actual)),
                )
            }
        }
    }
}
