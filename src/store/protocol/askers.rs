//! The store holds use, and each process brings its limit.
//!
//! A record keeps one state for each configuration that has asked of late. A request is judged by
//! its own, and what is granted or changed goes to all of them. So no process's settings apply to
//! another, and none forgets what another still counts.

use super::any_rule::{AnyRule, Wide, as_new_at, members};
use super::record::{Asker, Record};
use crate::algorithm::rule::{self, Rule};
use crate::algorithm::spec::{Kind, Setting};
use crate::cost::Tokens;
use crate::limit::{Change, Limit};
use crate::permit::Grant;
use crate::time::{Instant, Span};

/// Beyond so many configurations, the one that asked longest ago goes. If it comes back, it starts
/// from the use that the others count.
const MAX_ASKERS: usize = 8;

/// A configuration stays for this long after all that it used itself has come back. Meanwhile it has
/// a say in whether a setting has been set back.
const ASKER_STAYS: Span = Span::secs(60);

/// What a limit counts as used at `now`. A leaky bucket saves nothing up, and so has used nothing.
pub(crate) fn used(limit: &Limit<AnyRule>, now: Instant) -> Wide {
    let available = limit.rule.available(&limit.state, now);
    Wide::from_fn(|index| match limit.rule.spec(index) {
        spec if spec.kind == Kind::LeakyBucket => 0,
        spec => spec.capacity.saturating_sub(available[index]),
    })
}

/// Counts use that the limit did not grant itself. What does not fit empties it, and is no debt.
pub(super) fn charge(limit: &mut Limit<AnyRule>, cost: Wide, now: Instant) {
    let available = limit.rule.available(&limit.state, now);
    limit.rule.take(&mut limit.state, cost.least(available), now);
    limit.count(cost, now, now);
    // That keeps a refund from giving back what was never taken.
    let left = Wide::from_fn(|index| if cost[index] > available[index] { 0 } else { u64::MAX });
    limit.lower_to(left, now);
}

impl Asker {
    fn is_gone(&self, now: Instant) -> bool {
        let mut emptied = Limit::new(self.limit.rule, 0);
        emptied.rule.lower_to(&mut emptied.state, Wide::zero(), self.last_asked);
        let own_use_ends = as_new_at(&emptied, self.last_asked);
        // A debt takes longer. But while others use the limit, that is no sign of one.
        let is_in_debt = as_new_at(&self.limit, now) - now > own_use_ends - self.last_asked;
        now > own_use_ends + ASKER_STAYS && !is_in_debt
    }
}

impl Record {
    fn position(&self, configured: &AnyRule) -> Option<usize> {
        self.askers.iter().position(|asker| rule::is_same(asker.limit.configured(), configured))
    }

    fn in_force(&self, configured: &AnyRule) -> AnyRule {
        let present = self.overrides.iter().filter(|it| it.0 < members(configured).count());
        present.fold(*configured, |rule, &(member, setting)| {
            rule::changed(&rule, member, setting).unwrap_or(rule)
        })
    }

    /// Puts the configuration first. A new one starts from the most use that any other counts.
    pub(super) fn select(&mut self, configured: &AnyRule) {
        let now = self.cursor;
        let at = self.position(configured).unwrap_or_else(|| {
            let rule = self.in_force(configured);
            let weight = |limit: &&Limit<AnyRule>| rule::weight(&rule, used(limit, now));
            let limits = self.askers.iter().rev().map(|asker| &asker.limit);
            let most_used = limits.max_by(|one, other| weight(one).total_cmp(&weight(other)));
            // A fallback's life has the top bit set.
            let life = (self.born.0 / 1_000) as u32 >> 1;
            let mut limit = most_used.cloned().unwrap_or_else(|| Limit::new(rule, life));
            limit.reload_rule(rule, now);
            limit.configure(*configured);
            self.askers.push(Asker { limit, last_asked: now });
            self.askers.len() - 1
        });
        self.askers[..=at].rotate_right(1);
        self.askers[0].last_asked = now;
        if self.askers.len() > 1 {
            self.askers.truncate(MAX_ASKERS);
            self.askers.retain(|asker| !asker.is_gone(now));
        }
    }

    /// One configuration has replaced another at `time`. As in a process, a limit that was changed
    /// by hand keeps all of its settings.
    pub(super) fn reload(&mut self, old: &AnyRule, new: &AnyRule, time: Instant) {
        let Some(at) = self.position(old) else { return };
        if !self.overrides.is_empty() {
            let rule = self.askers[at].limit.rule;
            self.overrides.clear();
            for (member, spec) in members(&rule).enumerate() {
                self.overrides.push((member, Setting::Rate(spec.rate)));
                if spec.kind == Kind::Bucket {
                    self.overrides.push((member, Setting::Capacity(spec.capacity)));
                }
            }
        }
        if self.position(new).is_some_and(|other| other != at) {
            self.askers.remove(at);
        } else {
            let rule = self.in_force(new);
            self.askers[at].limit.reload_rule(rule, time);
            self.askers[at].limit.configure(*new);
        }
        self.follow_overrides(time, Limit::set_rule);
    }

    /// Grants `cost` at `turn` to the configuration that is first.
    pub(super) fn grant(&mut self, cost: Wide, turn: Instant) -> Grant<Wide> {
        let (own, others) = self.askers.split_first_mut().expect("one has been selected");
        others.iter_mut().for_each(|other| charge(&mut other.limit, cost, turn));
        self.cursor = turn;
        if turn > self.seen {
            return own.limit.take_turn(cost, turn, turn);
        }
        own.limit.rule.take(&mut own.limit.state, cost, turn);
        own.limit.count(cost, turn, turn)
    }

    pub(super) fn apply(&mut self, change: Change<Wide>) {
        match change {
            Change::Set { member, setting } => return self.set(member, setting),
            Change::Reset => {
                self.overrides.clear();
                self.last_reset = self.seen;
            }
            _ => {}
        }
        self.askers.iter_mut().for_each(|asker| asker.limit.apply(change, self.cursor));
    }

    fn set(&mut self, member: usize, setting: Setting) {
        let Some(spec) = members(&self.limit().rule).nth(member) else { return };
        // A window's rate includes its count.
        let is_replaced = |old: &Setting| match (old, setting) {
            (Setting::Capacity(_), Setting::Rate(_)) => !spec.kind.is_bucket(),
            (Setting::Rate(_), Setting::Capacity(_)) => false,
            _ => true,
        };
        self.overrides.retain(|old| old.0 != member || !is_replaced(&old.1));
        let is_news = |asker: &Asker| {
            let before = self.in_force(asker.limit.configured()).spec(member);
            before.changed(setting).is_ok_and(|after| !after.is_same(&before))
        };
        if self.askers.iter().any(is_news) {
            self.overrides.push((member, setting));
        }
        self.follow_overrides(self.cursor, Limit::set_rule);
    }

    /// Brings every configuration in line with the overrides, each by `change`. They go if they change none.
    pub(super) fn follow_overrides(
        &mut self,
        now: Instant,
        change: fn(&mut Limit<AnyRule>, AnyRule, Instant),
    ) {
        for at in 0..self.askers.len() {
            let configured = *self.askers[at].limit.configured();
            let rule = self.in_force(&configured);
            change(&mut self.askers[at].limit, rule, now);
            self.askers[at].limit.configure(configured);
        }
        if self.askers.iter().all(|asker| asker.limit.changed_from.is_none()) {
            self.overrides.clear();
        }
    }
}
