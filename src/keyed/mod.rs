//! One limit for each key.

mod api;
mod builder;
mod key;
mod reload;
mod shard;
mod shared;
mod table;

pub use self::builder::KeyedBuilder;
pub use self::key::{AsKey, Key};
pub use self::shared::Keyed;
