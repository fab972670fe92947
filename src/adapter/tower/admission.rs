//! Asking any limiter for one request's token, without blocking.

use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use ::http::request::Parts;

use crate::algorithm::Algorithm;
use crate::cost::Tokens;
use crate::wait::handle::{self, Handle};
use crate::{AcquireError, Cost, Key, Keyed, Throttle};

/// Gives a request's token back.
pub(super) type Refund = Box<dyn FnOnce() + Send>;
pub(super) type Asking = Pin<Box<dyn Future<Output = Result<Refund, AcquireError>> + Send>>;

pub(super) enum Admission {
    Decided(Result<Refund, AcquireError>),
    /// A store has to be asked.
    Pending(Asking),
}

pub(super) trait Admit: Send + Sync {
    fn admit(&self, request: &Parts) -> Admission;
}

/// Owns the way to one limit, so that a future can hold it.
trait Target: Send + Sync + Sized + 'static {
    type Cost: Cost;

    fn handle(&self) -> impl Handle<Cost = Self::Cost> + Send;

    fn admit(self) -> Admission {
        let cost = Tokens::from_fn(|_| 1);
        let refund = |target: Self, permit| -> Refund {
            Box::new(move || handle::settle(target.handle(), permit, Tokens::zero()))
        };
        match handle::try_quickly(self.handle(), cost)
            .or_else(|| handle::try_slowly(self.handle(), cost))
        {
            Some(outcome) => Admission::Decided(outcome.map(|permit| refund(self, permit))),
            None => Admission::Pending(Box::pin(async move {
                let request = crate::Request::new(self.handle(), cost);
                let permit = request.timeout(Duration::ZERO).fail_fast().await?;
                Ok(refund(self, permit))
            })),
        }
    }
}

impl<A: Algorithm> Target for Arc<Throttle<A>> {
    type Cost = A::Cost;

    fn handle(&self) -> impl Handle<Cost = A::Cost> + Send {
        &**self
    }
}

impl<K: Clone + Hash + Eq + Send + Sync + 'static, A: Algorithm> Target for (Arc<Keyed<K, A>>, K) {
    type Cost = A::Cost;

    fn handle(&self) -> impl Handle<Cost = A::Cost> + Send {
        Key::new(&self.0, &self.1)
    }
}

impl<A: Algorithm> Admit for Arc<Throttle<A>> {
    fn admit(&self, _: &Parts) -> Admission {
        Target::admit(Arc::clone(self))
    }
}

pub(super) struct PerKey<K, A: Algorithm, F> {
    pub(super) keyed: Arc<Keyed<K, A>>,
    pub(super) key: F,
}

impl<K, A, F> Admit for PerKey<K, A, F>
where
    K: Clone + Hash + Eq + Send + Sync + 'static,
    A: Algorithm,
    F: Fn(&Parts) -> Option<K> + Send + Sync,
{
    fn admit(&self, request: &Parts) -> Admission {
        match (self.key)(request) {
            Some(key) => (Arc::clone(&self.keyed), key).admit(),
            None => Target::admit(Arc::clone(self.keyed.keyless())),
        }
    }
}
