//! One limit for each key.

mod builder;
mod gate;
mod shard;

use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use hashbrown::DefaultHashBuilder;

pub use self::builder::KeyedBuilder;
pub use self::gate::AsKey;
use self::gate::Key;
use self::shard::{Annex, Shard};
use crate::algorithm::Algorithm;
use crate::queue::Options;
use crate::sync::{AtomicUsize, Mutex, Ordering};
use crate::wait::{self, Gate, Ledger};
use crate::{AcquireError, Clock, ConfigError, IntoRate, Member, Permit, Request, Stats, time};

type PerKey<K, A> = Box<dyn Fn(&K) -> Option<A> + Send + Sync>;
type LockedShard<K, R> = CachePadded<Mutex<Shard<K, R>>>;

/// One limit for each host, tenant or other key: [`Throttle`](crate::Throttle)'s calls with a key
/// in front.
///
/// A known key is looked up by reference, without allocating. Waiting on one key never delays
/// another. Idle keys go by themselves as new ones arrive, and only when that changes no later
/// decision. The hasher is randomly seeded.
///
/// ```
/// use penstock::Keyed;
/// use penstock::algorithm::SlidingLog;
///
/// let per_user = Keyed::<String, _>::from(SlidingLog::default());
/// for _ in 0..5 {
///     per_user.try_acquire("alice", 1)?;
/// }
/// assert!(per_user.try_acquire("alice", 1).is_err());
/// assert_eq!(per_user.available("bob"), 5);
/// # Ok::<(), penstock::AcquireError>(())
/// ```
pub struct Keyed<K, A: Algorithm> {
    /// A power of two of them.
    shards: Box<[LockedShard<K, A::Rule>]>,
    hasher: DefaultHashBuilder,
    /// The rule of every key that has none of its own.
    rule: A::Rule,
    per_key: Option<PerKey<K, A>>,
    clock: Clock,
    options: Options,
    max_keys: usize,
    /// Keys in all shards.
    len: CachePadded<AtomicUsize>,
}

impl<K, A: Algorithm> From<A> for Keyed<K, A> {
    fn from(algorithm: A) -> Self {
        Self::builder(algorithm).build()
    }
}

/// The limiter as a whole.
impl<K, A: Algorithm> Keyed<K, A> {
    /// Starts a limiter with limits for certain keys, a bound on the keys, or a clock.
    pub fn builder(algorithm: A) -> KeyedBuilder<K, A> {
        KeyedBuilder::new(algorithm)
    }

    /// How many keys are held, counting idle ones that have not been dropped yet.
    pub fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    /// Whether no keys are held.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What it has done so far, over all keys. An idle key has no room for counters of its own.
    pub fn stats(&self) -> Stats<A::Cost> {
        let mut totals = Stats::new();
        for shard in self.shards.iter().map(|shard| shard.lock()) {
            totals.grant(shard.granted);
            totals.add(&shard.annex.stats);
        }
        totals
    }

    /// Fails every waiter and every later call, on any key, with [`Closed`](AcquireError::Closed).
    pub fn close(&self) {
        for shard in &self.shards {
            let mut guard = shard.lock();
            let Annex { special, stats, closed } = &mut *guard.annex;
            *closed = true;
            let ledgers = special.entries.iter_mut().map(|(_, special)| &mut special.ledger);
            let bells =
                ledgers.flat_map(|ledger| self.run(ledger, stats, true, |_| ()).1).collect();
            wait::unlock_and_wake(guard, bells);
        }
    }
}

/// One key. A request can also fail with [`TooManyKeys`](AcquireError::TooManyKeys); other than
/// that, each call does and fails as the one that it links to.
impl<K: Hash + Eq, A: Algorithm> Keyed<K, A> {
    /// [`Throttle::try_acquire`](crate::Throttle::try_acquire) for `key`.
    #[inline(always)]
    pub fn try_acquire(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        cost: A::Cost,
    ) -> Result<Permit<A::Cost>, AcquireError> {
        Key::new(self, key).try_take(cost)
    }

