//! What earlier releases stored opens whole.
//!
//! `released/` holds their own bytes: Redis format 1 from commit 3bafd4e, and Redis format 2 and
//! SQLite format 1 from commit dca59c9. The first line of a text file is the Unix time at which it
//! was written, and each other line a name and its value. The limits are slow, so that they last.

use std::time::{Duration, SystemTime};

use penstock::algorithm::{
    Algorithm, Bucket, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog,
};
use penstock::{Keyed, Store, Throttle, sqlite};

use crate::servers::Redis;
use crate::support::secs;
use crate::{assert_about, connect};

const REDIS_1: &str = include_str!("released/redis-1.txt");
const REDIS_2: &str = include_str!("released/redis-2.txt");

fn server_with(dump: &str) -> Redis {
    let server = Redis::start();
    for (name, hex) in dump.lines().filter_map(|line| line.split_once(' ')) {
        let escaped: String =
            (0..hex.len()).step_by(2).map(|at| format!("\\x{}", &hex[at..at + 2])).collect();
        assert_eq!(server.say(&format!("SET \"penstock:{name}\" \"{escaped}\"")), "+OK");
    }
    server
}

/// Checks a wait that ends this many days after `dump` was written.
#[track_caller]
fn assert_ends(wait: Duration, dump: &str, days: u64) {
    let written = secs(dump.lines().next().unwrap().parse().unwrap());
    let age = SystemTime::UNIX_EPOCH.elapsed().unwrap() - written;
    assert_about(wait, secs(days * 86_400 + 2) - age);
}

/// Each limit is opened as it was stored, and again after this release has written to it.
fn open<A: Algorithm + Clone>(store: &impl Store, name: &str, algorithm: A) -> [Throttle<A>; 2] {
    let build = || Throttle::builder(algorithm.clone()).store(store, name).build();
    let writer = build();
    writer.pause_for(Duration::from_nanos(1));
    [build(), writer]
}

/// Each of the five algorithms took 500 ("used", a leaky bucket 200), took 1,000 and settled at
/// 1,500 ("debt"), or took 200. Those were then paused for 5,000 days, told that 12 remain for as
/// long ("count"), or given another rate ("set").
fn check_release(store: &impl Store) {
    let (bucket, leaky) =
        (Bucket::new(1_000, "1/10day").unwrap(), LeakyBucket::new("1/10day").unwrap());
    for (case, cost, bucket_days, leaky_days) in [
        ("used", 1_000, 5_000, 2_000),
        ("debt", 1_000, 15_000, 15_000),
        ("paused", 1_000, 7_000, 7_000),
        ("count", 13, 5_000, 5_000),
        ("set", 1_000, 4_000, 4_000),
    ] {
        for limit in open(store, &format!("bucket-{case}"), bucket.clone()) {
            assert_ends(limit.time_until(cost).unwrap(), REDIS_2, bucket_days);
        }
        for limit in open(store, &format!("leaky-{case}"), leaky.clone()) {
            assert_ends(limit.time_until(cost).unwrap(), REDIS_2, leaky_days);
        }
    }
    check_window(store, "fixed", FixedWindow::new("1000/9999day").unwrap());
    check_window(store, "log", SlidingLog::new("1000/9999day").unwrap());
    check_window(store, "counter", SlidingCounter::new("1000/9999day").unwrap());

    // Two calls, of 400 tokens in all. 12 requests remained after the first, and the rate was halved.
    for limit in open(store, "tuple", (SlidingLog::new("60/9999day").unwrap(), bucket.clone())) {
        assert_eq!(limit.available()[0], 11);
        assert_ends(limit.time_until([0, 1_000]).unwrap(), REDIS_2, 8_000);
    }
    let tenants = Keyed::<String, _>::builder(bucket).store(store, "tenants").build();
    assert_ends(tenants.time_until("acme", 1_000).unwrap(), REDIS_2, 1_000);
}

fn check_window<A: Algorithm<Cost = u64> + Clone>(store: &impl Store, name: &str, window: A) {
    for (case, available, capacity) in [
        ("used", 500, 1_000),
        ("debt", 0, 1_000),
        ("paused", 0, 1_000),
        ("count", 12, 1_000),
        ("set", 500, 700),
    ] {
        for limit in open(store, &format!("{name}-{case}"), window.clone()) {
            assert_eq!((limit.available(), limit.capacity()), (available, capacity), "{case}");
            if case == "paused" {
                assert_ends(limit.time_until(800).unwrap(), REDIS_2, 5_000);
            }
        }
    }
}

#[test]
fn sqlite_format_1_opens_whole() {
    let folder = tempfile::TempDir::new().unwrap();
    let path = folder.path().join("limits.db");
    std::fs::write(&path, include_bytes!("released/sqlite-1.db")).unwrap();
    check_release(&sqlite::Store::open(path).unwrap());
}

#[test]
#[ignore = "needs redis-server"]
fn redis_format_2_opens_whole() {
    let server = server_with(REDIS_2);
    check_release(&connect(&server));
}

#[test]
#[ignore = "needs redis-server"]
fn redis_format_1_opens_whole() {
    let server = server_with(REDIS_1);
    let store = connect(&server);
    for (name, tokens_to_full) in
        [("took-3", 3), ("took-10-settled-at-15", 15), ("took-3-paused-20-tokens", 23)]
    {
        for bucket in open(&store, name, Bucket::new(10, "1/1000day").unwrap()) {
            assert_ends(bucket.time_until(10).unwrap(), REDIS_1, 1_000 * tokens_to_full);
        }
    }
}
