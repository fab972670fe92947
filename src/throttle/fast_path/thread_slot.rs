//! A number for each thread that has met contention, which picks its token cache.

use std::cell::Cell;

#[cfg(not(penstock_loom))]
thread_local!(static SLOT: Cell<usize> = const { Cell::new(0) });

#[cfg(penstock_loom)]
loom::thread_local!(static SLOT: Cell<usize> = Cell::new(0));

/// This thread's number, which is zero until it asks for one of its own.
#[inline]
pub(super) fn get() -> usize {
    SLOT.with(Cell::get)
}

/// A model numbers its threads itself, so that each of its runs is the same.
pub(super) fn claim() {
    use std::sync::atomic::{AtomicUsize, Ordering};
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    if get() == 0 && cfg!(not(penstock_loom)) {
        // Relaxed: it is only a counter.
        SLOT.with(|slot| slot.set(NEXT.fetch_add(1, Ordering::Relaxed)));
    }
}

/// Gives this thread a number. Otherwise all threads have zero, and race for one cache.
#[cfg(penstock_loom)]
pub fn set_thread_slot(number: usize) {
    SLOT.with(|slot| slot.set(number));
}
