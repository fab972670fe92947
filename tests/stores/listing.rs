//! Listing a store's limits, and looking at them.

use std::collections::BTreeSet;

use penstock::algorithm::{Bucket, SlidingLog};
use penstock::redis::Store;
use penstock::{Keyed, StoreErrorKind, StoredLimit, StoredLimits, Throttle};
use rusqlite::Connection;

use crate::servers::Redis;
use crate::{HOUR, assert_about, connect, hint, open, patient, with_file};

const ODD_NAMES: [&[u8]; 6] = [b"", b"a", b"a\0", b"*", b"\xff\xfe", b"tenants\xff:key:7"];

/// More than fit on one page.
const KEYS: u32 = 600;

/// A limit's name, its key and what is left of it.
type Entry = (Vec<u8>, Option<String>, u64);

fn entry(limit: &StoredLimit) -> Entry {
    (limit.name().into(), limit.key().map(Into::into), limit.statuses()[0].available)
}

fn sorted(limits: StoredLimits) -> Vec<Entry> {
    let mut entries: Vec<_> = limits.map(|limit| entry(&limit.unwrap())).collect();
    entries.sort();
    entries
}

fn fill(store: &impl penstock::Store) -> Vec<Entry> {
    let bucket = Bucket::new(10, "1/h").unwrap();
    let mut entries = BTreeSet::new();
    for name in ODD_NAMES {
        Throttle::builder(bucket.clone()).store(store, name).build().try_acquire(3).unwrap();
        entries.insert((name.to_vec(), None, 7));
    }
    let tenants = Keyed::<u32, _>::builder(bucket).store(store, "tenants").build();
    for key in 0..KEYS {
        let cost = u64::from(key % 10 + 1);
        tenants.try_acquire(&key, cost).unwrap();
        entries.insert((b"tenants".to_vec(), Some(key.to_string()), 10 - cost));
    }
    entries.into_iter().collect()
}

macro_rules! check_listing {
    ($open:expr) => {{
        let tool = $open;
        assert_eq!(tool.limits().count(), 0);
        let entries = fill(&$open);
        assert_eq!(sorted(tool.limits()), entries);
        for expected @ (name, key, _) in entries.iter().filter(|it| it.2 == 7) {
            assert_eq!(entry(&tool.limit(name, key.as_deref()).unwrap().unwrap()), *expected);
        }
        assert!(tool.limit("tenants", None).unwrap().is_none());
        assert!(tool.limit("a", Some("")).unwrap().is_none());

        let service = $open.bucket("a", 10, "1/h").unwrap();
        let limit = tool.limit("a", None).unwrap().unwrap();
        limit.pause_for(HOUR).unwrap();
        assert_about(hint(service.try_acquire(1)), HOUR);
        limit.reset().unwrap();
        assert_eq!(service.available(), 10);
    }};
}

#[test]
fn file_lists_each_limit_once_with_what_is_left() {
    with_file(|path| check_listing!(open(path)));
}

#[test]
#[ignore = "needs redis-server"]
fn server_lists_each_limit_once_with_what_is_left() {
    let server = Redis::start();
    check_listing!(connect(&server));
}

#[test]
#[ignore = "needs redis-server"]
fn cluster_lists_each_limit_once_and_ends_in_an_error_if_a_node_is_down() {
    let mut nodes = Redis::cluster();
    check_listing!(patient(Store::cluster([nodes[0].url()])));
    let tool = patient(Store::cluster([nodes[0].url()]));
    nodes[1].kill();
    assert_eq!(tool.limits().last().unwrap().unwrap_err().kind(), StoreErrorKind::Unreachable);
}

