//! The handle to a file, and its options.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::file::File;
use crate::StoreError;
use crate::store::dispatcher::Owner;
use crate::store::{clamp_timeout, handle_methods};

/// An SQLite file that holds any number of limits. Clones share it, and its one thread.
///
/// The file is penstock's own, and has to be on a local disk.
#[derive(Clone, Debug)]
pub struct Store {
    owner: Arc<Owner>,
}

handle_methods!();

impl Store {
    /// Opens the file at `path`, and makes it if it is not there.
    ///
    /// # Errors
    ///
    /// As [`StoreBuilder::open`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::builder(path).open()
    }

    /// Starts a store with options.
    pub fn builder(path: impl AsRef<Path>) -> StoreBuilder {
        StoreBuilder { path: path.as_ref().into(), creates: true, timeout: Duration::from_secs(5) }
    }
}

/// Sets up a [`Store`]. From [`Store::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct StoreBuilder {
    path: PathBuf,
    creates: bool,
    timeout: Duration,
}

impl StoreBuilder {
    /// How long a call waits while another process has the file locked. This is apart from waiting
    /// for a turn. The default is five seconds; it is held between 1 ms and a day.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = clamp_timeout(timeout);
        self
    }

    /// Whether a file that is not there is made. By default it is; otherwise that is an error.
    pub fn create(mut self, creates: bool) -> Self {
        self.creates = creates;
        self
    }

    /// Opens the file.
    ///
    /// # Errors
    ///
    /// If it is locked for too long, read-only, damaged, another program's or from a later version.
    /// It is then left untouched.
    pub fn open(self) -> Result<Store, StoreError> {
        let file = File::open(&self.path, self.creates, self.timeout)?;
        Ok(Store { owner: Owner::start(file, Vec::new(), self.timeout)? })
    }
}
