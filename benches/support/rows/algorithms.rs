//! Each algorithm through `Throttle`, and tuples.

use std::hint::black_box;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock::algorithm::{Algorithm, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog};
use penstock::{Limiter, Rate, Throttle};

use super::{AMPLE, DRAINING};
use crate::support::peers::nonzero;
use crate::support::{Row, ok};

/// No peer has these algorithms, so they stand beside what any simple one would cost.
fn through_throttle<A: Algorithm<Cost = u64> + Clone>(name: &str, algorithm: A) -> Row {
    let lock_and_clock = |lock: &Mutex<Instant>, _| {
        *black_box(&mut *lock.lock()) = Instant::now();
        true
    };
    Row::new("algorithms", name, 1)
        .with(
            "penstock",
            move || Throttle::from(algorithm.clone()),
            |throttle, _| ok(throttle.try_acquire(1)),
        )
        .with("lock + Instant::now", || Mutex::new(Instant::now()), lock_and_clock)
        .baseline()
}

/// A log that is always full, on made-up times: each call drops one entry and adds one.
fn full_log(row: Row, name: &'static str, limit: u64) -> Row {
    let fill = move |(): &()| {
        let mut log =
            SlidingLog::new(Rate::new(limit, Duration::from_nanos(limit)).unwrap()).unwrap();
        penstock::replay(&mut log, (0..limit).map(Duration::from_nanos));
        log
    };
    row.with_workers(
        name,
        || (),
        fill,
        move |(), log, n| black_box(log.allow(Duration::from_nanos(limit + n))).is_allowed(),
    )
}

pub fn rows() -> Vec<Row> {
    let mut rows = vec![
        through_throttle("LeakyBucket, granted", LeakyBucket::new("1G/s").unwrap()),
        through_throttle("LeakyBucket, saturated", LeakyBucket::new("1M/s").unwrap()),
        through_throttle("FixedWindow, granted", FixedWindow::new("1G/s").unwrap()),
        through_throttle("FixedWindow, 1 ms windows", FixedWindow::new("1M/ms").unwrap()),
        through_throttle("SlidingCounter, granted", SlidingCounter::new("1G/s").unwrap()),
        through_throttle("SlidingCounter, 1 ms windows", SlidingCounter::new("1M/ms").unwrap()),
        through_throttle("SlidingLog of 10, granted", SlidingLog::new("10/100ns").unwrap()),
        through_throttle("SlidingLog of 1M, granted", SlidingLog::new("1M/20ms").unwrap()),
        through_throttle("SlidingLog, refused", SlidingLog::new("100/h").unwrap()),
        full_log(
            full_log(Row::new("algorithms", "SlidingLog of 1M, alone", 1), "penstock", 1_000_000),
            "log of 10",
            10,
        )
        .baseline(),
    ];
    for (name, limit) in [("tuple of two, full", AMPLE), ("tuple of two, draining", DRAINING)] {
        rows.push(
            Row::new("algorithms", name, 1)
                .with(
                    "penstock",
                    move || Throttle::from((limit.bucket(), limit.bucket())),
                    |pair, _| ok(pair.try_acquire([1, 3])),
                )
                .with(
                    "two governors",
                    move || (limit.governor(), limit.governor()),
                    |(calls, tokens), _| {
                        ok(calls.check()) && tokens.check_n(nonzero(3)).is_ok_and(ok)
                    },
                ),
        );
    }
    rows
}
