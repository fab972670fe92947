//! How a call gets from the front to the ledger, and what it leaves in the front for the next.

use super::Throttle;
use super::front::Terms;
use crate::Clock;
use crate::algorithm::Algorithm;
use crate::algorithm::rule::{COARSE_LAG, Rule, Verdict};
use crate::cost::Tokens;
use crate::time::Nanos;
use crate::wait::{self, Gate, Ledger};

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

    #[inline(always)]
    fn try_quickly(self, cost: A::Cost) -> Verdict {
        let Some(tokens) = cost.single() else { return self.try_locked(cost) };
        match self.front.refuse(tokens, &self.clock) {
            Verdict::Undecided => match self.front.take(tokens, &self.clock) {
                Some(lent_at) => Verdict::Granted(lent_at),
                None => self.try_locked(cost),
            },
            refusal => refusal,
        }
    }

    fn with<T>(self, action: impl FnOnce(&mut Ledger<A::Rule>) -> T) -> T {
        let mut locked = self.locked.lock();
        let Locked { ledger, terms } = &mut *locked;
        self.front.take_down_signs(terms);
        let now = self.recall(ledger, terms).unwrap_or_else(|| self.clock.now());
        ledger.advance(now);
        let result = action(ledger);
        let bells = std::mem::take(&mut ledger.to_wake);
        wait::unlock_and_wake(locked, bells);
        result
    }
}

impl<A: Algorithm> Throttle<A> {
    /// Decides under the lock, and sets up the front for the calls that follow.
    #[inline(never)]
    fn try_locked(&self, cost: A::Cost) -> Verdict {
        let mut locked = self.locked.lock();
        let Locked { ledger, terms } = &mut *locked;
        // The last holder may have just stocked our tray. If each who queued behind it emptied the
        // trays again, it would send all the others back to the lock.
        if terms.is_lending()
            && let Some(lent_at) = cost.single().and_then(|cost| self.front.take(cost, &self.clock))
        {
            return Verdict::Granted(lent_at);
        }
        let now = self.recall(ledger, terms);
        // A tuple has no front. A single limit leaves the coarse time to its front.
        let coarse = cost.single().map_or_else(|| self.clock.coarse(), |_| None);
        let verdict = ledger.try_quickly(cost, coarse, || now.unwrap_or_else(|| self.clock.now()));
        match (verdict, cost.single()) {
            (Verdict::Granted(now), single) if !cost.is_zero() => {
                ledger.stats.grant(cost);
                self.front.take_down_signs(terms);
                // If we stalled and the stamp's tick is after `now`, `recall` would charge early.
                if single.is_some()
                    && let tokens @ 1.. = lendable(ledger, now)
                    && let Some(stamp) = self.clock.stamp()
                    && self.clock.coarse() <= Some(now)
                {
                    self.front.lend(terms, tokens, stamp, now);
                }
            }
            (Verdict::Wait(wait), Some(cost)) => {
                self.front.post(terms, cost, ledger.now(), wait);
            }
            _ => {}
        }
        verdict
    }

    /// Empties the trays, and charges what went as late as it can have gone, which never favours
    /// the callers. If any did, gives the time, read after the last of them.
    #[inline(always)]
    fn recall(&self, ledger: &mut Ledger<A::Rule>, terms: &mut Terms) -> Option<Nanos> {
        let (tokens, lent_at) = self.front.recall(terms)?;
        let (now, latest) = (self.clock.now(), lent_at.saturating_add(2 * self.clock.tick()));
        ledger.charge(Tokens::from_fn(|_| tokens), now.min(latest));
        Some(now)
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
