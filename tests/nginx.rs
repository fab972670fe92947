//! The job of the `throttle_upstream` example, against a real nginx at its limit.

#[path = "../examples/throttle_upstream/job.rs"]
mod job;
#[path = "support/servers.rs"]
mod servers;

use std::sync::Arc;
use std::time::Duration;

use indicatif::ProgressBar;
use job::{Job, Report};
use penstock::TokenBucket;
use servers::Nginx;

const RATE: u32 = 200;
const WORKERS: u32 = 8;

fn run(bucket: Option<TokenBucket>, seconds: u64) -> Report {
    // However slow the machine, at most one call from each worker is held up on its way.
    let nginx = Nginx::start(RATE, WORKERS + 2);
    let job = Job {
        url: nginx.url.clone(),
        workers: WORKERS as usize,
        duration: Duration::from_secs(seconds),
    };
    job.run(bucket.map(Arc::new), &ProgressBar::hidden()).unwrap()
}

#[test]
#[ignore = "needs nginx"]
fn nginx_refuses_many_calls_without_a_bucket_and_none_with_one() {
    let without = run(None, 1);
    let with = run(Some(TokenBucket::new(1, f64::from(RATE)).unwrap()), 3);
    println!("nginx at {RATE}/s, without a bucket:\n{without}\nwith one:\n{with}");
    assert!(without.too_many() > 100);
    assert_eq!(with.too_many(), 0);
    assert!(with.served_per_second() > 0.0);
}

#[test]
#[ignore = "needs nginx"]
fn bucket_that_is_told_ten_times_the_limit_learns_it_from_bare_429s() {
    let report = run(Some(TokenBucket::new(1, f64::from(10 * RATE)).unwrap()), 10);
    println!("nginx at {RATE}/s, with a bucket of {}/s:\n{report}", 10 * RATE);
    assert!(report.served_per_second() > 0.0 && report.too_many() < 200);
}
