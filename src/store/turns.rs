//! The turns that a store has given to this process for one priority.
//!
//! A turn belongs to the process, and goes to whoever heads the line when it comes. Under overload
//! the oldest waiter is always about to give up, and a turn that was tied to it would be lost.

use std::collections::VecDeque;

use super::any_rule::Wide;
use crate::cost::Tokens;
use crate::permit::Grant;
use crate::time::Instant;

#[derive(Clone, Copy, Debug)]
pub(super) struct Turn {
    /// When it may be used, and until when, on this process's clock.
    pub(super) due: Instant,
    pub(super) lapses: Instant,
    /// As the store made it.
    pub(super) grant: Grant<Wide>,
    /// What of it has not been used.
    pub(super) left: Wide,
}

#[derive(Debug, Default)]
pub(super) struct Turns {
    /// Soonest first.
    turns: VecDeque<Turn>,
    total: Wide,
}

impl Turns {
    pub(super) fn total(&self) -> Wide {
        self.total
    }

    pub(super) fn push(&mut self, turn: Turn) {
        self.total = self.total.plus(turn.left);
        self.turns.push_back(turn);
    }

    /// When the turns cover `cost`. That is never if they are too few.
    pub(super) fn due(&self, cost: Wide) -> Instant {
        let mut missing = cost;
        let covers = |turn: &&Turn| {
            missing = missing.minus(turn.left);
            missing.is_zero()
        };
        self.turns.iter().find(covers).map_or(Instant::NEVER, |turn| turn.due)
    }

    /// Takes `cost`, which the turns cover. The grant counts as part of the last turn that it uses.
    pub(super) fn take(&mut self, cost: Wide) -> Grant<Wide> {
        let (mut missing, mut last) = (cost, None);
        for turn in &mut self.turns {
            (turn.left, missing, last) =
                (turn.left.minus(missing), missing.minus(turn.left), Some(turn.grant));
            if missing.is_zero() {
                break;
            }
        }
        while self.turns.pop_front_if(|turn| turn.left.is_zero()).is_some() {}
        self.total = self.total.minus(cost);
        Grant { cost, ..last.expect("the turns cover the cost") }
    }

    pub(super) fn next_lapse(&self) -> Instant {
        self.turns.front().map_or(Instant::NEVER, |turn| turn.lapses)
    }

    /// Removes a turn that has lapsed by `now`.
    pub(super) fn pop_lapsed(&mut self, now: Instant) -> Option<Turn> {
        let turn = self.turns.pop_front_if(|turn| turn.lapses <= now)?;
        self.total = self.total.minus(turn.left);
        Some(turn)
    }
}
