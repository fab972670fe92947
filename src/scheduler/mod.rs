//! Who is granted what, and when. No clock, no lock and no sleeping: time comes in as an argument,
//! and alarms and a list of waiters to wake go out.

mod forecast;
mod schedule;
mod state;
#[cfg(test)]
mod tests;

pub use self::schedule::{Ask, Control, Schedule, Step};
pub use self::state::{Options, Scheduler};
