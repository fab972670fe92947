//! Which limit a request falls under, and what is done with its response.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use ::http::request::Parts;
use ::http::{Extensions, HeaderMap, StatusCode, Uri};

use super::charge::{Charge, Estimate};
use super::flight::{Flight, Flights};
use super::limit::{Limit, Route, Routes};
use crate::algorithm::Algorithm;
use crate::{ConfigError, Cost, Feedback, Keyed, Permit, Priority, Throttle};

pub(crate) struct Gate<C> {
    scope: Scope<C>,
    flights: Flights<C>,
    pub(crate) cost: C,
    pub(crate) timeout: Option<Duration>,
    pub(crate) max_pause: Duration,
}

type LimitOf<C> = dyn Fn(&Parts) -> Arc<dyn Limit<C>> + Send + Sync;

enum Scope<C> {
    All(Arc<dyn Limit<C>>),
    PerKey(Box<LimitOf<C>>),
}

/// One request on its way through a gate.
pub(crate) struct Call<C> {
    pub(crate) limit: Arc<dyn Limit<C>>,
    pub(crate) cost: C,
    pub(crate) priority: Priority,
    /// What its key was made from, to find the key that a redirect leads to.
    request: Option<Parts>,
}

impl<C: Cost> Gate<C> {
    pub(crate) fn all<A: Algorithm<Cost = C>>(throttle: Arc<Throttle<A>>) -> Self {
        Self::new(Scope::All(throttle))
    }

    pub(crate) fn per_key<K, A>(
        keyed: Arc<Keyed<K, A>>,
        key_of: impl Fn(&Parts) -> K + Send + Sync + 'static,
    ) -> Self
    where
        K: Hash + Eq + Clone + Send + Sync + 'static,
        A: Algorithm<Cost = C>,
    {
        let routes = Arc::new(Routes { keyed, key_of: Box::new(key_of) });
        Self::new(Scope::PerKey(Box::new(move |request| Arc::new(Route::of(request, &routes)))))
    }

    fn new(scope: Scope<C>) -> Self {
        Self {
            scope,
            flights: Flights::new(),
            cost: C::from_fn(|_| 1),
            timeout: None,
            max_pause: Duration::from_secs(3600),
        }
    }

    /// The `request` is copied only if it takes a key.
    pub(crate) fn call(
        &self,
        extensions: &Extensions,
        request: impl FnOnce() -> Parts,
    ) -> Result<Call<C>, ConfigError> {
        let cost = extensions.get::<Estimate>().map_or(Ok(self.cost), Estimate::cost)?;
        let priority = extensions.get().copied().unwrap_or_default();
        Ok(match &self.scope {
            Scope::All(limit) => Call { limit: Arc::clone(limit), cost, priority, request: None },
            Scope::PerKey(limit_of) => {
                let request = request();
                Call { limit: limit_of(&request), cost, priority, request: Some(request) }
            }
        })
    }

    /// How long a request may wait that has this timeout of its own.
    pub(crate) fn patience(&self, own: Option<Duration>) -> Option<Duration> {
        self.timeout.into_iter().chain(own).min()
    }

    /// The request is about to be sent.
    pub(crate) fn start(&self, permit: Permit<C>) -> Flight<'_, C> {
        self.flights.start(permit)
    }

    /// Reports a response, which came from the URI that `answered` gives if that is known. Returns
    /// what settles the permit later.
    pub(crate) fn report(
        &self,
        mut call: Call<C>,
        mut flight: Flight<'_, C>,
        status: StatusCode,
        headers: &HeaderMap,
        answered: impl FnOnce() -> Option<Uri>,
    ) -> Charge<C> {
        let mut feedback = self.feedback(status, headers);
        if feedback.is_news(call.cost)
            && let Some(other) = call.redirected(answered)
        {
            // The counts are those of the limit that answered. A refusal also holds for the one that
            // was asked, since asking it again would lead to the same place.
            let mut refusal = self.feedback(status, &HeaderMap::new());
            if let Some(pause) = feedback.pause() {
                refusal = refusal.retry_after(pause.into());
            }
            feedback.is_throttled = false;
            other.report(flight.permit(), feedback);
            feedback = refusal;
        }

        let limit = call.limit;
        let permit = flight.permit();
        let correction = flight.end(&mut feedback);
        if feedback.is_throttled {
            // The upstream did no work for it, so it counts only as a request.
            limit.report(permit, feedback.cost(call.cost.least(C::from_fn(|_| 1))));
            return Charge::settled();
        }
        limit.report(flight.permit(), feedback);
        if let Some((newest, counts)) = correction {
            limit.report(newest, counts);
        }
        Charge::new(move |actual| limit.settle(permit, actual))
    }

    fn feedback(&self, status: StatusCode, headers: &HeaderMap) -> Feedback<C> {
        let mut feedback = Feedback::from_http(status, headers).max_pause(self.max_pause);
        feedback.drains = true;
        feedback
    }
}

impl<C> Call<C> {
    /// The limit that answered, if a redirect led to another than was asked.
    fn redirected(&mut self, answered: impl FnOnce() -> Option<Uri>) -> Option<Box<dyn Limit<C>>> {
        let mut request = self.request.take()?;
        request.uri = answered().filter(|uri| *uri != request.uri)?;
        self.limit.other(&request)
    }
}

/// The key of `per_host`.
pub(crate) fn host(request: &Parts) -> String {
    let uri = &request.uri;
    let host = uri.host().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
    match (uri.scheme_str(), uri.port_u16()) {
        (_, None) | (Some("http"), Some(80)) | (Some("https"), Some(443)) => host,
        (_, Some(port)) => format!("{host}:{port}"),
    }
}

impl<C: Cost> fmt::Debug for Gate<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate")
            .field("is_per_key", &matches!(self.scope, Scope::PerKey(_)))
            .field("cost", &self.cost)
            .field("timeout", &self.timeout)
            .field("max_pause", &self.max_pause)
            .finish()
    }
}
