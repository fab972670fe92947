//! A process counts time in nanoseconds, and a store in microseconds.

use crate::time::{Instant, Span};

const NANOS_PER_TICK: u64 = 1_000;

impl Instant {
    /// The same instant in a store's ticks, rounded down.
    pub(super) fn in_micros(self) -> Self {
        Self(self.0 / NANOS_PER_TICK)
    }
}

impl Span {
    /// A process's span in a store's ticks, rounded down.
    pub(super) fn in_micros(self) -> Self {
        Self(self.0 / NANOS_PER_TICK)
    }

    /// A process's span in a store's ticks, rounded up.
    pub(super) fn in_micros_up(self) -> Self {
        Self(self.0.div_ceil(NANOS_PER_TICK))
    }

    /// A store's span in a process's ticks.
    pub(super) fn in_nanos(self) -> Self {
        self.times(NANOS_PER_TICK)
    }
}
