//! One limit's tokens, with no regard to who is waiting. No clock and no lock: time is an argument.

mod change;
pub(crate) mod count;
pub(crate) mod pace;
pub(crate) mod refund_cap;
mod state;

pub(crate) use self::change::{Change, drained};
pub(crate) use self::count::MAX_COUNTS;
#[cfg(feature = "_store")]
pub(crate) use self::state::Restrictions;
pub(crate) use self::state::{Demand, Limit};
