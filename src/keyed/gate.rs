//! How a call gets from a key to its ledger.
//!
//! A plain key has no ledger. It gets one for the length of a call that needs more than its rule,
//! and keeps it only while there is more to remember than a state.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use super::Keyed;
use super::shard::{Shard, Special};
use crate::algorithm::Algorithm;
use crate::algorithm::rule::{self, Rule, Verdict};
use crate::bell::Bell;

use crate::sync::{MutexGuard, Ordering};
use crate::wait::{self, Gate, Ledger};
use crate::{AcquireError, Clock, Stats};

/// Each new key pays for a look at this many slots. At most one in eight keys is then idle.
const SLOTS_PER_INSERT: usize = 8;

/// At `max_keys`, a new key looks at this many slots in each of this many shards.
const SLOTS_WHEN_FULL: usize = 128;
const SHARDS_WHEN_FULL: usize = 4;

/// A borrowed form of the key `K`, as `HashMap::get` takes: `str` for `String`, or `K` itself.
/// It is copied only when the key is new.
pub trait AsKey<K>: Hash + Eq + ToOwned<Owned = K> {
    #[doc(hidden)]
    fn is(&self, key: &K) -> bool;
}

impl<K: Borrow<Q>, Q: Hash + Eq + ToOwned<Owned = K> + ?Sized> AsKey<K> for Q {
    #[inline]
    fn is(&self, key: &K) -> bool {
        self == key.borrow()
    }
}

/// One key of a [`Keyed`].
#[allow(missing_debug_implementations, reason = "users cannot name it")]
pub struct Key<'a, K, A: Algorithm, Q: ?Sized> {
    keyed: &'a Keyed<K, A>,
    key: &'a Q,
    hash: u64,
}

impl<K, A: Algorithm, Q: ?Sized> Copy for Key<'_, K, A, Q> {}

impl<K, A: Algorithm, Q: ?Sized> Clone for Key<'_, K, A, Q> {
    fn clone(&self) -> Self {
        *self
    }
}

type Guard<'a, K, A> = MutexGuard<'a, Shard<K, <A as Algorithm>::Rule>>;

/// Whether a key that is not there may be added beyond `max_keys`.
#[derive(Clone, Copy, PartialEq)]
enum Room {
    /// A request can be refused.
    WithinMax,
    /// A debt, a pause or a new limit must not be lost.
    Always,
}

impl<K: Hash, A: Algorithm, Q: AsKey<K> + ?Sized> Gate for Key<'_, K, A, Q> {
    type Cost = A::Cost;
    type Rule = A::Rule;

    fn clock(&self) -> &Clock {
        &self.keyed.clock
    }

    #[inline]
    fn try_quickly(self, cost: A::Cost) -> Verdict {
        let Keyed { rule, clock, .. } = self.keyed;
        let mut guard = self.lock();
        let Shard { plain, special, stats, closed } = &mut *guard;
        let verdict = if *closed {
            Verdict::Undecided
        } else if let Some((_, state)) = plain.entries.find_mut(self.hash, self.is_ours()) {
            match rule::try_take_coarsely(rule, state, cost, clock.coarse()) {
                Verdict::Undecided => rule::try_take(rule, state, cost, clock.now()),
                verdict => verdict,
            }
        } else if let Some((_, special)) = special.entries.find_mut(self.hash, self.is_ours()) {
            special.ledger.try_quickly(cost, clock.coarse(), || clock.now())
        } else {
            Verdict::Undecided
        };
        if let Verdict::Granted(_) = verdict {
            stats.grant(cost);
        }
        verdict
    }

    fn with<T>(self, action: impl FnOnce(&mut Ledger<A::Rule>) -> T) -> T {
        self.visit(Room::Always, action).expect("there is always room")
    }

    fn admit<T>(self, action: impl FnOnce(&mut Ledger<A::Rule>) -> T) -> Result<T, AcquireError> {
        self.visit(Room::WithinMax, action)
    }
}

impl<'a, K: Hash, A: Algorithm, Q: AsKey<K> + ?Sized> Key<'a, K, A, Q> {
    #[inline]
    pub(super) fn new(keyed: &'a Keyed<K, A>, key: &'a Q) -> Self {
        Self { keyed, key, hash: keyed.hasher.hash_one(key) }
    }

