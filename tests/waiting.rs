//! Threads in line.

mod support;

use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock::algorithm::Bucket;
use penstock::{AcquireError, ManualClock, Throttle, TokenBucket};
use support::{NANO, drained, full, hint, ms, one_leaves_after, secs, spawn, waiter};

#[test]
fn waiter_sleeps_for_exactly_the_deficit_and_a_timeout_takes_nothing() {
    let (bucket, clock) = full(5, 2.0);
    bucket.try_acquire(3).unwrap();
    assert_eq!(hint(bucket.try_acquire(3)), ms(500));

    let impatient = waiter(&bucket, &clock, 3, Some(ms(200)));
    one_leaves_after(&bucket, &clock, ms(200));
    assert_eq!(impatient.join().unwrap(), Err(AcquireError::TimedOut));
    assert_eq!(bucket.available(), 2);

    let patient = waiter(&bucket, &clock, 3, Some(secs(1)));
    one_leaves_after(&bucket, &clock, ms(300));
    assert_eq!(patient.join().unwrap().unwrap().cost(), 3);

    let stats = bucket.stats();
    assert_eq!(
        (stats.granted, stats.waited, stats.time_waited, stats.timeouts),
        (6, 2, ms(500), 1)
    );
}

#[test]
fn large_request_is_not_starved_by_small_ones() {
    let (bucket, clock) = drained(10, "1/s");
    let small = [(); 4].map(|()| spawn(&bucket, |bucket| while bucket.acquire(1, None).is_ok() {}));
    clock.wait_for_sleepers(4);
    let large = waiter(&bucket, &clock, 10, None);
    for _ in 0..14 {
        clock.wait_for_sleepers(5);
        clock.advance(secs(1));
    }
    large.join().unwrap().unwrap();
    assert_eq!(bucket.stats().granted, 10 + 4 + 10);
    bucket.close();
    small.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn try_acquire_never_passes_someone_in_line() {
    let (bucket, clock) = full(10, "1/s");
    bucket.try_acquire(5).unwrap();
    let large = waiter(&bucket, &clock, 10, None);
    assert_eq!((bucket.available(), bucket.time_until(1)), (0, Ok(secs(6))));
    clock.advance(hint(bucket.try_acquire(1)));
    assert!(bucket.try_acquire(1).is_ok() && large.join().unwrap().is_ok());
}

#[test]
fn those_behind_move_up_when_others_leave() {
    let (bucket, clock) = drained(1, "1/s");
    let [a, b, c] =
        [Some(ms(100)), None, Some(ms(200))].map(|timeout| waiter(&bucket, &clock, 1, timeout));
    clock.advance(ms(200));
    assert!(a.join().unwrap().is_err() && c.join().unwrap().is_err());
    clock.advance(ms(800));
    b.join().unwrap().unwrap();
}

#[test]
fn head_that_times_out_blocks_nobody() {
    let (bucket, clock) = full(10, "1/h");
    bucket.try_acquire(9).unwrap();
    let (a, b) = (waiter(&bucket, &clock, 10, Some(ms(50))), waiter(&bucket, &clock, 1, None));
    clock.advance(ms(50));
    assert_eq!((a.join().unwrap(), b.join().unwrap().is_ok()), (Err(AcquireError::TimedOut), true));
}

#[test]
fn waiters_keep_the_sliver_that_rounding_adds() {
    let (bucket, clock) = drained(1, "3/s");
    let waiters = [(); 3].map(|()| waiter(&bucket, &clock, 1, None));
    for gap in [333_333_334, 333_333_333, 333_333_333] {
        one_leaves_after(&bucket, &clock, Duration::from_nanos(gap));
    }
    assert!(waiters.into_iter().all(|waiter| waiter.join().unwrap().is_ok()));
}

#[test]
fn one_long_step_serves_each_at_its_own_turn() {
    let (bucket, clock) = drained(1, "1/s");
    let timeouts = [None, Some(secs(2) - NANO), Some(secs(2)), None];
    let waiters = timeouts.map(|timeout| waiter(&bucket, &clock, 1, timeout));
    clock.advance(ms(3_500));
    assert_eq!(waiters.map(|waiter| waiter.join().unwrap().is_ok()), [true, false, true, true]);
    assert_eq!(bucket.time_until(1), Ok(ms(500)));
}

#[test]
fn zero_cost_is_granted_at_once_and_the_longest_timeout_is_none() {
    let (bucket, clock) = drained(1, "1/s");
    let patient = waiter(&bucket, &clock, 1, Some(Duration::MAX));
    assert!(bucket.try_acquire(0).is_ok() && bucket.acquire(0, None).is_ok());
    one_leaves_after(&bucket, &clock, secs(1));
    patient.join().unwrap().unwrap();
}

#[test]
fn zero_timeout_takes_only_what_is_there() {
    let (bucket, _) = full(1, "1/s");
    assert!(bucket.acquire(1, Duration::ZERO).is_ok());
    assert_eq!(bucket.acquire(1, Duration::ZERO), Err(AcquireError::TimedOut));
    assert_eq!(bucket.request(1).deadline(Instant::now()).wait(), Err(AcquireError::TimedOut));
}

#[test]
fn fail_fast_refuses_a_turn_beyond_the_timeout() {
    let (bucket, clock) = drained(1, "1/s");
    let first = waiter(&bucket, &clock, 1, None);
    assert_eq!(hint(bucket.request(1).timeout(secs(2) - NANO).fail_fast().wait()), secs(2));
    let second = spawn(&bucket, |bucket| bucket.request(1).timeout(secs(2)).fail_fast().wait());
    clock.wait_for_sleepers(2);
    clock.advance(secs(2));
    assert!(first.join().unwrap().is_ok() && second.join().unwrap().is_ok());
}

#[test]
fn full_line_refuses_and_keeps_its_waiters() {
    let clock = ManualClock::new();
    let builder = Throttle::builder(Bucket::new(1, "1/s").unwrap()).clock(clock.clone());
    let bucket = Arc::new(builder.max_waiters(1).build());
    bucket.try_acquire(1).unwrap();
    let first = waiter(&bucket, &clock, 1, None);
    assert_eq!(bucket.acquire(1, None), Err(AcquireError::QueueFull));
    clock.advance(secs(1));
    first.join().unwrap().unwrap();
}

#[test]
fn close_ends_every_waiter_and_every_later_call() {
    let (bucket, clock) = full(10, "1/h");
    bucket.try_acquire(1).unwrap();
    let waiters: Vec<_> =
        (0..100).map(|_| spawn(&bucket, |bucket| bucket.acquire(10, None))).collect();
    clock.wait_for_sleepers(100);
    bucket.close();
    let later = [bucket.try_acquire(1), bucket.try_acquire(0), bucket.acquire(1, None)];
    let outcomes = waiters.into_iter().map(|waiter| waiter.join().unwrap());
    assert!(outcomes.chain(later).all(|outcome| outcome == Err(AcquireError::Closed)));
}

#[test]
fn on_real_time_nobody_is_early() {
    let start = Instant::now();
    let bucket = TokenBucket::new(1, "50/s").unwrap();
    (0..3).for_each(|_| assert!(bucket.acquire(1, Duration::MAX).is_ok()));
    assert!(start.elapsed() >= ms(40));

    bucket.pause_for(Duration::MAX);
    let start = Instant::now();
    assert_eq!(bucket.acquire(1, ms(20)), Err(AcquireError::TimedOut));
    assert_eq!(bucket.request(1).deadline(start + ms(40)).wait(), Err(AcquireError::TimedOut));
    assert!(start.elapsed() >= ms(40));
}
