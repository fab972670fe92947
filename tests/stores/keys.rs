//! What strangers' keys can cost.

use std::thread;

use penstock::algorithm::Bucket;
use penstock::{AcquireError, Keyed, Store};

use crate::servers::Redis;
use crate::support::secs;
use crate::{connect, open, with_file};

fn tenants(store: &impl Store, max_keys: usize) -> Keyed<String, Bucket> {
    let builder = Keyed::builder(Bucket::new(10, "1/h").unwrap()).max_keys(max_keys);
    builder.store(store, "tenants").fallback(Bucket::new(2, "1/h").unwrap()).build()
}

fn check_huge_keys(store: &impl Store) {
    let tenants = tenants(store, 2);
    for len in [1_025, 1_026, 1_027, 1 << 20] {
        let key = "k".repeat(len);
        assert_eq!(tenants.try_acquire(&key, 1), Err(AcquireError::KeyTooLong));
        assert_eq!(tenants.acquire(&key, 1, None), Err(AcquireError::KeyTooLong));
        tenants.pause_for(&key, secs(60));
        assert_eq!(tenants.available(&key), 0);
    }
    assert_eq!(tenants.len(), 0);
    tenants.try_acquire(&"k".repeat(1_024), 1).unwrap();
}

#[test]
#[ignore = "needs redis-server"]
fn key_over_1024_bytes_is_refused_and_kept_neither_here_nor_in_a_server() {
    let server = Redis::start();
    check_huge_keys(&connect(&server));
    assert_eq!(server.say("DBSIZE"), ":1");
}

#[test]
fn key_over_1024_bytes_is_refused_and_kept_neither_here_nor_in_a_file() {
    with_file(|path| {
        check_huge_keys(&open(path));
        assert_eq!(open(path).limits().count(), 1);
    });
}

#[test]
#[ignore = "needs redis-server"]
fn keys_beyond_max_keys_are_refused_and_not_stored() {
    let server = Redis::start();
    let tenants = tenants(&connect(&server), 100);
    let outcomes = (0..300).map(|key: u32| tenants.try_acquire(&key.to_string(), 1));
    assert_eq!(outcomes.filter(|it| *it == Err(AcquireError::TooManyKeys)).count(), 200);
    assert_eq!(server.say("DBSIZE"), ":100");
}

/// The counter sees only this thread, and the store's thread puts keys to rest. So this counts what
/// a drop frees.
#[test]
#[ignore = "needs redis-server"]
fn idle_stored_key_takes_300_bytes() {
    const KEYS: u64 = 3_000;
    let server = Redis::start();
    let store = connect(&server);
    let builder = Keyed::<u64, _>::builder(Bucket::new(10, "1/h").unwrap());
    let tenants = builder.store(&store, "tenants").build();
    let take = |first| (first..KEYS).step_by(50).all(|key| tenants.try_acquire(&key, 1).is_ok());
    thread::scope(|scope| (0..50).for_each(|first| _ = scope.spawn(move || assert!(take(first)))));
    thread::sleep(secs(1));
    let freed = allocation_counter::measure(|| drop(tenants)).bytes_current.unsigned_abs();
    assert!(freed / KEYS <= 300, "{} bytes for each key", freed / KEYS);
}
