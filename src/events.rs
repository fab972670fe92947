//! What an operator is told through `tracing`. Without that feature, all of this is empty.

use crate::scheduler::supply::Supply;
use crate::time::Instant;

/// `tracing::event!`, at a level such as `INFO`, with the target `penstock`.
macro_rules! event {
    ($level:ident, $($fields:tt)+) => {
        #[cfg(feature = "tracing")]
        tracing::event!(target: "penstock", tracing::Level::$level, $($fields)+);
    };
}
pub(crate) use event;

/// What held a limit back when it was last looked at, so that only changes are told.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(not(feature = "tracing"), expect(dead_code, reason = "nobody is told"))]
pub(crate) struct Restraints {
    is_paused: bool,
    is_counted_out: bool,
    is_paced: bool,
}

impl Restraints {
    #[cfg(not(feature = "tracing"))]
    #[inline(always)]
    pub(crate) fn update(&mut self, _: &impl Supply, _: Instant) {}

    #[cfg(feature = "tracing")]
    pub(crate) fn update(&mut self, limit: &impl Supply, now: Instant) {
        use std::time::Duration;

        if !tracing::enabled!(target: "penstock", tracing::Level::INFO) {
            return;
        }
        let [_, _, count, pause] = limit.holds(now).map(|hold| Duration::from(hold.1));
        let share = limit.pace(now).map(|pace| pace.share()).filter(|&share| share < 1.0);
        let name = limit.name();
        let flips = |was: &mut bool, is: bool| (std::mem::replace(was, is) != is).then_some(is);
        match flips(&mut self.is_paused, !pause.is_zero()) {
            Some(true) => {
                event!(INFO, name, ?pause, "paused");
            }
            Some(false) => {
                event!(INFO, name, "the pause is over");
            }
            None => {}
        }
        // A count that refills all along runs out again with each grant, which is no news.
        let is_counted_out =
            count >= Duration::from_secs(1) || (self.is_counted_out && !count.is_zero());
        if flips(&mut self.is_counted_out, is_counted_out) == Some(true) {
            event!(INFO, name, wait = ?count, "the upstream's count has run out");
        }
        match flips(&mut self.is_paced, share.is_some()) {
            Some(true) => {
                event!(INFO, name, share, "slowed to a pace learned from 429s");
            }
            Some(false) => {
                event!(INFO, name, "back at the configured rate");
            }
            None => {}
        }
    }
}
