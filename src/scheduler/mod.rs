//! Who is granted what, and when. No clock, no lock and no sleeping: time comes in as an argument,
//! and alarms and a list of waiters to wake go out.

mod calls;
pub(crate) mod forecast;
pub(crate) mod line;
mod local;
mod schedule;
mod state;
pub(crate) mod supply;
#[cfg(test)]
mod tests;

pub(crate) use self::local::Local;
pub(crate) use self::schedule::{Ask, Control, Schedule, Step};
pub(crate) use self::state::{Options, Scheduler};
