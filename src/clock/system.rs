//! The system's monotonic clock, moved to start from Unix time.

use std::sync::LazyLock;
use std::time::SystemTime;

use crate::time::{Instant, Span};

/// Whether to use Linux's own clocks. Building with `PENSTOCK_PORTABLE_CLOCK` set runs there what
/// all other systems get.
#[cfg(target_os = "linux")]
const IS_NATIVE: bool = option_env!("PENSTOCK_PORTABLE_CLOCK").is_none();

#[derive(Clone, Copy, Debug)]
pub(super) struct SystemClock {
    /// Unix time minus monotonic time at the first reading, modulo 2^64.
    offset: u64,
}

impl SystemClock {
    pub(super) fn get() -> Self {
        static CLOCK: LazyLock<SystemClock> = LazyLock::new(|| {
            // Read in this order, a window opens a hair after the calendar's and never before it.
            let unix = SystemClock::unix_time();
            let monotonic = monotonic();
            // A wall clock that was never set must not put the coarse reading before the origin.
            SystemClock { offset: unix.0.max(Span::secs(1).0).wrapping_sub(monotonic) }
        });
        *CLOCK
    }

    pub(super) fn unix_time() -> Instant {
        Instant::at(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    #[inline]
    pub(super) fn now(self) -> Instant {
        Instant(monotonic().wrapping_add(self.offset))
    }

    #[inline(always)]
    pub(super) fn quick(self) -> (Instant, Span) {
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        if IS_NATIVE {
            use super::tether::{MAX_LAG, Tether};
            thread_local!(static TETHER: Tether = const { Tether::new() });
            let now = TETHER
                .with(|tether| tether.read(safe_arch::read_timestamp_counter, move || self.now()));
            return (now, MAX_LAG);
        }
        (self.now(), Span::ZERO)
    }

    #[inline(always)]
    pub(super) fn coarse(self) -> Option<Instant> {
        let (seconds, nanos) = coarse()?;
        Some(Instant((Span::secs(seconds).0 + nanos).wrapping_add(self.offset)))
    }

    #[inline(always)]
    pub(super) fn stamp() -> Option<u64> {
        coarse().map(|(seconds, nanos)| seconds << 30 | nanos)
    }

    pub(super) fn tick() -> Span {
        #[cfg(target_os = "linux")]
        if IS_NATIVE {
            use rustix::time::{ClockId, clock_getres};
            static TICK: LazyLock<Span> =
                LazyLock::new(|| Span(clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64));
            return *TICK;
        }
        Span::ZERO
    }
}

/// Nanoseconds since some origin.
#[inline]
fn monotonic() -> u64 {
    #[cfg(target_os = "linux")]
    if IS_NATIVE {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        return Span::secs(time.tv_sec as u64).0 + time.tv_nsec as u64;
    }
    static ORIGIN: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
    Instant::at(ORIGIN.elapsed()).0
}

/// Seconds and nanoseconds since the same origin, as of the kernel's last tick.
#[inline(always)]
fn coarse() -> Option<(u64, u64)> {
    #[cfg(target_os = "linux")]
    if IS_NATIVE {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
        return Some((time.tv_sec as u64, time.tv_nsec as u64));
    }
    None
}
