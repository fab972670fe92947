//! Limits in a store. Redis stands beside the usual way, which is a script call per decision and a
//! connection per thread, and beside trypema. SQLite stands beside a bare transaction on one row.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use penstock::algorithm::{Algorithm, FixedWindow, SlidingCounter, SlidingLog};
use penstock::{Keyed, Throttle, redis::Store, sqlite};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

use super::servers::Redis;
use super::{AMPLE, DRAINING, SCANT};
use crate::support::hybrid::Hybrid;
use crate::support::peers::Limit;
use crate::support::{Row, ok};

const USUAL_SCRIPT: &str = "
    local capacity, rate = tonumber(ARGV[1]), tonumber(ARGV[2])
    local time = redis.call('TIME')
    local now = time[1] + time[2] / 1000000
    local state = redis.call('HMGET', KEYS[1], 'tokens', 'time')
    local refill = (now - (tonumber(state[2]) or now)) * rate
    local tokens = math.min(capacity, (tonumber(state[1]) or capacity) + refill)
    if tokens < 1 then return 0 end
    redis.call('HSET', KEYS[1], 'tokens', tokens - 1, 'time', now)
    redis.call('EXPIRE', KEYS[1], math.ceil(capacity / rate))
    return 1";

fn throttle<A: Algorithm>(algorithm: A, server: &Redis) -> Throttle<A> {
    Throttle::builder(algorithm).store(&Store::connect(server.url()).unwrap(), "bench").build()
}

fn in_redis<A: Algorithm>(algorithm: A) -> (Throttle<A>, Redis) {
    let server = Redis::start();
    (throttle(algorithm, &server), server)
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

fn beside_usual(row: Row, limit: Limit, names: u64) -> Row {
    row.with_workers(
        "script per call",
        || (redis::Script::new(USUAL_SCRIPT), Redis::start()),
        |(_, server)| redis::Client::open(server.url()).unwrap().get_connection().unwrap(),
        move |(script, _), connection, n| {
            script
                .key(n % names)
                .arg(limit.capacity)
                .arg(limit.per_second)
                .invoke(connection)
                .unwrap()
        },
    )
}

/// It is not exact, so it does not do the same job.
fn beside_trypema(row: Row) -> Row {
    let start = || {
        let server = Redis::start();
        (Hybrid::connect(&server.url(), AMPLE.per_second), server)
    };
    row.with("trypema, hybrid", start, |(hybrid, _), _| hybrid.check()).baseline()
}

fn threads<A: Algorithm<Cost = u64> + Clone>(name: &str, threads: usize, algorithm: A) -> Row {
    let start = move || in_redis(algorithm.clone());
    Row::new("stores", format!("Redis, {name}"), threads)
        .with("penstock", start, |(it, _), _| ok(it.try_acquire(1)))
}

fn tasks(name: &str, tasks: usize, limit: Limit) -> Row {
    let row = Row::new("stores", format!("Redis, {name}, acquire_async"), tasks).with_workers(
        "penstock",
        move || in_redis(limit.bucket()),
        |_| runtime(),
        |(bucket, _), runtime, _| ok(runtime.block_on(bucket.acquire_async(1, None))),
    );
    beside_usual(row, limit, 1)
}

/// Each thread has a store and a connection of its own, as a process has.
fn many_stores() -> Row {
    const STORES: usize = 16;
    let start = || {
        let server = Redis::start();
        ([(); STORES].map(|()| throttle(AMPLE.bucket(), &server)), AtomicUsize::new(0), server)
    };
    let row = Row::new("stores", "Redis, a busy name, a store each", STORES).with_workers(
        "penstock",
        start,
        |(_, threads, _)| threads.fetch_add(1, Relaxed) % STORES,
        |(buckets, ..), own, _| ok(buckets[*own].try_acquire(1)),
    );
    beside_usual(row, AMPLE, 1)
}

fn many_names() -> Row {
    let start = || {
        let server = Redis::start();
        let store = Store::connect(server.url()).unwrap();
        (Keyed::<u64, _>::builder(DRAINING.bucket()).store(&store, "bench").build(), server)
    };
    let row = Row::new("stores", "Redis, no stock, 5,000 names", 64);
    let row = row.with("penstock", start, |(keyed, _), n| ok(keyed.try_acquire(&(n % 5_000), 1)));
    beside_usual(row, DRAINING, 5_000)
}

fn status() -> Row {
    let row = Row::new("stores", "Redis, status", 1);
    let row = row.with("penstock", || in_redis(DRAINING.bucket()), |(it, _), _| ok(it.status()));
    beside_usual(row, DRAINING, 1).baseline()
}

fn in_sqlite(name: &str, limit: Limit) -> Row {
    let start = move || {
        let folder = TempDir::new().unwrap();
        let store = sqlite::Store::open(folder.path().join("limits.db")).unwrap();
        (Throttle::builder(limit.bucket()).store(&store, "bench").build(), folder)
    };
    let bare_file = || {
        let folder = TempDir::new().unwrap();
        let file = rusqlite::Connection::open(folder.path().join("bare.db")).unwrap();
        file.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL").unwrap();
        file.execute_batch("CREATE TABLE t (n); INSERT INTO t VALUES (0)").unwrap();
        (Mutex::new(file), folder)
    };
    let transaction = |(file, _): &(Mutex<rusqlite::Connection>, TempDir), _| {
        let file = file.lock();
        let steps = ["BEGIN IMMEDIATE", "UPDATE t SET n = n + 1 WHERE rowid = 1", "COMMIT"];
        steps.iter().all(|sql| file.prepare_cached(sql).unwrap().execute(()).is_ok())
    };
    Row::new("stores", format!("SQLite, {name}"), 1)
        .with("penstock", start, |(it, _), _| ok(it.try_acquire(1)))
        .with("bare transaction", bare_file, transaction)
}

pub fn rows() -> Vec<Row> {
    let usual = |row, limit| beside_usual(row, limit, 1);
    let busy = |count| beside_trypema(usual(threads("a busy name", count, AMPLE.bucket()), AMPLE));
    vec![
        busy(1),
        busy(8),
        busy(64),
        tasks("a busy name", 1, AMPLE),
        tasks("a busy name", 64, AMPLE),
        many_stores(),
        usual(threads("a busy FixedWindow", 1, FixedWindow::new("1G/s").unwrap()), AMPLE),
        usual(threads("a busy SlidingCounter", 1, SlidingCounter::new("1G/s").unwrap()), AMPLE),
        usual(threads("a busy SlidingLog", 1, SlidingLog::new("1G/s").unwrap()), AMPLE),
        usual(threads("no stock", 1, DRAINING.bucket()), DRAINING),
        usual(threads("no stock", 64, DRAINING.bucket()), DRAINING),
        usual(threads("no stock, SlidingLog", 1, SlidingLog::new("1M/day").unwrap()), DRAINING),
        tasks("no stock", 1, DRAINING),
        tasks("no stock", 64, DRAINING),
        many_names(),
        usual(threads("refused", 1, SCANT.bucket()), SCANT),
        status(),
        in_sqlite("a busy name", AMPLE),
        in_sqlite("no stock", DRAINING),
    ]
}
