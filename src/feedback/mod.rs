//! What an upstream said in answer to one call.

mod answer;
#[cfg(feature = "http")]
mod http;
#[cfg(any(feature = "reqwest", feature = "ureq"))]
mod overlap;
mod quota;

pub use self::answer::Feedback;
#[cfg(any(feature = "reqwest", feature = "ureq"))]
pub(crate) use self::overlap::{Overlap, Sent};
pub(crate) use self::quota::{Name, Names, Remaining, Unit};
