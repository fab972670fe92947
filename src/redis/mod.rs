//! Limits in Redis or Valkey, for the processes of a fleet. Needs feature `redis`.
//!
//! ```no_run
//! let store = penstock::redis::Store::connect("redis://127.0.0.1/")?;
//! let bucket = store.bucket("partner-api", 20, "100/s")?;
//! bucket.acquire(1, None)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Any algorithm, tuple or [`Keyed`](crate::Keyed) goes there through its builder's
//! [`store`](crate::ThrottleBuilder::store). Requests take effect in the server's order, and on its
//! clock. It needs Redis 6.0 or later.

mod connection;
mod failure;
mod inspect;
mod server;
mod store;
mod target;

pub use self::store::{Store, StoreBuilder};
