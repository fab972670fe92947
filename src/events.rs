//! What an operator is told through `tracing`. Without that feature, all of this is empty.

#[cfg(feature = "tracing")]
use std::time::Duration;

use crate::scheduler::supply::Supply;
use crate::time::Instant;
#[cfg(feature = "tracing")]
use crate::time::Span;

/// `tracing::event!`, at a level such as `INFO`, with the target `penstock`.
macro_rules! event {
    ($level:ident, $($fields:tt)+) => {
        #[cfg(feature = "tracing")]
        tracing::event!(target: "penstock", tracing::Level::$level, $($fields)+);
    };
}
pub(crate) use event;

/// A count that refills all along runs out with each grant. A wait shorter than this is no news.
#[cfg(feature = "tracing")]
const NOTABLE_WAIT: Span = Span::secs(1);

/// What held a limit back when it was last looked at, so that only changes are told.
#[cfg(feature = "tracing")]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Restraints {
    is_paused: bool,
    is_counted_out: bool,
    is_paced: bool,
}

#[cfg(feature = "tracing")]
impl Restraints {
    pub(crate) fn update(&mut self, limit: &impl Supply, now: Instant) {
        if !tracing::enabled!(target: "penstock", tracing::Level::INFO) {
            return;
        }
        let [_, _, count, pause] = limit.holds(now).map(|hold| hold.1);
        let share = limit.pace(now).map(|pace| pace.share()).filter(|&share| share < 1.0);
        let name = limit.name();
        self.note_pause(name, pause);
        self.note_count(name, count);
        self.note_pace(name, share);
    }

    fn note_pause(&mut self, name: Option<&str>, pause: Span) {
        let is_paused = pause > Span::ZERO;
        if is_paused && !self.is_paused {
            event!(INFO, name, pause = ?Duration::from(pause), "paused");
        } else if !is_paused && self.is_paused {
            event!(INFO, name, "the pause is over");
        }
        self.is_paused = is_paused;
    }

    fn note_count(&mut self, name: Option<&str>, wait: Span) {
        if wait == Span::ZERO {
            self.is_counted_out = false;
        } else if wait >= NOTABLE_WAIT && !self.is_counted_out {
            self.is_counted_out = true;
            event!(INFO, name, wait = ?Duration::from(wait), "the upstream's count has run out");
        }
    }

    fn note_pace(&mut self, name: Option<&str>, share: Option<f64>) {
        if share.is_some() && !self.is_paced {
            event!(INFO, name, share, "slowed to a pace learned from 429s");
        } else if share.is_none() && self.is_paced {
            event!(INFO, name, "back at the configured rate");
        }
        self.is_paced = share.is_some();
    }
}

#[cfg(not(feature = "tracing"))]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Restraints(());

#[cfg(not(feature = "tracing"))]
impl Restraints {
    #[inline(always)]
    pub(crate) fn update(&mut self, _: &impl Supply, _: Instant) {}
}
