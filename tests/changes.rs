//! Settling, pausing and new limits, while the limiter runs.

mod support;

use std::assert_matches;

use penstock::algorithm::{
    Algorithm, Bucket, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog,
};
use penstock::{AcquireError, TokenBucket};
use support::{drained, full, hint, manual, ms, one_leaves_after, secs, spawn, waiter};

#[test]
fn new_rate_does_not_apply_to_the_past() {
    let (bucket, clock) = drained(100, "1/s");
    clock.advance(ms(10_500));
    bucket.set_rate("100/s").unwrap();
    assert_eq!((bucket.available(), bucket.time_until(11)), (10, Ok(ms(5))));
}

#[test]
fn setting_the_same_rate_resets_nothing() {
    let (bucket, clock) = drained(1, "1/s");
    for _ in 0..10 {
        assert_eq!(bucket.available(), 0);
        clock.advance(ms(100));
        for rate in ["1/s", "3/s", "60/min"] {
            bucket.set_rate(rate).unwrap();
        }
    }
    assert_eq!(bucket.available(), 1);
}

#[test]
fn sleepers_follow_the_new_rate() {
    let (bucket, clock) = drained(1, "1/h");
    let sleeper = waiter(&bucket, &clock, 1, None);
    bucket.set_rate("10/s").unwrap();
    clock.advance(ms(100));
    sleeper.join().unwrap().unwrap();
}

#[test]
fn lower_capacity_cuts_the_balance_and_fails_who_no_longer_fits() {
    let (bucket, clock) = full(1_000, "1/s");
    bucket.try_acquire(900).unwrap();
    let large = waiter(&bucket, &clock, 500, None);
    bucket.set_capacity(10).unwrap();
    assert_matches!(large.join().unwrap(), Err(AcquireError::ExceedsCapacity { cost: 500, .. }));
    assert_eq!(bucket.available(), 10);
}

#[test]
fn higher_capacity_mints_nothing() {
    let (bucket, clock) = full(10, "1/s");
    clock.advance(secs(100));
    bucket.set_capacity(1_000).unwrap();
    assert_eq!(bucket.available(), 10);
}

#[test]
fn bad_change_changes_nothing() {
    let (bucket, _) = drained(3, "1/s");
    assert!(bucket.set_rate("0/s").is_err() && bucket.set_capacity(0).is_err());
    assert_eq!((bucket.capacity(), bucket.time_until(3)), (3, Ok(secs(3))));
    assert!(manual(SlidingLog::default()).0.set_rate(2.5).is_err());
    assert!(manual(LeakyBucket::new(1.0).unwrap()).0.set_capacity(2).is_err());
}

#[test]
fn bucket_does_not_refill_during_a_pause() {
    let (bucket, clock) = drained(20, "10/s");
    let sleeper = waiter(&bucket, &clock, 1, None);
    bucket.pause_for(secs(30));
    one_leaves_after(&bucket, &clock, ms(30_100));
    sleeper.join().unwrap().unwrap();
    assert_eq!(bucket.available(), 0);
}

#[test]
fn short_pause_does_not_end_a_long_one_but_resume_does() {
    let (bucket, clock) = full(5, "1/s");
    bucket.try_acquire(1).unwrap();
    bucket.pause_for(secs(30));
    bucket.pause_for(secs(1));
    assert_eq!(hint(bucket.try_acquire(1)), secs(30));
    clock.advance(secs(10));
    bucket.resume();
    assert!(bucket.try_acquire(4).is_ok() && bucket.try_acquire(1).is_err());
}

#[test]
fn refund_does_not_come_twice() {
    let (bucket, clock) = full(10, "1/s");
    let first = bucket.try_acquire(10).unwrap();
    clock.advance(secs(10));
    let second = bucket.try_acquire(10).unwrap();
    bucket.settle(first, 0);
    assert_eq!(bucket.available(), 0);

    // The bucket is full for only an instant when a waiter takes it all.
    let third = waiter(&bucket, &clock, 10, None);
    clock.advance(secs(10));
    third.join().unwrap().unwrap();
    bucket.settle(second, 0);
    assert_eq!(bucket.available(), 0);
}

#[test]
fn refund_is_not_lost_on_the_fast_path() {
    let bucket = TokenBucket::new(1_000, "1/h").unwrap();
    let permits: Vec<_> = (0..10).map(|_| bucket.try_acquire(50).unwrap()).collect();
    permits.into_iter().for_each(|permit| bucket.settle(permit, 10));
    assert_eq!(bucket.available(), 900);
}

#[test]
fn refund_outlives_a_pause_and_a_new_rate() {
    let (bucket, clock) = full(100, "1/s");
    let permit = bucket.try_acquire(100).unwrap();
    bucket.pause_for(ms(333));
    clock.advance(ms(1_333));
    bucket.set_rate("7/min").unwrap();
    bucket.settle(permit, 50);
    assert_eq!(bucket.available(), 51);
}

