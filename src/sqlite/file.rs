//! Transactions on the file. Each runs the store's step for all calls that are waiting.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{self, Duration, SystemTime};

use rusqlite::Connection;

use super::holder::Holder;
use super::schema::{self, Row};
use crate::store::dispatcher::{Backend, Call};
use crate::store::listing::{Page, Pages};
use crate::store::protocol::journal::{self, Answer};
use crate::store::protocol::{Record, Unusable};
use crate::sync::Mutex;
use crate::time::Instant;
use crate::{StoreError, StoreErrorKind};

/// Each new row, and each so many writes, drop a few idle rows.
const WRITES_PER_SWEEP: u32 = 64;

/// The sleeps while the file is locked double from the one to the other. With shorter ones, a crowd's
/// tries take the processor from whoever has the lock. With longer ones, whoever has waited longest
/// is least likely to be next, and the turns of other limits lapse meanwhile.
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
const LONGEST_SLEEP: Duration = Duration::from_millis(25);

pub(super) struct File {
    holder: Holder,
    timeout: Duration,
    writes: AtomicU32,
    /// The calls that have found the file locked, with when each came.
    waiting: Mutex<Vec<(time::Instant, Call)>>,
    is_waiting: AtomicBool,
}

fn clock() -> Instant {
    Instant::at(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

fn sleep_after(waited: Duration) {
    std::thread::sleep(waited.clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
}

impl File {
    pub(super) fn open(path: &Path, creates: bool, timeout: Duration) -> Result<Self, StoreError> {
        // SQLite would take an empty path or `:memory:` for a database that no other process sees.
        let invalid = |error| StoreError::new(StoreErrorKind::Setup, path.display(), error);
        let file = Self {
            holder: Holder::new(std::path::absolute(path).map_err(invalid)?, creates),
            timeout,
            writes: AtomicU32::new(0),
            waiting: Mutex::default(),
            is_waiting: AtomicBool::new(false),
        };
        file.when_free(|_| Ok(()))?;
        Ok(file)
    }

    fn when_free<T>(
        &self,
        action: impl Fn(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let start = time::Instant::now();
        loop {
            match self.holder.with(&action) {
                Err(failure) if failure.is_busy() && start.elapsed() < self.timeout => {
                    sleep_after(start.elapsed())
                }
                result => {
                    return result.map_err(|failure| failure.at(self.holder.path(), self.timeout));
                }
            }
        }
    }

    fn transact<'a>(
        &self,
        connection: &Connection,
        calls: impl Iterator<Item = &'a Call> + Clone,
    ) -> rusqlite::Result<Vec<Result<Answer, Unusable>>> {
        let writes = calls.clone().any(|call| call.errand.write.is_some());
        connection.prepare_cached(if writes { "BEGIN IMMEDIATE" } else { "BEGIN" })?.execute(())?;
        // The clock is read under the lock, so that the records see times in order.
        let now = clock();
        let run = || {
            let answers =
                calls.map(|call| self.step(connection, call, now)).collect::<Result<_, _>>()?;
            connection.prepare_cached("COMMIT")?.execute(())?;
            Ok(answers)
        };
        // Some failures end the transaction themselves, and then there is nothing to roll back.
        run().inspect_err(|_| _ = connection.execute_batch("ROLLBACK"))
    }

    fn step(
        &self,
        connection: &Connection,
        call: &Call,
        clock: Instant,
    ) -> rusqlite::Result<Result<Answer, Unusable>> {
        let row = schema::select(connection, &call.key)?;
        let step = |mut record: Record| Ok((record.step(&call.errand.request, clock)?, record));
        let (reply, mut record) = match live_record(row.as_ref(), clock).and_then(step) {
            Ok(stepped) => stepped,
            Err(unusable) => return Ok(Err(unusable)),
        };
        if reply.has_changed && call.errand.write.is_some() {
            // No answer is lost here, so no request comes twice.
            record.receipts.clear();
            let value = journal::value_of(&record);
            schema::write(connection, &call.key, row.as_ref(), &value, record.keep_until())?;
            let writes = self.writes.fetch_add(1, Ordering::Relaxed);
            if row.is_none() || writes.is_multiple_of(WRITES_PER_SWEEP) {
                schema::sweep(connection, clock)?;
            }
        }
        Ok(Ok(Answer { clock, reply, record, fold: Default::default(), must_fold: false }))
    }
}

/// A row that has expired is as good as gone, though no sweep may have come by yet.
fn live_record(row: Option<&Row>, now: Instant) -> Result<Record, Unusable> {
    let record = journal::replay(row.map_or(&[], |row| &row.value))?.record;
    Ok(if record.keep_until() + journal::LINGER < now { Record::default() } else { record })
}

fn page(rows: impl IntoIterator<Item = Row>) -> Page {
    let now = clock();
    let is_live = |row: &Row| !live_record(Some(row), now).is_ok_and(|it| it.askers.is_empty());
    rows.into_iter().filter(is_live).map(|row| (row.key, now, row.value)).collect()
}

impl Backend for File {
    fn exchange(&self, calls: Vec<Call>) {
        let now = time::Instant::now();
        // New calls may come on a caller's thread, which has its own deadline to keep.
        let may_sleep = calls.is_empty();
        let mut waiting = self.waiting.lock();
        waiting.extend(calls.into_iter().map(|call| (now, call)));
        let Some(&(first_came, _)) = waiting.first() else { return };
        match self
            .holder
            .with(|connection| self.transact(connection, waiting.iter().map(|it| &it.1)))
        {
            Ok(answers) => {
                for ((_, call), answer) in waiting.drain(..).zip(answers) {
                    let rule = Some(&call.errand.request.rule);
                    let answer = answer.map_err(|why| {
                        StoreError::unusable(why, self.holder.path().display(), rule)
                    });
                    call.finish(answer);
                }
            }
            Err(failure) => {
                let failed =
                    waiting.partition_point(|it| !failure.is_busy() || now - it.0 >= self.timeout);
                waiting.drain(..failed).for_each(|(_, call)| {
                    call.finish(Err(failure.at(self.holder.path(), self.timeout)))
                });
            }
        }
        self.is_waiting.store(!waiting.is_empty(), Ordering::Relaxed);
        if may_sleep && !waiting.is_empty() {
            sleep_after(now - first_came);
        }
    }

    fn has_calls_under_way(&self) -> bool {
        // Relaxed: the dispatcher's lock orders this after the exchange.
        self.is_waiting.load(Ordering::Relaxed)
    }

    fn read(&self, key: &[u8]) -> Result<Page, StoreError> {
        Ok(page(self.when_free(|connection| schema::select(connection, key))?))
    }

    fn scan(self: Arc<Self>, _: &[u8]) -> Pages {
        let mut from = Vec::new();
        Box::new(move || {
            let rows = self.when_free(|connection| schema::select_page(connection, &from))?;
            let Some(last) = rows.last() else { return Ok(None) };
            from = [&last.key[..], &[0]].concat();
            Ok(Some(page(rows)))
        })
    }

    /// The last connection to close empties SQLite's log.
    fn close(&self) {
        self.holder.close();
    }

    fn place(&self) -> String {
        self.holder.path().display().to_string()
    }
}
