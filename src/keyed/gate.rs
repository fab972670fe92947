//! How a call gets from a key to its ledger.
//!
//! A plain key has no ledger. It gets one for the length of a call that needs more than its rule,
//! and keeps it only while there is more to remember than a state.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use super::Keyed;
use super::shard::{Annex, Shard, Special};
use crate::algorithm::Algorithm;
use crate::algorithm::rule::{self, Rule, Verdict};
use crate::bell::Bell;
use crate::cost::Tokens;
use crate::sync::{MutexGuard, Ordering};
use crate::wait::{self, Gate, Ledger};
use crate::{AcquireError, Clock, Stats};

/// Each new key pays for a look at this many slots. Idle keys then fill about one in 16.
const SLOTS_PER_INSERT: usize = 8;

/// At `max_keys`, a new key looks at this many slots. That is all of them up to 1,000 keys.
const SLOTS_WHEN_FULL: usize = 4_096;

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

impl<K: Hash, A: Algorithm, Q: AsKey<K> + ?Sized> Gate for Key<'_, K, A, Q> {
    type Cost = A::Cost;
    type Rule = A::Rule;

    fn clock(&self) -> &Clock {
        &self.keyed.clock
    }

    #[inline]
    fn try_quickly(self, cost: A::Cost) -> Verdict {
        let mut shard = self.lock();
        self.decide(&mut shard, cost).unwrap_or_else(|| self.decide_new(shard, cost))
    }

    /// A debt, a pause or a new limit must not be lost, so it adds its key beyond `max_keys`.
    fn with<T>(self, action: impl FnOnce(&mut Ledger<A::Rule>) -> T) -> T {
        self.visit(self.hold(self.lock(), |_| false).expect("there is always room"), action)
    }

    fn admit<T>(
        self,
        cost: A::Cost,
        action: impl FnOnce(&mut Ledger<A::Rule>) -> T,
    ) -> Result<T, AcquireError> {
        // A request that can take nothing leaves no key behind, and so needs no room.
        let hold = || self.hold(self.lock(), |rule| rule.can_charge(cost));
        let held = hold().or_else(|| {
            self.keyed.sweep_for_room(self.shard());
            hold()
        });
        Ok(self.visit(held.ok_or(AcquireError::TooManyKeys)?, action))
    }
}

/// A locked shard that holds the key.
struct Held<'a, K, A: Algorithm> {
    shard: Guard<'a, K, A>,
    is_new: bool,
}

impl<'a, K: Hash, A: Algorithm, Q: AsKey<K> + ?Sized> Key<'a, K, A, Q> {
    #[inline]
    pub(super) fn new(keyed: &'a Keyed<K, A>, key: &'a Q) -> Self {
        Self { keyed, key, hash: keyed.hasher.hash_one(key) }
    }

    /// The tables use the lowest bits of the hash and the top seven.
    #[inline]
    fn shard(self) -> usize {
        (self.hash >> 40) as usize
    }

