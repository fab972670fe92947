//! How the round trips to a store, or to one node of a cluster, have gone. All limits there share
//! this, so that an outage is found once, and ends for all of them at once.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::error::StoreError;
use crate::StoreErrorKind;
use crate::events::event;
use crate::sync::Mutex;
use crate::time::{Instant, Span};

/// A longer round trip is a stall and no distance. Turns that far ahead would only delay news.
const LONGEST_ROUND_TRIP: Span = Span::millis(500);

/// The atomics are copies of what the lock guards, for each call to read.
#[derive(Debug, Default)]
pub(super) struct Health {
    is_down: AtomicBool,
    round_trip: AtomicU64,
    locked: Mutex<Locked>,
}

#[derive(Debug, Default)]
struct Locked {
    /// The failure that made the store count as down.
    outage: Option<StoreError>,
    /// The last failure that concerned one limit alone.
    unusable: Option<StoreError>,
    /// When the last answer came, and the store's clock in it.
    clocks: Option<(Instant, Instant)>,
    /// The last round trip that was measured, and when it ended.
    sample: (Span, Instant),
}

/// Whether the store itself has failed, and not one limit in it.
pub(super) fn is_outage(kind: StoreErrorKind) -> bool {
    !matches!(kind, StoreErrorKind::Format | StoreErrorKind::OtherAlgorithm)
}

impl Health {
    #[inline]
    pub(super) fn outage(&self) -> Option<StoreErrorKind> {
        let is_down = self.is_down.load(Ordering::Relaxed);
        is_down.then(|| self.locked.lock().outage.as_ref().map(StoreError::kind)).flatten()
    }

    pub(super) fn last_error(&self) -> Option<StoreError> {
        let locked = self.locked.lock();
        locked.outage.as_ref().or(locked.unusable.as_ref()).cloned()
    }

    /// The shorter of the last two, so that one slow answer counts for nothing.
    #[inline]
    pub(super) fn round_trip(&self) -> Span {
        Span(self.round_trip.load(Ordering::Relaxed))
    }

    /// What the store's clock shows at least, unless it has stepped back.
    pub(super) fn store_time(&self, now: Instant) -> Option<Instant> {
        self.locked.lock().clocks.map(|(received, clock)| clock + (now - received))
    }

    pub(super) fn note_answer(&self, sent: Instant, clock: Instant, now: Instant) {
        let mut locked = self.locked.lock();
        locked.clocks = Some((now, clock));
        let (last, ended) = locked.sample;
        // Round trips that overlap were held up by the same thing.
        if sent >= ended {
            locked.sample = ((now - sent).min(LONGEST_ROUND_TRIP), now);
            self.round_trip.store(last.min(locked.sample.0).0, Ordering::Relaxed);
        }
    }

    /// Says whether an outage begins with this.
    pub(super) fn note_failure(&self, error: StoreError) -> bool {
        let is_outage = is_outage(error.kind());
        let mut locked = self.locked.lock();
        let slot = if is_outage { &mut locked.outage } else { &mut locked.unusable };
        let is_new = slot.replace(error.clone()).is_none();
        self.is_down.store(locked.outage.is_some(), Ordering::Relaxed);
        drop(locked);
        if is_new {
            event!(WARN, %error, "the store has failed");
        }
        is_new && is_outage
    }

    /// A failure of this kind is over.
    pub(super) fn note_recovery(&self, kind: StoreErrorKind) {
        let mut locked = self.locked.lock();
        let slot = if is_outage(kind) { &mut locked.outage } else { &mut locked.unusable };
        let had_failed = slot.take().is_some();
        self.is_down.store(locked.outage.is_some(), Ordering::Relaxed);
        drop(locked);
        if had_failed {
            event!(INFO, "the store is back");
        }
    }
}