#[test]
#[ignore = "needs redis-server"]
fn prefix_is_no_pattern() {
    let server = Redis::start();
    let prefixes: [&[u8]; 8] = [b"*:", b"?:", b"[ab]:", b"a:", b"\\:", b"\\a:", b"{x}", b"\xff\0"];
    let stores = prefixes.map(|prefix| patient(Store::builder(server.url()).prefix(prefix)));
    for (store, name) in stores.iter().zip(prefixes) {
        store.bucket(name, 10, "1/h").unwrap().try_acquire(1).unwrap();
    }
    for (store, name) in stores.iter().zip(prefixes) {
        assert_eq!(sorted(store.limits()), [(name.to_vec(), None, 9)]);
    }
    assert_eq!(sorted(patient(Store::builder(server.url()).prefix("")).limits()).len(), 8);
}

#[test]
#[ignore = "needs redis-server"]
fn foreign_key_under_the_prefix_is_one_error_and_the_others_follow() {
    let server = Redis::start();
    let store = connect(&server);
    store.bucket("api", 10, "1/h").unwrap().try_acquire(1).unwrap();
    server.say("SET elsewhere 1\r\nSET penstock:text hello\r\nHSET penstock:hash field 1");
    let (limits, errors): (Vec<_>, Vec<_>) = store.limits().partition(Result::is_ok);
    assert_eq!((limits.len(), errors.len()), (1, 2));
    let by_name = ["text", "hash"].map(|name| store.limit(name, None).unwrap_err());
    for error in errors.into_iter().map(Result::unwrap_err).chain(by_name) {
        assert_eq!(error.kind(), StoreErrorKind::Format);
    }
    assert_eq!(store.last_error(), None);
}

#[test]
fn foreign_row_is_one_error_and_the_others_follow() {
    with_file(|path| {
        let store = open(path);
        store.bucket("api", 10, "1/h").unwrap().try_acquire(1).unwrap();
        let rows = "(x'00', 9e18, x'ffff'), (x'01', 9e18, 'text'), (x'02', 'never', x'ff'),
                    ('text', 9e18, x'ff'), (7, 9e18, x'ff')";
        let file = Connection::open(path).unwrap();
        file.execute(&format!("INSERT INTO limits VALUES {rows}"), ()).unwrap();
        let (limits, errors): (Vec<_>, Vec<_>) = store.limits().partition(Result::is_ok);
        // A key that is no blob is no limit's.
        assert_eq!((limits.len(), errors.len()), (1, 3), "{errors:?}");
    });
}

#[test]
#[ignore = "needs redis-server"]
fn limit_is_read_after_the_server_has_closed_an_idle_connection() {
    let server = Redis::start();
    let store = connect(&server);
    store.bucket("api", 10, "1/h").unwrap().try_acquire(1).unwrap();
    server.say("CLIENT KILL TYPE normal");
    assert!(store.limit("api", None).unwrap().is_some());
}

/// A service has used 100 of 1,000. Tools with other limits then look, and so does the service.
macro_rules! check_looks {
    ($open:expr, $writes:expr) => {{
        let service = $open.bucket("api", 1_000, "1/h").unwrap();
        service.try_acquire(100).unwrap();
        let tool = $open;
        let before = $writes;
        for name in ["api", "unused"] {
            let bucket = tool.bucket(name, 5, "9/s").unwrap();
            bucket.available();
            bucket.time_until(5).unwrap();
            bucket.status().unwrap();
            let log = Keyed::<u32, _>::builder(SlidingLog::default()).store(&tool, name).build();
            log.status(&1).unwrap();
            tool.limit(name, None).unwrap();
        }
        assert_eq!(sorted(tool.limits()), [(b"api".to_vec(), None, 900)]);
        drop(tool);
        assert_eq!(service.available(), 900);
        drop(service);
        assert_eq!($writes, before);
    }};
}

#[test]
#[ignore = "needs redis-server"]
fn looking_writes_nothing_to_a_server() {
    let server = Redis::start();
    check_looks!(connect(&server), server.count("rdb_changes_since_last_save:"));
}

#[test]
fn looking_writes_nothing_to_a_file() {
    with_file(|path| {
        let _holds_the_log = open(path);
        let file = Connection::open(path).unwrap();
        let version = || file.query_row("PRAGMA data_version", (), |row| row.get::<_, i64>(0));
        check_looks!(open(path), version().unwrap());
    });
}
