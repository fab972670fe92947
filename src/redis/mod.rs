//! One token bucket across processes, on Redis or Valkey. Needs feature `redis`.
//!
//! Each decision is made by one script, on the server's clock. A blocking acquire reserves its
//! turn in one round trip and sleeps locally, so processes are served first come, first served,
//! and nobody polls. Calls that arrive during one round trip travel together in the next.
//!
//! ```no_run
//! let store = penstock::redis::Store::connect("redis://127.0.0.1/")?;
//! let bucket = store.bucket("partner-api", 20, "100/s")?;
//! bucket.acquire(1, None)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Where it differs from the local bucket
//!
//! - A reserved turn never moves. A pause or a debt delays only those who ask after it, and a
//!   timeout that cannot be met is refused at once.
//! - A caller that is cancelled or killed while it waits wastes its turn, and blocks nobody.
//! - A refund is dropped while turns are reserved.
//! - A refusal is remembered for up to 50 ms, so another process's refund may show that late.
//! - If the server loses a key, to an eviction policy, a restart or a failover, the bucket is full.

mod bucket;
mod connection;
mod error;
mod lane;
mod script;
mod store;
#[cfg(test)]
mod tests;

pub use self::bucket::Bucket;
pub use self::error::{Error, StoreError};
pub use self::store::{Store, StoreBuilder};
