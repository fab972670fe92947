//! A clock that moves only when told to.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::notifier::Notifier;
use crate::sync::{self, AtomicU64, Condvar, Mutex, Ordering};
use crate::time::{Instant, Span};

/// A clock for tests. It starts at zero, and its clones share one time.
///
/// Threads and tasks really sleep on it, until [`advance`](Self::advance) brings their turn.
///
/// ```
/// use penstock::algorithm::Bucket;
/// use penstock::{ManualClock, Throttle};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let bucket = Throttle::builder(Bucket::new(1, "1/h")?).clock(clock.clone()).build();
/// bucket.try_acquire(1)?;
///
/// std::thread::scope(|scope| {
///     let waiter = scope.spawn(|| bucket.acquire(1, None));
///     clock.wait_for_sleepers(1);
///     clock.advance(Duration::from_secs(3600));
///     assert!(waiter.join().unwrap().is_ok());
/// });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct ManualClock(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Written only under `sleepers`, so nobody falls asleep on an alarm that has passed.
    now: AtomicU64,
    tick: Span,
    #[cfg(test)]
    calendar_shift: std::sync::atomic::AtomicI64,
    sleepers: Mutex<Sleepers>,
    fell_asleep: Condvar,
}

#[derive(Default)]
struct Sleepers {
    /// By alarm, then by serial number.
    notifiers: BTreeMap<(Instant, u64), Arc<Notifier>>,
    serial: u64,
}

impl ManualClock {
    /// A clock at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// A clock whose coarse reading lags as the kernel's does, so that late charging runs.
    #[cfg(any(test, penstock_loom))]
    pub fn with_tick(tick: Duration) -> Self {
        Self(Arc::new(Shared { tick: tick.into(), ..Shared::default() }))
    }

    /// The sum of all advances. It stops at 584 years.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.now().0)
    }

    /// Lets time pass.
    ///
    /// Everyone whose turn falls within `span` is granted, each at its own turn, and those whose
    /// deadline came first time out. One long step does the same to them as many short ones.
    pub fn advance(&self, span: Duration) {
        let mut sleepers = self.0.sleepers.lock();
        let now = Instant::at(self.elapsed().saturating_add(span));
        // Release: whoever reads the new time also sees what was done before it.
        self.0.now.store(now.0, Ordering::Release);
        let later = sleepers.notifiers.split_off(&(now + Span(1), 0));
        let due = std::mem::replace(&mut sleepers.notifiers, later);
        drop(sleepers);
        due.values().for_each(|sleeper| sleeper.notify());
    }

    /// Blocks until at least `count` threads or tasks are asleep on this clock.
    ///
    /// The tasks must run on other threads, or have been polled already. With `tokio::spawn`, that
    /// takes `#[tokio::test(flavor = "multi_thread")]`.
    pub fn wait_for_sleepers(&self, count: usize) {
        let mut sleepers = self.0.sleepers.lock();
        while sleepers.notifiers.len() < count
            || sleepers.notifiers.values().filter(|sleeper| !sleeper.is_notified()).count() < count
        {
            sleepers = sync::wait(&self.0.fell_asleep, sleepers, None);
        }
    }

    #[inline]
    pub(super) fn now(&self) -> Instant {
        // Acquire: pairs with `advance`.
        Instant(self.0.now.load(Ordering::Acquire))
    }

    // Out of line, to keep the system clock's path small where it is inlined.
    #[cold]
    pub(super) fn coarse(&self) -> Instant {
        let now = self.now();
        now - Span(now.0.checked_rem(self.0.tick.0).unwrap_or(0))
    }

    pub(super) fn tick(&self) -> Span {
        self.0.tick
    }

    /// Notifies `notifier` at `alarm`, unless the sleeper is dropped first.
    pub(super) fn notify_at(&self, alarm: Instant, notifier: &Arc<Notifier>) -> Option<Sleeper> {
        let mut sleepers = self.0.sleepers.lock();
        if alarm <= self.now() {
            drop(sleepers);
            notifier.notify();
            return None;
        }
        sleepers.serial += 1;
        let key = (alarm, sleepers.serial);
        sleepers.notifiers.insert(key, Arc::clone(notifier));
        drop(sleepers);
        self.0.fell_asleep.notify_all();
        Some(Sleeper { clock: self.clone(), key })
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManualClock").field("elapsed", &self.elapsed()).finish()
    }
}

#[cfg(test)]
impl ManualClock {
    /// Sets the calendar this many nanoseconds ahead of the clock.
    pub(crate) fn set_calendar(&self, shift: i64) {
        self.0.calendar_shift.store(shift, Ordering::Relaxed);
    }

    pub(super) fn calendar_shift(&self) -> i64 {
        self.0.calendar_shift.load(Ordering::Relaxed)
    }

    /// The alarms of those who are asleep, soonest first.
    pub(crate) fn alarms(&self) -> Vec<Duration> {
        let sleepers = self.0.sleepers.lock();
        sleepers.notifiers.keys().map(|(alarm, _)| alarm.wait_from(Instant::ORIGIN)).collect()
    }
}

/// Someone's place among a clock's sleepers.
#[derive(Debug)]
pub(crate) struct Sleeper {
    clock: ManualClock,
    key: (Instant, u64),
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        self.clock.0.sleepers.lock().notifiers.remove(&self.key);
    }
}
