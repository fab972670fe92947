//! Refusing requests on a server.
//!
//! [`Reject`] asks a request's limit in `call`. A local limit answers at once, and the request goes
//! on with a `Charge`, which its response settles. A store answers later, in [`RejectFuture`].
//!
//! Tokens come back when a layer further in refuses. If that layer has a store, they are out for a
//! round trip, so a flood that it refuses could keep this limit empty. `signal`, `line` and
//! `decision` prevent that. Layers that all decide at once never form a line.

mod charge;
mod decision;
mod future;
mod headers;
mod layer;
mod line;
mod policy;
mod refusal;
mod service;
mod signal;
mod target;
#[cfg(test)]
mod tests;

pub use self::future::RejectFuture;
pub use self::layer::RejectLayer;
pub use self::refusal::{OnRefusal, Refusal};
pub use self::service::Reject;
