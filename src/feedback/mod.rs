//! What an upstream said in answer to one call.

mod answer;
#[cfg(feature = "http")]
mod http;
mod quota;

pub use self::answer::Feedback;
pub(crate) use self::quota::{Name, Names, Remaining, Unit};
