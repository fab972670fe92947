//! An exact, fair and fast rate limiter for threads, tasks and processes.
//!
//! ```
//! use penstock::TokenBucket;
//! use std::time::Duration;
//!
//! let bucket = TokenBucket::new(5, "600/min")?; // holds 5, starts full
//! bucket.try_acquire(3)?; // never waits
//! bucket.acquire(3, Duration::from_secs(1))?; // sleeps for the missing token: 100 ms
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | share a token bucket between threads or tasks | [`TokenBucket`] |
//! | share another [algorithm], or several limits at once | [`Throttle`] |
//! | keep one limit for each host or tenant | [`Keyed`] |
//! | follow an upstream's headers and 429s | [`Feedback`] |
//! | see why a call waits | [`Status`] |
//! | set a priority or a deadline | [`Request`] |
//! | decide on times of your own, with no lock and no clock | [`Limiter`], [`replay`] |
//! | test without sleeping | [`ManualClock`] |
//!
//! # Promises
//!
//! 1. **Never too many.** Over any span `t` a bucket grants at most
//!    `capacity + rate × (t + 2 ms)`, plus what was refunded. The others keep their own rules.
//! 2. **Never too few.** The achieved rate is the configured one, however often you ask, as long
//!    as the capacity and the waiting demand last for one overshoot of a sleep.
//! 3. **In order.** First come, first served within a priority. Nobody passes the line.
//! 4. **One wake-up per grant.** No herd, no polling, and no thread unless there is a store.
//! 5. **A request that fails takes nothing**, and those behind it move up at once.
//! 6. **Hints are enough.** `retry_after` is never too short, if nobody else takes meanwhile.
//! 7. **No input panics, wraps or hangs.** An impossible request fails at once and says why.
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `tokio` | `acquire_async` and `request(..).await` on tokio's timer; `TokioClock`; tokio's `AsyncRead` and `AsyncWrite` for `io::Throttled` |
//! | `async-io` | the same two futures on any executor |
//! | `serde` | [`Rate`] as its text; [`Status`] as `Serialize` |
//! | `tracing` | an event when a limit is paused or slowed, or a store fails |
//! | `http` | `Feedback::from_http` |
//! | `tower` | a layer that makes calls wait, and with `http` one that answers 429; turns on `tokio` |
//! | `ureq` | middleware that reports each response; turns on `http` |
//! | `reqwest` | the same for `reqwest-middleware`; turns on `tokio` |
//! | `sqlite` | limits that the processes of one machine share, and that outlive a restart |
//! | `sqlite-unbundled` | the same on the system's SQLite |
//! | `redis` | limits that a fleet shares, on Redis or Valkey |
//! | `redis-tls` | `rediss://` URLs, on the platform's TLS library |
//! | `cli` | the `penstock` command |

#![forbid(unsafe_code)]
#![warn(missing_docs, unnameable_types, unreachable_pub)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// From the bottom up. Each group uses only those before it.
mod clock;
mod cost;
mod error;
mod notifier;
mod permit;
mod rate;
mod stats;
mod status;
mod sync;
mod tally;
mod time;

pub mod algorithm;

mod feedback;
mod limit;
mod queue;

mod events;
mod scheduler;

#[cfg_attr(not(feature = "_store"), path = "store/absent.rs")]
mod store;

mod wait;

mod throttle;

mod keyed;

mod adapter;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "sqlite-unbundled")]
#[cfg_attr(docsrs, doc(cfg(feature = "sqlite")))]
pub mod sqlite;

pub use self::adapter::io;
#[cfg(feature = "reqwest")]
pub use self::adapter::reqwest;
#[cfg(feature = "tower")]
pub use self::adapter::tower;
#[cfg(feature = "ureq")]
pub use self::adapter::ureq;
pub use self::algorithm::limiter::{Decision, Limiter, over_limit, replay};
#[cfg(feature = "tokio")]
pub use self::clock::TokioClock;
pub use self::clock::{Clock, ManualClock};
pub use self::cost::Cost;
pub use self::error::{AcquireError, ConfigError, StoreErrorKind};
pub use self::feedback::Feedback;
pub use self::keyed::{AsKey, Key, Keyed, KeyedBuilder};
pub use self::permit::Permit;
pub use self::queue::Priority;
pub use self::rate::{IntoRate, Rate};
pub use self::stats::Stats;
pub use self::status::{Cause, Status};
#[cfg(feature = "_store")]
pub use self::store::{Store, StoreError, StoredLimit, StoredLimits};
#[cfg(penstock_loom)]
pub use self::throttle::set_thread_slot;
pub use self::throttle::{Throttle, ThrottleBuilder, TokenBucket};
#[cfg(feature = "_async")]
pub use self::wait::Acquire;
pub use self::wait::{Handle, Member, Request};
