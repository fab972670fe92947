//! What a request that was let through owes, from the inner service's `call` to its response.

use std::hash::Hash;

use ::http::Response;

use super::headers;
use super::line::Place;
use super::refusal::Refused;
use super::signal::Listener;
use super::target::Target;
use crate::Permit;
use crate::algorithm::Algorithm;

pub(super) struct Charge<K, A: Algorithm> {
    target: Target<K, A>,
    /// There is none in a dry run, or once it is settled.
    permit: Option<Permit<A::Cost>>,
    doubt: Option<Box<Doubt<K, A>>>,
}

/// A layer further in has not let the request through, so the permit may come back.
pub(super) struct Doubt<K, A: Algorithm> {
    place: Place,
    /// [`Target::refund`], for `Drop`, which cannot ask that keys be `Hash`.
    refund: fn(&Target<K, A>, Permit<A::Cost>),
}

impl<K: Clone + Hash + Eq + Send + Sync + 'static, A: Algorithm> Charge<K, A> {
    #[inline]
    pub(super) fn new(target: Target<K, A>, permit: Option<Permit<A::Cost>>) -> Self {
        Self { target, permit, doubt: None }
    }

    /// Takes note of what the layers further in said during their `call`.
    #[inline]
    pub(super) fn after_call(&mut self, listener: Listener, place: Option<Place>) {
        if listener.heard_refused() {
            self.refund(place);
        } else if place.is_some() || listener.heard_undecided() {
            // Behind a router, they have yet to see the request.
            self.doubt(place);
        }
    }

    /// The doubt is set aside while the inner service runs, so that a panic there earns no refund.
    #[inline]
    pub(super) fn before_poll(&mut self) -> Option<Box<Doubt<K, A>>> {
        self.doubt.take()
    }

    /// Takes note of what the layers further in said during a poll that gave no response.
    #[inline]
    pub(super) fn after_poll(&mut self, listener: Listener, doubt: Option<Box<Doubt<K, A>>>) {
        if listener.heard_undecided() {
            self.doubt(doubt.map(|doubt| doubt.place));
        }
    }

    /// Whether [`finish`](Self::finish) has anything to do.
    #[inline]
    pub(super) fn concerns<B>(&self, response: &Response<B>) -> bool {
        let policy = &self.target.policy;
        policy.has_headers || policy.settle.is_some() || Refused::marks(response)
    }

    #[inline(never)]
    pub(super) fn finish<B>(
        &mut self,
        response: Response<B>,
        doubt: Option<Box<Doubt<K, A>>>,
    ) -> Response<B> {
        let is_refused = Refused::marks(&response);
        let (mut parts, body) = response.into_parts();
        if is_refused {
            self.refund(doubt.map(|doubt| doubt.place));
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

    #[cold]
    fn refund(&mut self, place: Option<Place>) {
        let Some(permit) = self.permit.take() else { return };
        self.target.refund(permit);
        if let Some(place) = place {
            place.leave_refunded();
        }
    }

    #[cold]
    fn doubt(&mut self, place: Option<Place>) {
        if self.permit.is_some() {
            let place = place.unwrap_or_else(|| self.target.policy.lines.hold(self.target.line()));
            self.doubt = Some(Box::new(Doubt { place, refund: Target::refund }));
        }
    }
}

/// A client that hangs up pays all the same, unless its request never got past the other layers.
impl<K, A: Algorithm> Drop for Charge<K, A> {
    #[inline]
    fn drop(&mut self) {
        if let Some(doubt) = self.doubt.take()
            && let Some(permit) = self.permit.take()
        {
            (doubt.refund)(&self.target, permit);
            doubt.place.leave_refunded();
        }
    }
}
