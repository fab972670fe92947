//! What Redis holds: old formats, unknown ones, names and lifetimes.

use penstock::algorithm::SlidingLog;
use penstock::{StoreErrorKind, Throttle};

use crate::servers::{Redis, eventually};
use crate::support::secs;
use crate::{HOUR, assert_about, connect, kind};

/// Each line is a name and the value that commit 3bafd4e stored for it, after the calls below. The
/// first line is the Unix time at which it did.
const VERSION_1: &str = include_str!("version-1.txt");

#[test]
#[ignore = "needs redis-server"]
fn version_1_opens_whole() {
    let (server, mut lines) = (Redis::start(), VERSION_1.lines());
    let written = secs(lines.next().unwrap().parse().unwrap());
    for (name, hex) in lines.map(|line| line.split_once(' ').unwrap()) {
        let escaped: String =
            (0..hex.len()).step_by(2).map(|at| format!("\\x{}", &hex[at..at + 2])).collect();
        assert_eq!(server.say(&format!("SET penstock:{name} \"{escaped}\"")), "+OK");
    }
    // Each holds 10, and gains one every 1,000 days.
    let (store, token) = (connect(&server), 24_000 * HOUR);
    let age = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap() - written;
    for (name, tokens_to_full) in
        [("took-3", 3), ("took-10-settled-at-15", 15), ("took-3-paused-20-tokens", 23)]
    {
        let bucket = store.bucket(name, 10, "1/1000day").unwrap();
        assert_about(bucket.time_until(10).unwrap(), token * tokens_to_full - age + secs(2));
        assert!(server.say(&format!("GETRANGE penstock:{name} 0 0")).ends_with('\x02'));
        assert_about(
            connect(&server).bucket(name, 10, "1/1000day").unwrap().time_until(10).unwrap(),
            token * tokens_to_full - age + secs(2),
        );
    }
}

#[test]
#[ignore = "needs redis-server"]
fn unknown_format_or_algorithm_is_an_error_and_is_left_untouched() {
    let server = Redis::start();
    let store = connect(&server);
    let bucket = store.bucket("api", 5, "1/h").unwrap();
    for value in [&format!("\x03{}", "0".repeat(300)), "\x01 too short", "\x02 too short", "hello"]
    {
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
