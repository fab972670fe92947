//! Does a call cost more in a long line?

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use penstock::algorithm::{Bucket, SlidingLog};
use penstock::{ManualClock, Permit, Priority, Throttle, TokenBucket};

type Call = fn(&TokenBucket, Permit, usize);

const GRANTS: usize = 20_000;
const STEP: Duration = Duration::from_micros(500);

/// Microseconds for each grant in a line that stays `len` long, where each grant also makes `call`.
fn micros_per_grant(len: usize, call: Call) -> f64 {
    let clock = ManualClock::new();
    let bucket = Throttle::builder(Bucket::new(100, "20k/s").unwrap()).clock(clock.clone()).build();
    bucket.lower_to(0);
    let cx = &mut Context::from_waker(Waker::noop());
    let join = |cx: &mut Context<'_>| {
        let mut future = bucket.acquire_async(10, None);
        assert!(Pin::new(&mut future).poll(cx).is_pending());
        future
    };
    let mut line: VecDeque<_> = (0..len).map(|_| join(cx)).collect();
    let (start, mut grants) = (Instant::now(), 0);
    while grants < GRANTS {
        match Pin::new(&mut line[0]).poll(cx) {
            std::task::Poll::Ready(permit) => {
                line.pop_front();
                call(&bucket, permit.unwrap(), grants);
                line.push_back(join(cx));
                grants += 1;
            }
            std::task::Poll::Pending => clock.advance(STEP),
        }
    }
    start.elapsed().as_secs_f64() * 1e6 / GRANTS as f64
}

fn fail_fast(bucket: &TokenBucket, priority: Priority) {
    assert!(
        bucket.request(100).priority(priority).timeout(Duration::ZERO).fail_fast().wait().is_err()
    );
}

pub fn long_lines() {
    let calls: [(&str, Call); 5] = [
        ("refunds and fail_fast", |bucket, permit, _| {
            (bucket.settle(permit, 5), fail_fast(bucket, Priority::Normal)).0
        }),
        ("debts and time_until", |bucket, permit, _| {
            (bucket.settle(permit, 12), bucket.time_until(1)).0
        }),
        ("lower_to", |bucket, _, _| bucket.lower_to(0)),
        ("set_rate", |bucket, _, grant| bucket.set_rate([20e3, 21e3][grant % 2]).unwrap()),
        ("High arrivals", |bucket, _, _| fail_fast(bucket, Priority::High)),
    ];
    for (name, call) in calls {
        let [few, many] = [1_000, 100_000].map(|len| micros_per_grant(len, call));
        println!(
            "  {name}: {few:.2} µs among 1,000, {many:.2} µs among 100,000, ratio {:.2}",
            many / few
        );
    }
    let [few, many] = [10_000, 100_000].map(|count| {
        let clock = ManualClock::new();
        let log =
            Throttle::builder(SlidingLog::new("1M/day").unwrap()).clock(clock.clone()).build();
        let mut permits: Vec<_> =
            (0..count).map(|_| (clock.advance(STEP), log.try_acquire(2).unwrap()).1).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut permits);
        let start = Instant::now();
        permits.into_iter().for_each(|permit| log.settle(permit, 1));
        start.elapsed()
    });
    println!("  10,000 and 100,000 refunds in a SlidingLog: {few:.1?} and {many:.1?}");
}
