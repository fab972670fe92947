//! What a throttle's threads share, and how a call gets to its scheduler.

use super::fast_path::{FastPath, Loans};
use crate::algorithm::rule::{self, Rule};
use crate::algorithm::{Algorithm, Bucket};
use crate::limit::Limit;
use crate::notifier::unlock_and_notify;
use crate::permit::Issuer;
use crate::scheduler::{Options, Schedule, Scheduler};
use crate::sync::{AtomicU32, Mutex, Ordering};
use crate::wait::handle::{Handle, Sealed, Verdict};
use crate::{AcquireError, Clock, Stats};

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
}

/// All that the lock guards.
struct Locked<R: Rule> {
    scheduler: Scheduler<R>,
    loans: Loans,
}

impl<A: Algorithm> Sealed for &Throttle<A> {}

impl<A: Algorithm> Handle for &Throttle<A> {
    type Cost = A::Cost;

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

    fn admit<T>(
        self,
        _: A::Cost,
        action: impl FnOnce(&mut dyn Schedule<A::Cost>) -> T,
    ) -> Result<T, AcquireError> {
        Ok(self.with_scheduler(|scheduler| action(scheduler)))
    }

    fn note_interruption(self) {
        // Relaxed: it is only a counter, and a permit is renewed under the lock.
        self.interruptions.fetch_add(1, Ordering::Relaxed);
    }
}

impl<A: Algorithm> Throttle<A> {
    pub(crate) fn local(rule: A::Rule, max_waiters: usize, clock: Clock) -> Self {
        let options = Options::new(max_waiters, &clock);
        let locked = Locked {
            scheduler: Scheduler::new(Limit::new(rule), options),
            loans: Loans::default(),
        };
        Self {
            locked: Mutex::new(locked),
            fast_path: FastPath::new(),
            clock,
            issuer: options.issuer,
            interruptions: AtomicU32::new(0),
        }
    }

    pub(crate) fn set_rule(&self, rule: A::Rule) {
        self.with_scheduler(|scheduler| scheduler.set_rule(rule));
    }

    /// Locks the scheduler, brings it up to date and runs `action`. Then wakes whom that calls for.
    fn with_scheduler<T>(&self, action: impl FnOnce(&mut Scheduler<A::Rule>) -> T) -> T {
        let mut locked = self.locked.lock();
        let Locked { scheduler, loans } = &mut *locked;
        self.fast_path.close(loans, scheduler, &self.clock);
        scheduler.advance(self.clock.now(), &self.clock);
        let result = action(scheduler);
        let waiters = scheduler.finish();
        unlock_and_notify(locked, waiters);
        result
    }

    /// Decides under the lock if nobody is in line, and sets up the fast path for the next calls.
    #[inline(never)]
    fn try_locked(&self, cost: A::Cost) -> Verdict<A::Cost> {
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
        scheduler.advance(now, &self.clock);
        let taken = scheduler.take_now(cost);
        self.fast_path.open(cost, taken.err(), loans, scheduler, &self.clock);
        Verdict::of(taken, scheduler.now, lag)
    }

    pub(super) fn read_stats(&self) -> Stats<A::Cost> {
        self.with_scheduler(|scheduler| scheduler.stats)
    }

    /// A value that stays the same for as long as a permit that is granted next needs no renewal.
    #[cfg(feature = "tower")]
    #[inline]
    pub(crate) fn epoch(&self) -> Option<(u64, u32)> {
        Some((self.clock.stamp()?, self.interruptions.load(Ordering::Relaxed)))
    }
}
