//! Where time comes from, and how a caller sleeps on it.

mod any;
mod calendar;
mod manual;
mod system;
#[cfg(any(test, all(target_os = "linux", target_arch = "x86_64")))]
mod tether;
#[cfg(feature = "_async")]
mod timer;
#[cfg(feature = "tokio")]
mod tokio;

pub use self::any::Clock;
pub use self::manual::ManualClock;
#[cfg(feature = "_async")]
pub(crate) use self::timer::Timer;
#[cfg(feature = "tokio")]
pub use self::tokio::TokioClock;
