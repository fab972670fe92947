//! The way from a request to its limit. Nothing here blocks.

use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;

use ::http::request::Parts;

use super::line::LineId;
use super::policy::{Limits, Policy};
use crate::algorithm::Algorithm;
use crate::cost::Tokens;
use crate::permit::Outcome;
use crate::wait::handle::{self, Access};
use crate::{AcquireError, Clock, Key, Permit, Request, Status};

pub(super) type Asking<C> = Pin<Box<dyn Future<Output = Outcome<C>> + Send>>;

/// The limit that one request falls under.
pub(super) struct Target<K, A: Algorithm> {
    pub(super) policy: Arc<Policy<K, A>>,
    key: Option<K>,
}

/// Evaluates `$call` with `$handle` as the way to a target's limit.
macro_rules! with_handle {
    ($target:expr, $handle:ident => $call:expr) => {
        match (&$target.policy.limits, &$target.key) {
            (Limits::All(throttle), _) => {
                let $handle = &**throttle;
                $call
            }
            (Limits::PerKey(keyed, _), None) => {
                let $handle = &**keyed.keyless();
                $call
            }
            (Limits::PerKey(keyed, _), Some(key)) => {
                let $handle = Key::new(keyed, key);
                $call
            }
        }
    };
}

impl<K: Clone + Hash + Eq + Send + Sync + 'static, A: Algorithm> Target<K, A> {
    #[inline]
    pub(super) fn of(policy: &Arc<Policy<K, A>>, request: &Parts) -> Self {
        let key = match &policy.limits {
            Limits::All(_) => None,
            Limits::PerKey(_, key_of) => key_of(request),
        };
        Self { policy: Arc::clone(policy), key }
    }

    pub(super) fn line(&self) -> LineId {
        self.policy.lines.id_of(&self.key)
    }

    /// Whether other requests for this limit are undecided.
    #[inline]
    pub(super) fn has_line(&self) -> bool {
        !self.policy.lines.is_empty() && self.policy.lines.contains(self.line())
    }

    /// It gives `None` if a store has to be asked. A refusal is not yet [counted](Self::count).
    #[inline]
    pub(super) fn try_take(&self, cost: A::Cost) -> Option<Outcome<A::Cost>> {
        #[cfg(test)]
        if self.policy.is_far {
            return None;
        }
        with_handle!(self, it => match handle::try_quickly(it, cost) {
            None => handle::aside(|| handle::try_slowly(it, cost)),
            outcome => outcome,
        })
    }

    /// Adds a refusal to `stats()`.
    pub(super) fn count(&self, error: AcquireError) {
        _ = with_handle!(self, it => handle::counted(it, Err(error)));
    }

    /// A refusal that this gives is counted already.
    pub(super) fn ask_store(&self, cost: A::Cost) -> Asking<A::Cost> {
        let target = Self { policy: Arc::clone(&self.policy), key: self.key.clone() };
        let asking = async move {
            with_handle!(target, it => Request::try_only(it, cost).into_future().uncounted().await)
        };
        #[cfg(test)]
        let asking = super::tests::over_a_network(asking);
        Box::pin(asking)
    }

    pub(super) fn settle(&self, permit: Permit<A::Cost>, actual: A::Cost) {
        with_handle!(self, it => handle::settle(it, permit, actual));
    }

    pub(super) fn refund(&self, permit: Permit<A::Cost>) {
        self.settle(permit, Tokens::zero());
    }

    /// The status as this process last saw it, which takes no round trip.
    pub(super) fn status(&self) -> Option<Status<A::Cost>> {
        with_handle!(self, it => handle::recall(it, |limit| limit.status().ok()))
    }

    pub(super) fn clock(&self) -> Clock {
        with_handle!(self, it => it.clock().clone())
    }
}
