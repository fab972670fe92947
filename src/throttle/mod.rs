//! One limit, shared by threads and tasks.

mod api;
mod builder;
mod fast_path;
mod shared;
#[cfg(test)]
mod tests;

pub use self::builder::ThrottleBuilder;
#[cfg(penstock_loom)]
pub use self::fast_path::set_thread_slot;
pub use self::shared::{Throttle, TokenBucket};
