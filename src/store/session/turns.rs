//! The tokens that a store has charged to this process, and that no caller has taken yet.
//!
//! A turn belongs to the process, and goes to whoever heads the line when it comes. Under overload
//! the oldest waiter is always about to give up, and a turn that was tied to it would be lost.

use std::collections::VecDeque;

use crate::cost::Tokens;
use crate::limit::Change;
use crate::permit::Grant;
use crate::store::protocol::Wide;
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

impl Turn {
    /// Gives what is left back to the store.
    pub(super) fn refund(&self) -> Change<Wide> {
        Change::Settle { grant: self.grant, actual: self.grant.cost.minus(self.left) }
    }
}

#[derive(Debug, Default)]
pub(super) struct Turns {
    /// In the order in which the store gave them.
    turns: VecDeque<Turn>,
    total: Wide,
}

impl Turns {
    #[inline]
    pub(super) fn total(&self) -> Wide {
        self.total
    }

    pub(super) fn push(&mut self, turn: Turn) {
        self.total = self.total.plus(turn.left);
        self.turns.push_back(turn);
    }

    /// When the turns cover `cost`. That is never if they are too few.
    #[inline]
    pub(super) fn due(&self, cost: Wide) -> Instant {
        let mut missing = cost;
        let mut due = Instant::ORIGIN;
        for turn in &self.turns {
            missing = missing.minus(turn.left);
            due = due.max(turn.due);
            if missing.is_zero() {
                return due;
            }
        }
        Instant::NEVER
    }

    pub(super) fn available(&self, now: Instant) -> Wide {
        let due = self.turns.iter().take_while(|turn| turn.due <= now);
        due.fold(Wide::zero(), |sum, turn| sum.plus(turn.left))
    }

    /// Takes `cost`, which the turns cover. The grant counts as part of the last turn that it uses.
    #[inline]
    pub(super) fn take(&mut self, cost: Wide) -> Grant<Wide> {
        let mut missing = cost;
        let last = self.turns.iter_mut().find_map(|turn| {
            let taken = missing.least(turn.left);
            turn.left = turn.left.minus(taken);
            missing = missing.minus(taken);
            missing.is_zero().then_some(*turn)
        });
        let Turn { grant, left, .. } = last.expect("the turns cover the cost");
        while self.turns.pop_front_if(|turn| turn.left.is_zero()).is_some() {}
        self.total = self.total.minus(cost);
        let serial = grant.serial.map(|tokens| tokens.minus(left));
        Grant { cost, time: grant.time, serial }
    }

    #[inline]
    pub(super) fn next_lapse(&self) -> Instant {
        self.turns.front().map_or(Instant::NEVER, |turn| turn.lapses)
    }

    #[inline]
    pub(super) fn pop_if(&mut self, goes: impl FnOnce(&Turn) -> bool) -> Option<Turn> {
        let turn = self.turns.pop_front_if(|turn| goes(turn))?;
        self.total = self.total.minus(turn.left);
        Some(turn)
    }
}
