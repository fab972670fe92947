//! Refusing requests on a server.

mod future;
mod layer;
mod refusal;
mod service;
mod target;

pub use self::future::RejectFuture;
pub use self::layer::RejectLayer;
pub use self::service::Reject;
