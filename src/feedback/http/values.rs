//! Numbers, spans and dates in headers. Whatever makes no sense is `None`.

use std::time::{Duration, SystemTime};

use ::http::HeaderMap;
use ::http::header::{AGE, AsHeaderName, DATE};

/// A wait that is longer than this, ten years, is a mistake.
const ABSURD: Duration = Duration::from_secs(10 * 365 * 86_400);

/// A reset above this many seconds is a Unix time, and not a span. It is September 2001.
const FIRST_UNIX_TIME: f64 = 1e9;

#[derive(Clone, Copy)]
pub(super) struct Headers<'a>(pub(super) &'a HeaderMap);

impl<'a> Headers<'a> {
    pub(super) fn all(self, name: impl AsHeaderName) -> impl Iterator<Item = &'a str> {
        self.0.get_all(name).into_iter().filter_map(|value| Some(value.to_str().ok()?.trim()))
    }

    pub(super) fn first(self, name: impl AsHeaderName) -> Option<&'a str> {
        self.all(name).next()
    }

    /// How long the response has been in a cache.
    pub(super) fn age(self) -> Duration {
        Duration::from_secs(self.first(AGE).and_then(count).unwrap_or(0))
    }

    /// Reads seconds, a Unix time in seconds or milliseconds, a span such as `6m0s`, or a date.
    pub(super) fn until_reset(self, text: &str) -> Option<Duration> {
        match number(text) {
            Some(span @ ..FIRST_UNIX_TIME) => seconds(span),
            Some(unix) => {
                let unix = if unix < 1e3 * FIRST_UNIX_TIME { unix } else { unix / 1e3 };
                let since_1970 = Duration::try_from_secs_f64(unix).ok()?;
                self.until(SystemTime::UNIX_EPOCH.checked_add(since_1970)?)
            }
            None => match text.parse::<jiff::SignedDuration>() {
                Ok(span) => seconds(span.as_secs_f64()),
                Err(_) => self.until_date(text),
            },
        }
    }

    pub(super) fn until_date(self, text: &str) -> Option<Duration> {
        let rfc_3339 = || {
            let since_1970 = text.parse::<jiff::Timestamp>().ok()?.as_duration();
            SystemTime::UNIX_EPOCH.checked_add(since_1970.try_into().ok()?)
        };
        self.until(httpdate::parse_http_date(text).ok().or_else(rfc_3339)?)
    }

    /// It is measured from the response's own date, since the upstream's clock may differ from ours.
    fn until(self, then: SystemTime) -> Option<Duration> {
        let date = self.first(DATE).and_then(|date| httpdate::parse_http_date(date).ok());
        then.duration_since(date.unwrap_or_else(SystemTime::now)).ok().filter(|&wait| wait < ABSURD)
    }
}

pub(super) fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

pub(super) fn count(text: &str) -> Option<u64> {
    number(text).map(|count| count as u64)
}

pub(super) fn seconds(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok().filter(|&span| span < ABSURD)
}

pub(super) fn millis(text: &str) -> Option<Duration> {
    seconds(number(text)? / 1e3)
}
