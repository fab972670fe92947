//! What the public algorithm types have in common.

use super::rule::Rule;
use crate::Cost;

/// What [`Throttle`](crate::Throttle) and [`Keyed`](crate::Keyed) run: one of this module's
/// algorithms, or a tuple of two to four of them. This trait is sealed.
///
/// They take the algorithm's settings and start it afresh on their own clock.
#[expect(private_bounds, reason = "that seals it")]
pub trait Algorithm: HasRule<<Self as Algorithm>::Cost> + Send + Sync + 'static {
    /// `u64`, or `[u64; N]` for a tuple.
    type Cost: Cost;
}

pub(crate) trait HasRule<C> {
    type Rule: Rule<Cost = C>;

    fn rule(&self) -> Self::Rule;
}

/// Makes a struct of `rule` and `state` an [`Algorithm`] and a [`Limiter`](crate::Limiter).
macro_rules! algorithm {
    ($name:ident: $rule:ty) => {
        impl super::traits::Algorithm for $name {
            type Cost = u64;
        }

        impl super::traits::HasRule<u64> for $name {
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
