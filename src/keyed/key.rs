//! How a call gets from a key to its limit.

use std::fmt;
use std::hash::{BuildHasher, Hash};

use super::as_key::AsKey;
use super::shard::{self, Plain, Shard};
use super::shared::{Keyed, LockedShard};
use crate::algorithm::Algorithm;
use crate::algorithm::rule;
use crate::cost::Tokens;
use crate::limit::Limit;
use crate::notifier::unlock_and_notify;
use crate::permit::{Grant, Issuer};
use crate::scheduler::{Control, Schedule};
use crate::store::{Client, KeyPart, Link};
use crate::tally::Tally;
use crate::time::{Instant, Span};
use crate::wait::handle::{self, Access, Handle, Verdict};
use crate::{AcquireError, Clock};

/// Each new key pays for a look at this many others. Idle keys are then about one in eight.
const SWEEP_PER_NEW_KEY: usize = 6;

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
    Stored(usize),
}

/// A locked shard that holds the key.
struct Held<'a, K, A: Algorithm> {
    shard: LockedShard<'a, K, A>,
    place: Place,
    is_new: bool,
}

impl<K: Hash, A: Algorithm, Q: AsKey<K> + ?Sized> Handle for Key<'_, K, A, Q> {
    type Cost = A::Cost;
}

