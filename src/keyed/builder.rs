//! A keyed limiter's options.

use std::fmt;

use hashbrown::DefaultHashBuilder;

use super::shard::Shard;
use super::shared::{Keyed, PerKey};
use crate::Clock;
use crate::algorithm::Algorithm;
use crate::scheduler::Options;
use crate::store::Placement;
use crate::sync::{AtomicU64, AtomicUsize, Mutex};
use crate::tally::Tally;

const DEFAULT_MAX_KEYS: usize = 4_000_000;
const MAX_SHARDS: usize = 64;

/// A small limiter gets few shards, so that it costs little memory.
const MIN_KEYS_PER_SHARD: usize = 64;

/// Sets up a [`Keyed`]. From [`Keyed::builder`].
///
/// ```
/// use penstock::Keyed;
/// use penstock::algorithm::Bucket;
///
/// let generous = Bucket::new(100, "50/s")?;
/// let per_host = Keyed::<String, _>::builder(Bucket::new(10, "5/s")?)
///     .per_key(move |host| host.ends_with(".internal").then(|| generous.clone()))
///     .max_keys(100_000)
///     .build();
/// assert_eq!(per_host.capacity("db.internal"), 100);
/// assert_eq!(per_host.capacity("example.org"), 10);
/// # Ok::<(), penstock::ConfigError>(())
/// ```
#[must_use]
pub struct KeyedBuilder<K, A> {
    algorithm: A,
    per_key: Option<PerKey<K, A>>,
    clock: Clock,
    max_keys: usize,
    options: Options,
    placement: Placement,
    text: fn(&K) -> String,
}

impl<K, A: Algorithm> Keyed<K, A> {
    /// Starts a limiter with limits for certain keys, a bound on the keys, a store or a clock.
    pub fn builder(algorithm: A) -> KeyedBuilder<K, A> {
        KeyedBuilder {
            algorithm,
            per_key: None,
            clock: Clock::default(),
            max_keys: DEFAULT_MAX_KEYS,
            options: Options::default(),
            placement: Placement::default(),
            text: |_| String::new(),
        }
    }
}

impl<K, A: Algorithm> From<A> for Keyed<K, A> {
    fn from(algorithm: A) -> Self {
        Self::builder(algorithm).build()
    }
}

impl<K, A: Algorithm> KeyedBuilder<K, A> {
    /// [`ThrottleBuilder::store`](crate::ThrottleBuilder::store) for all keys. A key goes to the
    /// store as its `Display` text, of at most 1,024 bytes.
    #[cfg(feature = "_store")]
    pub fn store(mut self, store: &impl crate::Store, name: impl AsRef<[u8]>) -> Self
    where
        K: fmt::Display,
    {
        self.placement.set_store(store.owner(), name.as_ref());
        self.text = K::to_string;
        self
    }

    /// [`ThrottleBuilder::fallback`](crate::ThrottleBuilder::fallback) for each key.
    #[cfg(feature = "_store")]
    pub fn fallback(mut self, algorithm: impl Algorithm<Cost = A::Cost>) -> Self {
        self.placement.set_fallback(&algorithm.rule());
        self
    }

    /// Gives some keys a limit of their own. Those for which it returns `None` get the common one.
    ///
    /// It is asked whenever a key that is not held is used, and for all keys by
    /// [`Keyed::reload`]. In between it should give the same answer each time. No lock is held meanwhile.
    pub fn per_key(mut self, limit: impl Fn(&K) -> Option<A> + Send + Sync + 'static) -> Self {
        self.per_key = Some(Box::new(limit));
        self
    }

    /// Refuses requests for new keys with [`TooManyKeys`](crate::AcquireError::TooManyKeys) while
    /// this many are in use. The default is 4 million.
    ///
    /// No live key is forgotten to make room. A debt, a pause or a changed limit is never lost
    /// either: it adds its key even beyond this number.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.max_keys = max_keys;
        self
    }

    /// Refuses with [`QueueFull`](crate::AcquireError::QueueFull) while this many are in one key's
    /// line. By default the lines have no bound.
    pub fn max_waiters(mut self, max_waiters: usize) -> Self {
        self.options.max_waiters = max_waiters.try_into().unwrap_or(u32::MAX);
        self
    }

    /// [`ThrottleBuilder::counts`](crate::ThrottleBuilder::counts) for each key.
    pub fn counts<const N: usize>(mut self, names: [&str; N]) -> Self {
        self.options.set_names::<A::Cost, N>(names);
        self
    }

    /// [`ThrottleBuilder::learn_pace`](crate::ThrottleBuilder::learn_pace) for each key.
    pub fn learn_pace(mut self, learns_pace: bool) -> Self {
        self.options.learns_pace = learns_pace;
        self
    }

    /// Runs on this clock, such as a [`ManualClock`](crate::ManualClock), and not the system's.
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.clock = clock.into();
        self
    }

    /// Makes the limiter, with no keys.
    pub fn build(self) -> Keyed<K, A> {
        let Self { algorithm, per_key, clock, max_keys, options, placement, text } = self;
        let link = placement.link(options);
        let clock = link.as_ref().map_or(clock, |link| link.clock().clone());
        let shards = (max_keys / MIN_KEYS_PER_SHARD).clamp(1, MAX_SHARDS).next_power_of_two();
        Keyed {
            shards: (0..shards)
                .map(|index| Mutex::new(Shard::new(algorithm.rule(), index)).into())
                .collect(),
            hasher: DefaultHashBuilder::default(),
            per_key,
            options: Options { is_simulated: clock.is_simulated(), ..options },
            clock,
            max_keys,
            len: AtomicUsize::new(0).into(),
            occupied: AtomicU64::new(0),
            keyless: Default::default(),
            reloading: Mutex::new(()),
            refusals: Tally::new(),
            next_warning: AtomicU64::new(0),
            link,
            text,
        }
    }
}

impl<K, A: fmt::Debug> fmt::Debug for KeyedBuilder<K, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedBuilder")
            .field("algorithm", &self.algorithm)
            .field("max_keys", &self.max_keys)
            .finish_non_exhaustive()
    }
}
