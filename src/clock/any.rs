//! One type for the system's clock and the clocks of tests.

use std::sync::Arc;
use std::time::Duration;

use super::calendar;
use super::manual::ManualClock;
use super::system::SystemClock;
#[cfg(feature = "tokio")]
use super::tokio::TokioClock;
use crate::notifier::Notifier;
use crate::time::{Instant, Span};

/// Going to sleep takes about this long, however short the sleep.
const SHORTEST_SLEEP: Span = Span::micros(60);

/// Any of the clocks that a builder takes.
///
/// The default is the system's monotonic clock. On it, fixed windows begin on the calendar's
/// minutes, hours and UTC days, also after the machine has slept or its time has been set.
///
/// ```
/// use penstock::algorithm::Bucket;
/// use penstock::{Clock, ManualClock, Throttle, TokenBucket};
///
/// fn limiter(clock: Clock) -> TokenBucket {
///     Throttle::builder(Bucket::new(5, "2/s").unwrap()).clock(clock).build()
/// }
///
/// let in_production = limiter(Clock::default());
/// let in_a_test = limiter(ManualClock::new().into());
/// ```
#[derive(Clone, Debug)]
pub struct Clock(pub(super) Source);

#[derive(Clone, Debug)]
pub(super) enum Source {
    System(SystemClock),
    Manual(ManualClock),
    #[cfg(feature = "tokio")]
    Tokio(Arc<TokioClock>),
}

impl Default for Clock {
    fn default() -> Self {
        Self(Source::System(SystemClock::get()))
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self(Source::Manual(clock))
    }
}

#[cfg(feature = "tokio")]
impl From<TokioClock> for Clock {
    fn from(clock: TokioClock) -> Self {
        Self(Source::Tokio(Arc::new(clock)))
    }
}

impl Clock {
    #[inline(never)]
    pub(crate) fn now(&self) -> Instant {
        match &self.0 {
            Source::System(clock) => clock.now(),
            Source::Manual(clock) => clock.now(),
            #[cfg(feature = "tokio")]
            Source::Tokio(clock) => clock.now(),
        }
    }

    /// A reading at half the cost of [`now`](Self::now), and how far it may be behind that. A hint
    /// that is worked out from it has to be longer by as much.
    #[inline(always)]
    pub(crate) fn quick(&self) -> (Instant, Span) {
        match &self.0 {
            Source::System(clock) => clock.quick(),
            _ => (self.now(), Span::ZERO),
        }
    }

    /// A still cheaper reading, if this clock has one. It moves in steps of one
    /// [`tick`](Self::tick), and is never ahead of [`now`](Self::now).
    #[inline(always)]
    pub(crate) fn coarse(&self) -> Option<Instant> {
        match &self.0 {
            Source::System(clock) => clock.coarse(),
            Source::Manual(clock) => Some(clock.coarse()),
            #[cfg(feature = "tokio")]
            Source::Tokio(_) => None,
        }
    }

    /// A number that changes when the coarse reading does. It is ready a few cycles sooner.
    #[inline(always)]
    pub(crate) fn stamp(&self) -> Option<u64> {
        match &self.0 {
            Source::System(_) => SystemClock::stamp(),
            _ => self.coarse().map(|time| time.0),
        }
    }

    /// How often the coarse reading changes.
    pub(crate) fn tick(&self) -> Span {
        match &self.0 {
            Source::System(_) => SystemClock::tick(),
            Source::Manual(clock) => clock.tick(),
            #[cfg(feature = "tokio")]
            Source::Tokio(_) => Span::ZERO,
        }
    }

    /// How many nanoseconds the calendar is ahead of this clock at `now`.
    #[inline]
    pub(crate) fn calendar_shift(&self, now: Instant) -> i64 {
        match &self.0 {
            Source::System(clock) => calendar::shift(*clock, now),
            #[cfg(test)]
            Source::Manual(clock) => clock.calendar_shift(),
            #[allow(unreachable_patterns, reason = "which clocks there are depends on the build")]
            _ => 0,
        }
    }

    /// Whether a jump of this clock is time passing, with nobody late, and not a stall.
    pub(crate) fn is_simulated(&self) -> bool {
        matches!(self.0, Source::Manual(_))
    }

    pub(crate) fn time_left(&self, deadline: std::time::Instant) -> Duration {
        deadline.saturating_duration_since(match &self.0 {
            #[cfg(feature = "tokio")]
            Source::Tokio(clock) => clock.instant().into_std(),
            _ => std::time::Instant::now(),
        })
    }

    /// Blocks until `alarm` or until notified, and resets the notifier.
    pub(crate) fn sleep(&self, alarm: Instant, notifier: &Arc<Notifier>) {
        if let Source::Manual(clock) = &self.0 {
            let _sleeper = clock.notify_at(alarm, notifier);
            notifier.wait(None);
        } else {
            notifier.wait(self.span_until(alarm));
        }
        notifier.reset();
    }

    /// Waits for `alarm` on the spot if it is too close to sleep for, and says whether it was.
    ///
    /// A window counts from when a grant really happened, which is a little after its turn. So a
    /// waiter often wakes a few microseconds early, and a second sleep would make it late.
    pub(crate) fn spin_if_close(&self, alarm: Instant) -> bool {
        let is_close = matches!(self.0, Source::System(_)) && alarm - self.now() < SHORTEST_SLEEP;
        while is_close && self.now() < alarm {
            std::hint::spin_loop();
        }
        is_close
    }

    pub(crate) fn span_until(&self, alarm: Instant) -> Option<Duration> {
        (alarm != Instant::NEVER).then(|| (alarm - self.now()).into())
    }
}
