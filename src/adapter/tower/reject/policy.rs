//! What a layer is set up with.

use std::sync::Arc;

use ::http::request::Parts;
use ::http::response;

use super::line::Lines;
use crate::algorithm::Algorithm;
use crate::cost::Tokens;
use crate::{Keyed, Throttle};

type KeyOf<K> = Arc<dyn Fn(&Parts) -> Option<K> + Send + Sync>;
type CostOf<C> = Arc<dyn Fn(&Parts) -> C + Send + Sync>;
type ActualCostOf<C> = Arc<dyn Fn(&response::Parts) -> Option<C> + Send + Sync>;

pub(super) enum Limits<K, A: Algorithm> {
    All(Arc<Throttle<A>>),
    PerKey(Arc<Keyed<K, A>>, KeyOf<K>),
}

/// All that a layer's services share, but for `on_refusal`, whose type depends on the body's.
pub(super) struct Policy<K, A: Algorithm> {
    pub(super) limits: Limits<K, A>,
    pub(super) lines: Arc<Lines>,
    pub(super) cost: Option<CostOf<A::Cost>>,
    pub(super) settle: Option<ActualCostOf<A::Cost>>,
    pub(super) has_headers: bool,
    /// Whether each answer comes late, as a store's does.
    #[cfg(test)]
    pub(super) is_far: bool,
}

impl<K, A: Algorithm> Policy<K, A> {
    pub(super) fn new(limits: Limits<K, A>) -> Self {
        Self {
            limits,
            lines: Arc::default(),
            cost: None,
            settle: None,
            has_headers: false,
            #[cfg(test)]
            is_far: false,
        }
    }

    #[inline]
    pub(super) fn cost_of(&self, request: &Parts) -> A::Cost {
        self.cost.as_ref().map_or_else(Tokens::ones, |cost| cost(request))
    }
}

impl<K, A: Algorithm> Clone for Policy<K, A> {
    fn clone(&self) -> Self {
        let limits = match &self.limits {
            Limits::All(throttle) => Limits::All(Arc::clone(throttle)),
            Limits::PerKey(keyed, key_of) => Limits::PerKey(Arc::clone(keyed), Arc::clone(key_of)),
        };
        Self {
            limits,
            lines: Arc::clone(&self.lines),
            cost: self.cost.clone(),
            settle: self.settle.clone(),
            ..*self
        }
    }
}
