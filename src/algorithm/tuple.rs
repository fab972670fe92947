//! Several limits, taken together or not at all.

use super::Algorithm;
use super::rule::{Rule, Setting};
use super::sealed::Sealed;
use crate::ConfigError;
use crate::permit::Moment;
use crate::time::Nanos;

// A member at cost zero takes no part in a request: it is neither asked nor charged.
macro_rules! tuple {
    ($n:literal: $($T:ident $i:tt),+) => {
        impl<$($T: Algorithm<Cost = u64>),+> Sealed for ($($T,)+) {}

        impl<$($T: Algorithm<Cost = u64>),+> Algorithm for ($($T,)+) {
            type Cost = [u64; $n];
            const REFILLS_STEADILY: bool = $($T::REFILLS_STEADILY)&&+;
            type Rule = ($($T::Rule,)+);

            fn rule(&self) -> Self::Rule {
                ($(self.$i.rule(),)+)
            }
        }

        impl<$($T: Rule<Cost = u64>),+> Rule for ($($T,)+) {
            type Cost = [u64; $n];
            type State = ($($T::State,)+);

            fn fresh(&self) -> Self::State {
                ($(self.$i.fresh(),)+)
            }

            fn is_fresh(&self, state: &Self::State, now: Nanos) -> bool {
                $(self.$i.is_fresh(&state.$i, now))&&+
            }

            #[inline]
            fn capacity(&self) -> Self::Cost {
                [$(self.$i.capacity()),+]
            }

            fn available(&self, state: &Self::State, now: Nanos) -> Self::Cost {
                [$(self.$i.available(&state.$i, now)),+]
            }

            #[inline(always)]
            fn turn(&self, state: &Self::State, cost: Self::Cost, now: Nanos) -> Nanos {
                now$(.max(if cost[$i] > 0 { self.$i.turn(&state.$i, cost[$i], now) } else { now }))+
            }

            #[inline(always)]
            fn take(&self, state: &mut Self::State, cost: Self::Cost, now: Nanos) {
                $(if cost[$i] > 0 {
                    self.$i.take(&mut state.$i, cost[$i], now);
                })+
            }

            fn take_turn(&self, state: &mut Self::State, cost: Self::Cost, at: Moment) {
                $(if cost[$i] > 0 {
                    self.$i.take_turn(&mut state.$i, cost[$i], at);
                })+
            }

            fn refund(&self, state: &mut Self::State, tokens: Self::Cost, at: Moment, now: Nanos) {
                $(self.$i.refund(&mut state.$i, tokens[$i], at, now);)+
            }

            fn lower_to(&self, state: &mut Self::State, remaining: Self::Cost, now: Nanos) {
                $(self.$i.lower_to(&mut state.$i, remaining[$i], now);)+
            }

            fn skip(&self, state: &mut Self::State, from: Nanos, to: Nanos) {
                $(self.$i.skip(&mut state.$i, from, to);)+
            }

            #[inline(always)]
            fn indifferent(&self, state: &Self::State, from: Nanos, to: Nanos) -> Option<Nanos> {
                Some(from$(.max(self.$i.indifferent(&state.$i, from, to)?))+).filter(|&at| at <= to)
            }

            fn fork(&self, state: &Self::State) -> Self::State {
                ($(self.$i.fork(&state.$i),)+)
            }

            fn turn_in_fork(
                &self,
                state: &Self::State,
                fork: &Self::State,
                cost: Self::Cost,
                now: Nanos,
            ) -> Nanos {
                now$(.max(match cost[$i] {
                    0 => now,
                    cost => self.$i.turn_in_fork(&state.$i, &fork.$i, cost, now),
                }))+
            }

            fn changed(&self, member: usize, setting: Setting) -> Result<Self, ConfigError> {
                Ok(($(if member == $i { self.$i.changed(0, setting)? } else { self.$i },)+))
            }

            fn adopt(&self, old: &Self, state: &mut Self::State, now: Nanos) {
                $(self.$i.adopt(&old.$i, &mut state.$i, now);)+
            }
        }
    };
}

tuple!(2: A 0, B 1);
tuple!(3: A 0, B 1, C 2);
tuple!(4: A 0, B 1, C 2, D 3);
