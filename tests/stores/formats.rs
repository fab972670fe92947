//! What Redis holds: unknown formats, names and lifetimes.

use penstock::algorithm::SlidingLog;
use penstock::{StoreErrorKind, Throttle};

use crate::servers::{Redis, eventually};
use crate::{HOUR, connect, kind};

#[test]
#[ignore = "needs redis-server"]
fn unknown_format_or_algorithm_is_an_error_and_is_left_untouched() {
    let server = Redis::start();
    let store = connect(&server);
    let bucket = store.bucket("api", 5, "1/h").unwrap();
    let later = format!("\x04{}", "0".repeat(300));
    for value in [&later, "\x01 too short", "\x02 too short", "\x03 too short", "hello"] {
        server.say(&format!("SET penstock:api '{value}'"));
        bucket.pause_for(HOUR);
        assert_eq!(kind(bucket.try_acquire(1)), StoreErrorKind::Format);
        assert!(server.say("GET penstock:api").ends_with(&format!("\n{value}")));
    }
    server.say("DEL penstock:api");
    bucket.try_acquire(1).unwrap();
    let log = Throttle::builder(SlidingLog::default()).store(&store, "api").build();
    assert_eq!(kind(log.try_acquire(1)), StoreErrorKind::OtherAlgorithm);
}

#[test]
#[ignore = "needs redis-server"]
fn any_bytes_are_a_name_and_idle_keys_expire() {
    let server = Redis::start();
    let store = connect(&server);
    let names: [&[u8]; 7] =
        [b"", b"a", b"a b\r\n", b"\xff\0", b"{a}", b"a\xff:key:b", b"') redis.call('FLUSHALL') --"];
    for is_granted in [true, false] {
        assert!(
            names
                .iter()
                .all(|name| store.bucket(name, 1, "1/h").unwrap().try_acquire(1).is_ok()
                    == is_granted)
        );
    }
    store.bucket("quick", 5, "1000/s").unwrap().try_acquire(5).unwrap();
    store.bucket("only looked at", 5, "1/h").unwrap().time_until(5).unwrap();
    eventually("only the slow keys are left", || server.say("DBSIZE") == ":7");
}
