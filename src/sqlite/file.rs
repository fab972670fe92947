//! The file: format version 1, which is one table of records.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags, OptionalExtension};

use crate::store::dispatcher::{Backend, Call};
use crate::store::message::{Answer, Unusable};
use crate::store::record::Record;
use crate::store::step::step;
use crate::sync::Mutex;
use crate::time::Instant;
use crate::{StoreError, StoreErrorKind};

/// "pens" in ASCII. It marks the file as ours.
const APPLICATION_ID: i64 = 0x7065_6e73;
const VERSION: i64 = 1;

/// A row is dropped from `keep_until` on. That is its record's expiry rounded up to a whole minute,
/// so that most writes leave the index alone.
const SCHEMA: &str = "
    CREATE TABLE limits (key BLOB NOT NULL UNIQUE, keep_until INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE INDEX limits_by_expiry ON limits (keep_until);";
const MINUTE: u64 = 60_000_000;

/// Each new row, and each so many transactions, drop up to [`ROWS_PER_SWEEP`] idle rows.
const TRANSACTIONS_PER_SWEEP: u32 = 64;
const ROWS_PER_SWEEP: u32 = 64;

pub(super) struct File {
    path: PathBuf,
    timeout: Duration,
    /// The connection, and how many transactions it has begun.
    locked: Mutex<(Connection, u32)>,
}

enum Failure {
    Sqlite(rusqlite::Error),
    Ours(StoreErrorKind, String),
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl Failure {
    fn at(self, path: &Path, timeout: Duration) -> StoreError {
        let (kind, cause) = match self {
            Self::Ours(kind, cause) => (kind, cause),
            Self::Sqlite(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                    (StoreErrorKind::TimedOut, format!("the file stayed locked for {timeout:?}"))
                }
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

impl File {
    pub(super) fn open(path: PathBuf, timeout: Duration) -> Result<Self, StoreError> {
        let connection = connect(&path, timeout).map_err(|failure| failure.at(&path, timeout))?;
        Ok(Self { path, timeout, locked: Mutex::new((connection, 0)) })
    }

    /// Runs all calls in one transaction.
    fn transact(&self, calls: &[Call]) -> Result<Vec<Result<Answer, Unusable>>, Failure> {
        let (connection, transactions) = &mut *self.locked.lock();
        connection.prepare_cached("BEGIN IMMEDIATE")?.execute(())?;
        *transactions = transactions.wrapping_add(1);
        // The clock is read under the lock, so that the records see times in order.
        let now = Instant(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64);
        let run = || {
            let answers = calls
                .iter()
                .map(|call| run_call(connection, call, now))
                .collect::<Result<_, _>>()?;
            if transactions.is_multiple_of(TRANSACTIONS_PER_SWEEP) {
                sweep(connection, now)?;
            }
            connection.prepare_cached("COMMIT")?.execute(())?;
            Ok(answers)
        };
        // Some failures end the transaction themselves, and then there is nothing to roll back.
        run().inspect_err(|_| _ = connection.execute_batch("ROLLBACK"))
    }
}

impl Backend for File {
    fn exchange(&self, calls: Vec<Call>) {
        if calls.is_empty() {
            return;
        }
        match self.transact(&calls) {
            Ok(answers) => {
                for (call, answer) in calls.into_iter().zip(answers) {
                    let error = |it: Unusable| {
                        StoreError::new(it.kind(), self.path.display(), it.cause(&call.request))
                    };
                    let answer = answer.map_err(error);
                    call.finish(answer);
                }
            }
            Err(failure) => {
                let error = failure.at(&self.path, self.timeout);
                calls.into_iter().for_each(|call| call.finish(Err(error.clone())));
            }
        }
    }
}

fn connect(path: &Path, timeout: Duration) -> Result<Connection, Failure> {
    // SQLite would take an empty path or `:memory:` for a database that no other process sees.
    let path = std::path::absolute(path)
        .map_err(|error| Failure::Ours(StoreErrorKind::Setup, error.to_string()))?;
    let read_only = || Failure::Ours(StoreErrorKind::ReadOnly, "the file is read-only".into());
    if path.metadata().is_ok_and(|file| file.permissions().readonly()) {
        return Err(read_only());
    }
    let connection =
        Connection::open_with_flags(&path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI)?;
    connection.busy_timeout(timeout)?;
    if connection.is_readonly(MAIN_DB)? {
        return Err(read_only());
    }
    if is_empty(&connection)? {
        connection.execute_batch("BEGIN IMMEDIATE")?;
        // Another process may have got there first.
        if is_empty(&connection)? {
            connection.execute_batch(&format!("{SCHEMA} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};"))?;
        }
        connection.execute_batch("COMMIT")?;
    }
    // SQLite does not wait for the lock that this needs, since two that did could deadlock.
    let deadline = std::time::Instant::now() + timeout;
    while let Err(error) =
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
    {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy)
            || std::time::Instant::now() > deadline
        {
            return Err(error.into());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(connection)
}

/// Whether the file is new. If it is not, it has to be ours and of this version.
fn is_empty(connection: &Connection) -> Result<bool, Failure> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    match connection.query_row(query, (), |row| <(i64, i64, i64)>::try_from(row))? {
        (0, 0, 0) => Ok(true),
        (APPLICATION_ID, VERSION, _) => Ok(false),
        (APPLICATION_ID, version, _) => {
            let cause = format!(
                "the file has format version {version}, from a later version; this one reads {VERSION}"
            );
            Err(Failure::Ours(StoreErrorKind::Format, cause))
        }
        _ => Err(Failure::Ours(
            StoreErrorKind::Format,
            "the file is another program's database".into(),
        )),
    }
}

fn run_call(
    connection: &Connection,
    call: &Call,
    now: Instant,
) -> rusqlite::Result<Result<Answer, Unusable>> {
    let mut select =
        connection.prepare_cached("SELECT rowid, keep_until, record FROM limits WHERE key = ?1")?;
    let read = |row: &rusqlite::Row| {
        Ok((
            row.get::<_, i64>(0)?,
            row.get::<_, i64>(1)?,
            row.get_ref(2)?.as_blob().ok().and_then(Record::decode),
        ))
    };
    let (row, stored) = match select.query_row([call.key()], read).optional()? {
        Some((_, _, None)) => return Ok(Err(Unusable::Format)),
        Some((id, keep_until, Some(record))) => {
            (Some((id, keep_until)), Some(record).filter(|it| it.expires >= now))
        }
        None => (None, None),
    };
    let (answer, has_changed) = match step(stored, &call.request, now) {
        Ok(result) => result,
        Err(unusable) => return Ok(Err(unusable)),
    };
    if has_changed {
        let (record, keep_until) =
            (answer.record.encode(), answer.record.expires.0.next_multiple_of(MINUTE) as i64);
        if let Some((id, _)) = row.filter(|row| row.1 == keep_until) {
            connection
                .prepare_cached("UPDATE limits SET record = ?2 WHERE rowid = ?1")?
                .execute((id, record))?;
        } else {
            let upsert = "INSERT INTO limits VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET keep_until = ?2, record = ?3";
            connection.prepare_cached(upsert)?.execute((call.key(), keep_until, record))?;
        }
        if row.is_none() {
            sweep(connection, now)?;
        }
    }
    Ok(Ok(answer))
}

fn sweep(connection: &Connection, now: Instant) -> rusqlite::Result<usize> {
    let delete = "DELETE FROM limits WHERE rowid IN (SELECT rowid FROM limits WHERE keep_until < ?1 LIMIT ?2)";
    connection.prepare_cached(delete)?.execute((now.0 as i64, ROWS_PER_SWEEP))
}
