//! What a store holds for one limit, and its bytes: format version 2.
//!
//! All times are microseconds since 1970 on the store's clock.

use super::any_rule::{AnyRule, AnyState, Specs, Wide, stored_spec};
use super::numbers::{Reader, Writer};
use crate::Priority;
use crate::algorithm::bucket::Balance;
use crate::algorithm::fixed_window::Count;
use crate::algorithm::history::History;
use crate::algorithm::sliding_counter::Counts;
use crate::algorithm::spec::{Kind, Spec};
use crate::limit::Limit;
use crate::limit::upstream::{Allowance, RefundCap};
use crate::queue::Shares;
use crate::time::Instant;

const VERSION: u8 = 2;

/// Every algorithm's state is padded to this many numbers.
const STATE_NUMBERS: usize = 6;

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) specs: Specs,
    pub(crate) limit: Limit<AnyRule>,
    /// When it was first written, and how often since. A process can so tell that it was lost.
    pub(crate) born: Instant,
    pub(crate) revision: u64,
    /// The latest time that it has seen. If the clock steps back, time stands still here.
    pub(crate) seen: Instant,
    /// The last turn that was given out, or `seen` if that is later.
    pub(crate) cursor: Instant,
    /// From then on it is as good as new, and may be dropped. This never moves earlier.
    pub(crate) expires: Instant,
    /// Which configuration the settings come from, and when they were stated.
    pub(crate) fingerprint: u64,
    pub(crate) stated_at: Instant,
    pub(crate) shares: Shares,
    /// Oldest first.
    pub(crate) claims: Vec<Claim>,
    /// The clients that last sent changes, and the number of the last one from each.
    pub(crate) senders: Vec<(u64, u64)>,
}

/// A process's place in the fleet's line, for one priority.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Claim {
    pub(crate) client: u64,
    pub(crate) priority: Priority,
    /// When its first waiter arrived.
    pub(crate) arrival: Instant,
    /// When it was told to ask again.
    pub(crate) ask_at: Instant,
    pub(crate) weight: f64,
    pub(crate) cost: Wide,
}

impl Record {
    pub(crate) fn new(specs: Specs, born: Instant) -> Self {
        Self {
            specs,
            limit: Limit::new(specs.rule()),
            born,
            revision: 0,
            seen: born,
            cursor: born,
            expires: Instant::ORIGIN,
            fingerprint: 0,
            stated_at: Instant::ORIGIN,
            shares: Shares::default(),
            claims: Vec::new(),
            senders: Vec::new(),
        }
    }

    #[cfg(any(test, feature = "sqlite"))]
    pub(crate) fn encode(&self) -> Vec<u8> {
        let (mut out, Limit { state, granted, restrictions, .. }) =
            (Writer(Vec::with_capacity(512)), &self.limit);
        out.0.push(VERSION);
        out.wholes([
            self.specs.members as u64,
            self.born.0,
            self.revision,
            self.seen.0,
            self.cursor.0,
        ]);
        out.wholes([
            self.expires.0,
            self.limit.paused_until().0,
            self.fingerprint,
            self.stated_at.0,
        ]);
        self.shares.0.into_iter().for_each(|share| out.float(share));
        out.wholes([self.claims.len() as u64, self.senders.len() as u64]);

        let states = [&state.0, &state.1, &state.2, &state.3];
        for (index, spec) in self.specs.iter().enumerate() {
            let upstream =
                restrictions.as_ref().map(|it| (it.refund_caps[index], it.allowances[index]));
            let (cap, allowance) = upstream.unwrap_or_default();
            write_spec(&mut out, spec);
            out.wholes([granted[index], cap.void_up_to, cap.capped_up_to, cap.room]);
            out.wholes([allowance.serial, allowance.ceiling, allowance.since.0, allowance.until.0]);
            out.float(allowance.speed);
            write_state(&mut out, spec.kind, states[index]);
        }
        for claim in &self.claims {
            out.wholes([claim.client, claim.priority as u64, claim.arrival.0, claim.ask_at.0]);
            out.float(claim.weight);
            out.wholes(claim.cost.into_iter().take(self.specs.members));
        }
        out.wholes(self.senders.iter().flat_map(|&(client, number)| [client, number]));
        out.0
    }

    /// Gives `None` for anything but a whole record of this version.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let input = &mut Reader(bytes.strip_prefix(&[VERSION])?);
        let members = input.whole().filter(|members| (1..=4).contains(members))?;
        let (born, revision, seen, cursor) =
            (input.instant()?, input.whole()?, input.instant()?, input.instant()?);
        let (expires, paused_until) = (input.instant()?, input.instant()?);
        let (fingerprint, stated_at) = (input.whole()?, input.instant()?);
        let shares = Shares([input.float()?, input.float()?, input.float()?]);
        let (claims, senders) = (input.whole()?, input.whole()?);

