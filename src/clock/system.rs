//! The system's monotonic clock, moved to start from Unix time.

use std::sync::LazyLock;
use std::time::SystemTime;

pub(super) use self::os::stamp;
use crate::time::{self, Nanos};

#[derive(Clone, Copy, Debug)]
pub(super) struct SystemClock {
    /// Unix time minus monotonic time at the first reading, modulo 2^64.
    offset: Nanos,
    tick: Nanos,
}

impl SystemClock {
    pub(super) fn get() -> Self {
        static CLOCK: LazyLock<SystemClock> = LazyLock::new(|| {
            // Read in this order, a window opens a hair after the calendar's and never before it.
            let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let monotonic = os::precise();
            // A wall clock that was never set must not put the coarse reading before the origin.
            let offset = time::instant(unix).max(time::SECOND).wrapping_sub(monotonic);
            SystemClock { offset, tick: os::tick() }
        });
        *CLOCK
    }

    #[inline]
    pub(super) fn now(&self) -> Nanos {
        os::precise().wrapping_add(self.offset)
    }

    #[inline]
    pub(super) fn coarse(&self) -> Option<Nanos> {
        Some(os::coarse()?.wrapping_add(self.offset))
    }

    pub(super) fn tick(&self) -> Nanos {
        self.tick
    }
}

#[cfg(target_os = "linux")]
mod os {
    use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

    use crate::time::{Nanos, SECOND};

    #[inline]
    fn nanos(time: Timespec) -> Nanos {
        time.tv_sec as Nanos * SECOND + time.tv_nsec as Nanos
    }

    #[inline]
    pub(super) fn precise() -> Nanos {
        nanos(clock_gettime(ClockId::Monotonic))
    }

    #[inline]
    pub(super) fn coarse() -> Option<Nanos> {
        Some(nanos(clock_gettime(ClockId::MonotonicCoarse)))
    }

    #[inline]
    pub(crate) fn stamp() -> Option<u64> {
        let time = clock_gettime(ClockId::MonotonicCoarse);
        Some((time.tv_sec as u64) << 30 | time.tv_nsec as u64)
    }

    pub(super) fn tick() -> Nanos {
        nanos(clock_getres(ClockId::MonotonicCoarse))
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    use std::sync::LazyLock;
    use std::time::Instant;

    use crate::time::{self, Nanos};

    #[inline]
    pub(super) fn precise() -> Nanos {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        time::instant(ORIGIN.elapsed())
    }

    #[inline]
    pub(super) fn coarse() -> Option<Nanos> {
        None
    }

    #[inline]
    pub(crate) fn stamp() -> Option<u64> {
        None
    }

    pub(super) fn tick() -> Nanos {
        0
    }
}
