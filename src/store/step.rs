//! What a store does with one request: a pure function of the record, the request and the time.
//!
//! SQLite runs this inside a transaction. Redis runs its mirror, `redis/step.lua`, which a
//! differential test holds to it byte for byte.

use super::any_rule::{LONGEST, Wide};
use super::message::{Answer, Change, Offer, Request, Status, Unusable};
use super::record::{Claim, Record};
use crate::Priority;
use crate::algorithm::rule::Rule;
use crate::cost::Tokens;
use crate::permit::Grant;
use crate::queue::Shares;
use crate::time::{Instant, Span};

// These are in the store's ticks, which are microseconds.

/// No turn is given out further ahead than this, so news reaches every process in little more.
pub(crate) const HORIZON: Span = Span(30_000);

/// A process is told to ask again this long before its turn, to allow for the round trip.
pub(crate) const LEAD: Span = Span(10_000);

/// It asks at least this often while it waits, and so hears of refunds and new rates.
const POLL: Span = Span(150_000);

/// A claim lapses if its process is this late in asking again.
const LEASE: Span = Span(1_000_000);

/// A record is kept this long after it is as good as new, and for a day after a change of settings.
const LINGER: Span = Span(1_000_000);
const KEEP_CHANGE: Span = Span(86_400_000_000);

/// So many senders are remembered. A change is resent long before as many others have sent one.
const MAX_SENDERS: usize = 64;

/// Gives the answer, and whether its record has to be stored.
pub(crate) fn step(
    stored: Option<Record>,
    request: &Request,
    clock: Instant,
) -> Result<(Answer, bool), Unusable> {
    let (known, wanted, is_new) = (request.known, &request.statement.specs, stored.is_none());
    let mut record = stored.unwrap_or_else(|| Record::new(*wanted, clock));
    if !record.specs.iter().map(|spec| spec.kind).eq(wanted.iter().map(|spec| spec.kind)) {
        return Err(Unusable::OtherAlgorithm);
    }
    let mut turns = vec![None; request.offers.len()];
    if clock < known.expires
        && (is_new || record.born != known.born || record.revision < known.revision)
    {
        return Ok((Answer { status: Status::Lost, clock, turns, record }, false));
    }
    record.seen = record.seen.max(clock);
    record.cursor = record.cursor.max(record.seen);

    let mut has_changed = record.restate(request, is_new);
    has_changed |= record.apply_changes(request);
    let status = if clock > request.valid_until { Status::Late } else { Status::Done };
    if status == Status::Done {
        has_changed |= record.serve(request, &mut turns);
    }
    if has_changed {
        record.revision += 1;
        record.expires = record.expires.max(record.as_new_at() + LINGER);
    }
    Ok((Answer { status, clock, turns, record }, has_changed))
}

impl Record {
    fn restate(&mut self, request: &Request, is_new: bool) -> bool {
        let statement = &request.statement;
        let differs = statement.is_change || statement.fingerprint != self.fingerprint;
        let holds = is_new || (differs && statement.stated_at > self.stated_at);
        if holds {
            self.limit.set_rule(statement.specs.rule(), self.cursor);
            (self.specs, self.fingerprint, self.stated_at) =
                (statement.specs, statement.fingerprint, statement.stated_at);
            if statement.is_change {
                self.expires = self.expires.max(self.seen + KEEP_CHANGE);
            }
        }
        holds && (statement.is_change || !is_new)
    }

    fn apply_changes(&mut self, request: &Request) -> bool {
        let Some(&(newest, _)) = request.changes.last() else { return false };
        let position = self.senders.iter().position(|sender| sender.0 == request.client);
        let done = position.map_or(0, |position| self.senders.remove(position).1);
        self.senders.drain(..(self.senders.len() + 1).saturating_sub(MAX_SENDERS));
        self.senders.push((request.client, newest.max(done)));

        let (limit, now) = (&mut self.limit, self.cursor);
        for &(_, change) in request.changes.iter().filter(|&&(number, _)| number > done) {
            match change {
                Change::Settle { member, grant, actual } => {
                    let only = |tokens| Wide::only(member, tokens, 0);
                    let grant = Grant {
                        cost: only(grant.cost),
                        time: grant.time,
                        serial: only(grant.serial),
                    };
                    limit.settle(&grant, only(actual), now);
                }
                Change::Pause(span) => limit.pause(self.seen + span, now),
                Change::Resume => limit.resume(now),
                Change::LowerTo { member, remaining } => {
                    limit.lower_to(Wide::only(member, remaining, u64::MAX), now)
                }
                Change::Allow { serial, remaining } => limit.allow(serial, remaining, self.seen),
            }
        }
        true
    }