        let parts = input.list(members, |input| {
            let (spec, granted) = (read_spec(input)?, input.whole()?);
            let cap = RefundCap {
                void_up_to: input.whole()?,
                capped_up_to: input.whole()?,
                room: input.whole()?,
            };
            let (serial, ceiling, since, until) =
                (input.whole()?, input.whole()?, input.instant()?, input.instant()?);
            let allowance = Allowance { serial, ceiling, since, until, speed: input.float()? };
            Some((spec, granted, cap, allowance, read_state(input, &spec)?))
        })?;
        let specs = Specs::new(parts.len(), |index| parts[index].0);
        let mut limit = Limit::new(specs.rule());
        let states =
            [&mut limit.state.0, &mut limit.state.1, &mut limit.state.2, &mut limit.state.3];
        for (index, ((_, granted, cap, allowance, state), slot)) in
            parts.into_iter().zip(states).enumerate()
        {
            (limit.granted[index], *slot) = (granted, state);
            if (paused_until, cap, allowance) != Default::default() {
                let restrictions = limit.restrictions.get_or_insert_default();
                restrictions.paused_until = paused_until;
                (restrictions.refund_caps[index], restrictions.allowances[index]) =
                    (cap, allowance);
            }
        }

        let claims = input.list(claims, |input| {
            let (client, priority) = (
                input.whole()?,
                *Priority::HIGHEST_FIRST.iter().rev().nth(input.whole()? as usize)?,
            );
            let (arrival, ask_at, weight, mut cost) =
                (input.instant()?, input.instant()?, input.float()?, Wide::default());
            for tokens in &mut cost[..specs.members] {
                *tokens = input.whole()?;
            }
            Some(Claim { client, priority, arrival, ask_at, weight, cost })
        })?;
        let senders = input.list(senders, |input| Some((input.whole()?, input.whole()?)))?;
        let record = Self {
            specs,
            limit,
            born,
            revision,
            seen,
            cursor,
            expires,
            fingerprint,
            stated_at,
            shares,
            claims,
            senders,
        };
        input.0.is_empty().then_some(record)
    }
}

pub(super) fn write_spec(out: &mut Writer, spec: &Spec) {
    out.wholes([spec.kind as u64, spec.capacity, spec.count, spec.period.0, spec.margin.0]);
}

fn read_spec(input: &mut Reader) -> Option<Spec> {
    let kinds = [
        Kind::Bucket,
        Kind::LeakyBucket,
        Kind::FixedWindow,
        Kind::SlidingLog,
        Kind::SlidingCounter,
    ];
    let number = input.whole()?;
    let kind = kinds.into_iter().find(|&kind| kind as u64 == number)?;
    let (capacity, count, period, margin) =
        (input.whole()?, input.whole()?, input.span()?, input.span()?);
    let is_sound =
        [count, period.0].iter().all(|number| (1..=super::numbers::LARGEST).contains(number));
    (is_sound && (kind.is_bucket() || capacity == count))
        .then(|| stored_spec(kind, capacity, count, period, margin))
}

#[cfg(any(test, feature = "sqlite"))]
fn write_state(out: &mut Writer, kind: Kind, AnyState { balance, count, log, counts }: &AnyState) {
    match kind {
        Kind::Bucket | Kind::LeakyBucket => {
            let History { last_over_half, last_nearly_full, burst } = balance.history;
            out.float(balance.tokens);
            out.wholes([
                balance.last_refill.0,
                balance.fraction,
                last_over_half.0,
                last_nearly_full.0,
            ]);
            out.float(burst);
        }
        Kind::FixedWindow => out.wholes([count.since.0, count.used, 0, 0, 0, 0]),
        Kind::SlidingCounter => {
            out.wholes([counts.since.0, counts.current, counts.previous, 0, 0, 0])
        }
        Kind::SlidingLog => {
            let (entries, held) =
                log.grants().fold((0, 0), |(entries, held), grant| (entries + 1, held + grant.1));
            out.wholes([entries, held, 0, 0, 0, 0]);
            out.wholes(log.grants().flat_map(|(time, tokens)| [time.0, tokens]));
        }
    }
}

fn read_state(input: &mut Reader, spec: &Spec) -> Option<AnyState> {
    let (numbers, rest) = input.0.split_at_checked(8 * STATE_NUMBERS)?;
    let (own, mut state) = (&mut Reader(numbers), AnyState::default());
    input.0 = rest;
    match spec.kind {
        Kind::Bucket | Kind::LeakyBucket => {
            let (tokens, last_refill, fraction) = (own.float()?, own.instant()?, own.whole()?);
            let history = History {
                last_over_half: own.instant()?,
                last_nearly_full: own.instant()?,
                burst: own.float()?.max(0.0),
            };
            state.balance = Balance { tokens, last_refill, fraction, history };
        }
        Kind::FixedWindow => state.count = Count { since: own.instant()?, used: own.whole()? },
        Kind::SlidingCounter => {
            state.counts =
                Counts { since: own.instant()?, current: own.whole()?, previous: own.whole()? }
        }
        Kind::SlidingLog => {
            let grants =
                input.list(own.whole()?, |input| Some((input.instant()?, input.whole()?)))?;
            state.log = grants.into_iter().collect();
        }
    }
    Some(state)
}
