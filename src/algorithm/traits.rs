//! What the public algorithm types have in common.

use super::rule::Rule;
use crate::Cost;

/// What [`Throttle`](crate::Throttle) and [`Keyed`](crate::Keyed) run: one of this module's
/// algorithms, or a tuple of two to four of them. This trait is sealed.
///
/// They take the algorithm's settings and start it afresh on their own clock.
pub trait Algorithm: Sealed + Send + Sync + 'static {
    /// `u64`, or `[u64; N]` for a tuple.
    type Cost: Cost;

    /// Whether tokens come back at a steady rate, as in the two buckets, and not by the window.
    const REFILLS_STEADILY: bool;

    #[doc(hidden)]
    type Rule: Rule<Cost = Self::Cost>;

    #[doc(hidden)]
    fn rule(&self) -> Self::Rule;
}

pub trait Sealed {}

/// Makes a struct of `rule` and `state` an [`Algorithm`] and a [`Limiter`](crate::Limiter).
macro_rules! algorithm {
    ($name:ident: $rule:ty, refills_steadily: $steadily:literal) => {
        impl super::traits::Sealed for $name {}

        impl super::traits::Algorithm for $name {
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
            fn from_spec(spec: Spec) -> Self {
                let rule = <$rule>::from_specs(|_| spec);
                Self { state: rule.fresh(), rule }
            }
        }
    };
}
pub(super) use algorithm;
