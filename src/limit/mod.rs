//! One limit's tokens, with no regard to who is waiting. No clock and no lock: time is an argument.

pub(crate) mod pace;
mod state;
pub(crate) mod upstream;

pub(crate) use self::state::Limit;
