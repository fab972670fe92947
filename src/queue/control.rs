//! Changes to a limit while it runs. Each takes effect for those already waiting.

use super::Ledger;
use super::plan::Trust;
use crate::algorithm::rule::{Rule, Setting};
use crate::cost::Tokens;
use crate::permit::Permit;
use crate::time::Nanos;
use crate::{AcquireError, ConfigError};

impl<R: Rule, H: Clone> Ledger<R, H> {
    pub(crate) fn settle(&mut self, permit: &Permit<R::Cost>, actual: R::Cost) {
        self.account.settle(permit, actual);
        let is_refund = actual.minus(permit.cost).is_zero();
        self.account_changed(if is_refund { Trust::Rough } else { Trust::Guess });
    }

    pub(crate) fn lower_to(&mut self, remaining: R::Cost) {
        let account = &mut self.account;
        account.rule.lower_to(&mut account.state, remaining, account.now);
        self.account_changed(Trust::Guess);
    }

    pub(crate) fn pause_for(&mut self, span: Nanos) {
        let account = &mut self.account;
        account.paused_until = account.paused_until.max(account.now.saturating_add(span));
        self.account_changed(Trust::Guess);
    }

    pub(crate) fn resume(&mut self) {
        if self.account.is_paused() {
            self.account.paused_until = 0;
            self.plan_again();
        }
    }

    pub(crate) fn set(&mut self, member: usize, setting: Setting) -> Result<(), ConfigError> {
        let account = &mut self.account;
        let rule = account.rule.changed(member, setting)?;
        if rule != account.rule {
            rule.adopt(&account.rule, &mut account.state, account.now);
            account.rule = rule;
            self.fail_each(|cost| cost.within(rule.capacity()));
            self.plan_again();
        }
        Ok(())
    }

    pub(crate) fn close(&mut self) {
        self.closed = true;
        self.fail_each(|_| Err(AcquireError::Closed));
    }

    fn fail_each(&mut self, check: impl Fn(R::Cost) -> Result<(), AcquireError>) {
        let failed = self
            .line
            .iter_mut()
            .filter_map(|(ticket, waiter)| Some((ticket, check(waiter.cost).err()?)));
        for (ticket, error) in failed.collect::<Vec<_>>() {
            self.finish(ticket, Err(error));
        }
    }

    /// If turns moved earlier, the head is woken, and each grant wakes the next. If they moved
    /// later nobody is: whoever wakes early sleeps again.
    fn account_changed(&mut self, trust: Trust) {
        self.forecast.doubt(trust);
        self.serve(self.account.now);
    }

    /// Every alarm may be far too late now, so everyone is woken to set a new one.
    fn plan_again(&mut self) {
        self.account_changed(Trust::Guess);
        self.forecast.refresh(&self.account, &mut self.line, Trust::Exact);
        self.to_wake.extend(self.line.iter_mut().map(|(_, waiter)| waiter.handle.clone()));
    }
}
