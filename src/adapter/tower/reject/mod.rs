//! Refusing requests on a server.

mod layer;
mod target;

pub use self::layer::{Reject, RejectFuture, RejectLayer};
