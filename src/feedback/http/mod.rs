//! The ways in which HTTP upstreams state their limits.

use std::time::{Duration, SystemTime};

use ::http::header::{DATE, RETRY_AFTER};
use ::http::{HeaderMap, StatusCode};
use sfv::{ListEntry, Parser};

use super::answer::Feedback;
use super::quota::{Quota, Refill};
use crate::Cost;

/// One upstream's headers for one remaining count.
struct Dialect {
    name: &'static str,
    remaining: &'static str,
    /// The first of these that is present says when the count is reset.
    reset: &'static [&'static str],
    /// If the count refills all along and is *full* at the reset, the header that gives its size.
    size: Option<&'static str>,
}

macro_rules! dialects {
    ($($name:literal, $remaining:literal, $reset:expr, $size:expr;)+) => {
        &[$(Dialect { name: $name, remaining: $remaining, reset: &$reset, size: $size }),+]
    };
}

const DIALECTS: &[Dialect] = dialects! {
    // GitHub, Discord, Reddit and Envoy.
    "default", "x-ratelimit-remaining", ["x-ratelimit-reset-after", "x-ratelimit-reset"], None;
    // GitLab, and early IETF drafts.
    "default", "ratelimit-remaining", ["ratelimit-reset"], None;
    // The current IETF draft and Cloudflare. The value is a list, with the resets inside it.
    "default", "ratelimit", [], None;
    // Shopify. The value is what is used, and the size: "32/40".
    "default", "x-shopify-shop-api-call-limit", [], None;
    // OpenAI and Azure.
    "requests", "x-ratelimit-remaining-requests", ["x-ratelimit-reset-requests"], Some("x-ratelimit-limit-requests");
    "tokens", "x-ratelimit-remaining-tokens", ["x-ratelimit-reset-tokens"], Some("x-ratelimit-limit-tokens");
    // Anthropic.
    "requests", "anthropic-ratelimit-requests-remaining", ["anthropic-ratelimit-requests-reset"], Some("anthropic-ratelimit-requests-limit");
    "tokens", "anthropic-ratelimit-tokens-remaining", ["anthropic-ratelimit-tokens-reset"], Some("anthropic-ratelimit-tokens-limit");
    "input-tokens", "anthropic-ratelimit-input-tokens-remaining", ["anthropic-ratelimit-input-tokens-reset"], Some("anthropic-ratelimit-input-tokens-limit");
    "output-tokens", "anthropic-ratelimit-output-tokens-remaining", ["anthropic-ratelimit-output-tokens-reset"], Some("anthropic-ratelimit-output-tokens-limit");
};

/// Waits in milliseconds, from OpenAI and Azure, and from AWS. They are finer than `Retry-After`.
const RETRY_AFTER_MILLIS: [&str; 2] = ["retry-after-ms", "x-amz-retry-after"];

/// How long a count holds that comes with no reset.
const UNSTATED_RESET: Duration = Duration::from_secs(1);

/// A wait that is longer than this, ten years, is a mistake.
const ABSURD: Duration = Duration::from_secs(10 * 365 * 86_400);

/// A reset above this many seconds is a Unix time, and not a span. It is September 2001.
const FIRST_UNIX_TIME: f64 = 1e9;

impl<C: Cost> Feedback<C> {
    /// Reads a response's status and its rate limit headers. Needs feature `http`.
    ///
    /// A 429 is [`throttled`](Self::throttled). With a 429, 403 or 503, `Retry-After` or its twins
    /// in milliseconds give a pause. Otherwise the remaining counts of OpenAI, Azure, Anthropic,
    /// GitHub, GitLab, Discord, Reddit, Envoy, Shopify and the IETF draft are read. A value that is
    /// negative, absurd or already past is ignored.
    ///
    /// ```
    /// use http::{HeaderMap, StatusCode};
    /// use penstock::{Feedback, TokenBucket};
    ///
    /// let mut headers = HeaderMap::new();
    /// headers.insert("x-ratelimit-remaining", "3".parse()?);
    /// headers.insert("x-ratelimit-reset", "60".parse()?);
    ///
    /// let bucket = TokenBucket::new(100, "100/s")?;
    /// bucket.report(bucket.acquire(1, None)?, Feedback::from_http(StatusCode::OK, &headers));
    /// assert_eq!(bucket.available(), 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_http(status: StatusCode, headers: &HeaderMap) -> Self {
        let (mut feedback, headers) = (Self::accepted(), Headers(headers));
        feedback.is_throttled = status == StatusCode::TOO_MANY_REQUESTS;
        if matches!(status.as_u16(), 403 | 429 | 503) {
            feedback.retry_after = headers.retry_after();
        }
        if feedback.retry_after.is_none_or(|span| span.is_zero()) {
            headers.counts().for_each(|quota| feedback.add(quota));
        }
        feedback
    }
}

