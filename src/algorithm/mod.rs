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

mod balance;
mod bucket;
mod fixed_window;
mod leaky_bucket;
pub(crate) mod limiter;
pub(crate) mod rule;
mod sliding_counter;
mod sliding_log;
mod tuple;
mod window;

pub use self::bucket::Bucket;
pub use self::fixed_window::FixedWindow;
pub use self::leaky_bucket::LeakyBucket;
use self::rule::Rule;
pub use self::sliding_counter::SlidingCounter;
pub use self::sliding_log::SlidingLog;
use crate::Cost;

/// What [`Throttle`](crate::Throttle) and [`Keyed`](crate::Keyed) run: one of this module's
/// algorithms, or a tuple of two to four of them. This trait is sealed.
///
/// They take the algorithm's settings and start it afresh on their own clock.
pub trait Algorithm: sealed::Sealed + Send + Sync + 'static {
    /// `u64`, or `[u64; N]` for a tuple.
    type Cost: Cost;

    /// Whether tokens come back at a steady rate, as in the two buckets, and not by the window.
    const REFILLS_STEADILY: bool;

    #[doc(hidden)]
    type Rule: Rule<Cost = Self::Cost>;

    #[doc(hidden)]
    fn rule(&self) -> Self::Rule;
}

mod sealed {
    pub trait Sealed {}
}

/// Makes a struct of `rule` and `state` an [`Algorithm`] and a [`Limiter`](crate::Limiter).
macro_rules! algorithm {
    ($name:ident: $rule:ty, refills_steadily: $steadily:literal) => {
        impl super::sealed::Sealed for $name {}

        impl super::Algorithm for $name {
            type Cost = u64;
            const REFILLS_STEADILY: bool = $steadily;
            type Rule = $rule;

            fn rule(&self) -> $rule {
                self.rule
            }
        }

        impl crate::Limiter for $name {
            #[inline]
            fn allow_n(&mut self, now: std::time::Duration, cost: u64) -> crate::Decision {
                super::limiter::decide(&self.rule, &mut self.state, now, cost)
            }
        }

        impl $name {
            fn from_rule(rule: $rule) -> Self {
                Self { state: rule.fresh(), rule }
            }
        }
    };
}
use algorithm;
