//! Thin layers over the public API, for the usual clients.

#[cfg(any(feature = "reqwest", feature = "ureq"))]
mod http;
pub mod io;
#[cfg(feature = "reqwest")]
pub mod reqwest;
#[cfg(feature = "tower")]
pub mod tower;
#[cfg(feature = "ureq")]
pub mod ureq;
#[cfg(feature = "tokio")]
mod waiting;
