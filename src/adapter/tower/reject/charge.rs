//! What a request that was let through owes, from the inner service's `call` to its response.

use std::hash::Hash;

use ::http::Response;

use super::headers;
use super::refusal::Refused;
use super::target::Target;
use crate::Permit;
use crate::algorithm::Algorithm;

pub(super) struct Charge<K, A: Algorithm> {
    target: Target<K, A>,
    /// There is none in a dry run, or once it is settled.
    permit: Option<Permit<A::Cost>>,
}

impl<K: Clone + Hash + Eq + Send + Sync + 'static, A: Algorithm> Charge<K, A> {
    #[inline]
    pub(super) fn new(target: Target<K, A>, permit: Option<Permit<A::Cost>>) -> Self {
        Self { target, permit }
    }

    /// Whether [`finish`](Self::finish) has anything to do.
    #[inline]
    pub(super) fn concerns<B>(&self, response: &Response<B>) -> bool {
        let policy = &self.target.policy;
        policy.has_headers || policy.settle.is_some() || Refused::marks(response)
    }

    #[inline(never)]
    pub(super) fn finish<B>(&mut self, response: Response<B>) -> Response<B> {
        let is_refused = Refused::marks(&response);
        let (mut parts, body) = response.into_parts();
        if is_refused {
            if let Some(permit) = self.permit.take() {
                self.target.refund(permit);
            }
        } else if let Some(actual_cost) = &self.target.policy.settle
            && let Some(permit) = self.permit.take()
            && let Some(actual) = actual_cost(&parts)
        {
            self.target.settle(permit, actual);
        }
        // A refusal's own field agrees with its `Retry-After`, so it is left as it is.
        if self.target.policy.has_headers
            && !(is_refused && headers::has_quota(&parts.headers))
            && let Some(status) = self.target.status()
        {
            headers::Quota::of(&status).tell(&mut parts.headers);
        }
        Response::from_parts(parts, body)
    }
}
