//! What each call does.

use std::thread;
use std::time::Instant;

use penstock::AcquireError;
use penstock::redis::Error;

use crate::servers::{Redis, eventually};
use crate::support::{ms, secs};
use crate::{HOUR, assert_about, connect, failure, hint};

#[test]
#[ignore = "needs redis-server"]
fn refusal_takes_nothing_and_says_how_long_to_wait() {
    let server = Redis::start();
    let bucket = connect(&server).bucket("api", 5, "1/h").unwrap();
    assert_eq!(bucket.try_acquire(3).unwrap().cost(), 3);
    assert_about(hint(bucket.try_acquire(3)), HOUR);
    assert_about(hint(bucket.acquire(4, HOUR)), 2 * HOUR);
    assert_about(bucket.time_until(5).unwrap(), 3 * HOUR);
    assert!(bucket.try_acquire(2).is_ok() && bucket.try_acquire(0).is_ok());
    let too_large = bucket.acquire(u64::MAX, None);
    assert!(matches!(too_large, Err(Error::Refused(AcquireError::ExceedsCapacity { .. }))));
}

#[test]
#[ignore = "needs redis-server"]
fn waiter_is_never_early_and_asks_once() {
    let server = Redis::start();
    let bucket = connect(&server).bucket("api", 1, "50/s").unwrap();
    let start = Instant::now();
    (0..6).for_each(|_| assert!(bucket.acquire(1, None).is_ok()));
    assert!(start.elapsed() >= ms(100));
    assert_eq!(server.round_trips(), 6);
}

#[test]
#[ignore = "needs redis-server"]
fn calls_that_travel_together_are_each_judged_on_their_own() {
    let server = Redis::start();
    let store = connect(&server);
    let take = |cost| {
        let bucket = store.bucket("api", 2_000, "1/day").unwrap();
        (0..200).filter_map(|_| bucket.try_acquire(cost).ok()).map(|permit| permit.cost()).sum()
    };
    let taken: u64 = thread::scope(|scope| {
        let threads: Vec<_> = (0..32).map(|n| scope.spawn(move || take(1 + n % 2))).collect();
        threads.into_iter().map(|thread| -> u64 { thread.join().unwrap() }).sum()
    });
    assert_eq!(taken, 2_000);
}

#[test]
#[ignore = "needs redis-server"]
fn settling_refunds_or_charges_every_instance() {
    let server = Redis::start();
    let [here, there] = [(); 2].map(|()| connect(&server).bucket("api", 10, "1/h").unwrap());
    let permit = here.try_acquire(10).unwrap();
    assert!(here.try_acquire(6).is_err());
    here.settle(permit, 4).unwrap();
    let permit = here.try_acquire(6).unwrap();
    here.settle(permit, 9).unwrap();
    assert_about(hint(there.try_acquire(1)), 4 * HOUR);
}

#[test]
#[ignore = "needs redis-server"]
fn pause_holds_every_instance_and_is_never_shortened() {
    let server = Redis::start();
    let [here, there] = [(); 2].map(|()| connect(&server).bucket("api", 10, "1000/s").unwrap());
    here.pause_for(HOUR).unwrap();
    here.pause_for(secs(1)).unwrap();
    assert_about(hint(there.try_acquire(1)), HOUR);
    here.pause_for(std::time::Duration::MAX).unwrap();
    assert!(there.time_until(1).unwrap() > 500_000 * HOUR);
}

#[test]
#[ignore = "needs redis-server"]
fn key_lives_until_the_bucket_is_full_and_not_paused() {
    let server = Redis::start();
    let store = connect(&server);
    let life = || ms(server.say("PTTL penstock:slow")[1..].parse().unwrap()) - ms(2);
    let slow = store.bucket("slow", 5, "1/h").unwrap();
    slow.try_acquire(5).unwrap();
    assert_about(life(), 5 * HOUR);
    slow.pause_for(HOUR).unwrap();
    assert_about(life(), 6 * HOUR);
    store.bucket("slow", 5, "1/min").unwrap().time_until(1).unwrap();
    assert_about(life(), 6 * HOUR);

    store.bucket("quick", 5, "1000/s").unwrap().try_acquire(5).unwrap();
    store.bucket("only looked at", 5, "1/h").unwrap().time_until(5).unwrap();
    eventually("only the slow key is left", || server.say("DBSIZE") == ":1");
}

#[test]
#[ignore = "needs redis-server"]
fn any_bytes_are_a_name() {
    let server = Redis::start();
    let store = connect(&server);
    let names: [&[u8]; 8] =
        [b"", b"a", b"A", b"a b\r\n", b"\xff\0", b"{a}", b"%s%d", b"') redis.call('FLUSHALL') --"];
    for is_granted in [true, false] {
        for name in names {
            assert_eq!(store.bucket(name, 1, "1/h").unwrap().try_acquire(1).is_ok(), is_granted);
        }
    }
    assert_eq!(server.say("DBSIZE"), ":8");
}

#[test]
#[ignore = "needs redis-server"]
fn unknown_format_is_an_error_and_is_left_untouched() {
    let server = Redis::start();
    let bucket = connect(&server).bucket("api", 5, "1/s").unwrap();
    for value in [&format!("\x02{}", "0".repeat(72)), "\x01 too short", "hello"] {
        server.say(&format!("SET penstock:api '{value}'"));
        assert!(failure(bucket.try_acquire(1)).contains("format version 1"));
        assert!(failure(bucket.pause_for(HOUR)).contains("format version 1"));
        assert!(server.say("GET penstock:api").ends_with(&format!("\n{value}")));
        assert_eq!(server.say("TTL penstock:api"), ":-1");
    }
}

#[cfg(feature = "tokio")]
#[tokio::test]
#[ignore = "needs redis-server"]
async fn tasks_make_the_same_calls() {
    let server = Redis::start();
    let bucket = connect(&server).bucket("api", 100, "1/h").unwrap();
    let mut tasks = tokio::task::JoinSet::new();
    for bucket in vec![bucket.clone(); 150] {
        tasks.spawn(async move { bucket.acquire_async(1, secs(1)).await });
    }
    let mut permits: Vec<_> = tasks.join_all().await.into_iter().flatten().collect();
    assert_eq!(permits.len(), 100);
    bucket.settle_async(permits.remove(0), 0).await.unwrap();
    bucket.pause_for_async(HOUR).await.unwrap();
    assert_about(bucket.time_until_async(2).await.unwrap(), 2 * HOUR);

    let (start, quick) = (Instant::now(), connect(&server).bucket("quick", 1, "20/s").unwrap());
    quick.acquire_async(1, None).await.unwrap();
    quick.acquire_async(1, None).await.unwrap();
    assert!(start.elapsed() >= ms(50));
}

#[cfg(feature = "tokio")]
#[tokio::test]
#[ignore = "needs redis-server"]
async fn task_that_waits_for_the_store_does_not_block_the_runtime() {
    let server = Redis::start();
    let bucket = connect(&server).bucket("api", 5, "1/h").unwrap();
    server.say("CLIENT PAUSE 600000 WRITE");
    let unpause = async {
        tokio::task::yield_now().await;
        server.say("CLIENT UNPAUSE");
    };
    let (granted, ()) = tokio::join!(bucket.acquire_async(1, None), unpause);
    assert!(granted.is_ok());
}
