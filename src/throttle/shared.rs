//! What a throttle's threads share, and how a call gets to its scheduler.

use super::fast_path::{FastPath, Loans};
use crate::algorithm::rule::{self, Rule};
use crate::algorithm::{Algorithm, Bucket};
use crate::limit::Limit;
use crate::notifier::unlock_and_notify;
use crate::permit::Issuer;
use crate::scheduler::{Local, Options, Schedule, Scheduler};
use crate::store::{Client, KeyPart, Link};
use crate::sync::{AtomicU32, Mutex, Ordering};
use crate::tally::Tally;
use crate::wait::handle::{Access, Handle, Verdict};
use crate::{AcquireError, Clock, Cost, Stats};

/// A token bucket that threads share in an `Arc`. See [`Throttle`] for its methods.
///
/// ```
/// use penstock::TokenBucket;
/// use std::sync::Arc;
///
/// let bucket = Arc::new(TokenBucket::new(5, "200/s")?);
/// let workers = (0..8).map(|_| {
///     let bucket = Arc::clone(&bucket);
///     std::thread::spawn(move || bucket.acquire(1, None))
/// });
/// for worker in workers.collect::<Vec<_>>() {
///     worker.join().unwrap()?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub type TokenBucket = Throttle<Bucket>;

/// Any [algorithm](crate::algorithm), shared by threads and tasks that wait in one fair line.
///
/// Every method takes `&self`, so put it in an `Arc` or a `static`.
///
/// ```
/// use penstock::Throttle;
/// use penstock::algorithm::{Bucket, SlidingLog};
///
/// let calls = Throttle::from(SlidingLog::new("100/min")?);
/// calls.acquire(1, None)?;
///
/// // Several limits are taken together or not at all, each at its own cost.
/// let model = Throttle::from((SlidingLog::new("60/min")?, Bucket::new(90_000, "90k/min")?));
/// model.acquire([1, 2_000], None)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Throttle<A: Algorithm> {
    locked: Mutex<Locked<A::Rule>>,
    fast_path: FastPath,
    clock: Clock,
    issuer: Issuer,
    /// Counts pauses and the like, so that an adapter can tell whether a permit is still good.
    interruptions: AtomicU32,
    refusals: Tally,
    /// With a store, this takes the scheduler's place.
    stored: Option<Box<Stored<A::Cost>>>,
}

struct Stored<C: Cost> {
    link: Link<C>,
    client: Client<C>,
}

/// All that the lock guards.
struct Locked<R: Rule> {
    scheduler: Local<R>,
    loans: Loans,
}

impl<A: Algorithm> Handle for &Throttle<A> {
    type Cost = A::Cost;
}

impl<A: Algorithm> Access<A::Cost> for &Throttle<A> {
    fn clock(&self) -> &Clock {
        &self.clock
    }

    #[inline(always)]
    fn issuer(self) -> Issuer {
        self.issuer
    }

    #[inline(always)]
    fn try_quickly(self, cost: A::Cost) -> Verdict<A::Cost> {
        match self.fast_path.decide::<A::Rule>(cost, &self.clock) {
            Verdict::Undecided => self.try_locked(cost),
            verdict => verdict,
        }
    }

    fn visit<T>(
        self,
        _: A::Cost,
        action: impl FnOnce(&mut dyn Schedule<A::Cost>) -> T,
    ) -> Result<T, AcquireError> {
        Ok(match &self.stored {
            Some(stored) => stored.client.with(action),
            None => self.with_scheduler(|scheduler| action(scheduler)),
        })
    }

    fn note_interruption(self) {
        // Relaxed: it is only a counter, and a permit is renewed under the lock.
        self.interruptions.fetch_add(1, Ordering::Relaxed);
    }

    #[inline(always)]
    fn refusals(&self) -> &Tally {
        &self.refusals
    }

    fn link(&self) -> Option<&Link<A::Cost>> {
        self.stored.as_ref().map(|stored| &stored.link)
    }

    fn client(self) -> Option<Client<A::Cost>> {
        self.stored.as_ref().map(|stored| stored.client.clone())
    }
}

impl<A: Algorithm> Throttle<A> {
    /// A throttle in this process, or under `key` in the store that `link` leads to.
    pub(crate) fn placed(
        rule: A::Rule,
        options: Options,
        clock: Clock,
        link: Option<Link<A::Cost>>,
        key: KeyPart<'_>,
    ) -> Self {
        let issuer = Issuer::random();
        let scheduler = Scheduler::new(Limit::new(rule, 0), Options { issuer, ..options });
        let client = link.as_ref().map(|link| link.client(key, &rule, issuer));
        Self {
            locked: Mutex::new(Locked { scheduler, loans: Loans::default() }),
            fast_path: FastPath::new(),
            clock: link.as_ref().map_or(clock, |link| link.clock().clone()),
            issuer,
            interruptions: AtomicU32::new(0),
            refusals: Tally::new(),
            stored: link.zip(client).map(|(link, client)| Stored { link, client }.into()),
        }
    }

    pub(crate) fn reload(&self, rule: A::Rule) {
        match &self.stored {
            Some(stored) => stored.client.reload(&rule, true),
            None => self.with_scheduler(|scheduler| scheduler.reload(rule)),
        }
    }

    /// Locks the scheduler, brings it up to date and runs `action`. Then wakes whom that calls for.
    fn with_scheduler<T>(&self, action: impl FnOnce(&mut Local<A::Rule>) -> T) -> T {
        let mut locked = self.locked.lock();
        let Locked { scheduler, loans } = &mut *locked;
        self.fast_path.close(loans, scheduler, &self.clock);
        scheduler.advance_on(&self.clock, self.clock.now());
        let result = action(scheduler);
        let waiters = scheduler.finish();
        unlock_and_notify(locked, waiters);
        result
    }

    /// Decides under the lock if nobody is in line, and sets up the fast path for the next calls.
    #[inline(never)]
    fn try_locked(&self, cost: A::Cost) -> Verdict<A::Cost> {
        if self.stored.is_some() {
            return Verdict::Undecided;
        }
        let mut locked = self.locked.lock();
        let Locked { scheduler, loans } = &mut *locked;
        if !scheduler.is_calm() || !rule::can_charge(&scheduler.limit.rule, cost) {
            return Verdict::Undecided;
        }
        if let granted @ Verdict::Granted { .. } =
            self.fast_path.take_or_recall(cost, loans, scheduler, &self.clock)
        {
            return granted;
        }
        let (now, lag) = self.clock.quick();
        scheduler.advance_on(&self.clock, now);
        let taken = scheduler.take_now(cost);
        self.fast_path.open(cost, taken.err(), loans, scheduler, &self.clock);
        Verdict::of(taken, scheduler.now, lag)
    }

    pub(super) fn read_stats(&self) -> Stats<A::Cost> {
        let stats = match &self.stored {
            Some(stored) => stored.link.stats(),
            None => self.with_scheduler(|scheduler| scheduler.stats),
        };
        Stats { refused: self.refusals.total(), ..stats }
    }

    /// A value that stays the same for as long as a permit that is granted next needs no renewal.
    #[cfg(feature = "tower")]
    #[inline]
    pub(crate) fn epoch(&self) -> Option<(u64, u32)> {
        let stamp = self.clock.stamp().filter(|_| self.stored.is_none())?;
        Some((stamp, self.interruptions.load(Ordering::Relaxed)))
    }
}
