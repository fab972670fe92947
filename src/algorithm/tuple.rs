//! Several limits, taken together or not at all.

use super::rule::Rule;
use super::spec::Spec;
use super::traits::{Algorithm, HasRule};
use crate::permit::Grant;
use crate::time::Instant;

// A member at cost zero takes no part in a request: it is neither asked nor charged.
macro_rules! tuple {
    ($n:literal: $($T:ident $i:tt),+) => {
        impl<$($T: Algorithm<Cost = u64>),+> Algorithm for ($($T,)+) {
            type Cost = [u64; $n];
        }

        impl<$($T: Algorithm<Cost = u64>),+> HasRule<[u64; $n]> for ($($T,)+) {
            type Rule = ($($T::Rule,)+);

            fn rule(&self) -> Self::Rule {
                ($(self.$i.rule(),)+)
            }
        }

        impl<$($T: Rule<Cost = u64>),+> Rule for ($($T,)+) {
            type Cost = [u64; $n];
            type State = ($($T::State,)+);

            const FOLLOWS_CALENDAR: bool = $($T::FOLLOWS_CALENDAR)||+;

            fn from_specs(spec: impl Fn(usize) -> Spec) -> Self {
                ($($T::from_specs(|_| spec($i)),)+)
            }

            #[inline]
            fn spec(&self, member: usize) -> Spec {
                match member {
                    $($i => self.$i.spec(0),)+
                    _ => unreachable!("`Member` checks its index at compile time"),
                }
            }

            fn fresh(&self) -> Self::State {
                ($(self.$i.fresh(),)+)
            }

            fn is_fresh(&self, state: &Self::State, now: Instant) -> bool {
                $(self.$i.is_fresh(&state.$i, now))&&+
            }

            #[inline]
            fn capacity(&self) -> Self::Cost {
                [$(self.$i.capacity()),+]
            }

            fn available(&self, state: &Self::State, now: Instant) -> Self::Cost {
                [$(self.$i.available(&state.$i, now)),+]
            }

            #[inline(always)]
            fn turn(&self, state: &Self::State, cost: Self::Cost, now: Instant) -> Instant {
                now$(.max(if cost[$i] > 0 { self.$i.turn(&state.$i, cost[$i], now) } else { now }))+
            }

            #[inline(always)]
            fn take(&self, state: &mut Self::State, cost: Self::Cost, now: Instant) {
                $(if cost[$i] > 0 {
                    self.$i.take(&mut state.$i, cost[$i], now);
                })+
            }

            fn take_turn(&self, state: &mut Self::State, cost: Self::Cost, due: Instant, now: Instant) {
                $(if cost[$i] > 0 {
                    self.$i.take_turn(&mut state.$i, cost[$i], due, now);
                })+
            }

            fn refund(
                &self,
                state: &mut Self::State,
                tokens: Self::Cost,
                grant: &Grant<Self::Cost>,
                now: Instant,
            ) {
                $(if tokens[$i] > 0 {
                    let grant = grant.map(|tokens| tokens[$i]);
                    self.$i.refund(&mut state.$i, tokens[$i], &grant, now);
                })+
            }

            fn lower_to(&self, state: &mut Self::State, remaining: Self::Cost, now: Instant) {
                $(self.$i.lower_to(&mut state.$i, remaining[$i], now);)+
            }

            fn pause(&self, state: &mut Self::State, now: Instant, until: Instant) {
                $(self.$i.pause(&mut state.$i, now, until);)+
            }

            fn migrate(&self, old: &Self, state: &mut Self::State, now: Instant) {
                $(if self.$i != old.$i {
                    self.$i.migrate(&old.$i, &mut state.$i, now);
                })+
            }

            fn reload(&self, old: &Self, state: &mut Self::State, now: Instant) {
                $(if self.$i != old.$i {
                    self.$i.reload(&old.$i, &mut state.$i, now);
                })+
            }

            fn earliest(
                &self,
                state: &Self::State,
                ahead: Self::Cost,
                cost: Self::Cost,
                now: Instant,
            ) -> Instant {
                now$(.max(match (ahead[$i], cost[$i]) {
                    (0, 0) => now,
                    (ahead, cost) => self.$i.earliest(&state.$i, ahead, cost, now),
                }))+
            }

            fn fork(&self, state: &Self::State) -> Self::State {
                ($(self.$i.fork(&state.$i),)+)
            }

            fn turn_in_fork(
                &self,
                state: &Self::State,
                fork: &Self::State,
                cost: Self::Cost,
                now: Instant,
            ) -> Instant {
                now$(.max(match cost[$i] {
                    0 => now,
                    cost => self.$i.turn_in_fork(&state.$i, &fork.$i, cost, now),
                }))+
            }
        }
    };
}

tuple!(2: A 0, B 1);
tuple!(3: A 0, B 1, C 2);
tuple!(4: A 0, B 1, C 2, D 3);
