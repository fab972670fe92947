//! New limits for a keyed limiter that is running.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashMap;

use super::shard::Shard;
use super::shared::{Keyed, LockedShard};
use crate::algorithm::Algorithm;
use crate::algorithm::rule::{self, Rule};
use crate::notifier::unlock_and_notify;

/// Up to so many keys, a store is told of a reload at once. Each takes some kilobytes meanwhile.
const PROMPT_KEYS: usize = 10_000;

/// What `per_key` gave for each key.
type OwnRules<K, R> = HashMap<K, Option<R>>;

impl<K: Clone + Hash + Eq, A: Algorithm> Keyed<K, A> {
    /// Makes `algorithm` the common limit, and asks `per_key` again for every key that is held.
    ///
    /// Each key keeps what it has used, and those in line follow the new limit. A key whose limit
    /// was changed with `set_rate` or `set_capacity` keeps that.
    ///
    /// ```
    /// use penstock::Keyed;
    /// use penstock::algorithm::SlidingLog;
    ///
    /// let tenants = Keyed::<String, _>::from(SlidingLog::new("100/h")?);
    /// tenants.try_acquire("acme", 3)?;
    /// tenants.reload(SlidingLog::new("5/h")?);
    /// assert_eq!(tenants.available("acme"), 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reload(&self, algorithm: A) {
        let _reloading = self.reloading.lock();
        self.keyless.get().inspect(|keyless| keyless.reload(algorithm.rule()));
        for index in 0..self.shards.len() {
            self.reload_shard(index, &algorithm.rule());
        }
    }

    fn reload_shard(&self, index: usize, common: &A::Rule) {
        let (mut shard, own_rules) = self.ask_per_key(index);
        let now = self.clock.now();
        shard.follow_calendar(now, &self.clock);
        let shift = self.clock.calendar_shift(now);
        let own_rule = |key: &K| own_rules.get(key).copied().flatten();
        let rule_of = |key: &K| rule::on_calendar(&own_rule(key).unwrap_or(*common), shift);

        self.promote(&mut shard, |key| own_rule(key).is_some());
        let waiters = shard.visit_full_entries(&self.clock, |key, it| it.reload(rule_of(key)));
        let old = std::mem::replace(&mut shard.rule, rule::on_calendar(common, shift));
        let Shard { rule, plain, cold, .. } = &mut *shard;
        for (_, entry) in plain.entries.iter_mut().filter(|_| *rule != old) {
            rule.reload(&old, &mut entry.state, now);
        }
        let stored = cold.stored.entries.iter();
        let clients: Vec<_> = stored.map(|(key, client)| (client.clone(), rule_of(key))).collect();
        unlock_and_notify(shard, waiters);
        clients.iter().for_each(|(client, rule)| client.reload(rule, self.len() <= PROMPT_KEYS));
    }

    /// Locks a shard once `per_key` has been asked for each key that it holds. No lock is held
    /// while it is asked.
    fn ask_per_key(&self, index: usize) -> (LockedShard<'_, K, A>, OwnRules<K, A::Rule>) {
        let mut own_rules = HashMap::new();
        let mut shard = self.shard(index);
        shard.cold.generation += 1;
        while self.per_key.is_some() {
            // After the first round, these are the few that have come meanwhile.
            let keys: Vec<K> = match own_rules.is_empty() {
                true => shard.keys().cloned().collect(),
                false => shard
                    .cold
                    .full
                    .keys()
                    .chain(shard.cold.stored.keys())
                    .filter(|&key| !own_rules.contains_key(key))
                    .cloned()
                    .collect(),
            };
            if keys.is_empty() {
                break;
            }
            drop(shard);
            for key in keys {
                let rule = self.own_rule(&key);
                own_rules.insert(key, rule);
            }
            shard = self.shard(index);
        }
        (shard, own_rules)
    }

    /// Gives a scheduler to each plain key that `needs_one`.
    fn promote(&self, shard: &mut Shard<K, A::Rule>, needs_one: impl Fn(&K) -> bool) {
        for at in (0..shard.plain.entries.len()).rev() {
            if needs_one(&shard.plain.entries[at].0) {
                shard.cold.full.prepare_move(&self.hasher);
                let (key, entry) = shard.plain.remove(at, &self.hasher);
                let hash = self.hasher.hash_one(&key);
                let scheduler = self.scheduler(hash, entry.into_limit(shard.rule));
                shard.cold.full.add(hash, key, scheduler.into(), &self.hasher, || true);
            }
        }
    }
}
