//! What callers get while a store is away, and once it is back.

use std::thread;
use std::time::Instant;

use penstock::StoreErrorKind::Unreachable;
use penstock::algorithm::Bucket;
use penstock::{AcquireError, IntoRate, Keyed, Store, Throttle, TokenBucket, redis};
use rusqlite::Connection;

use crate::servers::{Redis, eventually};
use crate::support::{ms, secs};
use crate::{HOUR, assert_about, connect, hint, kind, open, patient, with_file};

/// 20 at one an hour in the store, and 2 at one a day without it.
fn with_fallback(store: &impl Store) -> TokenBucket {
    let builder = Throttle::builder(Bucket::new(20, "1/h").unwrap()).store(store, "api");
    builder.fallback(Bucket::new(2, "1/day").unwrap()).build()
}

#[test]
#[ignore = "needs redis-server"]
fn cost_above_the_fallbacks_capacity_is_granted_once_the_store_is_back() {
    let mut server = Redis::start();
    let bucket = with_fallback(&connect(&server));
    server.kill();
    assert_eq!(kind(bucket.try_acquire(10)), Unreachable);
    assert_eq!(kind(bucket.try_acquire(10)), Unreachable);
    server.restart();
    eventually("the store grants it", || bucket.try_acquire(10).is_ok());
    assert_eq!(bucket.available(), 10);
}

#[test]
#[ignore = "needs redis-server"]
fn store_decides_for_keys_that_were_idle_since_it_came_back() {
    let mut server = Redis::start();
    let store = connect(&server);
    let builder = || Keyed::<u32, _>::builder(Bucket::new(20, "1/h").unwrap());
    let fallback = Bucket::new(2, "1/day").unwrap();
    let tenants = builder().store(&store, "tenants").fallback(fallback).build();
    server.kill();
    assert!((0..50).all(|key| tenants.try_acquire(&key, 1).is_ok()));
    server.restart();
    let elsewhere = builder().store(&connect(&server), "tenants").build();
    assert!((0..50).all(|key| elsewhere.try_acquire(&key, 20).is_ok()));
    eventually("it finds the store with no caller's help", || store.last_error().is_none());
    (0..50).for_each(|key| assert_about(hint(tenants.try_acquire(&key, 1)), HOUR));
}

#[test]
#[ignore = "needs redis-server"]
fn outage_ends_though_the_limiter_that_met_it_is_gone() {
    let mut server = Redis::start();
    let store = connect(&server);
    server.kill();
    assert_eq!(kind(store.bucket("passing", 1, "1/h").unwrap().try_acquire(1)), Unreachable);
    let bucket = with_fallback(&store);
    server.restart();
    eventually("the store grants it", || bucket.try_acquire(10).is_ok());
}

#[test]
#[ignore = "needs redis-server"]
fn fallback_grants_nothing_before_the_turn_that_the_store_last_gave() {
    let mut server = Redis::start();
    let bucket = with_fallback(&connect(&server));
    bucket.try_acquire(20).unwrap();
    server.kill();
    eventually("the fallback is on", || bucket.status().is_ok_and(|status| status.is_fallback));
    assert!(hint(bucket.try_acquire(1)) > HOUR - secs(60));
}

#[test]
#[ignore = "needs redis-server"]
fn reports_follow_an_outage_from_its_start_to_its_end() {
    let mut server = Redis::start();
    let store = connect(&server);
    let bucket = with_fallback(&store);
    let reports = || {
        let is_fallback = bucket.status().unwrap().is_fallback;
        let failure = store.last_error().map(|error| error.kind());
        (is_fallback, failure, bucket.rate(), bucket.capacity(), bucket.available())
    };
    let while_up = (false, None, "1/h".into_rate().unwrap(), 20, 20);
    assert_eq!(reports(), while_up);
    server.kill();
    assert_eq!(reports(), (true, Some(Unreachable), "1/day".into_rate().unwrap(), 2, 2));
    server.restart();
    eventually("the error is gone", || store.last_error().is_none());
    assert_eq!(reports(), while_up);
}

#[test]
#[ignore = "needs redis-server"]
fn fallback_stays_on_while_the_server_can_be_read_but_not_written() {
    let server = Redis::start();
    let store = connect(&server);
    let bucket = with_fallback(&store);
    server.say("CONFIG SET maxmemory 1");
    bucket.try_acquire(1).unwrap();
    for _ in 0..20 {
        thread::sleep(ms(30));
        assert!(store.last_error().is_some_and(|error| error.to_string().contains("OOM")));
    }
    server.say("CONFIG SET maxmemory 0");
    eventually("the store grants it", || bucket.try_acquire(10).is_ok());
}

#[test]
#[ignore = "needs redis-server"]
fn store_still_decides_for_the_keys_of_a_clusters_other_nodes() {
    let mut nodes = Redis::cluster();
    let cluster = || patient(redis::Store::cluster([nodes[0].url()]));
    let builder = || Keyed::<u32, _>::builder(Bucket::new(20, "1/h").unwrap());
    let elsewhere = builder().store(&cluster(), "tenants").build();
    let fallback = Bucket::new(2, "1/day").unwrap();
    let tenants = builder().store(&cluster(), "tenants").fallback(fallback).build();
    assert!((0..30).all(|key| elsewhere.try_acquire(&key, 20).is_ok()));
    let keys_of_node: usize = nodes[1].say("DBSIZE")[1..].parse().unwrap();
    nodes[1].kill();
    assert_eq!((0..30).filter(|key| tenants.try_acquire(key, 1).is_ok()).count(), keys_of_node);
}

#[cfg(unix)]
#[test]
#[ignore = "needs redis-server"]
fn changes_in_a_loop_merge_while_the_server_is_frozen() {
    let server = Redis::start();
    let store = connect(&server);
    let bucket = store.bucket("api", 100_000, "1/h").unwrap();
    bucket.try_acquire(1).unwrap();
    let before = server.count("total_net_input_bytes:");
    server.freeze(true);
    for remaining in (50_000..70_000).rev() {
        bucket.lower_to(remaining);
        bucket.pause_for(ms(1));
    }
    server.freeze(false);
    store.flush().unwrap();
    let sent = server.count("total_net_input_bytes:") - before;
    assert!(sent < 10_000, "40,000 changes took {sent} bytes");
    eventually("the pause is over", || bucket.available() == 50_000);
}

/// The store's own timeout is 30 s, and a waiter that is stranded would stay as long.
fn check_waiters_keep_their_timeouts(bucket: &TokenBucket) {
    let start = Instant::now();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(bucket.acquire(1, ms(500)), Err(AcquireError::TimedOut)));
        }
    });
    assert!((ms(500)..secs(20)).contains(&start.elapsed()));
}

#[test]
fn waiter_keeps_its_timeout_while_the_file_is_locked() {
    with_file(|path| {
        let bucket = with_fallback(&open(path));
        let other = Connection::open(path).unwrap();
        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        check_waiters_keep_their_timeouts(&bucket);
        drop(other);
        eventually("they have taken nothing", || bucket.available() == 20);
    });
}

#[cfg(unix)]
#[test]
#[ignore = "needs redis-server"]
fn waiter_keeps_its_timeout_while_the_server_is_frozen() {
    let server = Redis::start();
    let store = connect(&server);
    let bucket = with_fallback(&store);
    server.freeze(true);
    check_waiters_keep_their_timeouts(&bucket);
    server.freeze(false);
    eventually("they have taken nothing", || bucket.available() == 20);
}
