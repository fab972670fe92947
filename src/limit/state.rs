//! An algorithm's rule and state, together with what slows it down for a while.

use super::count::Count;
use super::pace::Pace;
use super::refund_cap::RefundCap;
use crate::algorithm::rule::{self, Rule};
use crate::cost::{MAX_MEMBERS, Tokens};
use crate::permit::{Grant, Serial};
use crate::time::Instant;

#[derive(Clone, Debug)]
pub(crate) struct Limit<R: Rule> {
    /// The rule in force.
    pub(crate) rule: R,
    pub(crate) state: R::State,
    /// The serial of the last grant.
    pub(crate) granted: Serial<R::Cost>,
    /// Most limits never have any.
    pub(crate) restrictions: Option<Box<Restrictions<R::Cost>>>,
    /// The rule as it was built or reloaded, while `set_rate` or `set_capacity` has changed it.
    pub(crate) changed_from: Option<Box<R>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Restrictions<C> {
    pub(crate) paused_until: Instant,
    pub(crate) counts: Vec<Count<C>>,
    pub(crate) refund_caps: [RefundCap; MAX_MEMBERS],
    pub(crate) pace: Option<Pace>,
}

impl<C> Default for Restrictions<C> {
    fn default() -> Self {
        let refund_caps = Default::default();
        Self { paused_until: Instant::ORIGIN, counts: Vec::new(), refund_caps, pace: None }
    }
}

/// What some requests come to together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand<C> {
    pub(crate) cost: C,
    pub(crate) calls: u32,
    /// The cost as one number.
    pub(crate) weight: f64,
}

impl<C: Tokens> Demand<C> {
    pub(crate) fn none() -> Self {
        Self { cost: C::zero(), calls: 0, weight: 0.0 }
    }

    #[inline]
    pub(crate) fn and(&self, other: &Self) -> Self {
        Self {
            cost: self.cost.plus(other.cost),
            calls: self.calls.saturating_add(other.calls),
            weight: self.weight + other.weight,
        }
    }
}

impl<R: Rule> Limit<R> {
    pub(crate) fn new(rule: R, life: u32) -> Self {
        Self::resumed(rule, rule.fresh(), Serial::start_of(life))
    }

    pub(crate) fn resumed(rule: R, state: R::State, granted: Serial<R::Cost>) -> Self {
        Self { rule, state, granted, restrictions: None, changed_from: None }
    }

    /// Grants `cost` if it fits at `now`, and otherwise says when it will.
    #[inline(always)]
    pub(crate) fn try_take(
        &mut self,
        cost: R::Cost,
        now: Instant,
    ) -> Result<Grant<R::Cost>, Instant> {
        if self.restrictions.is_some() {
            std::hint::cold_path();
            let turn = self.turn(cost, now);
            if turn > now {
                return Err(turn);
            }
        }
        rule::try_take(&self.rule, &mut self.state, cost, now)?;
        Ok(self.count(cost, now, now))
    }

    /// Charges a waiter whose turn came at `due`, and who is served at `now`.
    pub(crate) fn take_turn(
        &mut self,
        cost: R::Cost,
        due: Instant,
        now: Instant,
    ) -> Grant<R::Cost> {
        self.rule.take_turn(&mut self.state, cost, due, now);
        self.count(cost, due, now)
    }

    /// Notes a grant everywhere but in the rule's state.
    #[inline(always)]
    pub(crate) fn count(&mut self, cost: R::Cost, due: Instant, now: Instant) -> Grant<R::Cost> {
        self.granted = self.granted.plus(cost, 1);
        if let Some(restrictions) = &mut self.restrictions {
            std::hint::cold_path();
            restrictions.counts.iter_mut().for_each(|count| count.take(cost, 1));
            Pace::take(&mut restrictions.pace, rule::weight(&self.rule, cost), due);
        }
        Grant { cost, time: now, serial: self.granted }
    }

    /// The first instant from `now` on at which `cost` fits, if nobody is served before it.
    pub(crate) fn turn(&self, cost: R::Cost, now: Instant) -> Instant {
        self.restricted(&Demand::none(), cost, now, |from| self.rule.turn(&self.state, cost, from))
    }

