//! The processor's cycle counter, tied to the kernel's clock.
//!
//! The counter is cheaper to read than the kernel's clock, but on some machines it jumps, stops or
//! changes speed. So each thread trusts it for only 200 µs after a reading of the kernel's clock,
//! and only while it has kept a steady speed and moves forward.

use std::cell::Cell;

use crate::time::{Instant, Span};

/// How long one reading of the kernel's clock is extended by the counter.
const REACH: Span = Span::micros(200);

/// How far a reading can be behind the kernel's while the counter behaves.
pub(super) const MAX_LAG: Span = Span::micros(1);

/// A reading of the kernel's clock that took more cycles than this was interrupted.
const MAX_READING_CYCLES: u64 = 600;

/// The reach is never more cycles than this, however fast the counter seems to run.
const MAX_REACH_CYCLES: u64 = 1 << 20;

pub(super) struct Tether {
    /// The last reading of the kernel's clock, and the counter just after it.
    anchor: Cell<(Instant, u64)>,
    /// The cycles since the anchor at the last reading. The next must be greater.
    elapsed: Cell<u64>,
    /// For how many cycles the anchor may be used. It is zero while the counter is not trusted.
    reach: Cell<u64>,
    /// Nanoseconds per cycle, times 2^32.
    scale: Cell<u64>,
    /// The anchor from which the speed is being measured.
    baseline: Cell<(Instant, u64)>,
    /// The reach that the last measurement of the speed allows.
    measured_reach: Cell<u64>,
}

impl Tether {
    pub(super) const fn new() -> Self {
        Self {
            anchor: Cell::new((Instant::ORIGIN, 0)),
            elapsed: Cell::new(0),
            reach: Cell::new(0),
            scale: Cell::new(0),
            baseline: Cell::new((Instant::ORIGIN, 0)),
            measured_reach: Cell::new(0),
        }
    }

    #[inline(always)]
    pub(super) fn read(&self, counter: impl Fn() -> u64, kernel: impl Fn() -> Instant) -> Instant {
        let (cycles, (time, anchored)) = (counter(), self.anchor.get());
        // A counter that has jumped back wraps to a huge number here.
        let elapsed = cycles.wrapping_sub(anchored);
        if self.elapsed.get() < elapsed && elapsed < self.reach.get() {
            self.elapsed.set(elapsed);
            return Instant(time.0 + ((elapsed * self.scale.get()) >> 32));
        }
        self.set_anchor(cycles, counter, kernel)
    }

    #[cold]
    #[inline(never)]
    fn set_anchor(
        &self,
        before: u64,
        counter: impl Fn() -> u64,
        kernel: impl Fn() -> Instant,
    ) -> Instant {
        let now = kernel();
        let cycles = counter();
        self.anchor.set((now, cycles));
        self.elapsed.set(0);
        self.reach.set(0);
        if (1..MAX_READING_CYCLES).contains(&cycles.wrapping_sub(before)) {
            self.measure_speed(now, cycles);
            self.reach.set(self.measured_reach.get());
        }
        now
    }

    fn measure_speed(&self, now: Instant, cycles: u64) {
        let (then, cycles_then) = self.baseline.get();
        if now - then < REACH {
            return;
        }
        self.baseline.set((now, cycles));
        let nanos_per_cycle = (now - then).0 as f64 / cycles.wrapping_sub(cycles_then) as f64;
        // It is taken two thousandths too slow, so that a reading is not ahead of the kernel's.
        let scale = (0.998 * nanos_per_cycle * 2f64.powi(32)) as u64;
        // A jump gives a false speed, so the speed has to agree with the one before.
        let is_steady = scale.abs_diff(self.scale.replace(scale)) < scale / 1_000;
        let reach = ((REACH.0 as f64 / nanos_per_cycle) as u64).min(MAX_REACH_CYCLES);
        self.measured_reach.set(if is_steady { reach } else { 0 });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A machine whose counter a test can disturb. Each reading of either clock takes 10 ns.
    struct Machine {
        tether: Tether,
        time: Cell<u64>,
        cycles: Cell<u64>,
        cycles_per_nano: Cell<u64>,
        kernel_readings: Cell<u64>,
    }

    impl Machine {
        fn warmed_up() -> Self {
            let machine = Self {
                tether: Tether::new(),
                time: Span::secs(1_000).0.into(),
                cycles: (1 << 40).into(),
                cycles_per_nano: 3.into(),
                kernel_readings: 0.into(),
            };
            machine.run(Span::millis(2));
            machine
        }

        fn pass(&self, nanos: u64) {
            self.time.update(|time| time + nanos);
            self.cycles.update(|cycles| cycles.wrapping_add(nanos * self.cycles_per_nano.get()));
        }

        /// Reads for `span`, and gives the most by which a reading was ahead and behind.
        fn run(&self, span: Span) -> (Span, Span) {
            let end = self.time.get() + span.0;
            let mut worst = (Span::ZERO, Span::ZERO);
            let counter = || (self.pass(10), self.cycles.get()).1;
            let kernel = || {
                self.kernel_readings.update(|count| count + 1);
                (self.pass(10), Instant(self.time.get())).1
            };
            while self.time.get() < end {
                self.pass(90);
                let read = self.tether.read(counter, kernel);
                let truth = Instant(self.time.get());
                worst = (worst.0.max(read - truth), worst.1.max(truth - read));
            }
            worst
        }

        #[track_caller]
        fn assert_right_and_cheap(&self) {
            self.kernel_readings.set(0);
            let (ahead, behind) = self.run(Span::millis(10));
            assert!(ahead == Span::ZERO && behind <= MAX_LAG, "{ahead:?} {behind:?}");
            assert!((45..=55).contains(&self.kernel_readings.get()));
        }
    }

    #[test]
    fn counter_that_jumps_is_wrong_by_less_than_the_reach_and_recovers() {
        for jump in [1, 1_000, 300_000, 599_000, 1 << 21, 1 << 39, 1 << 63] {
            for jump in [jump, u64::wrapping_neg(jump)] {
                let machine = Machine::warmed_up();
                machine.assert_right_and_cheap();
                machine.cycles.update(|cycles| cycles.wrapping_add(jump));
                let (ahead, behind) = machine.run(Span::millis(2));
                assert!(ahead < REACH && behind < REACH, "{jump}: {ahead:?} {behind:?}");
                machine.assert_right_and_cheap();
            }
        }
    }

    #[test]
    fn counter_that_stops_is_not_used() {
        let machine = Machine::warmed_up();
        machine.cycles_per_nano.set(0);
        assert!(machine.run(Span::millis(5)) <= (Span::ZERO, MAX_LAG));
        machine.cycles_per_nano.set(3);
        assert!(machine.run(Span::millis(2)) <= (Span::ZERO, MAX_LAG));
        machine.assert_right_and_cheap();
    }

    #[test]
    fn counter_that_changes_speed_is_measured_again() {
        for cycles_per_nano in [1, 2, 5] {
            let machine = Machine::warmed_up();
            machine.cycles_per_nano.set(cycles_per_nano);
            let (ahead, behind) = machine.run(Span::millis(3));
            assert!(ahead < REACH && behind < REACH.times(3), "{ahead:?} {behind:?}");
            machine.assert_right_and_cheap();
        }
    }
}
