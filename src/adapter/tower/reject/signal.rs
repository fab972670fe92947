//! How a layer learns what the layers inside it are doing, before there is a response.
//!
//! A router hides the types of what it wraps, and an extension would cost each request an
//! allocation. But an inner layer runs within the outer one's `call` or `poll`, on the same thread.
//!
//! A layer that runs in a task of its own is not heard. Its refusal still comes back, in the response.

use std::cell::Cell;

// Counts, so that layers at any depth listen without clearing what another has yet to hear.
thread_local! {
    static DELAYS: Cell<u32> = const { Cell::new(0) };
    static REFUSALS: Cell<u32> = const { Cell::new(0) };
}

/// Says that a layer cannot decide yet. It holds for one `call` or `poll`.
pub(super) fn undecided() {
    DELAYS.set(DELAYS.get().wrapping_add(1));
}

/// Says that a layer has refused its request.
pub(super) fn refused() {
    REFUSALS.set(REFUSALS.get().wrapping_add(1));
}

/// Hears what is said on this thread from when it starts.
#[derive(Clone, Copy)]
pub(super) struct Listener {
    delays: u32,
    refusals: u32,
}

impl Listener {
    #[inline]
    pub(super) fn start() -> Self {
        Self { delays: DELAYS.get(), refusals: REFUSALS.get() }
    }

    #[inline]
    pub(super) fn heard_undecided(self) -> bool {
        DELAYS.get() != self.delays
    }

    #[inline]
    pub(super) fn heard_refused(self) -> bool {
        REFUSALS.get() != self.refusals
    }
}
