//! The one switch between `parking_lot` and loom. Everything that threads share is built on it, so
//! the loom models run the real source.

#[cfg(not(penstock_loom))]
mod primitives {
    pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};
    pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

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
    pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};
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

    pub(crate) fn wait<'a, T>(
        condvar: &Condvar,
        guard: MutexGuard<'a, T>,
        timeout: Option<std::time::Duration>,
    ) -> MutexGuard<'a, T> {
        assert_eq!(timeout, None, "a timeout never expires in loom: use ManualClock");
        condvar.wait(guard).unwrap()
    }
}

pub(crate) use primitives::*;
