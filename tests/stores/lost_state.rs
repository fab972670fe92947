//! A server loses what it held, or goes back to an older copy.

use penstock::TokenBucket;

use crate::servers::{Redis, eventually};
use crate::{HOUR, assert_about, connect, hint};

fn process(server: &Redis) -> TokenBucket {
    connect(server).bucket("quota", 1_000, "1/day").unwrap()
}

#[test]
#[ignore = "needs redis-server"]
fn known_use_is_added_to_what_a_newcomer_took_from_an_empty_server() {
    let mut server = Redis::start();
    let veteran = process(&server);
    veteran.try_acquire(600).unwrap();
    server.restart();
    process(&server).try_acquire(400).unwrap();
    assert!(hint(veteran.try_acquire(1)) > HOUR);
    assert_eq!(process(&server).available(), 0);
}

#[test]
#[ignore = "needs redis-server"]
fn use_that_several_processes_know_of_is_added_once_after_each_loss() {
    let server = Redis::start();
    let veterans = [(); 3].map(|()| process(&server));
    let mut left = 1_000;
    for _ in 0..3 {
        for veteran in &veterans {
            veteran.try_acquire(100).unwrap();
            left -= 100;
        }
        server.say("FLUSHALL");
        veterans.iter().for_each(|veteran| _ = veteran.available());
        assert_eq!(process(&server).available(), left);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn use_is_added_once_though_a_process_slept_through_a_loss() {
    let server = Redis::start();
    let [sleeper, veteran] = [(); 2].map(|()| process(&server));
    sleeper.try_acquire(300).unwrap();
    veteran.try_acquire(1).unwrap();
    for _ in 0..2 {
        server.say("FLUSHALL");
        veteran.try_acquire(1).unwrap();
    }
    sleeper.try_acquire(1).unwrap();
    assert_eq!(process(&server).available(), 696);
}

/// Gives a process that has used 600, of which the server remembers 200.
fn crash_after_a_snapshot(server: &mut Redis) -> TokenBucket {
    let veteran = process(server);
    veteran.try_acquire(200).unwrap();
    assert_eq!(server.say("SAVE"), "+OK");
    veteran.try_acquire(400).unwrap();
    server.restart();
    eventually("it has loaded", || server.say("DBSIZE") == ":1");
    veteran
}

#[test]
#[ignore = "needs redis-server"]
fn use_since_the_last_snapshot_is_added_after_a_crash() {
    let mut server = Redis::start();
    crash_after_a_snapshot(&mut server).try_acquire(1).unwrap();
    assert_eq!(process(&server).available(), 399);
}

#[test]
#[ignore = "needs redis-server"]
fn pause_outlives_a_restart() {
    let mut server = Redis::start();
    let veteran = process(&server);
    veteran.pause_for(HOUR);
    assert_about(veteran.time_until(1).unwrap(), HOUR);
    server.restart();
    assert_about(veteran.time_until(1).unwrap(), HOUR);
    assert_about(hint(process(&server).try_acquire(1)), HOUR);
}
