//! Limits that processes share through a store.
//!
//! Waiters stay in their own process's line, under the same scheduler as a local limit's. The store
//! holds what was used, and decides only which process gets the next tokens.
//!
//! | Part | Job |
//! | --- | --- |
//! | `protocol` | what is stored and sent, and what a store does with a request |
//! | `session` | one process's side of one limit: time and answers in, requests and alarms out |
//! | `client`, `link` | a session's lock, and a limiter's tie to its store |
//! | `dispatcher`, `health` | who makes the round trips, and how they have gone |
//! | `listing` | the limits that a store holds, for tools |

mod client;
pub(crate) mod dispatcher;
mod error;
mod handle_methods;
mod health;
mod key;
mod link;
pub(crate) mod listing;
pub(crate) mod protocol;
mod session;
#[cfg(all(test, feature = "_async"))]
mod tests;

pub(crate) use self::client::Client;
pub use self::error::StoreError;
pub(crate) use self::handle_methods::{clamp_timeout, handle_methods};
pub(crate) use self::key::KeyPart;
pub use self::link::Store;
pub(crate) use self::link::{Link, Placement, Sealed};
pub use self::listing::{StoredLimit, StoredLimits};
