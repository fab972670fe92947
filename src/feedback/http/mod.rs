//! The ways in which HTTP upstreams state their limits.

mod counts;
mod values;

use std::time::Duration;

use ::http::{HeaderMap, StatusCode};

use self::values::{Headers, millis, number, seconds};
use super::answer::Feedback;
use super::quota::Quota;
use crate::Cost;

/// With these, `Retry-After` is about the caller. With a 202 or a 301 it is about one resource.
const REFUSALS: [u16; 5] = [403, 413, 429, 503, 529];

/// Waits in milliseconds, from OpenAI, Azure and AWS. They are finer than `Retry-After`.
const RETRY_AFTER_MILLIS: [&str; 3] =
    ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"];

impl<C: Cost> Feedback<C> {
    /// Reads a response's status and its rate limit headers. Needs feature `http`.
    ///
    /// A 429 is [`throttled`](Self::throttled). With a 403, 413, 429, 503 or 529, `Retry-After` or
    /// its twins in milliseconds give a pause.
    ///
    /// Otherwise the remaining counts are read: the IETF's `RateLimit`, Shopify's call limit, and
    /// each header with `ratelimit` or `rate-limit` and then `remaining` in its name. Its reset is in
    /// the header that has `reset` in that place, and the rest of the name is the count's own, for
    /// [`counts`](crate::ThrottleBuilder::counts).
    ///
    /// A count from a cache is ignored, and so is a value that is negative, absurd or already past.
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
        let headers = Headers(headers);
        let mut feedback = Self::accepted();
        feedback.is_throttled = status == StatusCode::TOO_MANY_REQUESTS;
        if REFUSALS.contains(&status.as_u16()) {
            feedback.retry_after = retry_after(headers);
        }
        if feedback.retry_after.is_some_and(|wait| !wait.is_zero()) {
            return feedback;
        }

        let mut counts = counts::read(headers);
        if counts.is_empty() || !headers.age().is_zero() {
            return feedback;
        }
        if feedback.is_throttled && counts.iter().all(|count| count.remaining.is_none()) {
            // One of them is spent. Any but the first to reset might hold calls back for nothing.
            counts.sort_by_key(|count| count.reset);
            counts[0].remaining = Some(0);
        }
        for count in counts {
            if let Some(remaining) = count.remaining {
                feedback.add(Quota::named(
                    &count.name,
                    remaining,
                    count.reset.into(),
                    count.refill,
                ));
            }
        }
        feedback
    }
}

/// What is left of the wait, since a response may have lain in a cache.
fn retry_after(headers: Headers) -> Option<Duration> {
    let fine = RETRY_AFTER_MILLIS.into_iter().flat_map(|name| headers.all(name)).filter_map(millis);
    let standard = headers.all("retry-after").filter_map(|text| match number(text) {
        Some(number) => seconds(number),
        None => headers.until_date(text),
    });
    fine.max().or_else(|| standard.max())?.checked_sub(headers.age())
}
