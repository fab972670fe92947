//! A connection that is always to the files which are now at the path.
//!
//! A file that is deleted lives on for those who hold it, and so do SQLite's log and its index. A
//! child that was forked holds all three without their locks. Each would have a quota of its own.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fs, process};

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::failure::Failure;
use super::schema;

/// All of this process's connections to one file share its locks and its index, inside SQLite. So
/// a new one is only sound once the stale ones are closed, and they are found here.
static HELD: Mutex<Vec<(Identity, Weak<Slot>)>> = Mutex::new(Vec::new());

type Slot = Mutex<Option<Open>>;

/// What tells a file from one that takes its place.
type Identity = Option<(u64, u64)>;

pub(super) struct Holder {
    path: PathBuf,
    creates: bool,
    slot: Arc<Slot>,
}

struct Open {
    connection: Connection,
    process: u32,
    files: Files,
}

struct Files {
    main: Seen,
    log: Seen,
    index: Seen,
}

/// A path, and the file that was there.
struct Seen {
    path: PathBuf,
    identity: Identity,
}

#[cfg(unix)]
fn identity(path: &Path) -> Identity {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Elsewhere a file cannot be deleted while SQLite has it open.
#[cfg(not(unix))]
fn identity(_: &Path) -> Identity {
    None
}

impl Seen {
    fn at(path: PathBuf) -> Self {
        Self { identity: identity(&path), path }
    }

    fn is_there(&self) -> bool {
        identity(&self.path) == self.identity
    }
}

impl Files {
    fn at(path: &Path) -> Self {
        Self {
            main: Seen::at(path.into()),
            log: Seen::at(schema::log_path(path)),
            index: Seen::at(schema::index_path(path)),
        }
    }

    fn are_there(&self) -> bool {
        self.main.is_there() && self.log.is_there() && self.index.is_there()
    }
}

/// The last connection to close copies its log to the main file, and deletes the log at the path.
/// One that is stale would so undo what others have written.
fn leave_files_alone(connection: &Connection) {
    _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
}

impl Open {
    fn is_stale(&self) -> bool {
        self.process != process::id() || !self.files.are_there()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if !self.is_stale() {
            return;
        }
        leave_files_alone(&self.connection);
        // The index of a lost log would fail every newcomer, for as long as anyone holds it.
        let Files { log, index, .. } = &self.files;
        if log.identity.is_some() && !log.is_there() && index.is_there() {
            _ = fs::remove_file(&index.path);
        }
    }
}

impl Holder {
    pub(super) fn new(path: PathBuf, creates: bool) -> Self {
        Self { path, creates, slot: Arc::default() }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn close(&self) {
        self.slot.lock().take();
    }

    pub(super) fn with<T>(
        &self,
        action: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Failure> {
        let mut slot = self.slot.lock();
        slot.take_if(|open| open.is_stale());
        let open = match &mut *slot {
            Some(open) => open,
            none => none.insert(self.open()?),
        };
        Ok(action(&open.connection)?)
    }

    fn open(&self) -> Result<Open, Failure> {
        let own = Arc::downgrade(&self.slot);
        HELD.lock().retain(|(_, slot)| slot.strong_count() > 0 && !slot.ptr_eq(&own));
        // Which files SQLite has opened is only known if they were there before and still are. So
        // whoever makes them connects twice.
        loop {
            let files = Files::at(&self.path);
            close_stale(files.main.identity)?;
            let connected = schema::connect(&self.path, self.creates);
            if files.are_there() {
                let connection = connected?;
                HELD.lock().push((files.main.identity, own));
                return Ok(Open { connection, process: process::id(), files });
            }
            connected.iter().for_each(leave_files_alone);
        }
    }
}

/// It waits for no other connection, since a fork may have left that one locked for good.
fn close_stale(file: Identity) -> Result<(), Failure> {
    let held = HELD.lock();
    let on_file = held.iter().filter(|it| file.is_some() && it.0 == file);
    for slot in on_file.filter_map(|it| it.1.upgrade()) {
        slot.try_lock().ok_or(Failure::InUse)?.take_if(|open| open.is_stale());
    }
    Ok(())
}
