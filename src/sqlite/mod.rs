//! Limits in an SQLite file: for the processes of one machine, and for quotas that outlive a
//! restart, with no server. Needs feature `sqlite`.
//!
//! ```
//! use penstock::Throttle;
//! use penstock::algorithm::FixedWindow;
//!
//! # let folder = tempfile::TempDir::new()?;
//! # let path = folder.path().join("quota.db");
//! let store = penstock::sqlite::Store::open(path)?;
//! let daily = Throttle::builder(FixedWindow::new("1000/day")?).store(&store, "search-api").build();
//! daily.acquire(1, None)?; // committed before it returns
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod failure;
mod file;
mod holder;
mod schema;
mod store;

pub use self::store::{Store, StoreBuilder};
