//! What the two HTTP middlewares share: which limit a request falls under, and `Retry-After`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ::http::header::{DATE, RETRY_AFTER};
use ::http::{HeaderMap, StatusCode};

use crate::algorithm::{Algorithm, Bucket};
use crate::{Keyed, Throttle};

/// Middleware that waits for one token before each request, and follows `Retry-After`.
///
/// When a 429, 503 or 403 carries that header, every caller of the host pauses for as long as it
/// says, up to [`max_pause`](Self::max_pause). A bucket is also emptied, so that calls resume at
/// the steady rate and not in a burst; a window keeps its count. The value is whole seconds or a
/// date, which is measured from the response's own `Date`. Anything else is ignored.
///
/// The response goes back to the caller: retrying is theirs. Redirects that the client follows by
/// itself are not charged, since middleware does not see them.
#[derive(Debug)]
pub struct RateLimit<A: Algorithm<Cost = u64> = Bucket> {
    pub(super) scope: Scope<A>,
    pub(super) timeout: Option<Duration>,
    max_pause: Duration,
    #[cfg(feature = "ureq")]
    pub(super) status_as_error: bool,
}

#[derive(Debug)]
pub(super) enum Scope<A: Algorithm> {
    All(Arc<Throttle<A>>),
    PerHost(Arc<Keyed<String, A>>),
}

impl<A: Algorithm<Cost = u64>> RateLimit<A> {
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
            timeout: None,
            max_pause: Duration::from_secs(3600),
            #[cfg(feature = "ureq")]
            status_as_error: true,
        }
    }

    /// Fails a request that has waited this long for its token. By default it waits as long as it
    /// takes.
    #[must_use]
    pub fn timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.timeout = timeout.into();
        self
    }

    /// Cuts a longer `Retry-After` to this. The default is one hour.
    #[must_use]
    pub fn max_pause(mut self, max_pause: Duration) -> Self {
        self.max_pause = max_pause;
        self
    }

    /// The key of a URL's host, or nothing if all hosts share one limit.
    pub(super) fn key(&self, scheme: &str, host: Option<&str>, port: Option<u16>) -> String {
        let (Scope::PerHost(_), Some(host)) = (&self.scope, host) else { return String::new() };
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        match (scheme, port) {
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => host,
            (_, Some(port)) => format!("{host}:{port}"),
        }
    }

    /// Backs off if the response says so: from the host that was `asked`, and from the one that
    /// answered, which a redirect may have changed.
    pub(super) fn follow(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        asked: &str,
        answered: impl FnOnce() -> String,
    ) {
        let Some(pause) = retry_after(status, headers) else { return };
        let pause = pause.min(self.max_pause);
        // A window that was emptied would stay shut to its end, however short the pause.
        let remaining = if A::REFILLS_STEADILY { 0 } else { u64::MAX };
        match &self.scope {
            Scope::All(throttle) => {
                throttle.pause_for(pause);
                throttle.lower_to(remaining);
            }
            Scope::PerHost(hosts) => {
                for host in [asked, &answered()] {
                    hosts.pause_for(host, pause);
                    hosts.lower_to(host, remaining);
                }
            }
        }
    }
}

/// The longest pause that the response asks for. With other statuses the header is no back-off.
fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    if !matches!(status.as_u16(), 403 | 429 | 503) {
        return None;
    }
    let pause = |text: &str| {
        if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Some(text.parse().map_or(Duration::MAX, Duration::from_secs));
        }
        let date =
            headers.get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        let then = httpdate::parse_http_date(text).ok()?;
        Some(then.duration_since(date.unwrap_or_else(SystemTime::now)).unwrap_or_default())
    };
    headers.get_all(RETRY_AFTER).iter().filter_map(|value| pause(value.to_str().ok()?.trim())).max()
}
