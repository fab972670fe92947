//! A store's failure, in full.

use std::fmt;

use super::protocol::{AnyRule, Unusable};
use crate::StoreErrorKind;

/// Why a store could not be opened, or what went wrong with it last. The message names the place
/// and the cause, and never a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreError {
    kind: StoreErrorKind,
    message: String,
}

impl StoreError {
    pub(crate) fn new(
        kind: StoreErrorKind,
        place: impl fmt::Display,
        cause: impl fmt::Display,
    ) -> Self {
        Self { kind, message: format!("the store at {place} failed: {cause}") }
    }

    /// It names no key, since keys may be secrets.
    pub(crate) fn unusable(
        why: Unusable,
        place: impl fmt::Display,
        rule: Option<&AnyRule>,
    ) -> Self {
        Self::new(why.kind(), place, why.cause(rule))
    }

    #[cfg(feature = "redis")]
    pub(crate) fn setup(message: String) -> Self {
        Self { kind: StoreErrorKind::Setup, message }
    }

    pub(super) fn late(timeout: std::time::Duration) -> Self {
        Self {
            kind: StoreErrorKind::TimedOut,
            message: format!("the store did not confirm all changes within {timeout:?}"),
        }
    }

    /// What kind of failure it is.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for StoreError {}