    #[inline]
    fn lock(self) -> Guard<'a, K, A> {
        self.keyed.shard(self.shard())
    }

    #[inline]
    fn is_ours<V>(self) -> impl Fn(&(K, V)) -> bool {
        move |(key, _)| self.key.is(key)
    }

    fn hasher(self) -> impl Fn(&K) -> u64 {
        move |key| self.keyed.hasher.hash_one(key)
    }

    /// `None` if the shard does not hold the key.
    #[inline(always)]
    fn decide(self, shard: &mut Shard<K, A::Rule>, cost: A::Cost) -> Option<Verdict> {
        let Keyed { rule, clock, .. } = self.keyed;
        let verdict = if shard.annex.closed {
            Verdict::Undecided
        } else if let Some((_, state)) = shard.plain.find_mut(self.hash, self.is_ours()) {
            match rule::try_take_coarsely(rule, state, cost, clock.coarse()) {
                Verdict::Undecided => rule::try_take(rule, state, cost, clock.now()),
                verdict => verdict,
            }
        } else {
            let (_, special) = shard.annex.special.entries.find_mut(self.hash, self.is_ours())?;
            special.ledger.try_quickly(cost, clock.coarse(), || clock.now())
        };
        if let Verdict::Granted(_) = verdict {
            shard.granted = shard.granted.plus(cost);
        }
        Some(verdict)
    }

    #[inline(never)]
    fn decide_new(self, shard: Guard<'a, K, A>, cost: A::Cost) -> Verdict {
        if !self.keyed.rule.can_charge(cost) {
            return Verdict::Undecided;
        }
        let held = self.add(shard, |_| true);
        held.and_then(|mut held| self.decide(&mut held.shard, cost)).unwrap_or(Verdict::Undecided)
    }

    fn is_in(self, shard: &Shard<K, A::Rule>) -> bool {
        shard.plain.entries.find(self.hash, self.is_ours()).is_some()
            || shard.annex.special.entries.find(self.hash, self.is_ours()).is_some()
    }

    /// Finds the key or adds it. `None` if under its rule it `needs_room`, and there is none.
    fn hold(
        self,
        shard: Guard<'a, K, A>,
        needs_room: impl Fn(&A::Rule) -> bool,
    ) -> Option<Held<'a, K, A>> {
        if self.is_in(&shard) {
            Some(Held { shard, is_new: false })
        } else {
            self.add(shard, needs_room)
        }
    }

    #[inline]
    fn add(
        self,
        mut shard: Guard<'a, K, A>,
        needs_room: impl Fn(&A::Rule) -> bool,
    ) -> Option<Held<'a, K, A>> {
        let keyed = self.keyed;
        let (key, mut rule) = (self.key.to_owned(), keyed.rule);
        if let Some(per_key) = &keyed.per_key {
            // It is the user's code, and may be slow or call us. Meanwhile another may add the key.
            drop(shard);
            rule = per_key(&key).map_or(rule, |algorithm| algorithm.rule());
            shard = self.lock();
            if self.is_in(&shard) {
                return Some(Held { shard, is_new: false });
            }
        }
        shard.plain.make_room(self.hasher());
        shard.annex.special.make_room(self.hasher());
        // By the coarse clock, a key in steady use is not dropped between two calls.
        let now = keyed.clock.coarse().unwrap_or_else(|| keyed.clock.now());
        let dropped = shard.sweep(&keyed.rule, SLOTS_PER_INSERT, now);
        // A closed limiter must get as far as saying so.
        let is_bounded = needs_room(&rule) && !shard.annex.closed;
        if !keyed.count_new_key(dropped, if is_bounded { keyed.max_keys } else { usize::MAX }) {
            return None;
        }
        if rule == keyed.rule {
            shard.plain.insert(self.hash, key, rule.fresh(), self.hasher());
        } else {
            shard.annex.special.insert(
                self.hash,
                key,
                keyed.special(rule, rule.fresh()).into(),
                self.hasher(),
            );
        }
        Some(Held { shard, is_new: true })
    }

    /// Runs `action` on the key's ledger, and files what is left where it now belongs.
    fn visit<T>(self, held: Held<'a, K, A>, action: impl FnOnce(&mut Ledger<A::Rule>) -> T) -> T {
        let (keyed, Held { mut shard, is_new }) = (self.keyed, held);
        let Shard { plain, annex, .. } = &mut *shard;
        let Annex { special, stats, closed } = &mut **annex;
        let (result, bells, is_as_new);
        if let Ok(mut entry) = plain.entries.find_entry(self.hash, self.is_ours()) {
            special.make_room(self.hasher());
            let state = std::mem::replace(&mut entry.get_mut().1, keyed.rule.fresh());
            let mut visited = keyed.special(keyed.rule, state);
            (result, bells) = keyed.run(&mut visited.ledger, stats, *closed, action);
            is_as_new = visited.is_as_new(visited.ledger.now());
            if visited.is_plain(&keyed.rule) {
                entry.get_mut().1 = visited.ledger.into_state();
            } else {
                special.insert(self.hash, entry.remove().0.0, visited.into(), self.hasher());
            }
        } else {
            plain.make_room(self.hasher());
            let mut entry = special
                .entries
                .find_entry(self.hash, self.is_ours())
                .ok()
                .expect("the key is held");
            let visited = &mut entry.get_mut().1;
            (result, bells) = keyed.run(&mut visited.ledger, stats, *closed, action);
            is_as_new = visited.is_as_new(visited.ledger.now());
            if visited.is_plain(&keyed.rule) {
                let (key, visited) = entry.remove().0;
                plain.insert(self.hash, key, visited.ledger.into_state(), self.hasher());
            }
        }
        // A key that was only looked at is not kept.
        if is_new && is_as_new {
            keyed.uncount(
                plain.remove(self.hash, self.is_ours()) + special.remove(self.hash, self.is_ours()),
            );
        }
        wait::unlock_and_wake(shard, bells);
        result
    }
}

// `len` is only a counter and publishes nothing, so all access to it is relaxed.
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

    /// Counts a key in, if there is room once `dropped` others are counted out.
    #[inline]
    fn count_new_key(&self, dropped: usize, max_keys: usize) -> bool {
        let one_more = |len: usize| (len - dropped < max_keys).then(|| len - dropped + 1);
        let fits = self.len.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_ok();
        if !fits {
            self.uncount(dropped);
        }
        fits
    }

    fn uncount(&self, dropped: usize) {
        self.len.fetch_sub(dropped, Ordering::Relaxed);
    }

    /// Looks for an idle key in each shard from `first` on. Call with no lock held.
    #[cold]
    fn sweep_for_room(&self, first: usize) {
        let (shards, now) = (self.shards.len(), self.clock.now());
        let sweep = |index| self.shard(index).sweep(&self.rule, SLOTS_WHEN_FULL / shards, now);
        self.uncount((first..first + shards).map(sweep).find(|&dropped| dropped > 0).unwrap_or(0));
    }
}
