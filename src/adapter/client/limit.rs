//! A throttle or one key of a `Keyed`, behind one trait, so that no middleware's type names a key.

use std::hash::Hash;
#[cfg(feature = "reqwest")]
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use ::http::request::Parts;

use crate::algorithm::Algorithm;
use crate::permit::Outcome;
use crate::{Feedback, Keyed, Permit, Priority, Throttle};

#[cfg(feature = "reqwest")]
type Turn<'a, C> = Pin<Box<dyn Future<Output = Outcome<C>> + Send + 'a>>;

pub(crate) trait Limit<C>: Send + Sync {
    #[cfg(feature = "ureq")]
    fn wait(&self, cost: C, priority: Priority, timeout: Option<Duration>) -> Outcome<C>;

    #[cfg(feature = "reqwest")]
    fn wait_async(&self, cost: C, priority: Priority, timeout: Option<Duration>) -> Turn<'_, C>;

    fn report(&self, permit: Permit<C>, feedback: Feedback<C>);

    fn settle(&self, permit: Permit<C>, actual: C);

    /// The limit that `request` falls under, if that is not this one.
    fn other(&self, request: &Parts) -> Option<Box<dyn Limit<C>>>;
}

impl<A: Algorithm> Limit<A::Cost> for Throttle<A> {
    #[cfg(feature = "ureq")]
    fn wait(
        &self,
        cost: A::Cost,
        priority: Priority,
        timeout: Option<Duration>,
    ) -> Outcome<A::Cost> {
        self.request(cost).priority(priority).timeout(timeout).wait()
    }

    #[cfg(feature = "reqwest")]
    fn wait_async(
        &self,
        cost: A::Cost,
        priority: Priority,
        timeout: Option<Duration>,
    ) -> Turn<'_, A::Cost> {
        let request = self.request(cost).priority(priority).timeout(timeout);
        Box::pin(request.into_future().renewing())
    }

    fn report(&self, permit: Permit<A::Cost>, feedback: Feedback<A::Cost>) {
        Throttle::report(self, permit, feedback);
    }

    fn settle(&self, permit: Permit<A::Cost>, actual: A::Cost) {
        Throttle::settle(self, permit, actual);
    }

    fn other(&self, _: &Parts) -> Option<Box<dyn Limit<A::Cost>>> {
        None
    }
}

pub(super) struct Routes<K, A: Algorithm> {
    pub(super) keyed: Arc<Keyed<K, A>>,
    pub(super) key_of: Box<dyn Fn(&Parts) -> K + Send + Sync>,
}

pub(super) struct Route<K, A: Algorithm> {
    routes: Arc<Routes<K, A>>,
    key: K,
}

impl<K, A: Algorithm> Route<K, A> {
    pub(super) fn of(request: &Parts, routes: &Arc<Routes<K, A>>) -> Self {
        Self { key: (routes.key_of)(request), routes: Arc::clone(routes) }
    }
}

impl<K, A> Limit<A::Cost> for Route<K, A>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    A: Algorithm,
{
    #[cfg(feature = "ureq")]
    fn wait(
        &self,
        cost: A::Cost,
        priority: Priority,
        timeout: Option<Duration>,
    ) -> Outcome<A::Cost> {
        self.routes.keyed.request(&self.key, cost).priority(priority).timeout(timeout).wait()
    }

    #[cfg(feature = "reqwest")]
    fn wait_async(
        &self,
        cost: A::Cost,
        priority: Priority,
        timeout: Option<Duration>,
    ) -> Turn<'_, A::Cost> {
        let request = self.routes.keyed.request(&self.key, cost);
        Box::pin(request.priority(priority).timeout(timeout).into_future().renewing())
    }

    fn report(&self, permit: Permit<A::Cost>, feedback: Feedback<A::Cost>) {
        self.routes.keyed.report(&self.key, permit, feedback);
    }

    fn settle(&self, permit: Permit<A::Cost>, actual: A::Cost) {
        self.routes.keyed.settle(&self.key, permit, actual);
    }

    fn other(&self, request: &Parts) -> Option<Box<dyn Limit<A::Cost>>> {
        let other = Self::of(request, &self.routes);
        if other.key == self.key { None } else { Some(Box::new(other)) }
    }
}
