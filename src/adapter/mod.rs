//! Thin layers over the limiters, for the usual clients and servers.

#[cfg(any(feature = "reqwest", feature = "ureq"))]
mod client;
pub mod io;
#[cfg(feature = "reqwest")]
pub mod reqwest;
#[cfg(feature = "tower")]
pub mod tower;
#[cfg(feature = "ureq")]
pub mod ureq;
#[cfg(feature = "tokio")]
mod waiting;