#[test]
fn balance_too_fine_for_a_float_stays_exact() {
    for (rate, interval) in [("1/h", secs(3_600)), ("1/day", secs(86_400))] {
        let (bucket, clock) = full(1_000_000, "1/s");
        bucket.try_acquire(400_000).unwrap();
        clock.advance(ms(61_234));
        bucket.set_rate(rate).unwrap();
        assert_eq!(bucket.time_until(600_062), Ok(interval * 766 / 1_000));

        bucket.lower_to(500_000);
        bucket.pause_for(secs(1));
        for left in (1..=1_000).rev() {
            assert_eq!(bucket.time_until(500_001), Ok(interval + ms(left)));
            clock.advance(ms(1));
        }
        assert_eq!(bucket.available(), 500_000);
        bucket.try_acquire(500_000).unwrap();
        assert_eq!(bucket.time_until(1), Ok(interval));
    }
}

#[test]
fn refund_wakes_whoever_now_fits_and_a_debt_delays_later_callers() {
    let (bucket, clock) = full(10, "1/s");
    let estimate = bucket.try_acquire(10).unwrap();
    let sleeper = waiter(&bucket, &clock, 4, None);
    bucket.settle(estimate, 6);
    bucket.settle(sleeper.join().unwrap().unwrap(), 24);
    assert_eq!(hint(bucket.try_acquire(1)), secs(21));
}

#[test]
fn window_refunds_only_to_the_window_that_granted() {
    fn check<A: Algorithm<Cost = u64>>(algorithm: A) {
        let (window, clock) = manual(algorithm);
        let [early, late] = [3, 3].map(|cost| window.try_acquire(cost).unwrap());
        window.settle(early, 1);
        assert_eq!(window.available(), 6);
        clock.advance(secs(10));
        window.try_acquire(window.available()).unwrap();
        window.settle(late, 0);
        assert_eq!(window.available(), 0);
    }
    check(FixedWindow::new("10/10s").unwrap());
    check(SlidingLog::new("10/10s").unwrap());
    check(SlidingCounter::new("10/10s").unwrap());
}

#[test]
fn every_algorithm_can_be_paused_and_survives_any_debt() {
    fn check<A: Algorithm<Cost = u64>>(algorithm: A) {
        let (throttle, clock) = manual(algorithm);
        throttle.pause_for(secs(7));
        assert_eq!(hint(throttle.try_acquire(1)), secs(7));
        clock.advance(secs(7));
        for permit in [1, 0, 0, 0, 0].map(|cost| throttle.try_acquire(cost).unwrap()) {
            throttle.settle(permit, u64::MAX);
        }
        throttle.set_rate("3/7s").unwrap();
        assert!(throttle.available() == 0 && throttle.try_acquire(1).is_err());
    }
    check(Bucket::new(5, "5/day").unwrap());
    check(LeakyBucket::new("5/day").unwrap());
    check(FixedWindow::new("5/day").unwrap());
    check(SlidingLog::new("5/day").unwrap());
    check(SlidingCounter::new("5/day").unwrap());
}

#[test]
fn leaky_bucket_settles_by_moving_the_next_turn() {
    let (drip, _) = manual(LeakyBucket::new("10/s").unwrap());
    drip.settle(drip.try_acquire(10).unwrap(), 3);
    assert_eq!(drip.time_until(1), Ok(ms(300)));
}

#[test]
fn counter_keeps_what_it_has_used_under_a_new_period() {
    let (counter, clock) = manual(SlidingCounter::new("10/10s").unwrap());
    counter.try_acquire(10).unwrap();
    clock.advance(secs(15));
    counter.set_rate("20/16s").unwrap();
    assert_eq!(counter.available(), 15);
    counter.lower_to(4);
    assert_eq!(counter.available(), 4);
}

#[test]
fn tuple_takes_together_or_not_at_all() {
    let (model, clock) =
        manual((SlidingLog::new("3/min").unwrap(), Bucket::new(100, "10/s").unwrap()));
    let permit = model.try_acquire([1, 80]).unwrap();
    assert_eq!(hint(model.try_acquire([1, 30])), secs(1));
    assert_matches!(
        model.try_acquire([1, 101]),
        Err(AcquireError::ExceedsCapacity { cost: 101, .. })
    );
    assert_eq!(model.available(), [2, 20]);

    model.settle(permit, [3, 50]);
    assert_eq!(model.available(), [0, 50]);
    assert!(model.try_acquire([0, 50]).is_ok(), "a member at cost zero has no say");

    let sleeper = spawn(&model, |model| model.acquire([1, 100], None));
    clock.wait_for_sleepers(1);
    model.member::<0>().set_rate("3/20s").unwrap();
    one_leaves_after(&model, &clock, secs(20));
    assert_eq!(sleeper.join().unwrap().unwrap().cost(), [1, 100]);
    assert_eq!(model.stats().granted, [2, 230]);
}

#[test]
fn tuple_of_four_changes_one_member_alone() {
    let (bucket, window) = (Bucket::new(9, "1/s").unwrap(), FixedWindow::new("9/s").unwrap());
    let (limits, _) = manual((bucket.clone(), window, SlidingCounter::new("9/s").unwrap(), bucket));
    limits.member::<1>().lower_to(2);
    limits.member::<3>().set_capacity(4).unwrap();
    assert_eq!((limits.available(), limits.capacity()), ([9, 2, 9, 4], [9, 9, 9, 4]));
}
