//! What an upstream said in answer to one call.

mod answer;
#[cfg(feature = "http")]
mod http;

pub use self::answer::Feedback;
pub(crate) use self::answer::Remaining;
