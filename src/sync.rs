//! The one switch between `parking_lot` and loom. Everything that threads share is built on it, so
//! the loom models run the real source.

#[cfg(not(penstock_loom))]
mod primitives {
    use std::cell::Cell;

    pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};
    pub(crate) use std::hint::spin_loop;
    pub(crate) use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

    thread_local!(static SEAT: Cell<usize> = const { Cell::new(0) });

    /// This thread's number, which is zero until it asks for one of its own.
    #[inline]
    pub(crate) fn seat() -> usize {
        SEAT.get()
    }

    pub(crate) fn find_own_seat() {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        if SEAT.get() == 0 {
            // Relaxed: it is only a counter.
            SEAT.set(NEXT.fetch_add(1, Ordering::Relaxed));
        }
    }

    /// Waits for a notification, or for `timeout` at most.
    pub(crate) fn wait<'a, T>(
        condvar: &Condvar,
        mut guard: MutexGuard<'a, T>,
        timeout: Option<std::time::Duration>,
    ) -> MutexGuard<'a, T> {
        match timeout {
            Some(timeout) => _ = condvar.wait_for(&mut guard, timeout),
            None => condvar.wait(&mut guard),
        }
        guard
    }
}

#[cfg(penstock_loom)]
mod primitives {
    pub(crate) use loom::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
    pub(crate) use loom::sync::{Condvar, MutexGuard};

    #[derive(Debug, Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    loom::thread_local!(static SEAT: std::cell::Cell<usize> = 0.into());

    pub(crate) fn seat() -> usize {
        SEAT.with(|seat| seat.get())
    }

    /// Gives this thread a number. Otherwise all threads have zero, and race for one tray.
    pub fn take_seat(number: usize) {
        SEAT.with(|seat| seat.set(number));
    }

    /// A model seats its threads itself.
    pub(crate) fn find_own_seat() {}

    /// A back-off only passes time, and loom has none.
    pub(crate) fn spin_loop() {}

    pub(crate) fn wait<'a, T>(
        condvar: &Condvar,
        guard: MutexGuard<'a, T>,
        timeout: Option<std::time::Duration>,
    ) -> MutexGuard<'a, T> {
        assert_eq!(timeout, None, "a timeout never expires in loom: use ManualClock");
        condvar.wait(guard).unwrap()
    }
}

#[cfg(penstock_loom)]
pub use primitives::take_seat;
pub(crate) use primitives::*;
