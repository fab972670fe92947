//! The fleet's line: which process gets the next turns.
//!
//! Waiters stay in their own process's line. A request offers the costs at its front, and gets turns
//! for those that fit within the horizon. For the first that does not it leaves a claim, which newer
//! offers have to leave room for, and is told when to be back.

use super::any_rule::Wide;
use super::record::{Claim, Record};
use super::request::{Offer, Reply, Request, Spare};
use crate::algorithm::rule::{self, Rule};
use crate::algorithm::spec::Kind;
use crate::cost::Tokens;
use crate::limit::Demand;
use crate::queue::Shares;
use crate::time::{Instant, Span};

/// No turn is given out further ahead than this and a round trip. More would delay news, and less
/// would take more round trips.
pub(crate) const HORIZON: Span = Span::millis(30);

/// A process is back this long before its turn, so that it loses none if it wakes late.
pub(crate) const LEAD: Span = Span::millis(10);

/// It is back at least this often while it waits, and so hears of refunds and new rates.
const POLL: Span = Span::millis(150);

/// A claim lapses if its process is this late. Until then a dead one has room left for it.
const LEASE: Span = Span::secs(1);

/// Waiters that arrived within this span, and that this much of the rate serves, make one claim.
pub(crate) const CLAIM_SPAN: Span = Span::millis(25);

/// One request has at most so many offers, and gets as many spare turns.
pub(crate) const MOST_OFFERS: usize = 4_096;

/// Stock is at most one part in this many of what is available, so that others still find some.
const STOCK_SHARE: u64 = 8;

/// An offer, as it stands in the fleet's line.
struct Place<'a> {
    offer: &'a Offer,
    client: u64,
    arrival: Instant,
    weight: f64,
    /// Its turn may be no later.
    horizon: Instant,
}

impl Record {
    pub(crate) fn drop_lapsed_claims(&mut self, clock: Instant) {
        // One that is due back far ahead is from before the clock stepped back.
        self.claims.retain(|claim| (clock - LEASE..clock + LEASE + POLL).contains(&claim.back_at));
    }

    pub(super) fn serve(&mut self, request: &Request, clock: Instant, reply: &mut Reply) {
        self.drop_lapsed_claims(clock);
        let at = self.claims.iter().position(|claim| claim.client == request.client);
        let old_claim = at.map(|at| self.claims.remove(at));
        reply.has_changed |= old_claim.is_some();

        let horizon = self.seen.max(clock + HORIZON + request.round_trip);
        for (index, offer) in request.offers.iter().enumerate() {
            if offer.cost.within(self.limit().rule.capacity()).is_err() {
                continue;
            }
            // A place belongs to the process. Under overload those who made a claim have timed out
            // by the time it is back, and every process would find the others' claims older.
            let arrival = clock - offer.age;
            let inherited = old_claim.filter(|claim| index < claim.demand.calls as usize);
            let mut place = Place {
                offer,
                client: request.client,
                arrival: inherited.map_or(arrival, |claim| claim.arrival.min(arrival)),
                weight: rule::weight(&self.limit().rule, offer.cost),
                horizon: if offer.waits { horizon } else { self.seen },
            };
            match self.turn_for(&place) {
                Ok(turn) => {
                    reply.turns.push((Some(index), self.grant(offer.cost, turn)));
                    let is_waiting =
                        |priority| self.claims.iter().any(|it| it.priority == priority);
                    self.shares.charge(offer.priority, place.weight, is_waiting);
                }
                Err(turn) if offer.waits => {
                    let back_at = (turn - LEAD).min(clock + POLL + request.round_trip);
                    if !reply.turns.is_empty() {
                        place.arrival = arrival;
                    }
                    self.claim(&place, &request.offers[index + 1..], back_at);
                    reply.has_changed = true;
                    break;
                }
                Err(_) => {}
            }
        }
        if self.claims.is_empty() {
            self.shares = Shares::default();
            request.spare.inspect(|spare| self.give_spare(spare, horizon, reply));
        }
    }

