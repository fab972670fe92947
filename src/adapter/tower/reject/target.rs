//! Asking a throttle or a keyed limiter for one request's token, without blocking.

use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;

use ::http::request::Parts;

use crate::algorithm::Algorithm;
use crate::cost::Tokens;
use crate::permit::Outcome;
use crate::wait::handle;
use crate::{Key, Keyed, Permit, Request, Throttle};

pub(super) type Asking<C> = Pin<Box<dyn Future<Output = Outcome<C>> + Send>>;
type KeyOf<K> = Box<dyn Fn(&Parts) -> Option<K> + Send + Sync>;

pub(super) enum Limits<K, A: Algorithm> {
    All(Arc<Throttle<A>>),
    PerKey(Arc<Keyed<K, A>>, KeyOf<K>),
}

/// The limit that one request falls under.
pub(super) struct Target<K, A: Algorithm> {
    limits: Arc<Limits<K, A>>,
    key: Option<K>,
}

/// Evaluates `$call` with `$handle` as the way to a target's limit.
macro_rules! with_handle {
    ($target:expr, $handle:ident => $call:expr) => {
        match (&*$target.limits, &$target.key) {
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
    pub(super) fn of(limits: &Arc<Limits<K, A>>, request: &Parts) -> Self {
        let key = if let Limits::PerKey(_, key_of) = &**limits { key_of(request) } else { None };
        Self { limits: Arc::clone(limits), key }
    }

    /// It gives `None` if a store has to be asked.
    #[inline]
    pub(super) fn try_take(&self) -> Option<Outcome<A::Cost>> {
        let cost = Tokens::from_fn(|_| 1);
        with_handle!(self, it => handle::try_quickly(it, cost).or_else(|| handle::try_slowly(it, cost)).map(|outcome| handle::counted(it, outcome)))
    }

    pub(super) fn ask_store(&self) -> Asking<A::Cost> {
        let (target, cost) = (
            Self { limits: Arc::clone(&self.limits), key: self.key.clone() },
            Tokens::from_fn(|_| 1),
        );
        Box::pin(async move { with_handle!(target, it => Request::try_only(it, cost).await) })
    }

    pub(super) fn refund(&self, permit: Permit<A::Cost>) {
        with_handle!(self, it => handle::settle(it, permit, Tokens::zero()));
    }
}