#[derive(Clone, Copy)]
struct Headers<'a>(&'a HeaderMap);

impl<'a> Headers<'a> {
    fn all(self, name: &'static str) -> impl Iterator<Item = &'a str> {
        self.0.get_all(name).iter().filter_map(|value| Some(value.to_str().ok()?.trim()))
    }

    fn retry_after(self) -> Option<Duration> {
        let millis = RETRY_AFTER_MILLIS.into_iter().flat_map(|name| self.all(name));
        let seconds = || {
            let values = self.0.get_all(RETRY_AFTER).iter().filter_map(|value| value.to_str().ok());
            let wait = |text: &str| number(text).map_or_else(|| self.until_date(text), span);
            values.filter_map(|text| wait(text.trim())).max()
        };
        millis.filter_map(|text| span(number(text)? / 1e3)).max().or_else(seconds)
    }

    fn counts(self) -> impl Iterator<Item = Quota> {
        DIALECTS.iter().flat_map(move |dialect| {
            self.all(dialect.remaining).flat_map(move |text| self.quotas(dialect, text))
        })
    }

    fn quotas(self, dialect: &Dialect, text: &str) -> Vec<Quota> {
        let size = |name| self.all(name).find_map(count);
        let refill = dialect.size.map_or(Refill::AtReset, |name| Refill::Steadily(size(name)));
        let used_of_size = || {
            let (used, size) = text.split_once('/')?;
            Some(count(size.trim())?.saturating_sub(count(used.trim())?))
        };
        let Some(remaining) = count(text).or_else(used_of_size) else { return structured(text) };
        let stated = dialect.reset.iter().find_map(|name| self.all(name).next());
        let reset = stated.map_or(Some(UNSTATED_RESET), |text| self.reset(text));
        reset
            .map(|reset| Quota::named(dialect.name, remaining, reset.into(), refill))
            .into_iter()
            .collect()
    }

    /// Reads seconds, a Unix time in seconds or milliseconds, a span such as `6m0s`, or a date.
    fn reset(self, text: &str) -> Option<Duration> {
        match number(text) {
            Some(seconds @ ..FIRST_UNIX_TIME) => span(seconds),
            Some(unix) => {
                let seconds = if unix < 1e3 * FIRST_UNIX_TIME { unix } else { unix / 1e3 };
                self.until(
                    SystemTime::UNIX_EPOCH
                        .checked_add(Duration::try_from_secs_f64(seconds).ok()?)?,
                )
            }
            None => match text.parse::<jiff::SignedDuration>() {
                Ok(duration) => span(duration.as_secs_f64()),
                Err(_) => self.until_date(text),
            },
        }
    }

    fn until_date(self, text: &str) -> Option<Duration> {
        let rfc_3339 = || {
            let since_1970 = text.parse::<jiff::Timestamp>().ok()?.as_duration();
            SystemTime::UNIX_EPOCH.checked_add(since_1970.try_into().ok()?)
        };
        self.until(httpdate::parse_http_date(text).ok().or_else(rfc_3339)?)
    }

    /// It is measured from the response's own date, since the upstream's clock may differ from ours.
    fn until(self, then: SystemTime) -> Option<Duration> {
        let date =
            self.0.get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        then.duration_since(date.unwrap_or_else(SystemTime::now)).ok().filter(|&wait| wait < ABSURD)
    }
}

/// Reads the IETF's list, such as `"burst";r=50;t=30, "daily";r=900`.
fn structured(text: &str) -> Vec<Quota> {
    let quota = |entry: ListEntry| {
        let ListEntry::Item(item) = entry else { return None };
        let parameter =
            |name: &str| item.params.get(name).map(|value| value.as_integer().map(i64::from));
        let remaining = u64::try_from(parameter("r")??).ok()?;
        let reset = parameter("t").map_or(Some(UNSTATED_RESET), |seconds| span(seconds? as f64))?;
        let name = item.bare_item.as_string().map_or("default", |name| name.as_str());
        Some(Quota::named(name, remaining, reset.into(), Refill::AtReset))
    };
    Parser::new(text).parse::<sfv::List>().into_iter().flatten().filter_map(quota).collect()
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

fn count(text: &str) -> Option<u64> {
    number(text).map(|count| count as u64)
}

fn span(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok().filter(|&span| span < ABSURD)
}
