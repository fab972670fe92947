//! An algorithm's rule and state, together with what slows it down for a while.

use super::pace::{Pace, Refused};
use super::upstream::{Allowance, RefundCap};
use crate::algorithm::rule::{self, Rule};
use crate::algorithm::spec::Kind;
use crate::cost::{MAX_MEMBERS, Tokens};
use crate::feedback::Remaining;
use crate::permit::Grant;
use crate::time::Instant;

/// Emptying a bucket after a pause takes at most this much refill, so that one short pause cannot
/// wipe out a daily quota.
const MOST_DRAINED: std::time::Duration = std::time::Duration::from_secs(60);

#[derive(Clone, Debug)]
pub(crate) struct Limit<R: Rule> {
    pub(crate) rule: R,
    pub(crate) state: R::State,
    /// All the tokens that it has granted, which is the serial of the last grant.
    pub(crate) granted: R::Cost,
    /// Most limits never have any.
    pub(crate) restrictions: Option<Box<Restrictions>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Restrictions {
    pub(crate) paused_until: Instant,
    pub(crate) allowances: [Allowance; MAX_MEMBERS],
    pub(crate) refund_caps: [RefundCap; MAX_MEMBERS],
    pace: Option<Pace>,
}

impl<R: Rule> Limit<R> {
    pub(crate) fn new(rule: R) -> Self {
        Self { rule, state: rule.fresh(), granted: Tokens::zero(), restrictions: None }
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

    #[inline(always)]
    fn count(&mut self, cost: R::Cost, due: Instant, now: Instant) -> Grant<R::Cost> {
        self.granted = self.granted.plus(cost);
        if let Some(restrictions) = &mut self.restrictions {
            std::hint::cold_path();
            Pace::take(&mut restrictions.pace, rule::weight(&self.rule, cost), due);
        }
        Grant { cost, time: now, serial: self.granted }
    }

    /// The first instant from `now` on at which `cost` fits, if nobody is served before it.
    pub(crate) fn turn(&self, cost: R::Cost, now: Instant) -> Instant {
        self.restricted(cost, 0.0, now, |from| self.rule.turn(&self.state, cost, from))
    }

    /// As [`Rule::earliest`], behind waiters of this cost and this weight in all.
    pub(crate) fn earliest(
        &self,
        ahead: R::Cost,
        weight: f64,
        cost: R::Cost,
        now: Instant,
    ) -> Instant {
        let turn = |from| self.rule.earliest(&self.state, ahead, cost, from);
        self.restricted(ahead.plus(cost), weight, now, turn)
    }

    /// A copy on which to play out future grants. It is made in O(1).
    pub(crate) fn fork(&self) -> Self {
        Self {
            state: self.rule.fork(&self.state),
            restrictions: self.restrictions.clone(),
            ..*self
        }
    }

    pub(crate) fn turn_in_fork(&self, fork: &Self, cost: R::Cost, now: Instant) -> Instant {
        let turn = |from| self.rule.turn_in_fork(&self.state, &fork.state, cost, from);
        fork.restricted(cost, 0.0, now, turn)
    }

    /// Delays the rule's `turn` for `tokens` by the pause, the allowances and the pace.
    pub(crate) fn restricted(
        &self,
        tokens: R::Cost,
        weight_ahead: f64,
        now: Instant,
        turn: impl FnOnce(Instant) -> Instant,
    ) -> Instant {
        let from = now.max(self.paused_until());
        let turn = if from == Instant::NEVER { from } else { turn(from) };
        let Some(restrictions) = &self.restrictions else { return turn };
        let serial = self.granted.plus(tokens);
        let members = (0..R::Cost::MEMBERS).filter(|&index| tokens.member(index) > 0);
        let allowed =
            members.map(|index| restrictions.allowances[index].turn(serial.member(index)));
        let paced = restrictions.pace.as_ref().map(|pace| pace.turn(weight_ahead, from));
        allowed.chain(paced).fold(turn, Instant::max)
    }

    pub(crate) fn available(&self, now: Instant) -> R::Cost {
        let available = self.rule.available(&self.state, now);
        let Some(restrictions) = &self.restrictions else { return available };
        if self.restricted(Tokens::zero(), 0.0, now, |from| from) > now {
            return Tokens::zero();
        }
        let allowed = |index: usize| {
            restrictions.allowances[index].available(self.granted.member(index), now)
        };
        available.least(Tokens::from_fn(allowed))
    }

    pub(crate) fn paused_until(&self) -> Instant {
        self.restrictions.as_ref().map_or(Instant::ORIGIN, |restrictions| restrictions.paused_until)
    }

    pub(crate) fn pace(&self, now: Instant) -> Option<&Pace> {
        self.restrictions.as_ref()?.pace.as_ref().filter(|pace| !pace.is_forgotten(now))
    }

    /// Whether anything but the rule can refuse a request from `now` on.
    #[inline]
    pub(crate) fn is_restricted(&self, now: Instant) -> bool {
        self.restrictions.as_ref().is_some_and(|restrictions| {
            restrictions.paused_until > now
                || restrictions.allowances.iter().any(|allowance| allowance.until > now)
                || self.pace(now).is_some()
        })
    }

    /// Whether a new limit would decide the same from `now` on.
    pub(crate) fn is_fresh(&self, now: Instant) -> bool {
        !self.is_restricted(now) && self.rule.is_fresh(&self.state, now)
    }
}

/// Changes.
impl<R: Rule> Limit<R> {
    pub(crate) fn settle(&mut self, grant: &Grant<R::Cost>, actual: R::Cost, now: Instant) {
        let (mut refund, debt) = (grant.cost.minus(actual), actual.minus(grant.cost));
        if let Some(restrictions) = &mut self.restrictions {
            let Restrictions { allowances, refund_caps, pace, .. } = &mut **restrictions;
            if let Some(pace) = pace {
                pace.settle(
                    rule::weight(&self.rule, actual) - rule::weight(&self.rule, grant.cost),
                );
            }
            refund = Tokens::from_fn(|index| {
                let serial = grant.serial.member(index);
                allowances[index].settle(serial, refund.member(index), debt.member(index));
                refund_caps[index].allow(serial, refund.member(index))
            });
        }
        if !refund.is_zero() {
            self.rule.refund(&mut self.state, refund, grant, now);
        }
        if !debt.is_zero() {
            self.rule.take(&mut self.state, debt, now);
        }
    }

