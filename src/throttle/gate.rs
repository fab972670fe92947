//! How a call gets from the front to the ledger, and what it leaves in the front for the next.

use super::Throttle;
use super::front::Terms;
use crate::algorithm::Algorithm;
use crate::algorithm::rule::{COARSE_LAG, Rule};
use crate::cost::Tokens;
use crate::permit::{Outcome, Permit};
use crate::time::{self, Nanos};
use crate::wait::{self, Gate, Ledger};
use crate::{AcquireError, Clock};

/// All that the lock guards.
pub(super) struct Locked<R: Rule> {
    pub(super) ledger: Ledger<R>,
    pub(super) terms: Terms,
}

impl<A: Algorithm> Gate for &Throttle<A> {
    type Cost = A::Cost;
    type Rule = A::Rule;

    fn clock(&self) -> &Clock {
        &self.clock
    }

    #[inline]
    fn try_quickly(self, cost: A::Cost) -> Option<Outcome<A::Cost>> {
        if let Some(tokens) = cost.single() {
            let coarse = self.clock.coarse();
            if let Some(lent_at) = coarse.and_then(|coarse| self.front.take(tokens, coarse)) {
                return Some(Ok(Permit::new(cost, lent_at)));
            }
            if let Some(refusal) = self.front.refuse(tokens, coarse, &self.clock) {
                return Some(Err(refusal));
            }
        }
        self.try_locked(cost)
    }

    fn with<T>(self, action: impl FnOnce(&mut Ledger<A::Rule>) -> T) -> T {
        let mut locked = self.locked.lock();
        let Locked { ledger, terms } = &mut *locked;
        self.front.take_down_signs(terms);
        let taken = self.front.recall(terms);
        self.catch_up(ledger, taken);
        let result = action(ledger);
        let bells = std::mem::take(&mut ledger.to_wake);
        wait::unlock_and_wake(locked, bells);
        result
    }
}

impl<A: Algorithm> Throttle<A> {
    #[inline(never)]
    fn try_locked(&self, cost: A::Cost) -> Option<Outcome<A::Cost>> {
        let mut locked = self.locked.lock();
        let Locked { ledger, terms } = &mut *locked;
        if ledger.waiting() > 0 {
            return None;
        }
        let taken = self.front.recall(terms);
        let coarse = self.clock.coarse();
        let coarsely = coarse
            .filter(|_| taken.is_none())
            .and_then(|coarse| Some((ledger.try_take_coarsely(cost, coarse)?, coarse)));
        let (outcome, now) = coarsely.unwrap_or_else(|| {
            let now = self.catch_up(ledger, taken);
            (ledger.try_take(cost), now)
        });
        match (&outcome, cost.single()) {
            (Ok(permit), Some(1..)) => {
                self.front.take_down_signs(terms);
                if let Some(coarse) = coarse {
                    let now = permit.granted.real;
                    self.front.lend(terms, lendable(ledger, now), coarse, now);
                }
            }
            (&Err(AcquireError::Unavailable { retry_after }), Some(cost)) => {
                self.front.post(terms, cost, now.saturating_add(time::nanos(retry_after)));
            }
            _ => {}
        }
        Some(outcome)
    }

    /// Charges what was `taken` from the tray as late as it can have gone, which never favours the
    /// callers, and advances the ledger. The tray is already empty when the clock is read here.
    #[inline]
    fn catch_up(&self, ledger: &mut Ledger<A::Rule>, taken: Option<(u64, Nanos)>) -> Nanos {
        let now = self.clock.now();
        if let Some((tokens, lent_at)) = taken {
            let latest = lent_at.saturating_add(2 * self.clock.tick());
            ledger.charge(Tokens::from_fn(|_| tokens), now.min(latest));
        }
        ledger.advance(now);
        now
    }
}

/// Everything, if it makes no difference when a take is charged. Otherwise only what is spare.
#[inline]
fn lendable<R: Rule>(ledger: &Ledger<R>, now: Nanos) -> u64 {
    let (rule, state) = ledger.rule_and_state();
    let most = match rule.indifferent(state, now, now.saturating_add(COARSE_LAG)) {
        Some(_) => u64::MAX,
        None => rule.spare(),
    };
    if most == 0 { 0 } else { rule.available(state, now).member(0).min(most) }
}
