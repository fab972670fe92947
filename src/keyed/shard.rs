//! One lock's share of the keys.
//!
//! Most keys are only a state under the common rule. A key has a scheduler of its own only for the
//! length of a call that needs one, or while there is more to remember.

use std::hash::Hash;
use std::sync::Arc;

use hashbrown::DefaultHashBuilder;

use super::table::Table;
use crate::algorithm::rule::{self, Rule};
use crate::cost::Tokens;
use crate::limit::Limit;
use crate::notifier::Notifier;
use crate::scheduler::{Control, Schedule, Scheduler};
use crate::time::Instant;
use crate::{Clock, Stats};

/// A key is in at most one of the tables.
pub(super) struct Shard<K, R: Rule> {
    pub(super) plain: Table<K, PlainEntry<R>>,
    /// The rule of every key that has none of its own.
    pub(super) rule: R,
    /// Tokens granted to plain keys that `cold.stats` does not count yet.
    pub(super) granted: R::Cost,
    pub(super) is_closed: bool,
    pub(super) calls_until_sweep: u8,
    pub(super) next_to_sweep: u8,
    pub(super) cold: Box<ColdState<K, R>>,
}

/// The part of a shard that a plain key's call does not touch.
pub(super) struct ColdState<K, R: Rule> {
    /// Keys with waiters, restrictions or a rule of their own.
    pub(super) full: Table<K, Box<FullEntry<R>>>,
    stats: Stats<R::Cost>,
    /// How many reloads have begun.
    pub(super) generation: u64,
}

pub(super) struct PlainEntry<R: Rule> {
    pub(super) state: R::State,
    pub(super) granted: R::Cost,
}

pub(super) struct FullEntry<R: Rule> {
    pub(super) scheduler: Scheduler<R>,
    /// What `per_key` gave for it.
    pub(super) own_rule: Option<R>,
}

impl<R: Rule> PlainEntry<R> {
    pub(super) fn new(rule: &R) -> Self {
        Self { state: rule.fresh(), granted: Tokens::zero() }
    }

    pub(super) fn into_limit(self, rule: R) -> Limit<R> {
        Limit { rule, state: self.state, granted: self.granted, restrictions: None }
    }
}

impl<R: Rule> FullEntry<R> {
    /// Whether it runs under the rule that it would get if it were dropped and came back.
    pub(super) fn has_first_rule(&self, common: &R) -> bool {
        let first = self.own_rule.as_ref().unwrap_or(common);
        rule::on_calendar(first, 0) == rule::on_calendar(&self.scheduler.limit.rule, 0)
    }

    /// Whether a [`PlainEntry`] would hold all that there is to it.
    pub(super) fn is_plain(&self, common: &R) -> bool {
        let Limit { rule, restrictions, .. } = &self.scheduler.limit;
        !self.scheduler.has_line()
            && restrictions.is_none()
            && self.own_rule.is_none()
            && rule == common
    }

    pub(super) fn into_plain(self) -> PlainEntry<R> {
        let Limit { state, granted, .. } = self.scheduler.limit;
        PlainEntry { state, granted }
    }

    /// Whether dropping the key changes no decision from `now` on.
    pub(super) fn is_as_new(&self, common: &R, now: Instant) -> bool {
        !self.scheduler.has_line()
            && self.scheduler.limit.is_fresh(now)
            && self.has_first_rule(common)
    }
}

impl<K, R: Rule> Shard<K, R> {
    pub(super) fn new(rule: R, index: usize) -> Self {
        let cold = ColdState { full: Table::new(), stats: Stats::new(), generation: 0 };
        Self {
            plain: Table::new(),
            rule,
            granted: Tokens::zero(),
            is_closed: false,
            calls_until_sweep: u8::MAX,
            next_to_sweep: index as u8,
            cold: Box::new(cold),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.plain.entries.is_empty() && self.cold.full.entries.is_empty()
    }

    pub(super) fn stats(&mut self) -> &mut Stats<R::Cost> {
        self.cold.stats.grant(std::mem::replace(&mut self.granted, Tokens::zero()));
        &mut self.cold.stats
    }

    /// Moves the plain keys' windows if the calendar has moved.
    #[inline(always)]
    pub(super) fn follow_calendar(&mut self, now: Instant, clock: &Clock) {
        let shift = if R::FOLLOWS_CALENDAR { clock.calendar_shift(now) } else { return };
        if !rule::is_on_calendar(&self.rule, shift) {
            std::hint::cold_path();
            let old = self.rule;
            self.rule = rule::on_calendar(&old, shift);
            for (_, entry) in &mut self.plain.entries {
                self.rule.migrate(&old, &mut entry.state, now);
            }
        }
    }

    /// Runs `action` on each full entry, and gives whom to wake.
    pub(super) fn visit_full_entries(
        &mut self,
        clock: &Clock,
        mut action: impl FnMut(&K, &mut FullEntry<R>),
    ) -> Vec<Arc<Notifier>> {
        let (mut stats, now, mut waiters) = (*self.stats(), clock.now(), Vec::new());
        for (key, entry) in &mut self.cold.full.entries {
            waiters.extend(
                entry.run(&mut stats, self.is_closed, now, clock, |entry| action(key, entry)).1,
            );
        }
        *self.stats() = stats;
        waiters
    }
}

impl<R: Rule> FullEntry<R> {
    /// Brings the scheduler up to date and runs `action`, counting in `stats`. Gives its result,
    /// and whom to wake.
    pub(super) fn run<T>(
        &mut self,
        stats: &mut Stats<R::Cost>,
        is_closed: bool,
        now: Instant,
        clock: &Clock,
        action: impl FnOnce(&mut Self) -> T,
    ) -> (T, Vec<Arc<Notifier>>) {
        self.scheduler.stats = *stats;
        self.scheduler.advance(now, clock);
        if is_closed {
            self.scheduler.control(Control::Close);
        }
        let result = action(self);
        *stats = self.scheduler.stats;
        (result, self.scheduler.finish())
    }
}

impl<K: Hash, R: Rule> Shard<K, R> {
    /// Looks at the next `count` keys of each table, drops those that were as good as new at
    /// `time`, and says how many those were.
    pub(super) fn sweep(
        &mut self,
        count: usize,
        time: Instant,
        hasher: &DefaultHashBuilder,
    ) -> usize {
        let rule = &self.rule;
        let dropped = self.plain.sweep(count, hasher, |entry| rule.is_fresh(&entry.state, time))
            + self.cold.full.sweep(count, hasher, |entry| entry.is_as_new(rule, time));
        dropped
    }
}
