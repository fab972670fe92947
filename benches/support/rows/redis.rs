//! The shared bucket, beside the usual way: a script call per decision, a connection per thread.

use penstock::TokenBucket as Bucket;
use penstock::redis::Store;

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

fn shared(limit: Limit) -> (Bucket, Redis) {
    let server = Redis::start();
    (
        Store::connect(server.url())
            .unwrap()
            .bucket("bench", limit.capacity, limit.per_second)
            .unwrap(),
        server,
    )
}

fn beside_usual(row: Row, limit: Limit) -> Row {
    row.with_workers(
        "script per call",
        || (redis::Script::new(USUAL_SCRIPT), Redis::start()),
        |(_, server)| redis::Client::open(server.url()).unwrap().get_connection().unwrap(),
        move |(script, _), connection, _| {
            script
                .key("bench")
                .arg(limit.capacity)
                .arg(limit.per_second)
                .invoke(connection)
                .unwrap()
        },
    )
}

pub fn rows() -> Vec<Row> {
    let jobs = [
        ("granted", 1, DRAINING),
        ("granted", 8, DRAINING),
        ("granted", 64, DRAINING),
        ("refused", 1, SCANT),
        ("refused", 8, SCANT),
    ];
    let blocking = jobs.map(|(name, threads, limit)| {
        let row = Row::new("redis", format!("Redis, {name}"), threads);
        beside_usual(
            row.with("penstock", move || shared(limit), |(bucket, _), _| ok(bucket.try_acquire(1))),
            limit,
        )
    });
    let rows = blocking.into_iter();
    #[cfg(feature = "tokio")]
    let rows = rows.chain([1, 64].map(|threads| {
        let row = Row::new("redis", "Redis, acquire_async", threads).with_workers(
            "penstock",
            || shared(DRAINING),
            |_| tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap(),
            |(bucket, _), runtime, _| ok(runtime.block_on(bucket.acquire_async(1, None))),
        );
        beside_usual(row, DRAINING)
    }));
    rows.collect()
}
