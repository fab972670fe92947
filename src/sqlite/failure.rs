//! SQLite's errors, as ours.

use std::path::Path;
use std::time::Duration;

use rusqlite::ErrorCode;

use crate::{StoreError, StoreErrorKind};

pub(super) enum Failure {
    Sqlite(rusqlite::Error),
    /// Another connection of this process has to be looked at first, and is in a transaction.
    InUse,
    Ours(StoreErrorKind, String),
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl Failure {
    /// Whether someone else has the file locked.
    pub(super) fn is_busy(&self) -> bool {
        use ErrorCode::{DatabaseBusy, DatabaseLocked, FileLockingProtocolFailed};
        let Self::Sqlite(error) = self else { return matches!(self, Self::InUse) };
        matches!(
            error.sqlite_error_code(),
            Some(DatabaseBusy | DatabaseLocked | FileLockingProtocolFailed)
        )
    }

    pub(super) fn at(&self, path: &Path, timeout: Duration) -> StoreError {
        let locked =
            || (StoreErrorKind::TimedOut, format!("the file stayed locked for {timeout:?}"));
        let (kind, cause) = match self {
            Self::Ours(kind, cause) => (*kind, cause.clone()),
            Self::InUse => locked(),
            _ if self.is_busy() => locked(),
            Self::Sqlite(error) => match error.sqlite_error_code() {
                Some(ErrorCode::ReadOnly) => {
                    (StoreErrorKind::ReadOnly, format!("the file is read-only ({error})"))
                }
                Some(ErrorCode::PermissionDenied) => (StoreErrorKind::Denied, error.to_string()),
                Some(ErrorCode::CannotOpen | ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
                    (StoreErrorKind::Unreachable, error.to_string())
                }
                _ => (StoreErrorKind::Format, format!("the file is damaged ({error})")),
            },
        };
        StoreError::new(kind, path.display(), cause)
    }
}
