//! New limits for a keyed limiter that is running.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashMap;

use super::shard::{FullEntry, Shard};
use super::shared::Keyed;
use crate::algorithm::Algorithm;
use crate::algorithm::rule::{self, Rule};
use crate::algorithm::spec::Kind;
use crate::cost::Tokens;
use crate::notifier::unlock_and_notify;
use crate::time::Instant;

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
        self.keyless.get().inspect(|keyless| keyless.set_rule(algorithm.rule()));
        for index in 0..self.shards.len() {
            let own_rules = self.ask_per_key(index);
            let (mut shard, now) = (self.shard(index), self.clock.now());
            shard.follow_calendar(now, &self.clock);
            let shift = self.clock.calendar_shift(now);
            let (old, common) = (shard.rule, rule::on_calendar(&algorithm.rule(), shift));
            self.promote(&mut shard, |key| own_rules.get(key).is_some_and(Option::is_some));

            let waiters = shard.visit_full_entries(&self.clock, |key, entry| {
                let is_unchanged = entry.has_first_rule(&old);
                entry.own_rule = own_rules.get(key).copied().unwrap_or(entry.own_rule);
                if is_unchanged {
                    let new = rule::on_calendar(&entry.own_rule.unwrap_or(common), shift);
                    let (limit, now) = (&mut entry.scheduler.limit, entry.scheduler.now);
                    keep_use(&limit.rule, &new, &mut limit.state, now);
                    entry.scheduler.set_rule(new);
                }
            });
            for (_, entry) in &mut shard.plain.entries {
                let was_fresh = old.is_fresh(&entry.state, now);
                keep_use(&old, &common, &mut entry.state, now);
                common.migrate(&old, &mut entry.state, now);
                if was_fresh {
                    entry.state = common.fresh();
                }
            }
            shard.rule = common;

            unlock_and_notify(shard, waiters);
        }
    }

    /// What `per_key` now gives for each key of one shard. No lock is held while it is asked.
    fn ask_per_key(&self, index: usize) -> HashMap<K, Option<A::Rule>> {
        let Some(per_key) = &self.per_key else { return HashMap::new() };
        let mut shard = self.shard(index);
        shard.cold.generation += 1;
        let plain = shard.plain.entries.iter().map(|entry| &entry.0);
        let keys = plain.chain(shard.cold.full.entries.iter().map(|entry| &entry.0));
        let keys: Vec<K> = keys.cloned().collect();
        drop(shard);
        let ask = |key| {
            let rule = per_key(&key).map(|algorithm| algorithm.rule());
            (key, rule)
        };
        keys.into_iter().map(ask).collect()
    }

    /// Gives a full entry to each plain key that `needs_one`.
    fn promote(&self, shard: &mut Shard<K, A::Rule>, needs_one: impl Fn(&K) -> bool) {
        for at in (0..shard.plain.entries.len()).rev() {
            if needs_one(&shard.plain.entries[at].0) {
                shard.cold.full.prepare_move(&self.hasher);
                let (key, entry) = shard.plain.remove(at, &self.hasher);
                let hash = self.hasher.hash_one(&key);
                let scheduler = self.scheduler(hash, entry.into_limit(shard.rule));
                shard.cold.full.add(
                    hash,
                    key,
                    FullEntry { scheduler, own_rule: None }.into(),
                    &self.hasher,
                    || true,
                );
            }
        }
    }
}

/// Before a bucket shrinks, leaves it the new capacity less what is used. A window does that itself.
fn keep_use<R: Rule>(old: &R, new: &R, state: &mut R::State, now: Instant) {
    let left = new.capacity().minus(old.capacity().minus(old.available(state, now)));
    let shrinks = |index| {
        old.spec(index).kind == Kind::Bucket && new.spec(index).capacity < old.spec(index).capacity
    };
    old.lower_to(
        state,
        Tokens::from_fn(|index| if shrinks(index) { left.member(index) } else { u64::MAX }),
        now,
    );
}
