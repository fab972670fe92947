//! How a request that is over the limit is answered.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use ::http::header::RETRY_AFTER;
use ::http::request::Parts;
use ::http::{Response, StatusCode};

use super::headers::{self, Quota};
use super::signal;
use super::target::Target;
use crate::algorithm::Algorithm;
use crate::{AcquireError, Cost, Status};

/// Why a request is about to be refused, for [`on_refusal`](super::RejectLayer::on_refusal).
///
/// `C` is the limiter's [`Cost`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Refusal<C: Cost = u64> {
    /// What the limiter said.
    pub error: AcquireError,
    /// The limit's status. There is one with [`Unavailable`](AcquireError::Unavailable).
    pub status: Option<Status<C>>,
}

impl<C: Cost> Refusal<C> {
    /// What the layer would answer, with an empty body.
    ///
    /// | Error | Status | Headers |
    /// | --- | --- | --- |
    /// | `Unavailable` | 429 | `Retry-After`, rounded up, and `RateLimit` |
    /// | `ExceedsCapacity` | 429 | none, since no wait is long enough |
    /// | any other | 503 | none |
    ///
    /// For a body that has no default, use `refusal.response::<()>().map(|()| body)`.
    pub fn response<B: Default>(&self) -> Response<B> {
        default_response(&self.error)
    }
}

fn default_response<B: Default>(error: &AcquireError) -> Response<B> {
    let mut response = Response::new(B::default());
    *response.status_mut() = match error {
        AcquireError::Unavailable { .. } | AcquireError::ExceedsCapacity { .. } => {
            StatusCode::TOO_MANY_REQUESTS
        }
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    if let Some(wait) = error.retry_after() {
        response.headers_mut().insert(RETRY_AFTER, headers::whole_seconds(wait).into());
        Quota::spent(wait).tell(response.headers_mut());
    }
    response
}

type Hook<C, R> = Arc<dyn Fn(&Parts, Refusal<C>) -> Option<R> + Send + Sync>;

/// The last parameter of a [`RejectLayer`](super::RejectLayer) that was given
/// [`on_refusal`](super::RejectLayer::on_refusal). `B` is its responses' body, and `C` its [`Cost`].
pub struct OnRefusal<B, C: Cost = u64>(pub(super) Hook<C, Response<B>>);

impl<B, C: Cost> Clone for OnRefusal<B, C> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<B, C: Cost> fmt::Debug for OnRefusal<B, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnRefusal").finish_non_exhaustive()
    }
}

/// What makes the response `R` to a refused request.
pub(super) enum Responder<C: Cost, R> {
    Default(fn(&AcquireError) -> R),
    Hook(Hook<C, R>),
}

impl<C: Cost, B> Responder<C, Response<B>> {
    pub(super) fn with_empty_body() -> Self
    where
        B: Default,
    {
        Self::Default(default_response)
    }

    /// It gives `None` if the request is to pass all the same.
    pub(super) fn respond<K, A>(
        &self,
        target: &Target<K, A>,
        request: &Parts,
        error: AcquireError,
    ) -> Option<Response<B>>
    where
        K: Clone + Hash + Eq + Send + Sync + 'static,
        A: Algorithm<Cost = C>,
    {
        let mut response = match self {
            Self::Default(respond) => respond(&error),
            Self::Hook(hook) => {
                let status = error.retry_after().and_then(|_| target.status());
                hook(request, Refusal { error, status })?
            }
        };
        if target.policy.has_headers {
            let quota = match error {
                AcquireError::Unavailable { retry_after } => Some(Quota::spent(retry_after)),
                AcquireError::ExceedsCapacity { .. } => target.status().as_ref().map(Quota::of),
                _ => None,
            };
            if let Some(quota) = quota {
                quota.tell(response.headers_mut());
            }
        }
        response.extensions_mut().insert(Refused);
        signal::refused();
        Some(response)
    }
}

/// Marks a response as a layer's refusal, so that the layers outside give their tokens back.
#[derive(Clone, Copy)]
pub(super) struct Refused;

impl Refused {
    #[inline]
    pub(super) fn marks<B>(response: &Response<B>) -> bool {
        response.extensions().get::<Self>().is_some()
    }
}
