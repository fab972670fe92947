//! The changes that a store has not confirmed.
//!
//! Each request carries all of them. A change takes the place of those that it makes pointless, so
//! that neither a loop nor an outage piles them up.

use std::mem::discriminant;

use crate::cost::Tokens;
use crate::limit::Change;
use crate::permit::Grant;
use crate::store::protocol::{Numbered, Wide};
use crate::time::Instant;

/// A new change is compared with so many before it. One answer makes up to eleven.
const LOOK_BACK: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// With their numbers and times, oldest first.
    changes: Vec<(u64, Instant, Change<Wide>)>,
    /// Those with a lower number may have counted already.
    sent_below: u64,
}

impl Outbox {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub(super) fn push(&mut self, number: u64, mut change: Change<Wide>, now: Instant) {
        let recent = self.changes.len().saturating_sub(LOOK_BACK)..;
        let is_absorbed = |&mut (number, time, old): &mut _| {
            let old = Numbered { number, age: now - time, change: old }.aged();
            absorb(&mut change, old, number < self.sent_below)
        };
        self.changes.extract_if(recent, is_absorbed).for_each(drop);
        self.changes.push((number, now, change));
    }

    pub(super) fn pending(&self, now: Instant) -> impl Iterator<Item = Numbered> {
        self.changes.iter().map(move |&(number, time, change)| Numbered {
            number,
            age: now - time,
            change,
        })
    }

    /// All of them, for the request with this number.
    pub(super) fn send(&mut self, number: u64, now: Instant) -> Vec<Numbered> {
        self.sent_below = number;
        self.pending(now).collect()
    }

    pub(super) fn confirm_sent(&mut self) {
        self.changes.retain(|change| change.0 > self.sent_below);
    }
}

/// Makes `new` stand for `old` too, if it can, and says whether it does. One that `is_sent` must not
/// count again, so it can only be overruled.
fn absorb(new: &mut Change<Wide>, old: Change<Wide>, is_sent: bool) -> bool {
    match (old, new) {
        (_, Change::Reset) | (Change::Pause(_) | Change::Resume, Change::Resume) => true,
        (Change::Pause(old), Change::Pause(new)) => {
            *new = if is_sent { *new } else { old.max(*new) };
            old <= *new
        }
        (Change::LowerTo(old), Change::LowerTo(new)) => {
            *new = if is_sent { *new } else { old.least(*new) };
            new.minus(old).is_zero()
        }
        (Change::Set { member, setting }, Change::Set { member: other, setting: new }) => {
            member == *other && discriminant(&setting) == discriminant(new)
        }
        (Change::Count { said, after }, Change::Count { said: new, after: new_after }) => {
            let is_newer = new_after.is_none_or(|new| after.is_some_and(|old| new.is_after(&old)));
            said.name == new.name && is_newer
        }
        // Parts of one turn, which both owe or both get back.
        (Change::Settle { grant: old, actual: spent }, Change::Settle { grant, actual }) => {
            let turn = |it: &Grant<Wide>| (it.time, it.serial.calls(), it.serial.life());
            let owes = |cost: Wide, actual: Wide| [0, 1, 2, 3].map(|at| actual[at] > cost[at]);
            let is_alike =
                turn(&old) == turn(grant) && owes(old.cost, spent) == owes(grant.cost, *actual);
            if is_alike && !is_sent {
                grant.cost = grant.cost.plus(old.cost);
                grant.serial.tokens = grant.serial.tokens.least(old.serial.tokens);
                *actual = actual.plus(spent);
            }
            is_alike && !is_sent
        }
        _ => false,
    }
}
