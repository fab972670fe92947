//! What every algorithm tells the layers above it: time in, decision out.

use std::fmt::Debug;

use super::spec::{Setting, Spec};
use crate::ConfigError;
use crate::cost::{Cost, Tokens};
use crate::permit::Grant;
use crate::time::Instant;

/// Grants `cost` if it fits at `now`, and otherwise says when it will. A refusal writes nothing.
///
/// The cost is above zero and within the capacity.
#[inline(always)]
pub(crate) fn try_take<R: Rule>(
    rule: &R,
    state: &mut R::State,
    cost: R::Cost,
    now: Instant,
) -> Result<(), Instant> {
    let turn = rule.turn(state, cost, now);
    if turn > now {
        return Err(turn);
    }
    rule.take(state, cost, now);
    Ok(())
}

/// An algorithm's settings and arithmetic. The state is apart, so that an idle key holds only that.
///
/// A `now` that goes back never adds tokens or reopens a window.
pub(crate) trait Rule: Copy + Debug + PartialEq + Send + Sync + 'static {
    type Cost: Cost;
    type State: Clone + Debug + Send + Sync;

    /// Whether [`Spec::calendar_shift`] matters to it.
    const FOLLOWS_CALENDAR: bool = false;

    /// Whether tokens come back at a steady rate, and not by the window.
    const REFILLS_STEADILY: bool = false;

    /// Makes a rule from the settings of each member. Only a tuple has more than one.
    fn from_specs(spec: impl Fn(usize) -> Spec) -> Self;

    fn spec(&self, member: usize) -> Spec;

    /// The greatest cost that can ever be granted.
    fn capacity(&self) -> Self::Cost;

    /// The state before any call.
    fn fresh(&self) -> Self::State;

    /// Whether a fresh state would decide the same from `now` on.
    fn is_fresh(&self, state: &Self::State, now: Instant) -> bool {
        self.available(state, now) == self.capacity()
    }

    // Granting.

    /// The greatest cost that fits at `now`.
    fn available(&self, state: &Self::State, now: Instant) -> Self::Cost;

    /// The first instant from `now` on at which `cost` fits. It fits at every later one too.
    /// The cost is above zero and within the capacity.
    fn turn(&self, state: &Self::State, cost: Self::Cost, now: Instant) -> Instant;

    /// Charges `cost`, which is above zero. What does not fit is a debt.
    fn take(&self, state: &mut Self::State, cost: Self::Cost, now: Instant);

    /// Charges a waiter whose turn came at `due`, and who is served at `now`. A bucket is charged
    /// at `due`, so that a late wake-up loses no refill. A window counts what the upstream sees.
    fn take_turn(&self, state: &mut Self::State, cost: Self::Cost, _due: Instant, now: Instant) {
        self.take(state, cost, now);
    }

    // Changes.

    /// Gives back up to `tokens` of a grant: as many as time has not given back already.
    fn refund(
        &self,
        state: &mut Self::State,
        tokens: Self::Cost,
        grant: &Grant<Self::Cost>,
        now: Instant,
    );

    /// Leaves at most `remaining` available.
    fn lower_to(&self, state: &mut Self::State, remaining: Self::Cost, now: Instant) {
        let excess = self.available(state, now).minus(remaining);
        if !excess.is_zero() {
            self.take(state, excess, now);
        }
    }

    /// Stops a bucket's refill from `now` to `until`, in place of any earlier pause. Windows move
    /// on as usual.
    fn pause(&self, _state: &mut Self::State, _now: Instant, _until: Instant) {}

    /// Takes over the state of `old`, which governed everything up to `now`.
    fn migrate(&self, old: &Self, state: &mut Self::State, now: Instant);

    /// As [`migrate`](Self::migrate), but it keeps what was used, where that keeps what was left.
    /// Only for a bucket do the two differ.
    fn reload(&self, old: &Self, state: &mut Self::State, now: Instant) {
        self.migrate(old, state, now);
    }

    // Predictions. They set alarms and hints, and no grant rests on one.

    /// A time before which `cost` cannot have its turn behind waiters who cost `ahead` in all.
    /// It is the turn itself unless tokens go unused on the way.
    fn earliest(
        &self,
        state: &Self::State,
        ahead: Self::Cost,
        cost: Self::Cost,
        now: Instant,
    ) -> Instant;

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
        now: Instant,
    ) -> Instant {
        self.turn(fork, cost, now)
    }
}

/// Whether a request of `cost` would take any tokens, now or at its turn.
#[inline(always)]
pub(crate) fn can_charge<R: Rule>(rule: &R, cost: R::Cost) -> bool {
    !cost.is_zero() && cost.within(rule.capacity()).is_ok()
}

/// `rule` with one setting of one member changed.
pub(crate) fn changed<R: Rule>(
    rule: &R,
    member: usize,
    setting: Setting,
) -> Result<R, ConfigError> {
    let spec = rule.spec(member).changed(setting)?;
    Ok(R::from_specs(|index| if index == member { spec } else { rule.spec(index) }))
}

#[inline]
pub(crate) fn is_on_calendar<R: Rule>(rule: &R, calendar_shift: i64) -> bool {
    let mut specs = (0..R::Cost::MEMBERS).map(|index| rule.spec(index));
    specs.all(|spec| spec.kind.is_bucket() || spec.calendar_shift == calendar_shift)
}

/// `rule` with its windows on a calendar that is this far ahead of the clock.
pub(crate) fn on_calendar<R: Rule>(rule: &R, calendar_shift: i64) -> R {
    R::from_specs(|index| Spec { calendar_shift, ..rule.spec(index) })
}

/// Whether two rules are the same limit, on whatever calendar each is.
pub(crate) fn is_same<R: Rule>(one: &R, other: &R) -> bool {
    (0..R::Cost::MEMBERS).all(|index| one.spec(index).is_same(&other.spec(index)))
}

/// A cost as one number, by which requests are compared. For a tuple it is the largest share that
/// the cost takes of any member's rate, counted in tokens of the first.
///
/// Requests that come to `cost` together weigh at least this.
pub(crate) fn weight<R: Rule>(rule: &R, cost: R::Cost) -> f64 {
    (1..R::Cost::MEMBERS)
        .map(|index| share(rule, cost, index))
        .fold(cost.member(0) as f64, f64::max)
}

/// The most that requests can weigh that come to `cost` together.
pub(crate) fn most_weight<R: Rule>(rule: &R, cost: R::Cost) -> f64 {
    let others: f64 = (1..R::Cost::MEMBERS).map(|index| share(rule, cost, index)).sum();
    cost.member(0) as f64 + others
}

fn share<R: Rule>(rule: &R, cost: R::Cost, index: usize) -> f64 {
    cost.member(index) as f64 * rule.spec(0).speed() / rule.spec(index).speed()
}
