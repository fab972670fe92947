//! How a request that is over the limit is answered.

use ::http::header::RETRY_AFTER;
use ::http::{HeaderName, HeaderValue, Response, StatusCode};

use crate::AcquireError;

/// Marks a response as one of ours, so that the layers outside give their tokens back.
#[derive(Clone, Copy)]
pub(super) struct Rejected;

pub(super) fn rejection<Out: Default>(error: &AcquireError) -> Response<Out> {
    /// The largest whole number that a structured field can hold.
    const MAX_SECONDS: u64 = 999_999_999_999_999;
    let mut response = Response::new(Out::default());
    response.extensions_mut().insert(Rejected);
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    if let Some(wait) = error.retry_after() {
        let seconds =
            wait.as_secs().saturating_add((wait.subsec_nanos() > 0).into()).clamp(1, MAX_SECONDS);
        let seconds = HeaderValue::from(seconds);
        let field = HeaderValue::try_from([br#""default";r=0;t="#, seconds.as_bytes()].concat());
        *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
        let headers = response.headers_mut();
        headers.insert(RETRY_AFTER, seconds);
        headers.insert(
            const { HeaderName::from_static("ratelimit") },
            field.expect("it is plain ASCII"),
        );
    }
    response
}
