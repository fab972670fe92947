//! The order in which waiters are served. No clock, no lock and no tokens.

mod priority;
mod sum_tree;
mod wait_queue;
mod waiter;

pub use self::priority::Priority;
#[cfg(feature = "_store")]
pub(crate) use self::priority::Shares;
pub(crate) use self::sum_tree::Place;
pub(crate) use self::wait_queue::WaitQueue;
pub(crate) use self::waiter::{Ticket, Totals, Waiter};