    /// The offer's turn if it may have it now, and otherwise when it will fit behind those ahead.
    fn turn_for(&self, place: &Place<'_>) -> Result<Instant, Instant> {
        let limit = self.limit();
        let cost = place.offer.cost;
        let turn = limit.turn(cost, self.cursor);
        let behind = |ahead: &Demand<Wide>| match ahead.calls {
            0 => turn,
            _ => turn.max(limit.earliest(ahead, cost, self.cursor)),
        };
        let all = self.claims_ahead(place).fold(Demand::none(), |sum, it| sum.and(&it.demand));
        // It may also pass claims whose processes will not be back before there is enough for both.
        // Otherwise refunds would run over while those sleep.
        let mut ahead = Demand::none();
        let is_not_delayed = |claim: &Claim| {
            ahead = ahead.and(&claim.demand);
            behind(&ahead) <= place.horizon.max(claim.back_at + LEAD)
        };
        let may_pass = place.offer.waits && turn <= place.horizon;
        match behind(&all) {
            late if late <= place.horizon => Ok(turn),
            _ if may_pass && self.claims_ahead(place).all(is_not_delayed) => Ok(turn),
            late => Err(late),
        }
    }

    /// The claims that are served before an offer. For one that does not wait, that is all.
    fn claims_ahead(&self, place: &Place<'_>) -> impl Iterator<Item = &Claim> {
        let Offer { priority, waits, .. } = *place.offer;
        let own = (place.arrival, place.client);
        let is_older = move |claim: &Claim| (claim.arrival, claim.client) < own;
        let older = self.claims.iter().filter(|it| it.priority == priority && is_older(it));
        let rank =
            self.shares.rank(priority, older.fold(place.weight, |sum, it| sum + it.demand.weight));
        let mut weights = [0.0; 3];
        self.claims.iter().filter(move |claim| {
            let weight = &mut weights[claim.priority as usize];
            *weight += claim.demand.weight;
            match claim.priority == priority {
                _ if !waits => true,
                true => is_older(claim),
                false => self.shares.rank(claim.priority, *weight) < rank,
            }
        })
    }

    /// Leaves a claim for an offer, and for those of the `next` that are close behind it.
    fn claim(&mut self, place: &Place<'_>, next: &[Offer], back_at: Instant) {
        let &Place { offer, client, arrival, weight, .. } = place;
        let rule = &self.limit().rule;
        let most = CLAIM_SPAN.0 as f64 * rule.spec(0).speed();
        let mut demand = Demand { cost: offer.cost, calls: 1, weight };
        for other in next.iter().take_while(|it| it.waits && offer.age - it.age <= CLAIM_SPAN) {
            let weight = rule::weight(rule, other.cost);
            if other.priority != offer.priority || demand.weight + weight > most {
                break;
            }
            demand = demand.and(&Demand { cost: other.cost, calls: 1, weight });
        }
        let at = self.claims.partition_point(|other| other.arrival <= arrival);
        self.claims
            .insert(at, Claim { client, priority: offer.priority, arrival, back_at, demand });
    }

    /// Gives stock from what is plentiful now, and then single turns up to the horizon.
    fn give_spare(&mut self, spare: &Spare, horizon: Instant, reply: &mut Reply) {
        let limit = self.limit();
        if limit.is_restricted(self.cursor) || !rule::can_charge(&limit.rule, spare.cost) {
            return;
        }
        let available = limit.available(self.cursor);
        // A leaky bucket admits any sum, and would let the calls go all at once.
        let calls_in_stock = |index: usize| match limit.rule.spec(index).kind {
            _ if spare.cost[index] == 0 => spare.calls,
            Kind::LeakyBucket => 0,
            _ => available[index] / STOCK_SHARE / spare.cost[index],
        };
        let stock = (0..Wide::MEMBERS).map(calls_in_stock).fold(spare.calls, u64::min);
        if stock > 0 && self.cursor <= horizon {
            let tokens = spare.cost.map(|tokens| tokens.saturating_mul(stock));
            reply.turns.push((None, self.grant(tokens, self.cursor)));
        }
        for _ in (stock..spare.calls).take(if spare.waits { MOST_OFFERS } else { 0 }) {
            match self.limit().turn(spare.cost, self.cursor) {
                turn if turn <= horizon => reply.turns.push((None, self.grant(spare.cost, turn))),
                _ => break,
            }
        }
    }
}