impl<K: Hash, A: Algorithm, Q: AsKey<K> + ?Sized> Access<A::Cost> for Key<'_, K, A, Q> {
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
        let time = self.keyed.clock.quick();
        let mut shard = self.lock();
        let Some(at) = shard.plain.position(self.hash, |key| self.key.is(key)) else {
            return self.try_other(shard, cost);
        };
        let verdict = self.decide_plain(&mut shard, at, cost, time);
        self.count_call(shard);
        verdict
    }

    fn visit<T>(
        self,
        cost: A::Cost,
        action: impl FnOnce(&mut dyn Schedule<A::Cost>) -> T,
    ) -> Result<T, AcquireError> {
        let held = self.hold(self.lock(), cost).or_else(|| {
            self.keyed.sweep_for_room(self.shard_index());
            self.hold(self.lock(), cost)
        });
        match held {
            Some(held) => Ok(self.visit_held(held, action)),
            None => Err(self.keyed.too_many_keys()),
        }
    }

    #[inline(always)]
    fn refusals(&self) -> &Tally {
        &self.keyed.refusals
    }

    fn link(&self) -> Option<&Link<A::Cost>> {
        self.keyed.link.as_ref()
    }

    fn client(self) -> Option<Client<A::Cost>> {
        let link = self.link()?;
        let shard = self.lock();
        let common = shard.rule;
        let is_closed = shard.is_closed;
        let held = self.held_client(&shard);
        drop(shard);
        let client = held.unwrap_or_else(|| {
            let key = self.key.to_key();
            self.new_client(link, &key, &self.keyed.own_rule(&key).unwrap_or(common))
        });
        if is_closed {
            client.with(|limit| limit.control(&Control::Close));
        }
        Some(client)
    }

    fn read_settings<T>(self, read: impl FnOnce(&mut dyn Schedule<A::Cost>) -> T) -> T {
        let is_known = self.link().is_none() || self.held_client(&self.lock()).is_some();
        if is_known { handle::recall(self, read) } else { handle::look(self, read) }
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
            entry.granted = entry.granted.plus(cost, 1);
            shard.granted = shard.granted.plus(cost);
            Grant { cost, time: now, serial: entry.granted }
        });
        Verdict::of(taken, now, lag)
    }

    /// Decides for a key that is new, or has a scheduler of its own.
    #[inline(never)]
    fn try_other(self, shard: LockedShard<'a, K, A>, cost: A::Cost) -> Verdict<A::Cost> {
        if self.keyed.link.is_some() {
            return Verdict::Undecided;
        }
        // A request that can take nothing must leave no key behind, which `visit_held` sees to.
        let is_worth_adding = rule::can_charge(&shard.rule, cost) && !shard.is_closed;
        let held = match self.place(&shard) {
            Some(place) => Some(Held { shard, place, is_new: false }),
            None => is_worth_adding.then(|| self.add(shard, cost)).flatten(),
        };
        let Some(Held { mut shard, place, .. }) = held else { return Verdict::Undecided };
        let verdict = match place {
            Place::Plain(at) => self.decide_plain(&mut shard, at, cost, self.keyed.clock.quick()),
            Place::Full(at) => self.decide_full(&mut shard, at, cost),
            Place::Stored(_) => Verdict::Undecided,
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
        let scheduler = &mut shard.cold.full.entries[at].1;
        if shard.is_closed || !scheduler.is_calm() || !rule::can_charge(&scheduler.limit.rule, cost)
        {
            return Verdict::Undecided;
        }
        let (now, lag) = self.keyed.clock.quick();
        scheduler.advance_on(&self.keyed.clock, now);
        let taken = scheduler.take_now(cost).inspect(|_| shard.granted = shard.granted.plus(cost));
        Verdict::of(taken, scheduler.now, lag)
    }

    fn place(self, shard: &Shard<K, A::Rule>) -> Option<Place> {
        let is_ours = |key: &K| self.key.is(key);
        let full = || shard.cold.full.position(self.hash, is_ours).map(Place::Full);
        let stored = || shard.cold.stored.position(self.hash, is_ours).map(Place::Stored);
        shard.plain.position(self.hash, is_ours).map(Place::Plain).or_else(full).or_else(stored)
    }

    fn held_client(self, shard: &Shard<K, A::Rule>) -> Option<Client<A::Cost>> {
        let Place::Stored(at) = self.place(shard)? else { return None };
        Some(shard.cold.stored.entries[at].1.clone())
    }

    fn new_client(self, link: &Link<A::Cost>, key: &K, rule: &A::Rule) -> Client<A::Cost> {
        link.client(KeyPart::Text(&(self.keyed.text)(key)), rule, self.issuer())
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
        let Keyed { clock, hasher, .. } = self.keyed;
        let key = self.key.to_key();
        let mut own_rule = None;
        while self.keyed.per_key.is_some() {
            // It is the user's code, and may be slow or call us. Meanwhile another thread may add
            // the key, or a reload may outdate the answer.
            let generation = shard.cold.generation;
            drop(shard);
            own_rule = self.keyed.own_rule(&key);
            shard = self.lock();
            if let Some(place) = self.place(&shard) {
                return Some(Held { shard, place, is_new: false });
            } else if shard.cold.generation == generation {
                break;
            }
        }
        // By the coarse clock, a key in steady use is not dropped between two calls.
        let now = clock.coarse().unwrap_or_else(|| clock.now());
        self.keyed.uncount(shard.sweep(SWEEP_PER_NEW_KEY, now, false, hasher));
        let rule = own_rule.unwrap_or(shard.rule);
        // A closed limiter must get as far as saying so. A store may have a larger capacity.
        let may_charge =
            rule::can_charge(&rule, cost) || (self.link().is_some() && !cost.is_zero());
        let most = if may_charge && !shard.is_closed { self.keyed.max_keys } else { usize::MAX };
        let count = || self.keyed.count_new_key(self.shard_index(), most);

        let life = shard.new_life();
        let Shard { plain, cold, .. } = &mut *shard;
        let place = if let Some(link) = self.link() {
            let client = self.new_client(link, &key, &rule);
            Place::Stored(cold.stored.add(self.hash, key, client, hasher, count)?)
        } else if own_rule.is_some() {
            let scheduler = self.keyed.scheduler(self.hash, Limit::new(rule, life));
            Place::Full(cold.full.add(self.hash, key, scheduler.into(), hasher, count)?)
        } else {
            Place::Plain(plain.add(self.hash, key, Plain::new(&rule, life), hasher, count)?)
        };
        Some(Held { shard, place, is_new: true })
    }

    /// Runs `action` on the key's scheduler, and files what is left where it now belongs. A key
    /// that was only looked at is not kept.
    fn visit_held<T>(
        self,
        Held { mut shard, place, is_new }: Held<'a, K, A>,
        action: impl FnOnce(&mut dyn Schedule<A::Cost>) -> T,
    ) -> T {
        let Keyed { clock, hasher, .. } = self.keyed;
        if let Place::Stored(at) = place {
            return self.visit_client(shard, at, action);
        }
        let now = clock.now();
        shard.follow_calendar(now, clock);
        let mut stats = *shard.stats();
        let Shard { plain, cold, rule, is_closed, .. } = &mut *shard;
        let run = |scheduler: &mut _| {
            shard::run(scheduler, &mut stats, *is_closed, (clock, now), |it| action(it))
        };
        let (result, waiters);
        match place {
            Place::Plain(at) => {
                cold.full.prepare_move(hasher);
                let entry = std::mem::replace(&mut plain.entries[at].1, Plain::new(rule, 0));
                let mut scheduler = self.keyed.scheduler(self.hash, entry.into_limit(*rule));
                (result, waiters) = run(&mut scheduler);
                if is_new && shard::is_as_new(&scheduler, now) {
                    plain.remove(at, hasher);
                    self.keyed.uncount(1);
                } else if Plain::can_hold(&scheduler, rule) {
                    plain.entries[at].1 = Plain::of(scheduler);
                } else {
                    let (key, _) = plain.remove(at, hasher);
                    cold.full.add(self.hash, key, scheduler.into(), hasher, || true);
                }
            }
            Place::Full(at) | Place::Stored(at) => {
                plain.prepare_move(hasher);
                let scheduler = &mut *cold.full.entries[at].1;
                (result, waiters) = run(scheduler);
                if is_new && shard::is_as_new(scheduler, now) {
                    cold.full.remove(at, hasher);
                    self.keyed.uncount(1);
                } else if Plain::can_hold(scheduler, rule) {
                    let (key, scheduler) = cold.full.remove(at, hasher);
                    plain.add(self.hash, key, Plain::of(*scheduler), hasher, || true);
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

    fn visit_client<T>(
        self,
        mut shard: LockedShard<'a, K, A>,
        at: usize,
        action: impl FnOnce(&mut dyn Schedule<A::Cost>) -> T,
    ) -> T {
        let client = shard.cold.stored.entries[at].1.clone();
        if !client.is_storable() {
            shard.cold.stored.remove(at, &self.keyed.hasher);
            self.keyed.uncount(1);
        }
        let is_closed = shard.is_closed;
        self.count_call(shard);
        client.with(|limit| {
            if is_closed {
                limit.control(&Control::Close);
            }
            action(limit)
        })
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
