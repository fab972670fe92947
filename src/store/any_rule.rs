//! One rule type that stands for every algorithm and tuple, so that the stores are compiled once.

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
use crate::permit::Grant;
use crate::time::{Instant, Span};

/// A cost of [`AnyRule`]. The members that a limit does not have cost zero, and so take no part.
pub(crate) type Wide = [u64; MAX_MEMBERS];

pub(crate) type AnyRule = (AnyMember, AnyMember, AnyMember, AnyMember);

/// About 70 years in microseconds. Added to the time, it still fits the whole numbers of a double.
pub(super) const LONGEST: Span = Span(1 << 51);

/// A stored log has at most about this many entries more than the 64 that are always exact.
const LOG_SLOTS: u64 = 128;

/// The settings of a limit's members.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Specs {
    pub(crate) members: usize,
    /// Those beyond `members` repeat the first.
    all: [Spec; MAX_MEMBERS],
}

impl Specs {
    pub(crate) fn new(members: usize, spec: impl Fn(usize) -> Spec) -> Self {
        let first = spec(0);
        Self {
            members,
            all: std::array::from_fn(|index| {
                if (1..members).contains(&index) { spec(index) } else { first }
            }),
        }
    }

    pub(crate) fn of<R: Rule>(rule: &R) -> Self {
        Self::new(R::Cost::MEMBERS, |index| Spec { calendar_shift: 0, ..rule.spec(index) })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Spec> {
        self.all[..self.members].iter()
    }

    pub(crate) fn rule(&self) -> AnyRule {
        Rule::from_specs(|index| self.all[index])
    }

    /// The same limit in a store's ticks. Windows are rounded up to whole microseconds.
    pub(crate) fn in_micros(&self) -> Self {
        let micros = |span: Span| span.in_micros_up().min(LONGEST);
        Self::new(self.members, |index| {
            let Spec { kind, rate, count, period, capacity, margin, .. } = self.all[index];
            let extreme = if rate.per_second() < 1.0 { (1, LONGEST.0) } else { (LONGEST.0, 1) };
            let (count, period) = match kind.is_bucket() {
                true => rate
                    .per(Span::micros(1), LONGEST.0)
                    .filter(|it| it.0 <= LONGEST.0)
                    .unwrap_or(extreme),
                false => (count, micros(period).0),
            };
            stored_spec(kind, capacity, count, Span(period), micros(margin))
        })
    }

    /// The reverse of [`in_micros`](Self::in_micros).
    pub(super) fn in_nanos(&self) -> Self {
        Self::new(self.members, |index| {
            let spec = self.all[index];
            Spec {
                period: spec.period.in_nanos(),
                margin: spec.margin.in_nanos(),
                resolution: Span::ZERO,
                ..spec
            }
        })
    }
}

/// One member's settings in a store, from the numbers that are stored.
pub(crate) fn stored_spec(
    kind: Kind,
    capacity: u64,
    count: u64,
    period: Span,
    margin: Span,
) -> Spec {
    let resolution = if kind == Kind::SlidingLog {
        Span(((period + margin).0 / LOG_SLOTS).max(1))
    } else {
        Span::ZERO
    };
    let rate = Rate::unchecked(count, period.in_nanos());
    Spec { kind, rate, count, period, capacity, margin, resolution, calendar_shift: 0 }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AnyMember {
    Bucket(Refill),
    LeakyBucket(Drip),
    FixedWindow(Fixed),
    SlidingLog(Rolling),
    SlidingCounter(Weighted),
}

/// Each algorithm uses one of the fields.
#[derive(Clone, Debug, Default)]
pub(crate) struct AnyState {
    pub(super) balance: Balance,
    pub(super) count: Count,
    pub(super) log: Log,
    pub(super) counts: Counts,
}

/// Evaluates `$call` with the member's own rule as `$rule`, and its field of `$state` as `$own`.
macro_rules! dispatch {
    ($member:expr, $rule:ident $(, $own:ident = [$($state:tt)+])? => $call:expr) => {
        match $member {
            AnyMember::Bucket($rule) => { $(let $own = $($state)+.balance;)? $call }
            AnyMember::LeakyBucket($rule) => { $(let $own = $($state)+.balance;)? $call }
            AnyMember::FixedWindow($rule) => { $(let $own = $($state)+.count;)? $call }
            AnyMember::SlidingLog($rule) => { $(let $own = $($state)+.log;)? $call }
            AnyMember::SlidingCounter($rule) => { $(let $own = $($state)+.counts;)? $call }
        }
    };
}

impl Rule for AnyMember {
    type Cost = u64;
    type State = AnyState;

    fn from_specs(spec: impl Fn(usize) -> Spec) -> Self {
        match spec(0).kind {
            Kind::Bucket => Self::Bucket(Rule::from_specs(spec)),
            Kind::LeakyBucket => Self::LeakyBucket(Rule::from_specs(spec)),
            Kind::FixedWindow => Self::FixedWindow(Rule::from_specs(spec)),
            Kind::SlidingLog => Self::SlidingLog(Rule::from_specs(spec)),
            Kind::SlidingCounter => Self::SlidingCounter(Rule::from_specs(spec)),
        }
    }

    fn spec(&self, _: usize) -> Spec {
        dispatch!(self, rule => rule.spec(0))
    }

    fn capacity(&self) -> u64 {
        dispatch!(self, rule => rule.capacity())
    }

    fn fresh(&self) -> AnyState {
        let mut state = AnyState::default();
        dispatch!(self, rule, own = [&mut state] => *own = rule.fresh());
        state
    }

    fn available(&self, state: &AnyState, now: Instant) -> u64 {
        dispatch!(self, rule, own = [&state] => rule.available(own, now))
    }

    fn turn(&self, state: &AnyState, cost: u64, now: Instant) -> Instant {
        dispatch!(self, rule, own = [&state] => rule.turn(own, cost, now))
    }

    fn take(&self, state: &mut AnyState, cost: u64, now: Instant) {
        dispatch!(self, rule, own = [&mut state] => rule.take(own, cost, now));
    }

    fn take_turn(&self, state: &mut AnyState, cost: u64, due: Instant, now: Instant) {
        dispatch!(self, rule, own = [&mut state] => rule.take_turn(own, cost, due, now));
    }

    fn refund(&self, state: &mut AnyState, tokens: u64, grant: &Grant<u64>, now: Instant) {
        dispatch!(self, rule, own = [&mut state] => rule.refund(own, tokens, grant, now));
    }

    fn lower_to(&self, state: &mut AnyState, remaining: u64, now: Instant) {
        dispatch!(self, rule, own = [&mut state] => rule.lower_to(own, remaining, now));
    }

    fn pause(&self, state: &mut AnyState, now: Instant, until: Instant) {
        dispatch!(self, rule, own = [&mut state] => rule.pause(own, now, until));
    }

    fn migrate(&self, old: &Self, state: &mut AnyState, now: Instant) {
        dispatch!(self, rule, own = [&mut state] => rule.migrate(&Rule::from_specs(|_| old.spec(0)), own, now));
    }

    fn earliest(&self, state: &AnyState, ahead: u64, cost: u64, now: Instant) -> Instant {
        dispatch!(self, rule, own = [&state] => rule.earliest(own, ahead, cost, now))
    }
}
