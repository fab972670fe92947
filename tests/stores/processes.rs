//! Real processes on one bucket, in each store. Each test runs itself again as its workers.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::fleet::{self, Fleet, Grant, Work};
use crate::servers::Redis;
use crate::support::{assert_never_too_many, ms, secs};

const AS_WORKER: [&str; 3] = ["--ignored", "--nocapture", "processes::worker"];

#[test]
#[ignore = "the other tests run it"]
fn worker() {
    fleet::work_if_child().unwrap();
    assert!(std::env::var_os("PENSTOCK_FLEET_ORDERS").is_none(), "a worker exits when it is done");
}

fn in_each_store(capacity: u64, rate: &str, seconds: u64, check: impl Fn(Fleet)) {
    let (server, folder) = (Redis::start(), TempDir::new().unwrap());
    for store in [server.url(), folder.path().join("limits.db").display().to_string()] {
        check(Fleet::new(store, capacity, rate.parse().unwrap(), secs(seconds)));
    }
}

/// A process may use a turn up to 50 ms late, which is so much more burst.
fn assert_within_limit<'a>(
    grants: impl IntoIterator<Item = &'a Grant>,
    capacity: u64,
    per_second: f64,
) {
    let spans: Vec<_> = grants.into_iter().map(|grant| (grant.asked, grant.granted)).collect();
    assert_never_too_many(&spans, capacity + (per_second * 0.05) as u64, per_second);
}

#[test]
#[ignore = "needs redis-server"]
fn unequal_processes_stay_within_the_limit_and_all_callers_are_served() {
    in_each_store(10, "300/s", 3, |fleet| {
        let whole = Work { estimate: 10, actual: 10, ..Work::of(1) };
        let impatient = Work { timeout: ms(20), ..Work::of(4) };
        let processes =
            fleet.run(&[Work::of(2), Work::of(32), whole, impatient], &AS_WORKER).unwrap();
        assert_within_limit(
            processes.iter().flatten().chain([&processes[2]; 9].into_iter().flatten()),
            10,
            300.0,
        );
        for (grants, threads) in processes.iter().zip([2, 32, 1]) {
            assert!(
                (0..threads).all(|thread| grants
                    .iter()
                    .filter(|grant| grant.thread == thread)
                    .count()
                    > 2)
            );
        }
    });
}

#[test]
#[ignore = "needs redis-server"]
fn pause_from_another_process_holds_those_who_wait() {
    in_each_store(1, "200/s", 3, |fleet| {
        let (worker, bucket) =
            (fleet.spawn(Work::of(8), &AS_WORKER).unwrap(), fleet.bucket().unwrap());
        fleet.sleep_until(ms(500));
        let asked = fleet.elapsed();
        bucket.pause_for(ms(1_500));
        drop(bucket);
        let (arrived, grants) = (fleet.elapsed(), worker.finish().unwrap());
        // Each thread may be slow to note one grant that it was handed in time.
        let in_pause = grants
            .iter()
            .filter(|it| it.granted > arrived + ms(50) && it.granted < asked + ms(1_500));
        assert!(
            in_pause.clone().all(|grant| grant.asked < arrived + ms(50)) && in_pause.count() <= 8
        );
        assert!(grants.iter().any(|grant| grant.granted > asked + ms(1_500)));
    });
}

#[test]
#[ignore = "needs redis-server"]
fn frozen_or_killed_process_holds_nobody_up_and_does_not_flood() {
    in_each_store(1, "100/s", 4, |fleet| {
        let [killed, frozen, other] =
            [20, 200, 2].map(|threads| fleet.spawn(Work::of(threads), &AS_WORKER).unwrap());
        let signal = |signal| kill(Pid::from_raw(frozen.0.id() as i32), signal).unwrap();
        fleet.sleep_until(ms(500));
        drop(killed);
        // A process that is frozen inside a transaction would hold SQLite's lock, so we hold it first.
        let file = (!fleet.store.contains("://"))
            .then(|| rusqlite::Connection::open(&fleet.store).unwrap());
        file.iter().for_each(|file| file.execute_batch("BEGIN IMMEDIATE").unwrap());
        signal(Signal::SIGSTOP);
        fleet.sleep_until(ms(550));
        drop(file);
        fleet.sleep_until(secs(3));
        signal(Signal::SIGCONT);
        let (frozen, other) = (frozen.finish().unwrap(), other.finish().unwrap());
        assert!(other.iter().any(|grant| (secs(1)..secs(3)).contains(&grant.granted)));
        assert!(
            frozen.iter().filter(|grant| (secs(3)..ms(3_100)).contains(&grant.granted)).count()
                <= 20
        );
    });
}
