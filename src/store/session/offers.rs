//! Which waiters a request speaks for.

use super::Session;
use super::remote::covers;
use crate::algorithm::rule::Rule;
use crate::cost::Tokens;
use crate::queue::Ticket;
use crate::store::protocol::{CLAIM_SPAN, HORIZON, MOST_OFFERS, Offer, Wide};
use crate::time::Span;
use crate::{Cost, Priority};

/// A pace tells its calls apart by when they were granted, so it gets turns no sooner than it must.
const PACED_AHEAD: Span = Span::millis(2);

/// The front of the line, in the order in which it will be served.
#[derive(Debug, Default)]
pub(super) struct Front {
    pub(super) tickets: Vec<Ticket>,
    /// So many of them are covered by turns that the process holds. The others are offered.
    pub(super) covered: usize,
}

impl<C: Cost> Session<C> {
    /// Offers those whom no turn covers yet, as far as the store could serve them or note a claim.
    pub(super) fn offers(&self) -> (Front, Vec<Offer>) {
        let mut front = Front::default();
        let mut offers = Vec::new();
        let Some(line) = &self.line else { return (front, offers) };
        let remote = &self.limit;
        let horizon = PACED_AHEAD + remote.round_trip().times(2);
        let mut held = remote.turns.total();
        let mut room = Some(self.room());
        let mut weight_ahead = 0.0;
        let mut behind = Priority::HIGHEST_FIRST.map(|it| (it, line.queue.len_of(it)));

        for (ticket, waiter) in line.queue.in_order() {
            // Someone urgent is held up by all who are served first, so those are as urgent.
            let priority = behind.iter().find(|it| it.1 > 0).map_or(ticket.priority, |it| it.0);
            behind.iter_mut().filter(|it| it.0 == ticket.priority).for_each(|it| it.1 -= 1);
            let cost = waiter.cost.widen();
            let waits = line.newcomers.get(&ticket).is_none_or(|patience| patience.waits);
            let is_paced = waits && remote.paced(weight_ahead, self.now) > self.now + horizon;
            let Some(left) = room.filter(|_| offers.len() < MOST_OFFERS && !is_paced) else {
                break;
            };
            front.tickets.push(ticket);
            weight_ahead += waiter.weight;
            if covers(&mut held, cost) {
                front.covered += 1;
                continue;
            }
            offers.push(Offer { cost, priority, waits, age: self.now - waiter.joined });
            if waits {
                room = cost.minus(left).is_zero().then(|| left.minus(cost));
            }
        }
        (front, offers)
    }

    /// The most that the store seems able to give or to note.
    fn room(&self) -> Wide {
        let view = &self.limit.view;
        let span = HORIZON + self.limit.round_trip() + CLAIM_SPAN;
        let limit = view.limit();
        let available = limit.available(view.cursor(self.now) + span);
        Wide::from_fn(|member| {
            let spec = limit.rule.spec(member);
            available[member].min(spec.capacity) + (spec.speed() * span.0 as f64).min(1e18) as u64
        })
    }
}
