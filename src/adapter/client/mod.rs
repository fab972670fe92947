//! What the two HTTP middlewares share.

mod charge;
mod rate_limit;

pub use self::charge::{Charge, Estimate};
pub use self::rate_limit::RateLimit;
pub(super) use self::rate_limit::Scope;
