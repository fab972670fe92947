//! A store that is down, slow or restarted.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use penstock::StoreErrorKind::{TimedOut, Unreachable};
use penstock::Throttle;
use penstock::algorithm::Bucket;
use penstock::redis::Store;

use crate::servers::{Redis, eventually, free_port};
use crate::support::ms;
use crate::{HOUR, connect, failure, kind};

#[test]
fn server_that_is_down_is_an_error_that_names_it() {
    let address = format!("127.0.0.1:{}", free_port());
    assert!(failure(Store::connect(format!("redis://{address}"))).contains(&address));
    assert!(failure(Store::cluster([format!("redis://{address}")]).connect()).contains(&address));
}

#[test]
fn server_that_never_greets_is_an_error() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", silent.local_addr().unwrap());
    let message = failure(Store::builder(&url).timeout(ms(50)).connect());
    assert!(message.ends_with("no answer within 50ms"), "{message}");
    failure(Store::cluster([url]).timeout(ms(50)).connect());
}

#[test]
#[ignore = "needs redis-server"]
fn calls_that_fail_while_the_server_is_frozen_take_nothing() {
    let server = Redis::start();
    let bucket = Store::connect(server.url()).unwrap().bucket("api", 1_000, "1/h").unwrap();
    bucket.try_acquire(1).unwrap();
    server.freeze(true);
    thread::scope(|scope| {
        (0..50)
            .for_each(|_| _ = scope.spawn(|| assert_eq!(kind(bucket.acquire(1, None)), TimedOut)));
    });
    thread::sleep(ms(100));
    server.freeze(false);
    eventually("it answers again", || bucket.time_until(1).is_ok());
    assert_eq!(bucket.available(), 999);
}

#[test]
#[ignore = "needs redis-server"]
fn lost_state_is_lowered_to_what_a_process_last_knew() {
    let mut server = Redis::start();
    let store = connect(&server);
    let bucket = store.bucket("api", 10, "1/h").unwrap();
    bucket.try_acquire(6).unwrap();
    server.say("SCRIPT FLUSH");
    let permit = bucket.try_acquire(2).unwrap();
    server.say("CLIENT KILL TYPE normal");
    bucket.settle(permit, 1);
    store.flush().unwrap();
    assert_eq!(bucket.available(), 3);
    server.restart();
    assert_eq!(
        (bucket.available(), connect(&server).bucket("api", 10, "1/h").unwrap().available()),
        (3, 3)
    );
}

#[test]
#[ignore = "needs redis-server"]
fn fallback_serves_from_the_start_of_an_outage_to_its_end() {
    let mut server = Redis::start();
    server.kill();
    let store = Store::builder(server.url()).connect_lazy().unwrap();
    let builder = Throttle::builder(Bucket::new(20, "1/h").unwrap()).store(&store, "api");
    let bucket = builder.fallback(Bucket::new(2, "1/h").unwrap()).build();
    assert_eq!((0..5).filter(|_| bucket.try_acquire(1).is_ok()).count(), 2);
    assert_eq!(store.last_error().unwrap().kind(), Unreachable);
    let waiter = thread::scope(|scope| {
        let waiter = scope.spawn(|| bucket.acquire(1, HOUR / 60));
        server.restart();
        waiter.join().unwrap()
    });
    assert!(waiter.is_ok() && bucket.available() == 19);
}

#[test]
#[ignore = "needs redis-server"]
fn many_names_share_one_connection_and_a_long_wait_asks_seldom() {
    let server = Redis::start();
    let store = connect(&server);
    thread::scope(|scope| {
        for thread in 0..30 {
            let store = &store;
            let bucket = move |name| store.bucket(format!("{thread} {name}"), 1, "1/h").unwrap();
            scope.spawn(move || assert!((0..100).all(|name| bucket(name).try_acquire(1).is_ok())));
        }
    });
    assert!(server.say("INFO clients").contains("connected_clients:2\r"));
    let (before, start) = (server.round_trips(), std::time::Instant::now());
    assert!(store.bucket("0 0", 1, "1/h").unwrap().acquire(1, ms(2_000)).is_err());
    assert!((server.round_trips() - before) as f64 <= 10.0 * start.elapsed().as_secs_f64());
}

#[test]
#[ignore = "needs redis-server"]
fn server_killed_under_load_grants_nothing_until_it_is_back() {
    let mut server = Redis::start();
    let bucket = connect(&server).bucket("api", 50, "5000/s").unwrap();
    let (stop, grants) = (AtomicBool::new(false), [const { AtomicU64::new(0) }; 8]);
    let everyone_is_served = || {
        grants.iter().for_each(|count| count.store(0, SeqCst));
        eventually("every thread is served", || grants.iter().all(|count| count.load(SeqCst) > 10));
    };
    thread::scope(|scope| {
        for count in &grants {
            scope.spawn(|| {
                for _ in (0..10_000_000).take_while(|_| !stop.load(SeqCst)) {
                    count.fetch_add(bucket.acquire(1, None).is_ok().into(), SeqCst);
                }
            });
        }
        for _ in 0..3 {
            everyone_is_served();
            server.kill();
            eventually("calls fail", || bucket.acquire(1, None).is_err());
            (0..20).for_each(|_| assert_eq!(kind(bucket.acquire(1, None)), Unreachable));
            server.restart();
        }
        everyone_is_served();
        stop.store(true, SeqCst);
    });
}

#[cfg(feature = "tokio")]
#[tokio::test]
#[ignore = "needs redis-server"]
async fn task_that_waits_for_the_store_does_not_block_the_runtime() {
    let server = Redis::start();
    let bucket = connect(&server).bucket("api", 5, "1/h").unwrap();
    server.freeze(true);
    let thaw = async {
        tokio::task::yield_now().await;
        server.freeze(false);
    };
    assert!(tokio::join!(bucket.acquire_async(1, None), thaw).0.is_ok());
}
