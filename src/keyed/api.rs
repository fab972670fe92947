//! A keyed limiter's calls.

use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use super::as_key::AsKey;
use super::key::Key;
use super::shared::Keyed;
use crate::algorithm::Algorithm;
use crate::limit::Change;
use crate::notifier::unlock_and_notify;
use crate::scheduler::Control;
use crate::sync::Ordering;
use crate::wait;
use crate::wait::handle::{self, Access, Decided};
use crate::{
    AcquireError, ConfigError, Feedback, IntoRate, Member, Permit, Rate, Request, Stats, Status,
};

/// The limiter as a whole.
impl<K, A: Algorithm> Keyed<K, A> {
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
        let keyless = self.keyless.get().map_or_else(Stats::new, |keyless| keyless.stats());
        let refused = keyless.refused + self.refusals.total();
        let mut totals = self.link.as_ref().map_or(keyless, |link| link.stats());
        self.shards.iter().for_each(|shard| totals.add(shard.lock().stats()));
        Stats { refused, ..totals }
    }

    /// Fails every waiter and every later call, on any key, with [`Closed`](AcquireError::Closed).
    pub fn close(&self) {
        let _reloading = self.reloading.lock();
        self.keyless.get().inspect(|keyless| keyless.close());
        for shard in &self.shards {
            let mut shard = shard.lock();
            shard.is_closed = true;
            let waiters = shard.visit_full_entries(&self.clock, |_, _| ());
            let clients: Vec<_> = shard.cold.stored.entries.iter().map(|it| it.1.clone()).collect();
            unlock_and_notify(shard, waiters);
            for client in clients {
                client.with(|limit| limit.control(&Control::Close));
            }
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
        wait::try_acquire(Key::new(self, key), cost)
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
    #[cfg(feature = "_async")]
    #[inline]
    pub fn acquire_async<'a, Q: AsKey<K> + ?Sized>(
        &'a self,
        key: &'a Q,
        cost: A::Cost,
        timeout: impl Into<Option<Duration>>,
    ) -> crate::Acquire<Key<'a, K, A, Q>> {
        self.request(key, cost).timeout(timeout).into_future()
    }

    /// [`Throttle::try_acquire_async`](crate::Throttle::try_acquire_async) for `key`. Needs feature
    /// `tokio` or `async-io`.
    #[cfg(feature = "_async")]
    #[inline]
    pub fn try_acquire_async<'a, Q: AsKey<K> + ?Sized>(
        &'a self,
        key: &'a Q,
        cost: A::Cost,
    ) -> crate::Acquire<Key<'a, K, A, Q>> {
        Request::try_only(Key::new(self, key), cost).into_future()
    }

    /// [`Throttle::decide`](crate::Throttle::decide) for `key`.
    pub fn decide(&self, key: &(impl AsKey<K> + ?Sized), cost: A::Cost) -> Decided<A::Cost> {
        handle::with_status(Key::new(self, key), self.try_acquire(key, cost))
    }

    /// [`Throttle::decide_async`](crate::Throttle::decide_async) for `key`. Needs feature `tokio`
    /// or `async-io`.
    #[cfg(feature = "_async")]
    pub async fn decide_async(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        cost: A::Cost,
    ) -> Decided<A::Cost> {
        handle::with_status(Key::new(self, key), self.try_acquire_async(key, cost).await)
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
        handle::look(Key::new(self, key), |limit| limit.available())
    }

    /// [`Throttle::time_until`](crate::Throttle::time_until) for `key`.
    pub fn time_until(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        cost: A::Cost,
    ) -> Result<Duration, AcquireError> {
        handle::look(Key::new(self, key), |limit| limit.time_until(cost))
    }

    /// [`Throttle::status`](crate::Throttle::status) for `key`. It adds no key.
    pub fn status(&self, key: &(impl AsKey<K> + ?Sized)) -> Result<Status<A::Cost>, AcquireError> {
        handle::look(Key::new(self, key), |limit| limit.status())
    }

    /// Each key that is held, with its [`status`](Self::status), in no order.
    ///
    /// It copies a few thousand keys at a time, and holds no lock in between, so a key that comes
    /// or goes meanwhile may be missed. With a store, these are the keys that this process has used,
    /// and each takes a round trip; the store's `limits` has those of all processes.
    ///
    /// ```
    /// let tenants = penstock::Keyed::<String, _>::from(penstock::algorithm::SlidingLog::new("3/h")?);
    /// tenants.try_acquire("acme", 3)?;
    /// for held in tenants.statuses() {
    ///     let (key, status) = held?;
    ///     assert_eq!((key.as_str(), status.available), ("acme", 0));
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn statuses(&self) -> impl Iterator<Item = Result<(K, Status<A::Cost>), AcquireError>>
    where
        K: Clone,
    {
        let keys_of = |index| self.shard(index).keys().cloned().collect::<Vec<K>>();
        let keys = (0..self.shards.len()).flat_map(keys_of);
        keys.map(|key| self.status(&key).map(|status| (key, status)))
    }

    /// [`Throttle::waiting`](crate::Throttle::waiting) for `key`.
    pub fn waiting(&self, key: &(impl AsKey<K> + ?Sized)) -> usize {
        handle::recall(Key::new(self, key), |limit| limit.waiting())
    }

    /// [`Throttle::capacity`](crate::Throttle::capacity) for `key`.
    pub fn capacity(&self, key: &(impl AsKey<K> + ?Sized)) -> A::Cost {
        Key::new(self, key).read_settings(|limit| limit.capacity())
    }

    /// [`Throttle::settle`](crate::Throttle::settle) for the `key` that granted the permit. A debt
    /// is owed even if the key has been dropped since.
    pub fn settle(&self, key: &(impl AsKey<K> + ?Sized), permit: Permit<A::Cost>, actual: A::Cost) {
        handle::settle(Key::new(self, key), permit, actual);
    }

    /// [`Throttle::report`](crate::Throttle::report) for the `key` that granted the permit.
    #[inline]
    pub fn report(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        permit: Permit<A::Cost>,
        feedback: Feedback<A::Cost>,
    ) {
        handle::report(Key::new(self, key), permit, feedback);
    }

    /// [`Throttle::pause_for`](crate::Throttle::pause_for) for `key`.
    pub fn pause_for(&self, key: &(impl AsKey<K> + ?Sized), span: Duration) {
        handle::change(Key::new(self, key), Change::Pause(span.into()));
    }

    /// [`Throttle::resume`](crate::Throttle::resume) for `key`.
    pub fn resume(&self, key: &(impl AsKey<K> + ?Sized)) {
        handle::change(Key::new(self, key), Change::Resume);
    }

    /// [`Throttle::lower_to`](crate::Throttle::lower_to) for `key`.
    pub fn lower_to(&self, key: &(impl AsKey<K> + ?Sized), remaining: A::Cost) {
        handle::change(Key::new(self, key), Change::LowerTo(remaining));
    }

    /// [`Throttle::reset`](crate::Throttle::reset) for `key`.
    pub fn reset(&self, key: &(impl AsKey<K> + ?Sized)) {
        handle::change(Key::new(self, key), Change::Reset);
    }

    /// [`Throttle::member`](crate::Throttle::member) for `key`.
    pub fn member<const INDEX: usize>(&self, key: &(impl AsKey<K> + ?Sized)) -> Member<(&Self, K)>
    where
        K: Clone,
    {
        Member::new::<INDEX>((self, key.to_key()))
    }
}

impl<K: Clone + Hash + Eq, A: Algorithm> wait::Holder for (&Keyed<K, A>, K) {
    type Tokens = A::Cost;

    fn handle(&self) -> impl wait::Handle<Cost = A::Cost> {
        Key::new(self.0, &self.1)
    }
}

/// Changing one key's limit. The key is then held until its limit is set back.
impl<K: Hash + Eq, A: Algorithm<Cost = u64>> Keyed<K, A> {
    /// [`Throttle::rate`](crate::Throttle::rate) for `key`.
    pub fn rate(&self, key: &(impl AsKey<K> + ?Sized)) -> Rate {
        Member::new::<0>(Key::new(self, key)).rate()
    }

    /// [`Throttle::set_rate`](crate::Throttle::set_rate) for `key`.
    pub fn set_rate(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        rate: impl IntoRate,
    ) -> Result<(), ConfigError> {
        Member::new::<0>(Key::new(self, key)).set_rate(rate)
    }

    /// [`Throttle::set_capacity`](crate::Throttle::set_capacity) for `key`.
    pub fn set_capacity(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        capacity: u64,
    ) -> Result<(), ConfigError> {
        Member::new::<0>(Key::new(self, key)).set_capacity(capacity)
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
