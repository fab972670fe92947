//! Where time comes from, and how a caller sleeps on it.

mod manual;
mod system;
#[cfg(any(feature = "tokio", feature = "async-io"))]
mod timer;
#[cfg(feature = "tokio")]
mod tokio;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::manual::ManualClock;
use self::system::SystemClock;
#[cfg(any(feature = "tokio", feature = "async-io"))]
pub(crate) use self::timer::Timer;
#[cfg(feature = "tokio")]
pub use self::tokio::TokioClock;
use crate::bell::Bell;
use crate::time::{NEVER, Nanos};

/// Any of the clocks that a builder takes.
///
/// The default is the system's monotonic clock. It starts from the Unix time of its first reading,
/// so fixed windows begin on the calendar's minutes, hours and UTC days.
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
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    System(SystemClock),
    Manual(ManualClock),
    #[cfg(feature = "tokio")]
    Tokio(TokioClock),
}

impl Default for Clock {
    fn default() -> Self {
        Self(Source::System(SystemClock::get()))
    }
}

impl Clock {
    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        match &self.0 {
            Source::System(clock) => clock.now(),
            Source::Manual(clock) => clock.now(),
            #[cfg(feature = "tokio")]
            Source::Tokio(clock) => clock.now(),
        }
    }

    /// A cheap reading that is never ahead of [`now`](Self::now), if this clock has one.
    #[inline]
    pub(crate) fn coarse(&self) -> Option<Nanos> {
        match &self.0 {
            Source::System(clock) => clock.coarse(),
            Source::Manual(clock) => Some(clock.coarse()),
            #[cfg(feature = "tokio")]
            Source::Tokio(_) => None,
        }
    }

    /// A number that changes when the coarse reading does. It is ready a few cycles sooner.
    #[inline]
    pub(crate) fn stamp(&self) -> Option<u64> {
        match &self.0 {
            Source::System(_) => system::stamp(),
            _ => self.coarse(),
        }
    }

    /// How often the coarse reading changes.
    pub(crate) fn tick(&self) -> Nanos {
        match &self.0 {
            Source::System(clock) => clock.tick(),
            Source::Manual(clock) => clock.tick(),
            #[cfg(feature = "tokio")]
            Source::Tokio(_) => 0,
        }
    }

    /// Whether a jump of this clock is time passing, with nobody late, and not a stall.
    pub(crate) fn is_simulated(&self) -> bool {
        matches!(self.0, Source::Manual(_))
    }

    pub(crate) fn time_left(&self, deadline: Instant) -> Duration {
        deadline.saturating_duration_since(match &self.0 {
            #[cfg(feature = "tokio")]
            Source::Tokio(clock) => clock.instant().into_std(),
            _ => Instant::now(),
        })
    }

    /// Blocks until `alarm` or until `bell` rings, and resets the bell.
    pub(crate) fn sleep(&self, alarm: Nanos, bell: &Arc<Bell>) {
        if let Source::Manual(clock) = &self.0 {
            let _sleeper = clock.ring_at(alarm, bell);
            bell.wait(None);
        } else {
            bell.wait(self.span_until(alarm));
        }
        bell.reset();
    }

    fn span_until(&self, alarm: Nanos) -> Option<Duration> {
        (alarm != NEVER).then(|| Duration::from_nanos(alarm.saturating_sub(self.now())))
    }
}
