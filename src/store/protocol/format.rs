//! Format version 3: the order of the fields of a record and of a request.

use std::num::NonZero;

use super::any_rule::{AnyRule, AnyState, Wide, members, of_specs, states_mut};
use super::record::{Asker, Claim, Receipt, Record};
use super::request::{Known, Numbered, Offer, Request, Spare};
use super::wire::{Wire, stored_as, structs};
use crate::algorithm::bucket::Balance;
use crate::algorithm::history::History;
use crate::algorithm::log::Log;
use crate::algorithm::spec::{Kind, Setting, Spec};
use crate::algorithm::{fixed_window, sliding_counter};
use crate::cost::MAX_MEMBERS;
use crate::feedback::{Name, Remaining, Unit};
use crate::limit::count::Count;
use crate::limit::refund_cap::RefundCap;
use crate::limit::{Change, Demand, Limit, Restrictions};
use crate::permit::{Grant, Serial};
use crate::queue::Shares;
use crate::time::{Instant, Span};
use crate::{Priority, Rate};

structs! {
    Record {
        born, seen, cursor, expires, askers, overrides, claims, shares, receipts, forgotten,
        restored, last_reset,
    }
    Asker { limit, last_asked }
    Claim { client, priority, arrival, back_at, demand }
    Receipt { client, number, time, turns }

    Request {
        client, number, lost_from, valid_until, round_trip, rule, reloads, known, changes, offers,
        spare,
    }
    Known { born, seen, expires, granted, used, paused_until, overrides, restored }
    Numbered { number, age, change }
    Offer { cost, priority, waits, age }
    Spare { cost, calls, waits }

    Balance { tokens, last_refill, fraction, history }
    History { last_full, burst }
    fixed_window::Count { since, used }
    sliding_counter::Counts { since, current, previous }
    Count<Wide> { name, unit, heard, left, since, until, speed }
    RefundCap { void_up_to, capped_up_to, room }
    Remaining { name, unit, count, reset, speed, is_window }
    Grant<Wide> { cost, time, serial }
    Demand<Wide> { cost, calls, weight }
    Shares { 0 }
}

stored_as! {
    Serial<Wide> as (Wide, (u32, u32)):
        |it| (it.tokens, (it.calls(), it.life())),
        |(tokens, (calls, life))| Some(Serial::new(tokens, calls, life));
    Priority as usize:
        |&it| it as usize,
        |number| Priority::HIGHEST_FIRST.into_iter().find(|&it| it as usize == number);
    Name as u32:
        |it| it.0.get(),
        |hash| NonZero::new(hash).map(Name);
    Rate as (f64, Span):
        |it| (it.count(), it.period().into()),
        |(count, period)| Rate::checked(count, period).ok();
    Spec as ((u64, u64), (Rate, Span)):
        |it| ((it.kind as u64, it.capacity), (it.rate, it.margin)),
        |((kind, capacity), (rate, margin))| Spec::stored(Kind::numbered(kind)?, capacity, rate, margin);
    Setting as (Option<Rate>, u64):
        |it| match *it {
            Setting::Rate(rate) => (Some(rate), 0),
            Setting::Capacity(capacity) => (None, capacity),
        },
        |(rate, capacity)| Some(rate.map_or(Setting::Capacity(capacity), Setting::Rate));
    Unit as (usize, Option<u64>):
        |it| match *it {
            Unit::Calls { member, each } => (member, Some(each)),
            Unit::Tokens { member } => (member, None),
        },
        |(member, each)| (member < MAX_MEMBERS)
            .then(|| each.map_or(Unit::Tokens { member }, |each| Unit::Calls { member, each }));
    AnyRule as Vec<Spec>:
        |it| members(it).collect(),
        |specs| (1..=MAX_MEMBERS).contains(&specs.len()).then(|| of_specs(specs.len(), |at| specs[at]));
    // Each entry's time is counted from the one before.
    Log as Vec<(Span, u64)>:
        |it| {
            let mut last = Instant::ORIGIN;
            it.grants().map(|(time, tokens)| (time - std::mem::replace(&mut last, time), tokens)).collect()
        },
        |entries| {
            let mut time = Instant::ORIGIN;
            Some(entries.into_iter().map(|(gap, tokens)| { time = time + gap; (time, tokens) }).collect())
        };
    // A pace belongs to its process, and is not stored.
    Box<Restrictions<Wide>> as (Instant, (Vec<Count<Wide>>, [RefundCap; MAX_MEMBERS])):
        |it| (it.paused_until, (it.counts.clone(), it.refund_caps)),
        |(paused_until, (counts, refund_caps))| {
            Some(Restrictions { paused_until, counts, refund_caps, pace: None }.into())
        };
}

impl Wire for Limit<AnyRule> {
    fn put(&self, out: &mut Vec<u8>) {
        self.rule.put(out);
        self.changed_from.as_deref().copied().put(out);
        self.granted.put(out);
        self.restrictions.put(out);
        let states = [&self.state.0, &self.state.1, &self.state.2, &self.state.3];
        for (_, state) in members(&self.rule).zip(states) {
            match state {
                AnyState::Balance(balance) => balance.put(out),
                AnyState::Count(count) => count.put(out),
                AnyState::Log(log) => log.put(out),
                AnyState::Counts(counts) => counts.put(out),
            }
        }
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        let rule = AnyRule::get(input)?;
        let mut limit = Self::new(rule, 0);
        limit.changed_from = Option::<AnyRule>::get(input)?.map(Box::new);
        limit.granted = Wire::get(input)?;
        limit.restrictions = Wire::get(input)?;
        for (_, state) in members(&rule).zip(states_mut(&mut limit.state)) {
            match state {
                AnyState::Balance(balance) => *balance = Wire::get(input)?,
                AnyState::Count(count) => *count = Wire::get(input)?,
                AnyState::Log(log) => *log = Wire::get(input)?,
                AnyState::Counts(counts) => *counts = Wire::get(input)?,
            }
        }
        Some(limit)
    }
}

impl Wire for Change<Wide> {
    fn put(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Settle { grant, actual } => (1_u32, (grant, actual)).put(out),
            Self::Count { said, after } => (2_u32, (said, after)).put(out),
            Self::Pause(span) => (3_u32, span).put(out),
            Self::Resume => 4_u32.put(out),
            Self::LowerTo(remaining) => (5_u32, remaining).put(out),
            Self::Set { member, setting } => (6_u32, (member, setting)).put(out),
            Self::Reset => 7_u32.put(out),
        }
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        Some(match u32::get(input)? {
            1 => Self::Settle { grant: Wire::get(input)?, actual: Wire::get(input)? },
            2 => Self::Count { said: Wire::get(input)?, after: Wire::get(input)? },
            3 => Self::Pause(Wire::get(input)?),
            4 => Self::Resume,
            5 => Self::LowerTo(Wire::get(input)?),
            6 => Self::Set { member: Wire::get(input)?, setting: Wire::get(input)? },
            7 => Self::Reset,
            _ => return None,
        })
    }
}

impl Record {
    /// Whether the parts of a record that was read agree with each other.
    pub(super) fn is_sound(&self) -> bool {
        let suits = |it: &Asker| self.suits(&it.limit.rule) && self.suits(it.limit.configured());
        !self.askers.is_empty() && self.askers.iter().all(suits)
    }
}