    pub(crate) fn lower_to(&mut self, remaining: R::Cost, now: Instant) {
        let (available, capacity) = (self.rule.available(&self.state, now), self.rule.capacity());
        for index in 0..R::Cost::MEMBERS {
            // A leaky bucket saves nothing up, and no refund goes above the capacity anyway.
            if remaining.member(index) < capacity.member(index)
                && self.rule.spec(index).kind != Kind::LeakyBucket
            {
                let (serial, room) =
                    (self.granted.member(index), remaining.minus(available).member(index));
                self.restrictions.get_or_insert_default().refund_caps[index].lower(serial, room);
            }
        }
        self.rule.lower_to(&mut self.state, remaining, now);
    }

    /// What [`lower_to`](Self::lower_to) has to leave for calls to resume at the steady rate and
    /// not in a burst. A window is left alone: emptied, it would stay shut to its end.
    pub(crate) fn drained(rule: &R) -> R::Cost {
        Tokens::from_fn(|index| {
            let spec = rule.spec(index);
            let most = (spec.rate.per_second() * MOST_DRAINED.as_secs_f64()).ceil() as u64;
            if spec.kind == Kind::Bucket { spec.capacity.saturating_sub(most) } else { u64::MAX }
        })
    }

    /// Grants nothing before `until`. It never shortens a pause.
    pub(crate) fn pause(&mut self, until: Instant, now: Instant) {
        if until > now.max(self.paused_until()) {
            self.restrictions.get_or_insert_default().paused_until = until;
            self.rule.pause(&mut self.state, now, until);
        }
    }

    pub(crate) fn resume(&mut self, now: Instant) {
        if let Some(restrictions) = self.restrictions.as_mut().filter(|it| it.paused_until > now) {
            restrictions.paused_until = now;
            self.rule.pause(&mut self.state, now, now);
        }
    }

    /// Takes the upstream's word that so much was left after the grant with this serial.
    pub(crate) fn allow(&mut self, serial: u64, remaining: Remaining, now: Instant) {
        // A key that was dropped since the grant has started counting again.
        let serial = serial.min(self.granted.member(remaining.member));
        self.restrictions.get_or_insert_default().allowances[remaining.member]
            .update(serial, remaining, now);
    }

    /// Learns from a grant that the upstream refused.
    pub(crate) fn slow_down(&mut self, call: Refused, now: Instant) {
        let pace = &mut self.restrictions.get_or_insert_default().pace;
        Pace::refused(pace, self.rule.spec(0).speed(), call, now);
    }

    /// Runs under `rule` from `now` on.
    pub(crate) fn set_rule(&mut self, rule: R, now: Instant) {
        rule.migrate(&self.rule, &mut self.state, now);
        self.rule = rule;
        if let Some(pace) = self.restrictions.as_mut().and_then(|it| it.pace.as_mut()) {
            pace.ceiling = rule.spec(0).speed();
        }
    }
}
