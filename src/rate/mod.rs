//! A count of tokens per period, and its text.

mod fraction;
mod text;
mod value;

pub use self::value::{IntoRate, Rate};
pub(crate) use self::value::{MAX_COUNT, checked_capacity};
