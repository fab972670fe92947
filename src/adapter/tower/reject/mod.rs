//! Refusing requests on a server.
//!
//! [`Reject`] asks a request's limit in `call`. A local limit answers at once, and the request goes
//! on with a `Charge`, which its response settles. A store answers later, in [`RejectFuture`].

mod charge;
mod future;
mod headers;
mod layer;
mod policy;
mod refusal;
mod service;
mod target;

pub use self::future::RejectFuture;
pub use self::layer::RejectLayer;
pub use self::refusal::{OnRefusal, Refusal};
pub use self::service::Reject;
