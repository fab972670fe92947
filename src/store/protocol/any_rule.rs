//! One rule type that stands for every algorithm and tuple, so that the stores are compiled once,
//! and a tool can read a limit whose algorithm it does not know.

use crate::Rate;
use crate::algorithm::bucket::{Balance, Refill};
use crate::algorithm::fixed_window::{Count, Fixed};
use crate::algorithm::leaky_bucket::Drip;
use crate::algorithm::log::Log;
use crate::algorithm::rule::Rule;
use crate::algorithm::sliding_counter::{Counts, Weighted};
use crate::algorithm::sliding_log::Rolling;
use crate::algorithm::spec::{Kind, Spec};
use crate::cost::{MAX_MEMBERS, Tokens};
use crate::limit::Limit;
use crate::permit::Grant;
use crate::rate::MAX_COUNT;
use crate::time::{Instant, Span};

pub(crate) type AnyRule = (AnyMember, AnyMember, AnyMember, AnyMember);

/// A cost of [`AnyRule`]. The members that a limit does not have cost zero, and so take no part.
pub(crate) type Wide = [u64; MAX_MEMBERS];

/// What fills the places of the members that a limit does not have. It admits anything, and no
/// user can make it, since a leaky bucket has no capacity.
const ABSENT: Spec = Spec {
    kind: Kind::LeakyBucket,
    rate: Rate::FASTEST,
    count: MAX_COUNT,
    period: Span(1),
    capacity: 1,
    margin: Span::ZERO,
    resolution: Span::ZERO,
    calendar_shift: 0,
};

/// A stored log has at most about this many entries more than the 64 that are always exact.
const LOG_SLOTS: u64 = 128;

pub(crate) fn any_rule<R: Rule>(rule: &R) -> AnyRule {
    of_specs(R::Cost::MEMBERS, |index| rule.spec(index))
}

pub(super) fn of_specs(members: usize, spec: impl Fn(usize) -> Spec) -> AnyRule {
    Rule::from_specs(|index| if index < members { spec(index) } else { ABSENT })
}

/// The settings of the members that a limit really has.
pub(crate) fn members(rule: &AnyRule) -> impl Iterator<Item = Spec> + Clone {
    (0..MAX_MEMBERS).map(|index| rule.spec(index)).take_while(|spec| !spec.is_same(&ABSENT))
}

/// From when, at `now` or later, a new limit under the same rule would decide the same.
pub(crate) fn as_new_at(limit: &Limit<AnyRule>, now: Instant) -> Instant {
    let full = limit.rule.turn(&limit.state, limit.rule.capacity(), now);
    let resets = limit.counts().iter().map(|count| count.until);
    resets.fold(full.max(limit.paused_until()), Instant::max)
}

/// Leaves each log its oldest entry, and joins the others to the newest. That errs towards refusal.
pub(crate) fn shorten_logs(limit: &mut Limit<AnyRule>) {
    for state in states_mut(&mut limit.state) {
        if let AnyState::Log(log) = state {
            let oldest = log.grants().next();
            let others = log.grants().skip(1).reduce(|sum, next| (next.0, sum.1 + next.1));
            *log = oldest.into_iter().chain(others).collect();
        }
    }
}

