//! Limits that processes share through a store.
//!
//! Waiters stay in their own process's line. The store holds the limit, and decides only which
//! process gets the next tokens.
//!
//! | File | Job |
//! | --- | --- |
//! | `any_rule`, `record`, `message` | what is stored and what is sent, and their bytes |
//! | `step` | what a store does with one request: a pure function, mirrored in Lua for Redis |
//! | `session`, `calls`, `trips` and their parts | one process's side of one limit, with no I/O |
//! | `dispatcher`, `client`, `link` | who makes the round trips, and when |

pub(crate) mod any_rule;
mod calls;
mod client;
pub(crate) mod dispatcher;
mod error;
mod handle_methods;
mod link;
pub(crate) mod message;
mod numbers;
mod outbox;
pub(crate) mod record;
mod session;
#[cfg_attr(not(any(test, feature = "sqlite")), expect(dead_code, reason = "Redis runs its mirror"))]
pub(crate) mod step;
mod ticks;
mod trips;
mod turns;
mod view;

pub(crate) use self::any_rule::Specs;
pub(crate) use self::client::Client;
pub use self::error::StoreError;
pub(crate) use self::handle_methods::{clamp_timeout, handle_methods};
pub(crate) use self::link::{KeyPart, Placement, Sealed};
pub use self::link::{Link, Store};
