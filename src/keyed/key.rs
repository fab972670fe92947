//! How a call gets from a key to its limit.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash};

use super::shard::{FullEntry, PlainEntry, Shard};
use super::shared::{Keyed, LockedShard};
use crate::algorithm::Algorithm;
use crate::algorithm::rule;
use crate::cost::Tokens;
use crate::limit::Limit;
use crate::notifier::unlock_and_notify;
use crate::permit::{Grant, Issuer};
use crate::scheduler::Schedule;
use crate::time::{Instant, Span};
use crate::wait::handle::{Handle, Sealed, Verdict};
use crate::{AcquireError, Clock};

/// Each new key pays for a look at this many others. Idle keys are then about one in eight.
const SWEEP_PER_NEW_KEY: usize = 6;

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

/// One key of a [`Keyed`], as its requests and futures borrow it. `Q` is the key's borrowed form.
///
/// ```
/// use penstock::algorithm::Bucket;
/// use penstock::{Key, Keyed, Priority, Request};
///
/// fn urgent<'a>(hosts: &'a Keyed<String, Bucket>, host: &'a str) -> Request<Key<'a, String, Bucket, str>> {
///     hosts.request(host, 1).priority(Priority::High)
/// }
/// ```
pub struct Key<'a, K, A: Algorithm, Q: ?Sized> {
    keyed: &'a Keyed<K, A>,
    key: &'a Q,
    hash: u64,
}

/// Where a shard holds a key.
#[derive(Clone, Copy)]
enum Place {
    Plain(usize),
    Full(usize),
}

/// A locked shard that holds the key.
struct Held<'a, K, A: Algorithm> {
    shard: LockedShard<'a, K, A>,
    place: Place,
    is_new: bool,
}

impl<K, A: Algorithm, Q: ?Sized> Sealed for Key<'_, K, A, Q> {}

impl<K: Hash, A: Algorithm, Q: AsKey<K> + ?Sized> Handle for Key<'_, K, A, Q> {
    type Cost = A::Cost;

    fn clock(&self) -> &Clock {
        &self.keyed.clock
    }

    #[inline(always)]
    fn issuer(self) -> Issuer {
        self.keyed.issuer(self.hash)
    }

    #[inline]
    fn try_quickly(self, cost: A::Cost) -> Verdict<A::Cost> {
        // Reading the clock first lets the processor do that while it takes the lock.
        let (time, mut shard) = (self.keyed.clock.quick(), self.lock());
        let Some(at) = shard.plain.position(self.hash, |key| self.key.is(key)) else {
            return self.try_other(shard, cost);
        };
        let verdict = self.decide_plain(&mut shard, at, cost, time);
        self.count_call(shard);
        verdict
    }

    fn admit<T>(
        self,
        cost: A::Cost,
        action: impl FnOnce(&mut dyn Schedule<A::Cost>) -> T,
    ) -> Result<T, AcquireError> {
        let held = self.hold(self.lock(), cost).or_else(|| {
            self.keyed.sweep_for_room(self.shard_index());
            self.hold(self.lock(), cost)
        });
        Ok(self.visit(held.ok_or(AcquireError::TooManyKeys)?, action))
    }
}

impl<'a, K: Hash, A: Algorithm, Q: AsKey<K> + ?Sized> Key<'a, K, A, Q> {
    #[inline]
    pub(crate) fn new(keyed: &'a Keyed<K, A>, key: &'a Q) -> Self {
        Self { keyed, key, hash: keyed.hasher.hash_one(key) }
    }

    /// The tables use the lowest bits of the hash and the top seven.
    #[inline]
    fn shard_index(self) -> usize {
        (self.hash >> 40) as usize
    }

