//! How far the calendar has moved away from the monotonic clock.
//!
//! The two run at the same speed, but the monotonic clock stands still while the machine sleeps,
//! and does not notice when the time is set.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use super::system::SystemClock;
use crate::time::{Instant, Span};

/// The wall clock is read this often while a calendar window is in use. A change smaller than this
/// is taken for noise.
const PRECISION: Span = Span::millis(1);

// Each is a value on its own and publishes nothing else, so all access is relaxed.
static SHIFT: AtomicI64 = AtomicI64::new(0);
static NEXT_CHECK: AtomicU64 = AtomicU64::new(0);

/// How many nanoseconds the calendar is ahead of `clock` at `now`.
#[inline]
pub(super) fn shift(clock: SystemClock, now: Instant) -> i64 {
    if now.0 >= NEXT_CHECK.load(Relaxed) {
        measure(clock);
    }
    SHIFT.load(Relaxed)
}

#[cold]
fn measure(clock: SystemClock) {
    let before = clock.now();
    let unix = SystemClock::unix_time();
    let after = clock.now();
    // If the thread was held up between the readings, they cannot be compared.
    if (after - before).times(10) < PRECISION {
        let shift = unix.0.wrapping_sub(after.0) as i64;
        if shift.abs_diff(SHIFT.load(Relaxed)) > PRECISION.0 {
            SHIFT.store(shift, Relaxed);
        }
        NEXT_CHECK.store((after + PRECISION).0, Relaxed);
    }
}
