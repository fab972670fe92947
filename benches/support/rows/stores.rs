//! Limits in a store. Redis stands beside the usual way, which is a script call per decision and a
//! connection per thread, and SQLite beside a bare transaction on one row.

use penstock::algorithm::{Algorithm, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog};
use penstock::{Keyed, Throttle, redis::Store, sqlite};
use tempfile::TempDir;

use super::servers::Redis;
use super::{DRAINING, SCANT};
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

fn in_redis<A: Algorithm>(algorithm: A) -> (Throttle<A>, Redis) {
    let server = Redis::start();
    (
        Throttle::builder(algorithm).store(&Store::connect(server.url()).unwrap(), "bench").build(),
        server,
    )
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

fn bare_file() -> (parking_lot::Mutex<rusqlite::Connection>, TempDir) {
    let folder = TempDir::new().unwrap();
    let file = rusqlite::Connection::open(folder.path().join("bare.db")).unwrap();
    let setup = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE t (n); INSERT INTO t VALUES (0)";
    file.execute_batch(setup).unwrap();
    (file.into(), folder)
}

/// One algorithm in each store.
fn in_each<A: Algorithm<Cost = u64> + Clone>(name: &str, algorithm: A) -> [Row; 2] {
    let copy = algorithm.clone();
    let in_sqlite = move || {
        let folder = TempDir::new().unwrap();
        let store = sqlite::Store::open(folder.path().join("limits.db")).unwrap();
        (Throttle::builder(copy.clone()).store(&store, "bench").build(), folder)
    };
    let transaction = |(file, _): &(parking_lot::Mutex<rusqlite::Connection>, TempDir), _| {
        let (file, steps) =
            (file.lock(), ["BEGIN IMMEDIATE", "UPDATE t SET n = n + 1 WHERE rowid = 1", "COMMIT"]);
        steps.iter().all(|sql| file.prepare_cached(sql).unwrap().execute(()).is_ok())
    };
    let redis = Row::new("stores", format!("Redis, {name}"), 1);
    let sqlite = Row::new("stores", format!("SQLite, {name}"), 1);
    [
        beside_usual(
            redis.with(
                "penstock",
                move || in_redis(algorithm.clone()),
                |(it, _), _| ok(it.try_acquire(1)),
            ),
            DRAINING,
            1,
        ),
        sqlite
            .with("penstock", in_sqlite, |(it, _), _| ok(it.try_acquire(1)))
            .with("bare transaction", bare_file, transaction)
            .baseline(),
    ]
}

pub fn rows() -> Vec<Row> {
    let algorithms = [
        in_each("Bucket", DRAINING.bucket()),
        in_each("LeakyBucket", LeakyBucket::new("1G/s").unwrap()),
        in_each("FixedWindow", FixedWindow::new("1G/h").unwrap()),
        in_each("SlidingCounter", SlidingCounter::new("1G/h").unwrap()),
        in_each("SlidingLog of 10", SlidingLog::new("10/50us").unwrap()),
        in_each("SlidingLog of 100,000", SlidingLog::new("100k/300ms").unwrap()),
    ];
    let mut rows: Vec<_> = algorithms.into_iter().flatten().collect();
    rows.extend([("Bucket", 8, DRAINING), ("Bucket", 64, DRAINING), ("refused", 1, SCANT)].map(
        |(name, threads, limit)| {
            let row = Row::new("stores", format!("Redis, {name}"), threads);
            beside_usual(
                row.with(
                    "penstock",
                    move || in_redis(limit.bucket()),
                    |(it, _), _| ok(it.try_acquire(1)),
                ),
                limit,
                1,
            )
        },
    ));
    let keyed = || {
        let server = Redis::start();
        (
            Keyed::<u64, _>::builder(DRAINING.bucket())
                .store(&Store::connect(server.url()).unwrap(), "bench")
                .build(),
            server,
        )
    };
    let row = Row::new("stores", "Redis, 5,000 names", 64);
    rows.push(beside_usual(
        row.with("penstock", keyed, |(keyed, _), n| ok(keyed.try_acquire(&(n % 5_000), 1))),
        DRAINING,
        5_000,
    ));
    rows.extend([1, 64].map(|threads| {
        let row = Row::new("stores", "Redis, acquire_async", threads).with_workers(
            "penstock",
            || in_redis(DRAINING.bucket()),
            |_| tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap(),
            |(bucket, _), runtime, _| ok(runtime.block_on(bucket.acquire_async(1, None))),
        );
        beside_usual(row, DRAINING, 1)
    }));
    rows
}
