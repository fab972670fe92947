//! The waiting that [`Throttle`](crate::Throttle) and [`Keyed`](crate::Keyed) share. Threads and
//! tasks are two thin drivers over one scheduler.

#[cfg(feature = "_async")]
mod future;
pub(crate) mod handle;
mod member;
mod request;

#[cfg(feature = "_async")]
pub use self::future::Acquire;
pub use self::handle::Handle;
pub(crate) use self::member::Holder;
pub use self::member::Member;
pub use self::request::Request;
pub(crate) use self::request::try_acquire;
