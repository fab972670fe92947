//! Where a scheduler's tokens come from: a limit in this process, or one in a store.

use super::line::Line;
use crate::algorithm::spec::Spec;
use crate::limit::Change;
use crate::limit::pace::{Pace, Refused};
use crate::permit::Grant;
use crate::queue::{Ticket, WaitQueue};
use crate::time::{Instant, Span};
use crate::{AcquireError, Cause, Cost};

/// For how long each of four causes holds back one more token.
pub(crate) type Holds = [(Cause, Span); 4];

/// The line, the permits and what the upstream says are the scheduler's own. This is all that
/// differs. Times are on this process's clock, except in a [`Grant`].
pub(crate) trait Supply {
    type Cost: Cost;

    /// One member's settings in force, and as they were configured.
    fn spec(&self, member: usize) -> Spec;
    fn configured(&self, member: usize) -> Spec;

    fn capacity(&self) -> Self::Cost;

    /// A cost as one number, by which requests are compared.
    fn weight(&self, cost: Self::Cost) -> f64;

    // Granting.

    /// Fails if `cost` is known to be impossible.
    fn check(&self, cost: Self::Cost, now: Instant) -> Result<(), AcquireError>;

    /// Grants `cost` if its tokens are at hand.
    fn take_at_once(&mut self, cost: Self::Cost, now: Instant) -> Option<Grant<Self::Cost>>;

    /// When the head of the line can be granted `cost`. That is never while a store has not said.
    fn turn(&self, cost: Self::Cost, now: Instant) -> Instant;

    /// Charges a waiter whose turn came at `due`, and who is served at `now`.
    fn take_turn(&mut self, cost: Self::Cost, due: Instant, now: Instant) -> Grant<Self::Cost>;

    /// A grant of nothing.
    fn free_grant(&self, now: Instant) -> Grant<Self::Cost>;

    /// If only a store can tell whether `cost` has to wait, how long its answer may usually take.
    fn answer_time(&self, _cost: Self::Cost, _now: Instant) -> Option<Span> {
        None
    }

    /// When a grant was made.
    fn time_of(&self, grant: &Grant<Self::Cost>) -> Instant {
        grant.time
    }

    /// For how long a grant may be spent without asking again.
    fn grant_life(&self) -> Span;

    // Changes.

    fn apply(&mut self, change: Change<Self::Cost>, now: Instant);

    fn slow_down(&mut self, call: Refused, now: Instant);

    // Looking, and predictions. No grant rests on one.

    fn available(&self, now: Instant) -> Self::Cost;

    fn pace(&self, now: Instant) -> Option<&Pace>;

    fn holds(&self, now: Instant) -> Holds;

    /// Its name in a store, without any key.
    #[cfg(feature = "tracing")]
    fn name(&self) -> Option<&str> {
        None
    }

    fn is_fallback(&self) -> bool {
        false
    }

    /// A time by which `cost` fits once everyone in `queue` has been served.
    fn turn_at_back(
        &self,
        queue: Option<&WaitQueue<Self::Cost>>,
        cost: Self::Cost,
        now: Instant,
    ) -> Result<Instant, AcquireError>;

    /// A time by which someone in line has had their turn.
    fn turn_of(&self, queue: &WaitQueue<Self::Cost>, ticket: Ticket, now: Instant) -> Instant;

    /// Sets when a waiter has to look again by itself, and gives that.
    fn set_alarm(&self, line: &mut Line<Self::Cost>, ticket: Ticket, now: Instant) -> Instant;

    /// Has those woken whose alarms have become too late.
    fn wake_oversleepers(&self, _line: &mut Line<Self::Cost>, _now: Instant) {}
}
