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
use crate::permit::Serial;
use crate::scheduler::{Control, Local, Schedule};
use crate::store::Client;
use crate::time::Instant;
use crate::{Clock, Stats};

/// A key is in at most one of the tables.
pub(super) struct Shard<K, R: Rule> {
    pub(super) plain: Table<K, Plain<R>>,
    /// The rule of every key that has none of its own.
    pub(super) rule: R,
    /// Tokens granted to plain keys that `cold.stats` does not count yet.
    pub(super) granted: R::Cost,
    pub(super) is_closed: bool,
    pub(super) calls_until_sweep: u8,
    pub(super) next_to_sweep: u8,
    last_life: u32,
    pub(super) cold: Box<ColdState<K, R>>,
}

/// The part of a shard that a plain key's call does not touch.
pub(super) struct ColdState<K, R: Rule> {
    /// Keys with waiters, restrictions or a rule of their own.
    pub(super) full: Table<K, Box<Local<R>>>,
    /// With a store, all keys are here.
    pub(super) stored: Table<K, Client<R::Cost>>,
    stats: Stats<R::Cost>,
    /// How many reloads have begun.
    pub(super) generation: u64,
}

pub(super) struct Plain<R: Rule> {
    pub(super) state: R::State,
    pub(super) granted: Serial<R::Cost>,
}

impl<R: Rule> Plain<R> {
    pub(super) fn new(rule: &R, life: u32) -> Self {
        Self { state: rule.fresh(), granted: Serial::start_of(life) }
    }

    pub(super) fn into_limit(self, rule: R) -> Limit<R> {
        Limit::resumed(rule, self.state, self.granted)
    }

    /// Whether a plain entry would hold all that there is to `scheduler`.
    pub(super) fn can_hold(scheduler: &Local<R>, common: &R) -> bool {
        let Limit { rule, changed_from, restrictions, .. } = &scheduler.limit;
        scheduler.line.is_none()
            && restrictions.is_none()
            && changed_from.is_none()
            && rule == common
    }

    pub(super) fn of(scheduler: Local<R>) -> Self {
        Self { state: scheduler.limit.state, granted: scheduler.limit.granted }
    }
}

/// Whether dropping the key changes no decision from `now` on.
pub(super) fn is_as_new<R: Rule>(scheduler: &Local<R>, now: Instant) -> bool {
    scheduler.line.is_none() && scheduler.limit.is_fresh(now)
}

/// Brings a key's scheduler up to date and runs `action`, counting in `stats`. Gives its result,
/// and whom to wake.
pub(super) fn run<R: Rule, T>(
    scheduler: &mut Local<R>,
    stats: &mut Stats<R::Cost>,
    is_closed: bool,
    (clock, now): (&Clock, Instant),
    action: impl FnOnce(&mut Local<R>) -> T,
) -> (T, Vec<Arc<Notifier>>) {
    scheduler.stats = *stats;
    scheduler.advance_on(clock, now);
    if is_closed {
        scheduler.control(&Control::Close);
    }
    let result = action(scheduler);
    *stats = scheduler.stats;
    (result, scheduler.finish())
}

impl<K, R: Rule> Shard<K, R> {
    pub(super) fn new(rule: R, index: usize) -> Self {
        let cold = ColdState {
            full: Table::new(),
            stored: Table::new(),
            stats: Stats::new(),
            generation: 0,
        };
        Self {
            plain: Table::new(),
            rule,
            granted: Tokens::zero(),
            is_closed: false,
            calls_until_sweep: u8::MAX,
            next_to_sweep: index as u8,
            last_life: 0,
            cold: Box::new(cold),
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &K> {
        self.plain.keys().chain(self.cold.full.keys()).chain(self.cold.stored.keys())
    }

    /// A life for a new key. The steps are large, since a reset adds one.
    pub(super) fn new_life(&mut self) -> u32 {
        self.last_life = self.last_life.wrapping_add(0x9e37_79b9);
        self.last_life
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

    /// Runs `action` on each key that has a scheduler, and gives whom to wake.
    pub(super) fn visit_full_entries(
        &mut self,
        clock: &Clock,
        mut action: impl FnMut(&K, &mut Local<R>),
    ) -> Vec<Arc<Notifier>> {
        let mut stats = *self.stats();
        let time = (clock, clock.now());
        let mut waiters = Vec::new();
        for (key, scheduler) in &mut self.cold.full.entries {
            waiters
                .extend(run(scheduler, &mut stats, self.is_closed, time, |it| action(key, it)).1);
        }
        *self.stats() = stats;
        waiters
    }
}

impl<K: Hash, R: Rule> Shard<K, R> {
    /// Looks at the next `count` keys of each table, drops those that were as good as new at
    /// `time`, and says how many those were.
    pub(super) fn sweep(
        &mut self,
        count: usize,
        time: Instant,
        needs_room: bool,
        hasher: &DefaultHashBuilder,
    ) -> usize {
        let rule = &self.rule;
        self.plain.sweep(count, hasher, |entry| rule.is_fresh(&entry.state, time))
            + self.cold.full.sweep(count, hasher, |scheduler| is_as_new(scheduler, time))
            + self.cold.stored.sweep(count, hasher, |client| client.is_idle(time, needs_room))
    }
}
