//! Changing one limit of a tuple.

use std::fmt;

use super::handle::{self, Access, Handle};
use crate::algorithm::spec::Setting;
use crate::cost::Tokens;
use crate::limit::Change;
use crate::{ConfigError, Cost, IntoRate, Rate};

/// One limit of a tuple, from [`Throttle::member`](crate::Throttle::member) or
/// [`Keyed::member`](crate::Keyed::member). `H` is the `&Throttle`, or the `&Keyed` and the key.
///
/// ```
/// use penstock::Throttle;
/// use penstock::algorithm::Bucket;
///
/// let model = Throttle::from((Bucket::new(60, "60/h")?, Bucket::new(9_000, "1/h")?));
/// model.member::<1>().lower_to(500);
/// model.member::<0>().set_capacity(10)?;
/// assert_eq!(model.available(), [10, 500]);
/// # Ok::<(), penstock::ConfigError>(())
/// ```
///
/// A member that the tuple does not have is an error at compile time:
///
/// ```compile_fail,E0080
/// # use penstock::{Throttle, algorithm::SlidingLog};
/// Throttle::from((SlidingLog::default(), SlidingLog::default())).member::<2>();
/// ```
#[derive(Clone, Copy)]
pub struct Member<H> {
    holder: H,
    index: usize,
}

/// What a [`Member`] holds on to: a handle, or a `Keyed` and a key of its own.
pub(crate) trait Holder {
    type Tokens: Cost;

    fn handle(&self) -> impl Handle<Cost = Self::Tokens>;
}

impl<H: Handle> Holder for H {
    type Tokens = H::Cost;

    fn handle(&self) -> impl Handle<Cost = H::Cost> {
        *self
    }
}

#[expect(private_bounds, reason = "only a limiter makes one")]
impl<H: Holder> Member<H> {
    pub(crate) fn new<const INDEX: usize>(holder: H) -> Self {
        const { assert!(INDEX < H::Tokens::MEMBERS, "the tuple has no such member") };
        Self { holder, index: INDEX }
    }

    /// [`Throttle::lower_to`](crate::Throttle::lower_to) for this limit alone.
    pub fn lower_to(&self, remaining: u64) {
        let remaining = Tokens::only(self.index, remaining, u64::MAX);
        handle::change(self.holder.handle(), Change::LowerTo(remaining));
    }

    /// [`Throttle::rate`](crate::Throttle::rate) for this limit alone.
    pub fn rate(&self) -> Rate {
        self.holder.handle().read_settings(|limit| limit.rate(self.index))
    }

    /// [`Throttle::set_rate`](crate::Throttle::set_rate) for this limit alone.
    ///
    /// # Errors
    ///
    /// If the rate is invalid for this algorithm. Nothing changes.
    pub fn set_rate(&self, rate: impl IntoRate) -> Result<(), ConfigError> {
        self.set(Setting::Rate(rate.into_rate()?))
    }

    /// [`Throttle::set_capacity`](crate::Throttle::set_capacity) for this limit alone.
    ///
    /// # Errors
    ///
    /// If the capacity is invalid for this algorithm. Nothing changes.
    pub fn set_capacity(&self, capacity: u64) -> Result<(), ConfigError> {
        self.set(Setting::Capacity(capacity))
    }

    fn set(&self, setting: Setting) -> Result<(), ConfigError> {
        handle::with(self.holder.handle(), |limit| limit.set(self.index, setting))
    }
}

impl<H> fmt::Debug for Member<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("index", &self.index).finish_non_exhaustive()
    }
}
