//! One limit's tokens as of one instant, with no regard to who is waiting.

use super::plan::Plan;
use crate::algorithm::rule::{self, Rule, Verdict};
use crate::cost::Tokens;
use crate::permit::Permit;
use crate::time::Nanos;

#[derive(Debug)]
pub(super) struct Account<R: Rule> {
    pub(super) rule: R,
    pub(super) state: R::State,
    /// Never goes back.
    pub(super) now: Nanos,
    pub(super) paused_until: Nanos,
}

impl<R: Rule> Account<R> {
    #[inline]
    pub(super) fn is_paused(&self) -> bool {
        self.now < self.paused_until
    }

    /// Moves through as much of a pause as lies before `now`.
    #[inline]
    pub(super) fn sit_out_pause(&mut self, now: Nanos) {
        let end = now.min(self.paused_until);
        if self.now < end {
            self.rule.skip(&mut self.state, self.now, end);
            self.now = end;
        }
    }

    /// When `cost` fits, if nobody is served before it.
    pub(super) fn turn(&self, cost: R::Cost) -> Nanos {
        if self.is_paused() {
            Plan::new(self).turn(self, cost)
        } else {
            self.rule.turn(&self.state, cost, self.now)
        }
    }

    #[inline(always)]
    pub(super) fn try_take(&mut self, cost: R::Cost) -> Verdict {
        if self.is_paused() && self.rule.can_charge(cost) {
            return Verdict::not_before(self.turn(cost), self.now);
        }
        rule::try_take(&self.rule, &mut self.state, cost, self.now)
    }

    pub(super) fn settle(&mut self, permit: &Permit<R::Cost>, actual: R::Cost) {
        let (refund, debt) = (permit.cost.minus(actual), actual.minus(permit.cost));
        if !refund.is_zero() {
            self.rule.refund(&mut self.state, refund, permit.granted, self.now);
        }
        if !debt.is_zero() {
            self.rule.take(&mut self.state, debt, self.now);
        }
    }
}
