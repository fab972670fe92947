//! The algorithms: plain values, with no lock and no clock.
//!
//! Use one alone through [`Limiter`](crate::Limiter), or share it through
//! [`Throttle`](crate::Throttle) or [`Keyed`](crate::Keyed).
//!
//! | The upstream's rule | Pick |
//! | --- | --- |
//! | a rate and a burst | [`Bucket`] |
//! | calls evenly spaced | [`LeakyBucket`] |
//! | N per calendar minute, hour or day | [`FixedWindow`] |
//! | N in any rolling period, or you do not know | [`SlidingLog`] |
//! | N per period, estimated from two counters | [`SlidingCounter`] |
//! | several of these at once | a tuple of two to four |

pub(crate) mod bucket;
pub(crate) mod fixed_window;
pub(crate) mod history;
pub(crate) mod leaky_bucket;
pub(crate) mod limiter;
pub(crate) mod log;
pub(crate) mod rule;
pub(crate) mod sliding_counter;
pub(crate) mod sliding_log;
pub(crate) mod spec;
mod traits;
mod tuple;
mod window;

pub use self::bucket::Bucket;
pub use self::fixed_window::FixedWindow;
pub use self::leaky_bucket::LeakyBucket;
pub use self::sliding_counter::SlidingCounter;
pub use self::sliding_log::SlidingLog;
pub use self::traits::Algorithm;
pub(crate) use self::traits::HasRule;
