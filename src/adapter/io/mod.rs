//! Limits on streams of bytes.

mod stream;
#[cfg(feature = "tokio")]
mod tokio;

pub use self::stream::Throttled;
