//! One process's side of one stored limit. It does no I/O: time and answers go in, and requests and
//! alarms come out.
//!
//! A session is the local limit's scheduler, with a [`Remote`] as its supply. That grants from the
//! *turns* that the store has given to this process, and predicts from its *view* of the store.

mod alarms;
mod offers;
mod outbox;
mod remote;
mod resting;
mod stock;
mod trips;
mod turns;
mod view;

pub(super) use self::remote::Remote;
pub(super) use self::resting::Resting;
pub(super) use self::view::View;
use crate::scheduler::Scheduler;
use crate::time::Span;

pub(super) type Session<C> = Scheduler<Remote<C>>;

/// What a process has heard it acts on for this long. So news takes this long, and round trips, to
/// hold everywhere.
const NEWS_DELAY: Span = Span::millis(50);