    #[inline]
    fn lock(self) -> LockedShard<'a, K, A> {
        self.keyed.shard(self.shard_index())
    }

    /// Unlocks the shard, and now and then sweeps another.
    #[inline(always)]
    fn count_call(self, mut shard: LockedShard<'a, K, A>) {
        shard.calls_until_sweep -= 1;
        if shard.calls_until_sweep == 0 {
            self.keyed.sweep_while_in_use(shard);
        }
    }

    #[inline(always)]
    fn decide_plain(
        self,
        shard: &mut Shard<K, A::Rule>,
        at: usize,
        cost: A::Cost,
        (now, lag): (Instant, Span),
    ) -> Verdict<A::Cost> {
        if shard.is_closed || !rule::can_charge(&shard.rule, cost) {
            return Verdict::Undecided;
        }
        shard.follow_calendar(now, &self.keyed.clock);
        let entry = &mut shard.plain.entries[at].1;
        let taken = rule::try_take(&shard.rule, &mut entry.state, cost, now).map(|()| {
            (entry.granted, shard.granted) = (entry.granted.plus(cost), shard.granted.plus(cost));
            Grant { cost, time: now, serial: entry.granted }
        });
        Verdict::of(taken, now, lag)
    }

    /// Decides for a key that is new, or has a scheduler of its own.
    #[inline(never)]
    fn try_other(self, shard: LockedShard<'a, K, A>, cost: A::Cost) -> Verdict<A::Cost> {
        // A request that can take nothing must leave no key behind, which `visit` sees to.
        let is_worth_adding = rule::can_charge(&shard.rule, cost) && !shard.is_closed;
        let held = match self.place(&shard) {
            Some(place) => Some(Held { shard, place, is_new: false }),
            None => is_worth_adding.then(|| self.add(shard, cost)).flatten(),
        };
        let Some(Held { mut shard, place, .. }) = held else { return Verdict::Undecided };
        let verdict = match place {
            Place::Plain(at) => self.decide_plain(&mut shard, at, cost, self.keyed.clock.quick()),
            Place::Full(at) => self.decide_full(&mut shard, at, cost),
        };
        self.count_call(shard);
        verdict
    }

    fn decide_full(
        self,
        shard: &mut Shard<K, A::Rule>,
        at: usize,
        cost: A::Cost,
    ) -> Verdict<A::Cost> {
        let scheduler = &mut shard.cold.full.entries[at].1.scheduler;
        if shard.is_closed || !scheduler.is_calm() || !rule::can_charge(&scheduler.limit.rule, cost)
        {
            return Verdict::Undecided;
        }
        let (now, lag) = self.keyed.clock.quick();
        scheduler.advance(now, &self.keyed.clock);
        let taken = scheduler.take_now(cost).inspect(|_| shard.granted = shard.granted.plus(cost));
        Verdict::of(taken, scheduler.now, lag)
    }

    fn place(self, shard: &Shard<K, A::Rule>) -> Option<Place> {
        let is_ours = |key: &K| self.key.is(key);
        let full = || shard.cold.full.position(self.hash, is_ours).map(Place::Full);
        shard.plain.position(self.hash, is_ours).map(Place::Plain).or_else(full)
    }

    /// Finds the key or adds it. It gives `None` if `cost` would be charged and there is no room.
    fn hold(self, shard: LockedShard<'a, K, A>, cost: A::Cost) -> Option<Held<'a, K, A>> {
        match self.place(&shard) {
            Some(place) => Some(Held { shard, place, is_new: false }),
            None => self.add(shard, cost),
        }
    }

    #[inline]
    fn add(self, mut shard: LockedShard<'a, K, A>, cost: A::Cost) -> Option<Held<'a, K, A>> {
        let (keyed, key, mut own_rule) = (self.keyed, self.key.to_owned(), None);
        while let Some(per_key) = &keyed.per_key {
            // It is the user's code, and may be slow or call us. Meanwhile another thread may add
            // the key, or a reload may outdate the answer.
            let generation = shard.cold.generation;
            drop(shard);
            own_rule = per_key(&key).map(|algorithm| algorithm.rule());
            shard = self.lock();
            if let Some(place) = self.place(&shard) {
                return Some(Held { shard, place, is_new: false });
            } else if shard.cold.generation == generation {
                break;
            }
        }
        // By the coarse clock, a key in steady use is not dropped between two calls.
        let now = keyed.clock.coarse().unwrap_or_else(|| keyed.clock.now());
        let dropped = shard.sweep(SWEEP_PER_NEW_KEY, now, &keyed.hasher);
        keyed.uncount(dropped);
        let rule = own_rule.unwrap_or(shard.rule);
        // A closed limiter must get as far as saying so.
        let needs_room = rule::can_charge(&rule, cost) && !shard.is_closed;
        let count = || {
            keyed.count_new_key(
                self.shard_index(),
                if needs_room { keyed.max_keys } else { usize::MAX },
            )
        };

        let place = match own_rule {
            None => Place::Plain(shard.plain.add(
                self.hash,
                key,
                PlainEntry::new(&rule),
                &keyed.hasher,
                count,
            )?),
            Some(_) => {
                let entry = FullEntry {
                    scheduler: self.keyed.scheduler(self.hash, Limit::new(rule)),
                    own_rule,
                }
                .into();
                Place::Full(shard.cold.full.add(self.hash, key, entry, &keyed.hasher, count)?)
            }
        };
        Some(Held { shard, place, is_new: true })
    }

    /// Runs `action` on the key's scheduler, and files what is left where it now belongs.
    fn visit<T>(
        self,
        held: Held<'a, K, A>,
        action: impl FnOnce(&mut dyn Schedule<A::Cost>) -> T,
    ) -> T {
        let (Keyed { clock, hasher, .. }, Held { mut shard, place, is_new }) = (self.keyed, held);
        let now = clock.now();
        shard.follow_calendar(now, clock);
        let (rule, is_closed, mut stats) = (shard.rule, shard.is_closed, *shard.stats());
        let Shard { plain, cold, .. } = &mut *shard;
        let (result, waiters);
        match place {
            Place::Plain(at) => {
                cold.full.prepare_move(hasher);
                let limit = std::mem::replace(&mut plain.entries[at].1, PlainEntry::new(&rule))
                    .into_limit(rule);
                let mut entry =
                    FullEntry { scheduler: self.keyed.scheduler(self.hash, limit), own_rule: None };
                (result, waiters) =
                    entry.run(&mut stats, is_closed, now, clock, |it| action(&mut it.scheduler));
                if is_new && entry.is_as_new(&rule, now) {
                    // A key that was only looked at is not kept.
                    plain.remove(at, hasher);
                    self.keyed.uncount(1);
                } else if entry.is_plain(&rule) {
                    plain.entries[at].1 = entry.into_plain();
                } else {
                    cold.full.add(
                        self.hash,
                        plain.remove(at, hasher).0,
                        entry.into(),
                        hasher,
                        || true,
                    );
                }
            }
            Place::Full(at) => {
                plain.prepare_move(hasher);
                let entry = &mut cold.full.entries[at].1;
                (result, waiters) =
                    entry.run(&mut stats, is_closed, now, clock, |it| action(&mut it.scheduler));
                if is_new && entry.is_as_new(&rule, now) {
                    cold.full.remove(at, hasher);
                    self.keyed.uncount(1);
                } else if entry.is_plain(&rule) {
                    let (key, entry) = cold.full.remove(at, hasher);
                    plain.add(self.hash, key, entry.into_plain(), hasher, || true);
                }
            }
        }
        *shard.stats() = stats;
        if waiters.is_empty() {
            self.count_call(shard);
        } else {
            unlock_and_notify(shard, waiters);
        }
        result
    }
}

impl<K, A: Algorithm, Q: ?Sized> Copy for Key<'_, K, A, Q> {}

impl<K, A: Algorithm, Q: ?Sized> Clone for Key<'_, K, A, Q> {
    fn clone(&self) -> Self {
        *self
    }
}

/// The key is left out: it may be a secret.
impl<K, A: Algorithm, Q: ?Sized> fmt::Debug for Key<'_, K, A, Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