    /// [`Throttle::acquire`](crate::Throttle::acquire) for `key`.
    #[inline(always)]
    pub fn acquire(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        cost: A::Cost,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Permit<A::Cost>, AcquireError> {
        self.request(key, cost).timeout(timeout).wait()
    }

    /// [`Throttle::acquire_async`](crate::Throttle::acquire_async) for `key`. Needs feature
    /// `tokio` or `async-io`.
    #[cfg(any(feature = "tokio", feature = "async-io"))]
    #[inline]
    pub fn acquire_async<'a, Q: AsKey<K> + ?Sized>(
        &'a self,
        key: &'a Q,
        cost: A::Cost,
        timeout: impl Into<Option<Duration>>,
    ) -> crate::Acquire<Key<'a, K, A, Q>> {
        self.request(key, cost).timeout(timeout).into_future()
    }

    /// [`Throttle::request`](crate::Throttle::request) for `key`.
    #[inline]
    pub fn request<'a, Q: AsKey<K> + ?Sized>(
        &'a self,
        key: &'a Q,
        cost: A::Cost,
    ) -> Request<Key<'a, K, A, Q>> {
        Request::new(Key::new(self, key), cost)
    }

    /// [`Throttle::available`](crate::Throttle::available) for `key`.
    pub fn available(&self, key: &(impl AsKey<K> + ?Sized)) -> A::Cost {
        Key::new(self, key).with(|ledger| ledger.available())
    }

    /// [`Throttle::time_until`](crate::Throttle::time_until) for `key`.
    pub fn time_until(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        cost: A::Cost,
    ) -> Result<Duration, AcquireError> {
        Key::new(self, key).with(|ledger| ledger.time_until(cost))
    }

    /// [`Throttle::waiting`](crate::Throttle::waiting) for `key`.
    pub fn waiting(&self, key: &(impl AsKey<K> + ?Sized)) -> usize {
        Key::new(self, key).with(|ledger| ledger.waiting())
    }

    /// [`Throttle::capacity`](crate::Throttle::capacity) for `key`.
    pub fn capacity(&self, key: &(impl AsKey<K> + ?Sized)) -> A::Cost {
        Key::new(self, key).with(|ledger| ledger.capacity())
    }

    /// [`Throttle::settle`](crate::Throttle::settle) for the `key` that granted the permit. A debt
    /// is owed even if the key has been dropped since.
    pub fn settle(&self, key: &(impl AsKey<K> + ?Sized), permit: Permit<A::Cost>, actual: A::Cost) {
        Key::new(self, key).settle(permit, actual);
    }

    /// [`Throttle::pause_for`](crate::Throttle::pause_for) for `key`.
    pub fn pause_for(&self, key: &(impl AsKey<K> + ?Sized), span: Duration) {
        Key::new(self, key).with(|ledger| ledger.pause_for(time::nanos(span)));
    }

    /// [`Throttle::resume`](crate::Throttle::resume) for `key`.
    pub fn resume(&self, key: &(impl AsKey<K> + ?Sized)) {
        Key::new(self, key).with(Ledger::resume);
    }

    /// [`Throttle::lower_to`](crate::Throttle::lower_to) for `key`.
    pub fn lower_to(&self, key: &(impl AsKey<K> + ?Sized), remaining: A::Cost) {
        Key::new(self, key).with(|ledger| ledger.lower_to(remaining));
    }

    /// [`Throttle::member`](crate::Throttle::member) for `key`.
    pub fn member<'a, const INDEX: usize>(
        &'a self,
        key: &'a (impl AsKey<K> + ?Sized),
    ) -> Member<impl Gate + 'a> {
        Member::new::<INDEX>(Key::new(self, key))
    }
}

/// Changing one key's limit. The key is then held until its limit is set back.
impl<K: Hash + Eq, A: Algorithm<Cost = u64>> Keyed<K, A> {
    /// [`Throttle::set_rate`](crate::Throttle::set_rate) for `key`.
    pub fn set_rate(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        rate: impl IntoRate,
    ) -> Result<(), ConfigError> {
        self.member::<0>(key).set_rate(rate)
    }

    /// [`Throttle::set_capacity`](crate::Throttle::set_capacity) for `key`.
    pub fn set_capacity(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        capacity: u64,
    ) -> Result<(), ConfigError> {
        self.member::<0>(key).set_capacity(capacity)
    }
}

/// Keys are left out: they may be secrets.
impl<K, A: Algorithm> fmt::Debug for Keyed<K, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed")
            .field("len", &self.len())
            .field("max_keys", &self.max_keys)
            .finish_non_exhaustive()
    }
}
