//! Many processes and one store on a simulated clock, with no server and no thread.
//!
//! The processes are real limiters, down to the bytes that they send. A failure names its seed, and
//! `PENSTOCK_SEEDS=100..200` runs others.

mod alone;
mod cases;
mod fleet;
mod golden;
mod network;
mod promises;
mod server;

use std::ops::Range;
use std::time::Duration;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

fn for_each_seed(usual: Range<u64>, test: impl Fn(&mut fastrand::Rng) + std::panic::RefUnwindSafe) {
    let given = std::env::var("PENSTOCK_SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").expect("PENSTOCK_SEEDS is a range");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let fails = |&seed: &u64| {
        std::panic::catch_unwind(|| test(&mut fastrand::Rng::with_seed(seed))).is_err()
    };
    let failed: Vec<_> = given.unwrap_or(usual).filter(fails).take(2).collect();
    assert!(failed.is_empty(), "it fails with the seeds {failed:?}");
}
