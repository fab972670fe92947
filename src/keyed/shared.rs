//! What a keyed limiter's threads share, and how its keys are counted and swept.

use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use hashbrown::DefaultHashBuilder;

use super::shard::Shard;
use crate::algorithm::{Algorithm, HasRule};
use crate::events::event;
use crate::limit::Limit;
use crate::permit::Issuer;
use crate::scheduler::{Local, Options, Scheduler};
use crate::store::Link;
use crate::sync::{AtomicU64, AtomicUsize, Mutex, MutexGuard, Ordering};
use crate::tally::Tally;
use crate::time::Span;
use crate::{AcquireError, Clock, Throttle};

/// At `max_keys`, a new key looks at this many others. That is all of them up to 1,000 keys.
const SWEEP_WHEN_FULL: usize = 4_096;

/// Every so many calls to a shard pay for a look at so many keys, in each shard in turn.
pub(super) const CALLS_PER_SWEEP: u8 = 128;
const SWEEP_WHILE_IN_USE: usize = 16;

/// That sweep leaves a key that was in use this recently, since it would only be added again.
const GRACE: Span = Span::secs(1);

/// While new keys are refused, an operator is told this often.
const WARNING_INTERVAL: Span = Span::secs(60);

pub(super) type PerKey<K, A> = Box<dyn Fn(&K) -> Option<A> + Send + Sync>;
pub(super) type LockedShard<'a, K, A> =
    MutexGuard<'a, Shard<K, <A as HasRule<<A as Algorithm>::Cost>>::Rule>>;
type Shards<K, R> = Box<[CachePadded<Mutex<Shard<K, R>>>]>;

/// One limit for each host, tenant or other key: [`Throttle`](crate::Throttle)'s calls with a key
/// in front.
///
/// A known key is looked up by reference, without allocating. Waiting on one key never delays
/// another. Idle keys go by themselves while any key is in use, and only when they are as good
/// as new. The hasher is randomly seeded.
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
    /// A power of two of them, and at most 64.
    pub(super) shards: Shards<K, A::Rule>,
    pub(super) hasher: DefaultHashBuilder,
    pub(super) per_key: Option<PerKey<K, A>>,
    pub(super) clock: Clock,
    pub(super) options: Options,
    pub(super) max_keys: usize,
    /// The keys in all shards.
    pub(super) len: CachePadded<AtomicUsize>,
    /// One bit for each shard that may hold keys.
    pub(super) occupied: AtomicU64,
    /// The limit that a server's requests without a key share. It is made when first needed.
    pub(super) keyless: OnceLock<Arc<Throttle<A>>>,
    /// It is held during a reload or a close, so that they do not mix.
    pub(super) reloading: Mutex<()>,
    pub(super) refusals: Tally,
    /// Before this, an operator is not told again that there is no room.
    pub(super) next_warning: AtomicU64,
    /// The store, if there is one, and what gives a key's text for it.
    pub(super) link: Option<Link<A::Cost>>,
    pub(super) text: fn(&K) -> String,
}

// `len` and `occupied` are only counts and publish nothing, so all access to them is relaxed.
impl<K: Hash, A: Algorithm> Keyed<K, A> {
    /// Marks the permits of the key with this hash, so that no other key refunds them.
    #[inline]
    pub(super) fn issuer(&self, hash: u64) -> Issuer {
        Issuer(self.options.issuer.0 ^ hash as u32)
    }

    /// A scheduler for the key with this hash.
    pub(super) fn scheduler(&self, hash: u64, limit: Limit<A::Rule>) -> Local<A::Rule> {
        Scheduler::new(limit, Options { issuer: self.issuer(hash), ..self.options })
    }

    /// What `per_key` gives for `key`. Call it with no lock held.
    pub(super) fn own_rule(&self, key: &K) -> Option<A::Rule> {
        self.per_key.as_ref()?(key).map(|algorithm| algorithm.rule())
    }

    #[cold]
    pub(super) fn too_many_keys(&self) -> AcquireError {
        let now = self.clock.now();
        let is_due = |next| (now.0 >= next).then_some((now + WARNING_INTERVAL).0);
        if self.next_warning.try_update(Ordering::Relaxed, Ordering::Relaxed, is_due).is_ok() {
            event!(WARN, max_keys = self.max_keys, "no room for a new key");
        }
        AcquireError::TooManyKeys
    }

    #[inline]
    pub(super) fn shard(&self, index: usize) -> LockedShard<'_, K, A> {
        self.shards[index & (self.shards.len() - 1)].lock()
    }

    #[cfg(all(feature = "http", feature = "tower"))]
    pub(crate) fn keyless(&self) -> &Arc<Throttle<A>> {
        if let Some(keyless) = self.keyless.get() {
            return keyless;
        }
        let _reloading = self.reloading.lock();
        self.keyless.get_or_init(|| {
            let (rule, is_closed) = {
                let shard = self.shard(0);
                (shard.rule, shard.is_closed)
            };
            let throttle = Throttle::placed(
                rule,
                self.options,
                self.clock.clone(),
                self.link.clone(),
                crate::store::KeyPart::Missing,
            );
            if is_closed {
                throttle.close();
            }
            Arc::new(throttle)
        })
    }

    /// Counts a key in to the shard at `index`, if there is room.
    #[inline]
    pub(super) fn count_new_key(&self, index: usize, max_keys: usize) -> bool {
        let bit = 1 << (index & (self.shards.len() - 1));
        if self.occupied.load(Ordering::Relaxed) & bit == 0 {
            self.occupied.fetch_or(bit, Ordering::Relaxed);
        }
        let one_more = |len: usize| (len < max_keys).then(|| len + 1);
        self.len.try_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_ok()
    }

    pub(super) fn uncount(&self, dropped: usize) {
        if dropped > 0 {
            self.len.fetch_sub(dropped, Ordering::Relaxed);
        }
    }

    /// Looks for an idle key in each shard from `first` on. Call it with no lock held.
    #[cold]
    pub(super) fn sweep_for_room(&self, first: usize) {
        let shards = self.shards.len();
        let now = self.clock.now();
        let sweep =
            |index| self.shard(index).sweep(SWEEP_WHEN_FULL / shards, now, true, &self.hasher);
        self.uncount((first..first + shards).map(sweep).find(|&dropped| dropped > 0).unwrap_or(0));
    }

    /// Unlocks a shard that has had [`CALLS_PER_SWEEP`] calls, and sweeps the next that has keys.
    /// So idle keys go even from shards that no call reaches.
    #[cold]
    #[inline(never)]
    pub(super) fn sweep_while_in_use(&self, mut used: LockedShard<'_, K, A>) {
        let from = u32::from(used.next_to_sweep);
        let index =
            (from + self.occupied.load(Ordering::Relaxed).rotate_right(from).trailing_zeros()) % 64;
        used.calls_until_sweep = CALLS_PER_SWEEP;
        used.next_to_sweep = (index + 1) as u8 % 64;
        drop(used);

        let grace = if self.clock.is_simulated() { Span::ZERO } else { GRACE };
        let mut shard = self.shard(index as usize);
        let now = self.clock.quick().0;
        self.uncount(shard.sweep(SWEEP_WHILE_IN_USE, now - grace, false, &self.hasher));
        if shard.keys().next().is_none() {
            self.occupied.fetch_and(!(1 << index), Ordering::Relaxed);
        }
    }
}
