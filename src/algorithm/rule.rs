//! What every algorithm tells the layers above it: time in, decision out.

use std::fmt::Debug;
use std::time::Duration;

use crate::cost::{Cost, Tokens};
use crate::permit::{Moment, Outcome, Permit};
use crate::time::{MILLISECOND, NEVER, Nanos};
use crate::{AcquireError, ConfigError, Rate};

/// How far a coarse reading of the clock is assumed to lag at worst. Two ticks are usual, which is
/// 2 to 20 ms; the rest is for a kernel whose timekeeping processor was held up.
pub(crate) const COARSE_LAG: Nanos = 50 * MILLISECOND;

/// An algorithm's settings and arithmetic. The state is apart, so that an idle key holds only that.
///
/// A `now` that goes back never adds tokens or reopens a window.
pub trait Rule: Copy + Debug + PartialEq + Send + Sync + 'static {
    type Cost: Cost;
    type State: Clone + Debug + Send + Sync;

    /// The state before any call.
    fn fresh(&self) -> Self::State;

    /// Whether a fresh state would decide the same from `now` on.
    fn is_fresh(&self, state: &Self::State, now: Nanos) -> bool {
        self.available(state, now) == self.capacity()
    }

    /// The greatest cost that can ever be granted.
    fn capacity(&self) -> Self::Cost;

    /// Whether a request of `cost` would take any tokens, now or at its turn.
    #[inline(always)]
    fn can_charge(&self, cost: Self::Cost) -> bool {
        !cost.is_zero() && cost.within(self.capacity()).is_ok()
    }

    /// The greatest cost that fits at `now`.
    fn available(&self, state: &Self::State, now: Nanos) -> Self::Cost;

    /// The first instant from `now` on at which `cost` fits. It fits at every later one too.
    /// The cost is above zero and within the capacity.
    fn turn(&self, state: &Self::State, cost: Self::Cost, now: Nanos) -> Nanos;

    /// Charges `cost`, which is above zero. What does not fit is a debt.
    fn take(&self, state: &mut Self::State, cost: Self::Cost, now: Nanos);

    /// Charges a waiter whose turn has come.
    fn take_turn(&self, state: &mut Self::State, cost: Self::Cost, at: Moment) {
        self.take(state, cost, at.real);
    }

    /// Gives back `tokens` of a grant, unless time has already given them back.
    fn refund(&self, state: &mut Self::State, tokens: Self::Cost, granted: Moment, now: Nanos);

    /// Leaves at most `remaining` available.
    fn lower_to(&self, state: &mut Self::State, remaining: Self::Cost, now: Nanos) {
        let excess = self.available(state, now).minus(remaining);
        if !excess.is_zero() {
            self.take(state, excess, now);
        }
    }

    /// Lets a pause go by. Buckets do not refill in it, and windows move on as usual.
    fn skip(&self, _state: &mut Self::State, _from: Nanos, _to: Nanos) {}

    /// If it makes no difference when between `from` and `to` a grant is charged, an instant to
    /// charge it at, which is `from` or one that has already been seen.
    fn indifferent(&self, _state: &Self::State, _from: Nanos, _to: Nanos) -> Option<Nanos> {
        None
    }

    /// How many tokens are so few that charging them late is no loss to speak of.
    fn spare(&self) -> u64 {
        0
    }

    /// A state on which to play out future grants, made in O(1).
    fn fork(&self, state: &Self::State) -> Self::State {
        state.clone()
    }

    /// As [`turn`](Self::turn), on a fork of `state`.
    fn turn_in_fork(
        &self,
        _state: &Self::State,
        fork: &Self::State,
        cost: Self::Cost,
        now: Nanos,
    ) -> Nanos {
        self.turn(fork, cost, now)
    }

    /// This rule with one setting changed. Only a tuple has more than one `member`.
    fn changed(&self, member: usize, setting: Setting) -> Result<Self, ConfigError>;

    /// Takes over the state of `old`, which governed everything up to `now`.
    fn adopt(&self, old: &Self, state: &mut Self::State, now: Nanos);
}

#[derive(Clone, Copy, Debug)]
pub enum Setting {
    Rate(Rate),
    Capacity(u64),
}

/// A decision that did not wait. It is two words, so that it travels in registers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// Charged at this instant.
    Granted(Nanos),
    /// It fits after this long.
    Wait(Nanos),
    /// The cost exceeds the capacity, its turn is [`NEVER`], or something else stands in the way.
    /// Nothing was taken.
    Undecided,
}

impl Verdict {
    #[inline(always)]
    pub(crate) fn not_before(turn: Nanos, now: Nanos) -> Self {
        if turn == NEVER { Self::Undecided } else { Self::Wait(turn - now) }
    }

    #[inline(always)]
    pub(crate) fn outcome<C: Copy>(self, cost: C) -> Option<Outcome<C>> {
        match self {
            Self::Granted(at) => Some(Ok(Permit::new(cost, at))),
            Self::Wait(wait) => {
                Some(Err(AcquireError::Unavailable { retry_after: Duration::from_nanos(wait) }))
            }
            Self::Undecided => None,
        }
    }
}

/// Grants `cost` if it fits at `now`. A refusal writes nothing.
#[inline(always)]
pub(crate) fn try_take<R: Rule>(
    rule: &R,
    state: &mut R::State,
    cost: R::Cost,
    now: Nanos,
) -> Verdict {
    if cost.within(rule.capacity()).is_err() {
        return Verdict::Undecided;
    }
    if !cost.is_zero() {
        let turn = rule.turn(state, cost, now);
        if turn > now {
            return Verdict::not_before(turn, now);
        }
        rule.take(state, cost, now);
    }
    Verdict::Granted(now)
}

/// As [`try_take`] by a coarse reading of the clock. It decides only if every time that the
/// reading can stand for gives the same decision and the same state.
#[inline(always)]
pub(crate) fn try_take_coarsely<R: Rule>(
    rule: &R,
    state: &mut R::State,
    cost: R::Cost,
    coarse: Option<Nanos>,
) -> Verdict {
    let Some(coarse) = coarse.filter(|_| rule.can_charge(cost)) else {
        return Verdict::Undecided;
    };
    let latest = coarse.saturating_add(COARSE_LAG);
    let turn = rule.turn(state, cost, coarse);
    if turn > latest {
        Verdict::not_before(turn, coarse)
    } else if turn == coarse
        && let Some(at) = rule.indifferent(state, coarse, latest)
    {
        rule.take(state, cost, at);
        Verdict::Granted(at)
    } else {
        Verdict::Undecided
    }
}