    /// Gives turns to the offers that fit the horizon, and leaves a claim for the first that does
    /// not in each priority.
    fn serve(&mut self, request: &Request, turns: &mut [Option<Instant>]) -> bool {
        let (now, offers, claims_before) = (self.seen, &request.offers, self.claims.len());
        let has_waited = self.claims.iter().any(|claim| claim.client == request.client);
        self.claims.retain(|claim| claim.client != request.client && claim.ask_at + LEASE > now);
        let mut has_changed = self.claims.len() < claims_before;

        // The process's lower priorities have their place while its higher ones are served.
        let first_of = |priority| offers.iter().position(|offer| offer.priority == priority);
        for first in [Priority::Normal, Priority::Low].into_iter().filter_map(first_of) {
            self.claim(request, first, now);
        }
        for priority in Priority::HIGHEST_FIRST {
            self.claims
                .retain(|claim| (claim.client, claim.priority) != (request.client, priority));
            for (index, offer) in
                offers.iter().enumerate().filter(|(_, offer)| offer.priority == priority)
            {
                match self.admit(offer, request.client) {
                    Ok(turn) => {
                        self.grant(offer, turn, has_waited || turn > now);
                        (turns[index], has_changed) = (Some(turn), true);
                    }
                    Err(turn) if offer.waits => {
                        self.claim(request, index, (turn - LEAD).min(now + POLL));
                        has_changed = true;
                        break;
                    }
                    Err(_) => {}
                }
            }
        }
        if self.claims.is_empty() {
            self.shares = Shares::default();
        }
        has_changed
    }

    /// The offer's turn if it may have it now, and otherwise when it will fit behind those ahead.
    fn admit(&self, offer: &Offer, client: u64) -> Result<Instant, Instant> {
        if offer.cost.within(self.limit.rule.capacity()).is_err() {
            return Err(Instant::NEVER);
        }
        let horizon = if offer.waits { self.seen + HORIZON } else { self.seen };
        let turn = self.limit.turn(offer.cost, self.cursor);
        let behind = |ahead| turn.max(self.limit.earliest(ahead, 0.0, offer.cost, self.cursor));
        let in_all = behind(
            self.claims_ahead(offer, client).fold(Wide::zero(), |sum, claim| sum.plus(claim.cost)),
        );
        // It may also pass claims whose processes will not be back before there is enough for both.
        // Otherwise refunds would run over while those sleep.
        let mut ahead = Wide::zero();
        let delays_nobody = |claim: &Claim| {
            ahead = ahead.plus(claim.cost);
            behind(ahead) <= horizon.max(claim.ask_at + LEAD)
        };
        let may_pass = offer.waits && turn <= horizon;
        if in_all <= horizon || (may_pass && self.claims_ahead(offer, client).all(delays_nobody)) {
            Ok(turn)
        } else {
            Err(in_all)
        }
    }

    /// The claims that are served before the offer. For one that does not wait, that is all.
    fn claims_ahead(&self, offer: &Offer, client: u64) -> impl Iterator<Item = &Claim> {
        let is_older = move |claim: &Claim| (claim.arrival, claim.client) < (offer.arrival, client);
        let older =
            self.claims.iter().filter(|claim| claim.priority == offer.priority && is_older(claim));
        let rank = self
            .shares
            .rank(offer.priority, older.fold(offer.weight, |sum, claim| sum + claim.weight));
        let mut weights = [0.0; 3];
        self.claims.iter().filter(move |claim| {
            weights[claim.priority as usize] += claim.weight;
            match claim.priority == offer.priority {
                _ if !offer.waits => true,
                true => is_older(claim),
                false => self.shares.rank(claim.priority, weights[claim.priority as usize]) < rank,
            }
        })
    }

    fn grant(&mut self, offer: &Offer, turn: Instant, has_waited: bool) {
        if has_waited {
            self.limit.take_turn(offer.cost, turn, turn);
        } else {
            self.limit.try_take(offer.cost, turn).expect("its turn has come");
        }
        self.cursor = turn;
        let is_waiting = |priority| self.claims.iter().any(|claim| claim.priority == priority);
        self.shares.charge(offer.priority, offer.weight, is_waiting);
    }

    /// Leaves a claim for the offer at `first`, and for those next to it that share its arrival.
    fn claim(&mut self, request: &Request, first: usize, ask_at: Instant) {
        let Offer { priority, arrival, .. } = request.offers[first];
        let is_same =
            |offer: &&Offer| offer.waits && (offer.priority, offer.arrival) == (priority, arrival);
        let mut claim = Claim {
            client: request.client,
            priority,
            arrival,
            ask_at,
            weight: 0.0,
            cost: Wide::zero(),
        };
        for offer in request.offers[first..].iter().take_while(is_same) {
            (claim.weight, claim.cost) = (claim.weight + offer.weight, claim.cost.plus(offer.cost));
        }
        if request.offers[first].waits {
            let position = self.claims.partition_point(|other| other.arrival <= arrival);
            self.claims.insert(position, claim);
        }
    }

    fn as_new_at(&self) -> Instant {
        let limit = &self.limit;
        let capacity = Wide::from_fn(|index| {
            if index < self.specs.members { limit.rule.capacity()[index] } else { 0 }
        });
        let full = limit.rule.turn(&limit.state, capacity, self.cursor).max(limit.paused_until());
        let allowances =
            limit.restrictions.iter().flat_map(|it| it.allowances).map(|allowance| allowance.until);
        allowances
            .chain(self.claims.iter().map(|claim| claim.ask_at))
            .fold(full, Instant::max)
            .min(self.seen + LONGEST)
    }
}
