//! The token bucket's sums, where floats and integers usually go wrong.

mod support;

use std::assert_matches;
use std::time::Duration;

use penstock::algorithm::Bucket;
use penstock::{AcquireError, Limiter, Rate};
use support::{NANO, drained, full, hint, secs};

#[test]
fn idle_bucket_holds_its_capacity_and_no_more() {
    let (bucket, clock) = drained(5, "5/s");
    clock.advance(secs(2));
    assert_eq!((0..10).filter(|_| bucket.try_acquire(1).is_ok()).count(), 5);
}

#[test]
fn long_idle_does_not_overflow() {
    for rate in ["1/s", "1G/s"] {
        for idle in [secs(12 * 3_600), secs(8 * 86_400), secs(200 * 365 * 86_400), Duration::MAX] {
            let (bucket, clock) = drained(1_000, rate);
            clock.advance(idle);
            assert_eq!(bucket.available(), 1_000);
            assert!(bucket.try_acquire(1_000).is_ok() && bucket.try_acquire(1).is_err());
        }
    }
}

#[test]
fn interval_is_not_rounded() {
    for count in [750, 8_001, 80_000, 300_000_000, 1_250_000_000] {
        let (bucket, clock) = drained(2 * count, count as f64);
        clock.advance(secs(1) - NANO);
        assert!(bucket.available() < count);
        clock.advance(NANO);
        assert_eq!(bucket.available(), count);
    }
}

#[test]
fn polling_loses_no_fractions() {
    for (rate, seconds, tokens) in [("7/10s", 10, 7), ("1/min", 60, 1)] {
        let mut bucket = Bucket::new(10, rate).unwrap();
        bucket.allow_n(Duration::ZERO, 10);
        // Every microsecond for the last two seconds, and every millisecond before.
        let dense = (seconds - 2) * 1_000_000;
        let times =
            (0..dense).step_by(1_000).chain(dense..=seconds * 1_000_000).map(Duration::from_micros);
        assert_eq!(times.filter(|&now| bucket.allow(now).is_allowed()).count(), tokens);
    }
}

#[test]
fn hint_is_enough_for_any_float_rate() {
    let mut random = fastrand::Rng::with_seed(3);
    let others = std::iter::repeat_with(|| (1.0 + random.f64()) * 10f64.powi(random.i32(-7..8)));
    for rate in [0.769_230_769_230_769_3].into_iter().chain(others.take(500)) {
        let (bucket, clock) = drained(1, rate);
        let wait = hint(bucket.try_acquire(1));
        assert!((wait.as_secs_f64() - 1.0 / rate).abs() <= 1e-9 + 1e-15 / rate, "{rate}: {wait:?}");
        clock.advance(wait - NANO);
        assert!(bucket.try_acquire(1).is_err());
        clock.advance(NANO);
        assert!(bucket.try_acquire(1).is_ok());
    }
}

#[test]
fn float_means_its_simplest_fraction() {
    for (rate, seconds) in [(0.1, 10), (1.0 / 3.0, 3), (1.0 / 86_400.0, 86_400)] {
        assert_eq!(hint(drained(1, rate).0.try_acquire(1)), secs(seconds));
    }
}

#[test]
fn impossible_cost_fails_at_once_and_says_why() {
    let (bucket, _) = full(10, "1/day");
    for cost in [11, 213_505, u64::MAX] {
        for error in [
            bucket.try_acquire(cost).err(),
            bucket.acquire(cost, None).err(),
            bucket.time_until(cost).err(),
        ] {
            assert_matches!(error, Some(AcquireError::ExceedsCapacity { capacity: 10, .. }));
            assert!(error.unwrap().to_string().contains(&cost.to_string()));
        }
    }
    assert_eq!(bucket.available(), 10);
}

#[test]
fn hint_counts_the_balance() {
    let (bucket, _) = full(3, "1/s");
    bucket.try_acquire(2).unwrap();
    assert_eq!(hint(bucket.try_acquire(2)), secs(1));
}

#[test]
fn wait_beyond_the_end_of_time_is_never_due() {
    let (bucket, clock) = drained(1 << 53, "1/day");
    assert_eq!(hint(bucket.try_acquire(1 << 53)), Duration::MAX);
    clock.advance(Duration::MAX);
    assert!(bucket.try_acquire(1 << 53).is_err());
}

#[test]
fn counts_stay_exact_beyond_the_whole_numbers_of_a_float() {
    let step = (1 << 51) + 1;
    let (bucket, clock) = drained(1 << 53, Rate::new(step, secs(1)).unwrap());
    for round in 1..100 {
        clock.advance(secs(1));
        bucket.try_acquire(step - 1).unwrap();
        assert_eq!(bucket.available(), round);
    }
}
