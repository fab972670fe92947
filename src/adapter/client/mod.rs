//! What the two HTTP middlewares share.
//!
//! A middleware's `Gate` finds the `Limit` that a request falls under. The middleware waits for it
//! in its own way, sends the request as a `Flight`, and has the gate report the response.

mod charge;
mod flight;
mod gate;
mod limit;
mod options;

pub use self::charge::{Charge, Estimate};
pub(super) use self::gate::{Gate, host};
pub(super) use self::options::options;
