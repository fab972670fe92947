//! Changes that the store has not yet confirmed.

use std::collections::VecDeque;

use super::any_rule::{LONGEST, Wide};
use super::message::Change;
use super::numbers::LARGEST;
use crate::feedback::Remaining;
use crate::permit::Grant;
use crate::time::{Instant, Span};

/// During an outage, the oldest changes are dropped beyond this many.
const MOST_HELD: usize = 65_536;

/// One round trip carries at most this many, so that no script runs for long.
const MOST_SENT: usize = 1_024;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// Each with its number, and the time when it was made. Its spans are still in nanoseconds.
    changes: VecDeque<(u64, Instant, Change)>,
    last_number: u64,
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// The number of the last change so far.
    pub(super) fn last_number(&self) -> u64 {
        self.last_number
    }

    /// Whether the store has confirmed the change with this number.
    pub(super) fn is_confirmed(&self, number: u64) -> bool {
        self.changes.front().is_none_or(|first| first.0 > number)
    }

    pub(super) fn push(&mut self, change: Change, now: Instant) {
        self.last_number += 1;
        self.changes.drain(..(self.changes.len() + 1).saturating_sub(MOST_HELD));
        self.changes.push_back((self.last_number, now, change));
    }

    pub(super) fn settle(&mut self, grant: &Grant<Wide>, actual: Wide, now: Instant) {
        for member in (0..actual.len()).filter(|&member| actual[member] != grant.cost[member]) {
            let grant = Grant {
                cost: grant.cost[member].min(LARGEST),
                time: grant.time,
                serial: grant.serial[member],
            };
            self.push(Change::Settle { member, grant, actual: actual[member].min(LARGEST) }, now);
        }
    }

    pub(super) fn lower_to(&mut self, remaining: &[u64], now: Instant) {
        for (member, &remaining) in
            remaining.iter().enumerate().filter(|&(_, &tokens)| tokens < LARGEST)
        {
            self.push(Change::LowerTo { member, remaining }, now);
        }
    }

    /// The changes to send at `now`, with what is left of their spans in the store's ticks.
    pub(super) fn to_send(&self, now: Instant) -> Vec<(u64, Change)> {
        let in_store = |&(number, made, change): &(u64, Instant, Change)| {
            let left = |span: Span| ((made + span) - now).in_micros_up().min(LONGEST);
            let change = match change {
                Change::Pause(span) => Change::Pause(left(span)),
                Change::Allow { serial, remaining: Remaining { member, tokens, reset, speed } } => {
                    let remaining = Remaining {
                        member,
                        tokens: tokens.min(LARGEST),
                        reset: left(reset),
                        speed: speed * 1e3,
                    };
                    Change::Allow { serial, remaining }
                }
                change => change,
            };
            (number, change)
        };
        self.changes.iter().take(MOST_SENT).map(in_store).collect()
    }

    pub(super) fn confirm(&mut self, number: u64) {
        while self.changes.pop_front_if(|first| first.0 <= number).is_some() {}
    }
}
