//! Several processes on one bucket. Each test runs itself again as its workers.

use std::env;
use std::process::{Command, Stdio};
use std::time::Duration;

use penstock::redis::Store;

use crate::fleet::{self, Fleet};
use crate::servers::{Process, Redis, eventually};
use crate::support::{assert_never_too_many, secs};
use crate::{HOUR, assert_about, connect, patient};

#[test]
#[ignore = "needs redis-server"]
fn four_processes_stay_within_the_limit_and_get_even_shares() {
    fleet::work_if_child().unwrap();
    let server = Redis::start();
    // A round of all 16 callers takes 160 ms, so no scheduling delay costs one a turn.
    let (name, rate) = ("api".into(), "100/s".parse().unwrap());
    let fleet = Fleet { url: server.url(), name, capacity: 1, rate, threads: 4, duration: secs(4) };
    let processes = fleet.run(4, &["--ignored", "--nocapture", "four_processes"]).unwrap();

    let spans = processes.iter().flatten().map(|grant| (grant.asked, grant.granted));
    assert_never_too_many(&spans.collect::<Vec<_>>(), 1, 100.0);
    let shares: Vec<_> = processes.iter().map(Vec::len).collect();
    let (least, most) = (shares.iter().min().unwrap(), shares.iter().max().unwrap());
    assert!(*least > 0 && 4 * least >= 3 * most, "{shares:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn process_killed_while_waiting_wastes_only_its_turn() {
    let open = |store: Store| store.bucket("api", 1, "1/h").unwrap();
    if let Ok(url) = env::var("PENSTOCK_WAITER_URL") {
        open(patient(Store::builder(url))).acquire(1, None).unwrap();
        return;
    }
    let server = Redis::start();
    let bucket = open(connect(&server));
    bucket.acquire(1, Duration::ZERO).unwrap();
    let mut waiter = Command::new(env::current_exe().unwrap());
    waiter.args(["--ignored", "process_killed"]).env("PENSTOCK_WAITER_URL", server.url());
    let waiter = Process(waiter.stdout(Stdio::null()).spawn().unwrap());
    eventually("its turn is reserved", || bucket.time_until(1).unwrap() > HOUR);
    drop(waiter);
    assert_about(bucket.time_until(1).unwrap(), 2 * HOUR);
}