    #[inline]
    fn lock(self) -> Guard<'a, K, A> {
        // The tables use the lowest bits of the hash and the top seven.
        self.keyed.shard((self.hash >> 40) as usize)
    }

    #[inline]
    fn is_ours<V>(self) -> impl Fn(&(K, V)) -> bool {
        move |(key, _)| self.key.is(key)
    }

    /// Runs `action` on the key's ledger, and files what is left where it now belongs.
    fn visit<T>(
        self,
        room: Room,
        action: impl FnOnce(&mut Ledger<A::Rule>) -> T,
    ) -> Result<T, AcquireError> {
        let keyed = self.keyed;
        let hash = |key: &K| keyed.hasher.hash_one(key);
        let mut guard = self.lock();
        let mut newcomer = None;
        let mut has_swept = false;
        let (result, bells) = loop {
            let shard = &mut *guard;
            shard.plain.make_room(hash);
            shard.special.make_room(hash);
            let Shard { plain, special, stats, closed } = shard;

            if let Ok(mut entry) = special.entries.find_entry(self.hash, self.is_ours()) {
                let done = keyed.run(&mut entry.get_mut().1.ledger, stats, *closed, action);
                if entry.get().1.is_plain(&keyed.rule) {
                    let (key, special) = entry.remove().0;
                    self.file(shard, key, *special);
                }
                break done;
            }
            if let Ok(entry) = plain.entries.find_entry(self.hash, self.is_ours()) {
                let (key, state) = entry.remove().0;
                let mut special = keyed.special(keyed.rule, state);
                let done = keyed.run(&mut special.ledger, stats, *closed, action);
                self.file(shard, key, special);
                break done;
            }

            // The key is new. Whenever we let go of the lock, someone else may add it.
            let (key, rule) = match (newcomer.take(), &keyed.per_key) {
                (Some(newcomer), _) => newcomer,
                (None, None) => (self.key.to_owned(), keyed.rule),
                (None, Some(per_key)) => {
                    // It is the user's code, and may be slow or call us.
                    drop(guard);
                    let key = self.key.to_owned();
                    let rule = per_key(&key).map_or(keyed.rule, |algorithm| algorithm.rule());
                    (newcomer, guard) = (Some((key, rule)), self.lock());
                    continue;
                }
            };
            let counted = room == Room::WithinMax && !*closed;
            if counted && !keyed.count_new_key() {
                drop(guard);
                if std::mem::replace(&mut has_swept, true) {
                    return Err(AcquireError::TooManyKeys);
                }
                keyed.sweep_for_room();
                (newcomer, guard) = (Some((key, rule)), self.lock());
                continue;
            }
            let mut special = keyed.special(rule, rule.fresh());
            let done = keyed.run(&mut special.ledger, stats, *closed, action);
            let kept = !*closed && !special.is_as_new(special.ledger.now());
            let mut dropped = usize::from(counted && !kept);
            if kept {
                // By the coarse clock, a key in steady use is not dropped between two calls.
                let now = keyed.clock.coarse().unwrap_or(special.ledger.now());
                dropped = shard.sweep(&keyed.rule, SLOTS_PER_INSERT, now);
                self.file(shard, key, special);
            }
            keyed.recount(usize::from(kept && !counted), dropped);
            break done;
        };
        wait::unlock_and_wake(guard, bells);
        Ok(result)
    }

    fn file(self, shard: &mut Shard<K, A::Rule>, key: K, special: Special<A::Rule>) {
        let hash = |key: &K| self.keyed.hasher.hash_one(key);
        if special.is_plain(&self.keyed.rule) {
            let entry = (key, special.ledger.into_state());
            shard.plain.entries.insert_unique(self.hash, entry, |(key, _)| hash(key));
        } else {
            let entry = (key, Box::new(special));
            shard.special.entries.insert_unique(self.hash, entry, |(key, _)| hash(key));
        }
    }
}

// `len` and `next_sweep` are only counters and publish nothing, so all access to them is relaxed.
impl<K, A: Algorithm> Keyed<K, A> {
    #[inline]
    fn shard(&self, index: usize) -> Guard<'_, K, A> {
        self.shards[index & (self.shards.len() - 1)].lock()
    }

    fn special(&self, rule: A::Rule, state: <A::Rule as Rule>::State) -> Special<A::Rule> {
        Special { ledger: Ledger::new(rule, state, self.options), first_rule: rule }
    }

    /// Brings a ledger up to date and runs `action`. Gives its result, and whom to wake.
    pub(super) fn run<T>(
        &self,
        ledger: &mut Ledger<A::Rule>,
        totals: &mut Stats<A::Cost>,
        closed: bool,
        action: impl FnOnce(&mut Ledger<A::Rule>) -> T,
    ) -> (T, Vec<Arc<Bell>>) {
        ledger.advance(self.clock.now());
        if closed {
            ledger.close();
        }
        let result = action(ledger);
        totals.add(&std::mem::replace(&mut ledger.stats, Stats::new()));
        (result, std::mem::take(&mut ledger.to_wake))
    }

    fn count_new_key(&self) -> bool {
        let one_more = |len| (len < self.max_keys).then_some(len + 1);
        self.len.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_ok()
    }

    fn recount(&self, added: usize, dropped: usize) {
        if added != dropped {
            self.len.fetch_add(added.wrapping_sub(dropped), Ordering::Relaxed);
        }
    }

    /// Looks for idle keys in a few shards, taking them in rotation. Call with no lock held.
    #[cold]
    fn sweep_for_room(&self) {
        let first = self.next_sweep.fetch_add(SHARDS_WHEN_FULL, Ordering::Relaxed);
        for step in 0..SHARDS_WHEN_FULL.min(self.shards.len()) {
            let mut shard = self.shard(first.wrapping_add(step));
            self.recount(0, shard.sweep(&self.rule, SLOTS_WHEN_FULL, self.clock.now()));
        }
    }
}
