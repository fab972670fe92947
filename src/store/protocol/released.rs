//! Reading the records of formats 1 and 2: little-endian doubles, with times in microseconds.

use super::any_rule::{AnyRule, AnyState, of_specs, states_mut};
use super::record::{Asker, Record};
use crate::Rate;
use crate::algorithm::bucket::Balance;
use crate::algorithm::history::History;
use crate::algorithm::spec::{Kind, Setting, Spec};
use crate::algorithm::{fixed_window, sliding_counter};
use crate::cost::MAX_MEMBERS;
use crate::feedback::{Name, Unit};
use crate::limit::Limit;
use crate::limit::count::Count;
use crate::limit::refund_cap::RefundCap;
use crate::permit::Serial;
use crate::time::{Instant, Span};

fn numbers<const N: usize>(input: &mut &[u8]) -> Option<[f64; N]> {
    let (chunks, _) = input.split_off(..8 * N)?.as_chunks();
    let numbers: [f64; N] = std::array::from_fn(|index| f64::from_le_bytes(chunks[index]));
    numbers.iter().all(|number| number.is_finite()).then_some(numbers)
}

fn span(micros: f64) -> Span {
    Span(micros as u64).times(1_000)
}

fn instant(micros: f64) -> Instant {
    Instant::ORIGIN + span(micros)
}

fn spec([kind, capacity, count, period, margin]: [f64; 5]) -> Option<Spec> {
    let rate = Rate::checked(count, span(period)).ok()?;
    Spec::stored(Kind::numbered(kind as u64)?, capacity as u64, rate, span(margin))
}

fn record(limit: Limit<AnyRule>, born: Instant, seen: Instant, expires: Instant) -> Record {
    let askers = vec![Asker { limit, last_asked: seen }];
    Record { born, seen, cursor: seen, expires, askers, ..Record::default() }
}

/// Version 1 is one token bucket, which grants nothing before `at`.
pub(super) fn version_1(input: &mut &[u8]) -> Option<Record> {
    let [capacity, count, period, tokens, anchor, at, _, last_full, expires_ms] = numbers(input)?;
    let spec = spec([1.0, capacity, count, period, 0.0])?;
    let mut limit = Limit::new(of_specs(1, |_| spec), 0);
    let history = History { last_full: instant(last_full), burst: 0.0 };
    limit.state.0 =
        AnyState::Balance(Balance { tokens, last_refill: instant(anchor), fraction: 0, history });
    limit.pause(instant(at), instant(at) - Span(1));
    let mut record = record(limit, instant(anchor), Instant::ORIGIN, instant(1e3 * expires_ms));
    record.askers[0].last_asked = instant(at);
    Some(record)
}

pub(super) fn version_2(input: &mut &[u8]) -> Option<Record> {
    let [members, born, _, seen, cursor, expires, paused_until, fingerprint] = numbers(input)?;
    let [_, _, _, _, claims, senders] = numbers(input)?;
    let members = Some(members as usize).filter(|members| (1..=MAX_MEMBERS).contains(members))?;
    let parts: Vec<_> = (0..members).map(|_| Member::read(input)).collect::<Option<_>>()?;
    // The processes that left these can no longer use the limit.
    let unused = claims * (5.0 + members as f64) + senders * 2.0;
    input.split_off(..(8.0 * unused) as usize)?;

    let mut limit = Limit::new(of_specs(members, |index| parts[index].spec), 0);
    let mut overrides = Vec::new();
    let is_changed = fingerprint as u64 != fingerprint_of(&parts);
    let restrictions = limit.restrictions.get_or_insert_default();
    restrictions.paused_until = instant(paused_until);
    for (index, (part, state)) in parts.into_iter().zip(states_mut(&mut limit.state)).enumerate() {
        let [granted, void_up_to, capped_up_to, room, _, ceiling, since, until, speed] =
            part.upstream;
        *state = part.state;
        limit.granted.tokens[index] = granted as u64;
        restrictions.refund_caps[index] = RefundCap {
            void_up_to: void_up_to as u64,
            capped_up_to: capped_up_to as u64,
            room: room as u64,
        };
        restrictions.counts.extend((until > seen).then(|| Count {
            name: Name::of_member(index),
            unit: Unit::Tokens { member: index },
            heard: Serial::start_of(0),
            left: (ceiling - granted) as i64,
            since: instant(since),
            until: instant(until),
            speed: speed / 1e3,
        }));
        if is_changed {
            overrides.push((index, Setting::Rate(part.spec.rate)));
            let capacity = (index, Setting::Capacity(part.spec.capacity));
            overrides.extend((part.spec.kind == Kind::Bucket).then_some(capacity));
        }
    }
    let record = record(limit, instant(born), instant(seen), instant(expires));
    Some(Record { cursor: instant(cursor), overrides, ..record })
}

struct Member {
    /// The algorithm, capacity, count, period and margin.
    settings: [f64; 5],
    spec: Spec,
    /// The tokens granted, three numbers that bound refunds, and five for a remaining count.
    upstream: [f64; 9],
    state: AnyState,
}

impl Member {
    fn read(input: &mut &[u8]) -> Option<Self> {
        let settings: [f64; 5] = numbers(input)?;
        let spec = spec(settings)?;
        let upstream = numbers(input)?;
        let state = match (spec.kind, numbers::<6>(input)?) {
            (Kind::FixedWindow, [since, used, ..]) => {
                AnyState::Count(fixed_window::Count { since: instant(since), used: used as u64 })
            }
            (Kind::SlidingCounter, [since, current, previous, ..]) => {
                let [current, previous] = [current, previous].map(|count| count as u64);
                AnyState::Counts(sliding_counter::Counts {
                    since: instant(since),
                    current,
                    previous,
                })
            }
            (Kind::SlidingLog, [entries, ..]) => {
                let entry = |_| numbers(input).map(|[time, tokens]| (instant(time), tokens as u64));
                AnyState::Log((0..entries as u64).map(entry).collect::<Option<_>>()?)
            }
            (_, [tokens, last_refill, fraction, _, last_full, burst]) => {
                // The fraction was in parts of the period in microseconds.
                let fraction = (fraction / settings[3] * spec.period.0 as f64) as u64;
                let history = History { last_full: instant(last_full), burst };
                AnyState::Balance(Balance {
                    tokens,
                    last_refill: instant(last_refill),
                    fraction,
                    history,
                })
            }
        };
        Some(Self { settings, spec, upstream, state })
    }
}

/// A record had this fingerprint unless `set_rate` or `set_capacity` had changed its settings.
fn fingerprint_of(members: &[Member]) -> u64 {
    let numbers = members.iter().flat_map(|member| &member.settings[1..]);
    let mix = |hash: u64, &number: &f64| {
        (hash.rotate_left(23) ^ number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    numbers.fold(0, mix) >> 12 | 1
}
