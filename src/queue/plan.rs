//! Predicting turns. A prediction sets alarms and hints; a grant never rests on one.

use super::account::Account;
use super::line::{Line, Ticket};
use crate::algorithm::rule::Rule;
use crate::permit::Moment;
use crate::time::{NEVER, Nanos};

/// An account as it will be after some waiters have been served, each at its turn.
#[derive(Debug)]
pub(super) struct Plan<R: Rule> {
    fork: R::State,
    last_turn: Nanos,
}

impl<R: Rule> Plan<R> {
    pub(super) fn new(account: &Account<R>) -> Self {
        let mut fork = account.rule.fork(&account.state);
        if account.is_paused() {
            account.rule.skip(&mut fork, account.now, account.paused_until);
        }
        Self { fork, last_turn: account.paused_until }
    }

    pub(super) fn turn(&self, account: &Account<R>, cost: R::Cost) -> Nanos {
        match self.last_turn.max(account.now) {
            NEVER => NEVER,
            from => account.rule.turn_in_fork(&account.state, &self.fork, cost, from),
        }
    }

    fn serve(&mut self, account: &Account<R>, cost: R::Cost) -> Nanos {
        self.last_turn = self.turn(account, cost);
        if self.last_turn != NEVER {
            account.rule.take_turn(&mut self.fork, cost, Moment::at(self.last_turn));
        }
        self.last_turn
    }
}

/// How far a forecast can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trust {
    /// Turns may be too early: after a debt, a change or a stall, or if someone went in ahead.
    Guess,
    /// Turns may be too late: after a refund, or if waiters have left.
    Rough,
    Exact,
}

/// The plan for the whole line, kept so that a newcomer's turn costs O(1).
#[derive(Debug)]
pub(super) struct Forecast<R: Rule> {
    plan: Plan<R>,
    trust: Trust,
    /// How many waiters a rebuild may walk. It is earned by use, which amortises the walk.
    credit: usize,
}

/// Lines this short are always planned exactly.
const CREDIT_PER_USE: usize = 32;

impl<R: Rule> Forecast<R> {
    /// The forecast for an empty line.
    pub(super) fn new(account: &Account<R>) -> Self {
        Self { plan: Plan::new(account), trust: Trust::Exact, credit: 0 }
    }

    pub(super) fn doubt(&mut self, trust: Trust) {
        self.trust = self.trust.min(trust);
    }

    /// Rebuilds the forecast if it is less than `needed`, or if it is stale and that is paid for.
    pub(super) fn refresh<H>(
        &mut self,
        account: &Account<R>,
        line: &mut Line<R::Cost, H>,
        needed: Trust,
    ) {
        if self.trust == Trust::Exact {
            return;
        }
        self.credit += CREDIT_PER_USE;
        if self.trust < needed || self.credit >= line.len() {
            *self = Self::new(account);
            for (_, waiter) in line.iter_mut() {
                waiter.turn = self.plan.serve(account, waiter.cost);
            }
        }
    }

    /// The turn of someone who joins at the back.
    pub(super) fn turn_at_back(&self, account: &Account<R>, cost: R::Cost) -> Nanos {
        self.plan.turn(account, cost)
    }

    /// Adds someone who is about to join at `ticket`, and predicts their turn.
    pub(super) fn add<H>(
        &mut self,
        account: &Account<R>,
        line: &Line<R::Cost, H>,
        ticket: Ticket,
        cost: R::Cost,
    ) -> Nanos {
        let at_back = self.plan.serve(account, cost);
        let Some(displaced) = line.behind(ticket) else { return at_back };
        self.doubt(Trust::Guess);
        displaced.turn
    }
}

/// The exact turn of someone who joins at `ticket`, in O(those ahead of it).
pub(super) fn turn_at<R: Rule, H>(
    account: &Account<R>,
    line: &mut Line<R::Cost, H>,
    ticket: Ticket,
    cost: R::Cost,
) -> Nanos {
    let mut plan = Plan::new(account);
    for (_, waiter) in line.iter_mut().take_while(|&(ahead, _)| ahead < ticket) {
        plan.serve(account, waiter.cost);
    }
    plan.turn(account, cost)
}
