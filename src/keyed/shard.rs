//! One lock's share of the keys, and how idle ones are dropped.

use hashbrown::HashTable;

use crate::Stats;
use crate::algorithm::rule::Rule;
use crate::cost::Tokens;
use crate::time::Nanos;
use crate::wait::Ledger;

/// Tables up to this size, times 64 shards, fit a processor's cache.
const CACHED_SLOTS: usize = 2_048;

/// A key is in at most one of the two tables.
///
/// With its lock this fills one cache line, so a plain key's call writes only that and its state.
pub(super) struct Shard<K, R: Rule> {
    /// Keys that are only a state under the common rule.
    pub(super) plain: Table<(K, R::State)>,
    /// Tokens granted without waiting. `annex.stats` counts all else.
    pub(super) granted: R::Cost,
    pub(super) annex: Box<Annex<K, R>>,
}

/// The part of a shard that a plain key's call does not write.
pub(super) struct Annex<K, R: Rule> {
    /// Keys with waiters, a pause or a rule of their own.
    pub(super) special: Table<(K, Box<Special<R>>)>,
    pub(super) stats: Stats<R::Cost>,
    pub(super) closed: bool,
}

pub(super) struct Special<R: Rule> {
    pub(super) ledger: Ledger<R>,
    /// The rule that the key would get if it were dropped and came back.
    pub(super) first_rule: R,
}

impl<R: Rule> Special<R> {
    /// Whether nothing but the state has changed since the key was new.
    fn is_unchanged(&self) -> bool {
        self.ledger.is_at_rest() && *self.ledger.rule_and_state().0 == self.first_rule
    }

    pub(super) fn is_plain(&self, common: &R) -> bool {
        self.is_unchanged() && self.first_rule == *common
    }

    /// Whether dropping the key changes no decision from `now` on.
    pub(super) fn is_as_new(&self, now: Nanos) -> bool {
        self.is_unchanged() && self.first_rule.is_fresh(self.ledger.rule_and_state().1, now)
    }
}

impl<K, R: Rule> Shard<K, R> {
    pub(super) fn new() -> Self {
        let annex = Annex { special: Table::new(), stats: Stats::new(), closed: false };
        Self { plain: Table::new(), granted: Tokens::zero(), annex: Box::new(annex) }
    }

    /// Looks at the next `slots` slots of each table, drops the keys that are as good as new at
    /// `now`, and says how many those were.
    pub(super) fn sweep(&mut self, common: &R, slots: usize, now: Nanos) -> usize {
        let plain = self.plain.sweep(slots, |(_, state)| common.is_fresh(state, now));
        plain
            + self.annex.special.sweep(slots, |(_, special)| {
                // This ends a pause that has run out. With nobody waiting, it wakes nobody.
                if special.ledger.waiting() == 0 {
                    special.ledger.advance(now);
                }
                special.is_as_new(now)
            })
    }
}

/// A hash table, and where its sweep has got to.
pub(super) struct Table<T> {
    pub(super) entries: HashTable<T>,
    cursor: usize,
}

impl<T> Table<T> {
    fn new() -> Self {
        Self { entries: HashTable::new(), cursor: 0 }
    }

    /// In a table that is too large for the cache, the load of an entry waits for that of its tag.
    /// A look at the slot where it most likely is starts both at once.
    #[inline]
    pub(super) fn find_mut(&mut self, hash: u64, is_it: impl Fn(&T) -> bool) -> Option<&mut T> {
        let slots = self.entries.num_buckets();
        if slots > CACHED_SLOTS {
            std::hint::black_box(self.entries.get_bucket(hash as usize & (slots - 1)).map(&is_it));
        }
        self.entries.find_mut(hash, is_it)
    }

    #[inline]
    fn sweep(&mut self, slots: usize, mut is_idle: impl FnMut(&mut T) -> bool) -> usize {
        let (before, buckets) = (self.entries.len(), self.entries.num_buckets());
        if before == 0 {
            return 0;
        }
        for _ in 0..slots.min(buckets) {
            self.cursor = if self.cursor + 1 < buckets { self.cursor + 1 } else { 0 };
            if let Ok(mut entry) = self.entries.get_bucket_entry(self.cursor)
                && is_idle(entry.get_mut())
            {
                entry.remove();
            }
        }
        before - self.entries.len()
    }
}

impl<K, V> Table<(K, V)> {
    /// Makes room for one more key, and gives back memory if the table is mostly empty. Held keys
    /// are hashed only here, so a `Hash` that panics does so before anything has changed.
    #[inline]
    pub(super) fn make_room(&mut self, hasher: impl Fn(&K) -> u64) {
        let len = self.entries.len();
        if self.entries.num_buckets() > 64.max(8 * len) {
            self.entries.shrink_to(2 * len + 1, |(key, _)| hasher(key));
        }
        self.entries.reserve(1, |(key, _)| hasher(key));
    }

    #[inline]
    pub(super) fn insert(&mut self, hash: u64, key: K, value: V, hasher: impl Fn(&K) -> u64) {
        self.entries.insert_unique(hash, (key, value), |(key, _)| hasher(key));
    }

    /// Says how many keys went: one or none.
    pub(super) fn remove(&mut self, hash: u64, is_it: impl Fn(&(K, V)) -> bool) -> usize {
        usize::from(self.entries.find_entry(hash, is_it).map(|entry| entry.remove()).is_ok())
    }
}
