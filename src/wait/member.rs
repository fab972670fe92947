//! Changing one limit of a tuple.

use std::fmt;

use super::handle::{self, Handle};
use crate::algorithm::spec::Setting;
use crate::cost::Tokens;
use crate::limit::Change;
use crate::{ConfigError, IntoRate, Rate};

/// One limit of a tuple, from [`Throttle::member`](crate::Throttle::member) or
/// [`Keyed::member`](crate::Keyed::member).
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
    handle: H,
    index: usize,
}

impl<H: Handle> Member<H> {
    pub(crate) fn new<const INDEX: usize>(handle: H) -> Self {
        const { assert!(INDEX < H::Cost::MEMBERS, "the tuple has no such member") };
        Self { handle, index: INDEX }
    }

    /// [`Throttle::lower_to`](crate::Throttle::lower_to) for this limit alone.
    pub fn lower_to(&self, remaining: u64) {
        let remaining = Tokens::only(self.index, remaining, u64::MAX);
        handle::change(self.handle, Change::LowerTo(remaining));
    }

    /// [`Throttle::rate`](crate::Throttle::rate) for this limit alone.
    pub fn rate(&self) -> Rate {
        self.handle.read_settings(|limit| limit.rate(self.index))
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
        handle::with(self.handle, |limit| limit.set(self.index, setting))
    }
}

impl<H> fmt::Debug for Member<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("index", &self.index).finish_non_exhaustive()
    }
}
