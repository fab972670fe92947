//! One request's way through a [`Reject`](super::Reject) service.

use std::fmt;
use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll};

use ::http::request::Parts;
use ::http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::charge::Charge;
use super::decision::Decision;
use super::line::Place;
use super::refusal::Responder;
use super::signal::{self, Listener};
use super::target::Target;
use crate::algorithm::Algorithm;
use crate::{AcquireError, Permit};

pin_project! {
    /// The response of a [`Reject`](super::Reject) service.
    pub struct RejectFuture<S, R, K, A>
    where
        S: Service<R>,
        A: Algorithm,
    {
        #[pin]
        state: State<S, R, K, A>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<S, R, K, A>
    where
        S: Service<R>,
        A: Algorithm,
    {
        Deciding { held: Slot<S, R, K, A> },
        // An exempt request has no charge.
        Called { #[pin] future: S::Future, charge: Option<Charge<K, A>> },
        Refused { response: Option<S::Response> },
    }
}

/// Boxed, so that a future that is decided at once stays small. The decision empties it.
type Slot<S, R, K, A> = Option<Box<Held<S, R, K, A>>>;

/// A request that is not decided yet, and the service that is ready for it.
struct Held<S: Service<R>, R, K, A: Algorithm> {
    decision: Decision<A::Cost>,
    target: Target<K, A>,
    responder: Responder<A::Cost, S::Response>,
    service: S,
    request: R,
}

impl<S, K, A, In, Out> RejectFuture<S, Request<In>, K, A>
where
    S: Service<Request<In>, Response = Response<Out>>,
    K: Clone + Hash + Eq + Send + Sync + 'static,
    A: Algorithm,
{
    pub(super) fn exempt(service: &mut S, request: Request<In>) -> Self {
        Self { state: State::Called { future: service.call(request), charge: None } }
    }

    #[inline(always)]
    pub(super) fn admitted(
        service: &mut S,
        request: Request<In>,
        target: Target<K, A>,
        permit: Option<Permit<A::Cost>>,
        place: Option<Place>,
    ) -> Self {
        let mut charge = Charge::new(target, permit);
        let listener = Listener::start();
        let future = service.call(request);
        charge.after_call(listener, place);
        Self { state: State::Called { future, charge: Some(charge) } }
    }

    /// The limit has said no, which `responder` may overrule.
    pub(super) fn over_limit(
        service: &mut S,
        (parts, body): (Parts, In),
        target: Target<K, A>,
        error: AcquireError,
        responder: &Responder<A::Cost, Response<Out>>,
    ) -> Self {
        match responder.respond(&target, &parts, error) {
            None => Self::admitted(service, Request::from_parts(parts, body), target, None, None),
            response => Self { state: State::Refused { response } },
        }
    }

    pub(super) fn deciding(
        service: S,
        request: Request<In>,
        target: Target<K, A>,
        cost: A::Cost,
        responder: Responder<A::Cost, Response<Out>>,
    ) -> Self {
        signal::undecided();
        let held = Held { decision: Decision::new(cost), target, responder, service, request };
        Self { state: State::Deciding { held: Some(Box::new(held)) } }
    }

    pub(super) fn is_refused(&self) -> bool {
        matches!(self.state, State::Refused { .. })
    }

    #[cold]
    fn poll_decision(slot: &mut Slot<S, Request<In>, K, A>, cx: &mut Context<'_>) -> Option<Self> {
        let held = slot.as_mut().expect("a request is held until it is decided");
        let Poll::Ready(outcome) = held.decision.poll(cx, &held.target) else {
            signal::undecided();
            return None;
        };
        let Held { decision, target, responder, mut service, request } = *slot.take()?;
        let place = decision.into_place();
        Some(match outcome {
            Ok(permit) => Self::admitted(&mut service, request, target, Some(permit), place),
            Err(error) => {
                drop(place);
                Self::over_limit(&mut service, request.into_parts(), target, error, &responder)
            }
        })
    }
}

impl<S, K, A, In, Out> Future for RejectFuture<S, Request<In>, K, A>
where
    S: Service<Request<In>, Response = Response<Out>>,
    K: Clone + Hash + Eq + Send + Sync + 'static,
    A: Algorithm,
{
    type Output = Result<Response<Out>, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Projected::Deciding { held } = self.as_mut().project().state.project() {
            let Some(decided) = Self::poll_decision(held, cx) else { return Poll::Pending };
            self.set(decided);
        }
        match self.project().state.project() {
            Projected::Called { future, charge: Some(charge) } => {
                let doubt = charge.before_poll();
                let listener = Listener::start();
                match future.poll(cx) {
                    Poll::Ready(Ok(response)) if charge.concerns(&response) => {
                        Poll::Ready(Ok(charge.finish(response, doubt)))
                    }
                    Poll::Pending => {
                        charge.after_poll(listener, doubt);
                        Poll::Pending
                    }
                    ready => ready,
                }
            }
            Projected::Called { future, charge: None } => future.poll(cx),
            Projected::Refused { response } => {
                Poll::Ready(Ok(response.take().expect("a future is not polled once it is ready")))
            }
            Projected::Deciding { .. } => unreachable!("it was just decided"),
        }
    }
}

impl<S: Service<R>, R, K, A: Algorithm> fmt::Debug for RejectFuture<S, R, K, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let called = matches!(self.state, State::Called { .. });
        f.debug_struct("RejectFuture").field("called", &called).finish()
    }
}