pub(super) fn states_mut(state: &mut <AnyRule as Rule>::State) -> [&mut AnyState; MAX_MEMBERS] {
    [&mut state.0, &mut state.1, &mut state.2, &mut state.3]
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AnyMember {
    Bucket(Refill),
    LeakyBucket(Drip),
    FixedWindow(Fixed),
    SlidingLog(Rolling),
    SlidingCounter(Weighted),
}

#[derive(Clone, Debug)]
pub(crate) enum AnyState {
    Balance(Balance),
    Count(Count),
    Log(Log),
    Counts(Counts),
}

/// Evaluates `$call` with the member's own rule as `$rule`, and its own state as `$state`.
macro_rules! dispatch {
    ($member:expr, $rule:ident => $call:expr) => {
        match $member {
            AnyMember::Bucket($rule) => $call,
            AnyMember::LeakyBucket($rule) => $call,
            AnyMember::FixedWindow($rule) => $call,
            AnyMember::SlidingLog($rule) => $call,
            AnyMember::SlidingCounter($rule) => $call,
        }
    };
    ($member:expr, $rule:ident, $state:ident => $call:expr) => {
        match ($member, $state) {
            (AnyMember::Bucket($rule), AnyState::Balance($state)) => $call,
            (AnyMember::LeakyBucket($rule), AnyState::Balance($state)) => $call,
            (AnyMember::FixedWindow($rule), AnyState::Count($state)) => $call,
            (AnyMember::SlidingLog($rule), AnyState::Log($state)) => $call,
            (AnyMember::SlidingCounter($rule), AnyState::Counts($state)) => $call,
            _ => unreachable!("a limit keeps its algorithm"),
        }
    };
}

impl Rule for AnyMember {
    type Cost = u64;
    type State = AnyState;

    fn from_specs(spec: impl Fn(usize) -> Spec) -> Self {
        // A store's clock is the calendar.
        let spec = Spec { calendar_shift: 0, ..spec(0) };
        match spec.kind {
            Kind::Bucket => Self::Bucket(Rule::from_specs(|_| spec)),
            Kind::LeakyBucket => Self::LeakyBucket(Rule::from_specs(|_| spec)),
            Kind::FixedWindow => Self::FixedWindow(Rule::from_specs(|_| spec)),
            Kind::SlidingCounter => Self::SlidingCounter(Rule::from_specs(|_| spec)),
            Kind::SlidingLog => {
                let resolution = Span(((spec.period + spec.margin).0 / LOG_SLOTS).max(1));
                Self::SlidingLog(Rule::from_specs(|_| Spec { resolution, ..spec }))
            }
        }
    }

    #[inline]
    fn spec(&self, _: usize) -> Spec {
        dispatch!(self, rule => rule.spec(0))
    }

    fn capacity(&self) -> u64 {
        dispatch!(self, rule => rule.capacity())
    }

    fn fresh(&self) -> AnyState {
        match self {
            Self::Bucket(rule) => AnyState::Balance(rule.fresh()),
            Self::LeakyBucket(rule) => AnyState::Balance(rule.fresh()),
            Self::FixedWindow(rule) => AnyState::Count(rule.fresh()),
            Self::SlidingLog(rule) => AnyState::Log(rule.fresh()),
            Self::SlidingCounter(rule) => AnyState::Counts(rule.fresh()),
        }
    }

    fn available(&self, state: &AnyState, now: Instant) -> u64 {
        dispatch!(self, rule, state => rule.available(state, now))
    }

    fn turn(&self, state: &AnyState, cost: u64, now: Instant) -> Instant {
        dispatch!(self, rule, state => rule.turn(state, cost, now))
    }

    fn take(&self, state: &mut AnyState, cost: u64, now: Instant) {
        dispatch!(self, rule, state => rule.take(state, cost, now));
    }

    fn take_turn(&self, state: &mut AnyState, cost: u64, due: Instant, now: Instant) {
        dispatch!(self, rule, state => rule.take_turn(state, cost, due, now));
    }

    fn refund(
        &self,
        state: &mut AnyState,
        tokens: u64,
        grant: &Grant<u64>,
        later: u64,
        now: Instant,
    ) {
        dispatch!(self, rule, state => rule.refund(state, tokens, grant, later, now));
    }

    fn lower_to(&self, state: &mut AnyState, remaining: u64, now: Instant) {
        dispatch!(self, rule, state => rule.lower_to(state, remaining, now));
    }

    fn pause(&self, state: &mut AnyState, now: Instant, until: Instant) {
        dispatch!(self, rule, state => rule.pause(state, now, until));
    }

    fn migrate(&self, old: &Self, state: &mut AnyState, now: Instant) {
        dispatch!(self, rule, state => rule.migrate(&Rule::from_specs(|_| old.spec(0)), state, now));
    }

    fn reload(&self, old: &Self, state: &mut AnyState, now: Instant) {
        dispatch!(self, rule, state => rule.reload(&Rule::from_specs(|_| old.spec(0)), state, now));
    }

    fn earliest(&self, state: &AnyState, ahead: u64, cost: u64, now: Instant) -> Instant {
        dispatch!(self, rule, state => rule.earliest(state, ahead, cost, now))
    }
}
