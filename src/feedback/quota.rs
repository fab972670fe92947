//! One of an upstream's remaining counts, and what it is a count of.

use std::num::NonZero;

use crate::algorithm::spec::Spec;
use crate::cost::{MAX_MEMBERS, Tokens};
use crate::time::Span;

/// What an upstream calls one of its counts, in any letter case. Only a hash of it is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Name(pub(crate) NonZero<u32>);

impl Name {
    const PRIME: u32 = 0x0100_0193;

    /// Names are stored, so this is FNV-1a, which no release changes.
    pub(crate) fn of(text: &str) -> Self {
        let mix = |hash: u32, byte: u8| {
            (hash ^ u32::from(byte.to_ascii_lowercase())).wrapping_mul(Self::PRIME)
        };
        Self(
            NonZero::new(text.trim().bytes().fold(0x811c_9dc5, mix)).unwrap_or(NonZero::<u32>::MAX),
        )
    }

    /// The name of another count that one answer calls the same.
    pub(super) fn second(self) -> Self {
        Self(NonZero::new(self.0.get().wrapping_mul(Self::PRIME)).expect("the prime is odd"))
    }

    /// The name of a count that `Feedback::remaining` gave for one member.
    pub(crate) fn of_member(member: usize) -> Self {
        Self(NonZero::<u32>::MIN.saturating_add(member as u32))
    }
}

/// The upstream's name for each member of a limit, as far as the builder's `counts` gave them.
pub(crate) type Names = [Option<Name>; MAX_MEMBERS];

/// A remaining count, as the upstream gave it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Quota {
    pub(super) name: Name,
    pub(super) counted: Counted,
    pub(super) remaining: u64,
    pub(super) reset: Span,
    pub(super) refill: Refill,
}

/// What a count is of, as far as that is known without the builder's `counts`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Counted {
    Calls,
    Member(u8),
    /// Its name is `tokens`.
    Tokens,
    /// Its name is that of some part of the tokens, such as `input-tokens`.
    SomeTokens,
}

/// When an upstream's count goes up again.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only headers tell of a refill"))]
pub(super) enum Refill {
    AtReset,
    /// The upstream has not said, so the reset is our own.
    Unstated,
    /// By the reset at the latest, which is only the length of its window.
    WithinWindow,
    /// All along, so that it has reached its size at the reset. The size may be unknown.
    Steadily(Option<u64>),
}

/// What a count goes down by with each grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    /// One, whatever the grant costs. `available` shows it for this member, at `each` tokens a call.
    Calls { member: usize, each: u64 },
    /// The grant's cost for this member.
    Tokens { member: usize },
}

/// A remaining count, as a limit follows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Remaining {
    pub(crate) name: Name,
    pub(crate) unit: Unit,
    pub(crate) count: u64,
    pub(crate) reset: Span,
    /// Whether `reset` is only the length of a window, which began at some time before.
    pub(crate) is_window: bool,
    /// How much each tick adds before the reset.
    pub(crate) speed: f64,
}

impl Quota {
    pub(super) fn named(name: &str, remaining: u64, reset: Span, refill: Refill) -> Self {
        let is_token = |part: &[u8]| part.eq_ignore_ascii_case(b"token");
        let counted = if name.eq_ignore_ascii_case("tokens") {
            Counted::Tokens
        } else if name.as_bytes().windows(5).any(is_token) {
            Counted::SomeTokens
        } else {
            Counted::Calls
        };
        Self { name: Name::of(name), counted, remaining, reset, refill }
    }

    pub(super) fn of_member(member: usize, remaining: u64, reset: Span) -> Self {
        let counted = Counted::Member(member as u8);
        Self { name: Name::of_member(member), counted, remaining, reset, refill: Refill::AtReset }
    }

    /// How a limit follows this after a call of `cost`, if it can without guessing.
    pub(super) fn follow<C: Tokens>(
        &self,
        names: &Names,
        cost: C,
        spec: impl Fn(usize) -> Spec,
    ) -> Option<Remaining> {
        let charged = (0..C::MEMBERS).filter(|&member| cost.member(member) > 0);
        let cheapest = charged.min_by_key(|&member| cost.member(member)).unwrap_or(0);
        let each = cost.member(cheapest).max(1);
        let (unit, own_speed, refill) = match (self.member(names, cost), self.counted) {
            (Some(member), _) => (Unit::Tokens { member }, spec(member).speed(), self.refill),
            (None, counted) => {
                // Whichever tokens a count is of, no call gets through while none is left.
                let refill = match (counted, self.refill) {
                    (Counted::Calls, refill) => refill,
                    _ if self.remaining > 0 => return None,
                    (_, Refill::Steadily(_)) => Refill::Steadily(None),
                    (_, refill) => refill,
                };
                (Unit::Calls { member: cheapest, each }, calls_per_tick(cost, &spec), refill)
            }
        };
        let speed = match refill {
            Refill::AtReset | Refill::Unstated | Refill::WithinWindow => 0.0,
            Refill::Steadily(None) => own_speed,
            Refill::Steadily(Some(size)) => {
                size.saturating_sub(self.remaining) as f64 / self.reset.0 as f64
            }
        };
        Some(Remaining {
            name: self.name,
            unit,
            count: self.remaining,
            reset: self.reset,
            is_window: refill == Refill::WithinWindow,
            speed,
        })
    }

    fn member<C: Tokens>(&self, names: &Names, cost: C) -> Option<usize> {
        let mut above_one = (0..C::MEMBERS).filter(|&member| cost.member(member) > 1);
        match self.counted {
            Counted::Member(member) => Some(member.into()),
            Counted::Tokens if names[0].is_none() => {
                above_one.next().filter(|_| above_one.next().is_none())
            }
            _ => names.iter().position(|&name| name == Some(self.name)),
        }
    }
}

/// How many calls of `cost` the configured limit lets through.
fn calls_per_tick<C: Tokens>(cost: C, spec: impl Fn(usize) -> Spec) -> f64 {
    let of_member = |member| spec(member).speed() / cost.member(member).max(1) as f64;
    (0..C::MEMBERS).map(of_member).fold(f64::MAX, f64::min)
}
