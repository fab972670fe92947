//! `TokenBucket`, call by call.

use std::hint::black_box;
use std::time::{Duration, Instant};

use penstock::{Feedback, TokenBucket};

use super::{AMPLE, DRAINING, SCANT};
use crate::support::peers::{Limit, nonzero};
use crate::support::{Row, ok};

/// `try_acquire` at the costs that `cost` gives, beside every peer.
fn try_acquire(
    name: &str,
    threads: usize,
    limit: Limit,
    cost: impl Fn(u64) -> u64 + Copy + Sync + 'static,
) -> Row {
    Row::new("try_acquire", name, threads)
        .with(
            "penstock",
            move || limit.penstock(),
            move |bucket, n| ok(bucket.try_acquire(cost(n))),
        )
        .with(
            "governor",
            move || limit.governor(),
            move |limiter, n| match cost(n) {
                1 => ok(limiter.check()),
                cost => limiter.check_n(nonzero(cost)).is_ok_and(ok),
            },
        )
        .with(
            "ratelimit",
            move || limit.ratelimit(),
            move |limiter, n| ok(limiter.try_wait_n(cost(n))),
        )
        .with(
            "leaky-bucket",
            move || limit.leaky_bucket(),
            move |limiter, n| limiter.try_acquire(cost(n) as usize),
        )
        .with(
            "throttle-net",
            move || limit.throttle_net(),
            move |it, n| it.try_acquire_with_cost(cost(n) as u32),
        )
        .with("mutex", move || limit.mutex(), move |bucket, n| ok(bucket.try_acquire(cost(n))))
}

#[cfg(target_os = "linux")]
fn with_floor(row: Row) -> Row {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    let floor = |count: &AtomicU64, _| {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
        black_box(now.tv_sec ^ now.tv_nsec);
        let seen = count.load(Relaxed);
        count.compare_exchange(seen, seen + 1, Relaxed, Relaxed).is_ok()
    };
    row.with("coarse clock + CAS", AtomicU64::default, floor).baseline()
}

#[cfg(not(target_os = "linux"))]
fn with_floor(row: Row) -> Row {
    row
}

fn with_clock(row: Row) -> Row {
    let read = |(): &(), _| {
        black_box(Instant::now());
        true
    };
    row.with("Instant::now", || (), read).baseline()
}

pub fn rows() -> Vec<Row> {
    let one = |_| 1;
    let mixed = |number: u64| 1 + (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 60);
    let mut rows = vec![with_floor(try_acquire("granted", 1, AMPLE, one))];
    rows.extend([2, 8, 64].map(|threads| try_acquire("granted", threads, AMPLE, one)));
    rows.extend([1, 2, 8, 64].map(|threads| try_acquire("refused, 1/h", threads, SCANT, one)));
    rows.extend([
        with_clock(try_acquire("saturated, 1k/s", 1, Limit::new(10, 1e3), one)),
        try_acquire("saturated, 1k/s", 2, Limit::new(10, 1e3), one),
        with_clock(try_acquire("saturated, 1M/s", 1, Limit::new(1_000, 1e6), one)),
        try_acquire("saturated, 1M/s", 8, Limit::new(1_000, 1e6), one),
        try_acquire("near empty, 20M/s", 1, Limit::new(100, 2e7), one),
        try_acquire("near empty, 20M/s", 8, Limit::new(100, 2e7), one),
        try_acquire("capacity 1, 1G/s", 1, Limit::new(1, 1e9), one),
        try_acquire("capacity 1,000, 1G/s", 1, Limit::new(1_000, 1e9), one),
        try_acquire("draining, 1/s", 1, DRAINING, one),
        try_acquire("granted, cost 3", 1, AMPLE, |_| 3),
        try_acquire("granted, costs 1 to 16", 2, Limit::new(4_000_000_000, 1e9), mixed),
        try_acquire("refused, costs 1 to 16", 2, Limit::new(16, 1.0 / 60.0), mixed),
        try_acquire("refused, cost 1,500", 1, Limit::new(2_000, 1.0), |_| 1_500),
        try_acquire("refused, cost 1,500", 8, Limit::new(2_000, 1.0), |_| 1_500),
    ]);

    let tokens_there = |name| Row::new("acquire", name, 1);
    let beside_try = |row: Row| {
        row.with("try_acquire", || AMPLE.penstock(), |bucket, _| ok(bucket.try_acquire(1)))
            .baseline()
    };
    rows.push(beside_try(
        tokens_there("acquire, tokens there")
            .with("penstock", || AMPLE.penstock(), |bucket, _| ok(bucket.acquire(1, None)))
            .with("governor", || AMPLE.governor(), |limiter, _| ok(limiter.check())),
    ));
    let reported = |feedback: Feedback| {
        move |bucket: &TokenBucket, _| {
            bucket.try_acquire(2).map(|permit| bucket.report(permit, black_box(feedback))).is_ok()
        }
    };
    let count = Feedback::accepted().cost(1).remaining(1 << 40, Duration::from_secs(60));
    for (name, feedback) in
        [("report, accepted", Feedback::accepted()), ("report, a cost and a count", count)]
    {
        rows.push(beside_try(tokens_there(name).with(
            "penstock",
            || AMPLE.penstock(),
            reported(feedback),
        )));
    }
    let status = |bucket: &TokenBucket, _| ok(bucket.status());
    rows.push(beside_try(tokens_there("status").with("penstock", || AMPLE.penstock(), status)));
    let decide = |bucket: &TokenBucket, _| ok(black_box(bucket.decide(1)).0);
    rows.push(beside_try(tokens_there("decide").with("penstock", || AMPLE.penstock(), decide)));
    let paced = || {
        let bucket = Limit::new(1_000, 1e4).penstock();
        for permit in [(); 10].map(|()| bucket.try_acquire(1).unwrap()) {
            bucket.report(permit, Feedback::throttled());
        }
        bucket
    };
    rows.push(with_clock(tokens_there("saturated, a pace in force").with(
        "penstock",
        paced,
        |bucket, _| ok(bucket.try_acquire(1)),
    )));
    #[cfg(feature = "tokio")]
    rows.push(beside_try(
        tokens_there("acquire_async, tokens there")
            .with(
                "penstock",
                || AMPLE.penstock(),
                |bucket, _| ok(super::ready(bucket.acquire_async(1, None))),
            )
            .with(
                "governor",
                || AMPLE.governor(),
                |limiter, _| {
                    super::ready(limiter.until_ready());
                    true
                },
            ),
    ));
    rows
}
