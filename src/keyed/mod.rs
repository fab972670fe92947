//! One limit for each key.

mod api;
mod as_key;
mod builder;
mod key;
mod reload;
mod shard;
mod shared;
mod table;
#[cfg(test)]
mod tests;

pub use self::as_key::AsKey;
pub use self::builder::KeyedBuilder;
pub use self::key::Key;
pub use self::shared::Keyed;