    /// As [`Rule::earliest`], with the restrictions.
    pub(crate) fn earliest(&self, ahead: &Demand<R::Cost>, cost: R::Cost, now: Instant) -> Instant {
        let turn = |from| self.rule.earliest(&self.state, ahead.cost, cost, from);
        self.restricted(ahead, cost, now, turn)
    }

    /// A copy on which to play out future grants. It is made in O(1).
    pub(crate) fn fork(&self) -> Self {
        Self {
            state: self.rule.fork(&self.state),
            restrictions: self.restrictions.clone(),
            changed_from: None,
            ..*self
        }
    }

    pub(crate) fn turn_in_fork(&self, fork: &Self, cost: R::Cost, now: Instant) -> Instant {
        let turn = |from| self.rule.turn_in_fork(&self.state, &fork.state, cost, from);
        fork.restricted(&Demand::none(), cost, now, turn)
    }

    /// Delays the rule's `turn` for `cost` behind `ahead` by the pause, the counts and the pace.
    pub(crate) fn restricted(
        &self,
        ahead: &Demand<R::Cost>,
        cost: R::Cost,
        now: Instant,
        turn: impl FnOnce(Instant) -> Instant,
    ) -> Instant {
        let from = now.max(self.paused_until());
        let turn = if from == Instant::NEVER { from } else { turn(from) };
        // Those ahead were weighed as they joined, and the rule may have changed since.
        let weight_ahead = || rule::weight(&self.rule, ahead.cost);
        let paced = self.pace(now).map_or(from, |pace| pace.turn(weight_ahead(), from));
        turn.max(paced).max(self.counted_turn(ahead, cost))
    }

    /// The instant from which all of the upstream's counts allow `cost` behind `ahead`.
    pub(crate) fn counted_turn(&self, ahead: &Demand<R::Cost>, cost: R::Cost) -> Instant {
        let calls = ahead.calls.saturating_add((!cost.is_zero()).into());
        let turns = self.counts().iter().map(|count| count.turn(ahead.cost.plus(cost), calls));
        turns.max().unwrap_or(Instant::ORIGIN)
    }

    pub(crate) fn available(&self, now: Instant) -> R::Cost {
        let available = self.rule.available(&self.state, now);
        if self.restricted(&Demand::none(), Tokens::zero(), now, |from| from) > now {
            return Tokens::zero();
        }
        self.counts().iter().fold(available, |available, count| count.cut(available, now))
    }

    pub(crate) fn paused_until(&self) -> Instant {
        self.restrictions.as_ref().map_or(Instant::ORIGIN, |restrictions| restrictions.paused_until)
    }

    pub(crate) fn counts(&self) -> &[Count<R::Cost>] {
        self.restrictions.as_ref().map_or(&[], |restrictions| &restrictions.counts)
    }

    pub(crate) fn pace(&self, now: Instant) -> Option<&Pace> {
        self.restrictions.as_ref()?.pace.as_ref().filter(|pace| !pace.is_forgotten(now))
    }

    /// A pace that is forgotten takes no change, since that could bring it back.
    pub(super) fn pace_mut(&mut self, now: Instant) -> Option<&mut Pace> {
        self.restrictions.as_mut()?.pace.as_mut().filter(|pace| !pace.is_forgotten(now))
    }

    /// Whether anything but the rule can refuse a request from `now` on.
    #[inline]
    pub(crate) fn is_restricted(&self, now: Instant) -> bool {
        self.restrictions.as_ref().is_some_and(|restrictions| {
            restrictions.paused_until > now
                || restrictions.counts.iter().any(|count| count.until > now)
                || self.pace(now).is_some()
        })
    }

    pub(crate) fn configured(&self) -> &R {
        self.changed_from.as_deref().unwrap_or(&self.rule)
    }

    /// Whether a new limit would decide the same from `now` on.
    pub(crate) fn is_fresh(&self, now: Instant) -> bool {
        !self.is_restricted(now)
            && self.rule.is_fresh(&self.state, now)
            && self.changed_from.is_none()
    }
}
