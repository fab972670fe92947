//! The file's layout: version 1, which is one table of records.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags, OptionalExtension};

use super::failure::Failure;
use crate::StoreErrorKind;
use crate::time::Instant;

/// "pens" in ASCII. It marks the file as ours.
const APPLICATION_ID: i64 = 0x7065_6e73;
const VERSION: i64 = 1;

/// A row is dropped from `keep_until` on, in microseconds since 1970. That is rounded up to a whole
/// minute, so that most writes leave the index alone.
const SCHEMA: &str = "
    CREATE TABLE limits (key BLOB NOT NULL UNIQUE, keep_until INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE INDEX limits_by_expiry ON limits (keep_until);";
const MINUTE: u64 = 60_000_000;

const ROWS_PER_SWEEP: u32 = 64;
const ROWS_PER_PAGE: u32 = 256;

/// SQLite keeps two more files beside the one that `path` leads to.
fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.canonicalize().unwrap_or_else(|_| path.into()).into_os_string();
    name.push(ending);
    name.into()
}

pub(super) fn log_path(path: &Path) -> PathBuf {
    beside(path, "-wal")
}

pub(super) fn index_path(path: &Path) -> PathBuf {
    beside(path, "-shm")
}

/// Opens the file. Nothing on the connection waits for a lock.
pub(super) fn connect(path: &Path, creates: bool) -> Result<Connection, Failure> {
    match path.metadata() {
        Ok(file) if file.permissions().readonly() => {
            return Err(Failure::Ours(StoreErrorKind::ReadOnly, "the file is read-only".into()));
        }
        Err(error) if !creates => {
            return Err(Failure::Ours(StoreErrorKind::Unreachable, error.to_string()));
        }
        _ => {}
    }
    let connection =
        Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI)?;
    connection.busy_timeout(std::time::Duration::ZERO)?;
    if is_empty(&connection)? {
        connection.execute_batch("BEGIN IMMEDIATE")?;
        // Another process may have got there first.
        if is_empty(&connection)? {
            // SQLite drops the log of a deleted file by itself, but would trust its index.
            _ = std::fs::remove_file(index_path(path));
            let marks = format!(
                "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};"
            );
            connection.execute_batch(&format!("{SCHEMA} {marks}"))?;
        }
        connection.execute_batch("COMMIT")?;
    }
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")?;
    // SQLite opens what it may not write as read-only, and says so only now.
    match connection.execute_batch("BEGIN IMMEDIATE; ROLLBACK;").map_err(Failure::from) {
        Err(failure) if !failure.is_busy() => Err(failure),
        _ => Ok(connection),
    }
}

/// Whether the file is new. If it is not, it has to be ours and of this version.
fn is_empty(connection: &Connection) -> Result<bool, Failure> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
                 FROM pragma_application_id, pragma_user_version";
    let cause = match connection.query_row(query, (), |row| <(i64, i64, i64)>::try_from(row))? {
        (0, 0, 0) => return Ok(true),
        (APPLICATION_ID, VERSION, _) => return Ok(false),
        (APPLICATION_ID, version, _) => {
            format!(
                "the file has format version {version}, from a later version; this one reads {VERSION}"
            )
        }
        _ => "the file is another program's database".into(),
    };
    Err(Failure::Ours(StoreErrorKind::Format, cause))
}

/// One limit's row.
pub(super) struct Row {
    id: i64,
    keep_until: i64,
    pub(super) key: Vec<u8>,
    pub(super) value: Vec<u8>,
}

fn row(row: &rusqlite::Row) -> rusqlite::Result<Row> {
    // What is no blob is damaged, and so is a value of one zero.
    let value = row.get(3).unwrap_or_else(|_| vec![0]);
    Ok(Row { id: row.get(0)?, keep_until: row.get(1).unwrap_or_default(), key: row.get(2)?, value })
}

pub(super) fn select(connection: &Connection, key: &[u8]) -> rusqlite::Result<Option<Row>> {
    let query = "SELECT rowid, keep_until, key, record FROM limits WHERE key = ?1";
    connection.prepare_cached(query)?.query_row([key], row).optional()
}

/// The next rows from the key `from` on.
pub(super) fn select_page(connection: &Connection, from: &[u8]) -> rusqlite::Result<Vec<Row>> {
    let query =
        "SELECT rowid, keep_until, key, record FROM limits WHERE key >= ?1 ORDER BY key LIMIT ?2";
    connection.prepare_cached(query)?.query_map((from, ROWS_PER_PAGE), row)?.collect()
}

/// Writes `value` in place of the `old` row, if there was one.
pub(super) fn write(
    connection: &Connection,
    key: &[u8],
    old: Option<&Row>,
    value: &[u8],
    keep_until: Instant,
) -> rusqlite::Result<usize> {
    let keep_until = (keep_until.0 / 1_000).next_multiple_of(MINUTE).cast_signed();
    if let Some(old) = old.filter(|old| old.keep_until == keep_until) {
        let update = "UPDATE limits SET record = ?2 WHERE rowid = ?1";
        return connection.prepare_cached(update)?.execute((old.id, value));
    }
    let upsert = "INSERT INTO limits VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE SET keep_until = ?2, record = ?3";
    connection.prepare_cached(upsert)?.execute((key, keep_until, value))
}

/// Drops a few idle rows.
pub(super) fn sweep(connection: &Connection, now: Instant) -> rusqlite::Result<usize> {
    let delete = "DELETE FROM limits WHERE rowid IN (SELECT rowid FROM limits WHERE keep_until < ?1 LIMIT ?2)";
    connection.prepare_cached(delete)?.execute(((now.0 / 1_000).cast_signed(), ROWS_PER_SWEEP))
}
