//! The fast path on a clock with a coarse tick, where takes from a cache are charged late.

use std::time::Duration;

use fastrand::Rng;

use crate::algorithm::{Algorithm, Bucket, FixedWindow, SlidingCounter};
use crate::{Keyed, Limiter, ManualClock, Throttle};

const TICK: Duration = Duration::from_millis(4);

fn coarse<A: Algorithm>(algorithm: A) -> (Throttle<A>, ManualClock) {
    let clock = ManualClock::with_tick(TICK);
    (Throttle::builder(algorithm).clock(clock.clone()).build(), clock)
}

/// Mostly no time or very little, and now and then long enough to fill up.
fn gap(random: &mut Rng) -> Duration {
    Duration::from_nanos(match random.u8(0..200) {
        0 => random.u64(0..200_000_000),
        1..=4 => random.u64(0..5_000_000),
        5..=60 => random.u64(0..30_000),
        _ => 0,
    })
}

#[test]
fn late_charging_never_grants_what_an_exact_bucket_would_refuse() {
    let mut differences = 0;
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let mut exact =
            Bucket::new(random.u64(8..400), random.u64(10_000..300_000) as f64).unwrap();
        let (bucket, clock) = coarse(exact.clone());
        for _ in 0..5_000 {
            clock.advance(gap(&mut random));
            let cost = random.u64(1..=8);
            if bucket.try_acquire(cost).is_ok() {
                assert!(exact.allow_n(clock.elapsed(), cost).is_allowed(), "seed {seed}");
            } else if exact.clone().allow_n(clock.elapsed(), cost).is_allowed() {
                differences += 1;
                let wait = bucket.time_until(cost).unwrap();
                assert!(wait <= Duration::from_micros(100), "seed {seed}: held back by {wait:?}");
            }
        }
    }
    assert!(differences > 0, "nothing was charged late, so this tested nothing");
}

fn decides_as_without_a_fast_path<A: Algorithm<Cost = u64> + Limiter + Clone>(algorithm: A) {
    for seed in 0..10 {
        let mut random = Rng::with_seed(seed);
        let mut exact = algorithm.clone();
        let (throttle, clock) = coarse(algorithm.clone());
        let keyed = Keyed::<u8, _>::builder(algorithm.clone()).clock(clock.clone()).build();
        for _ in 0..5_000 {
            clock.advance(gap(&mut random));
            let cost = random.choice([1, 1, 1, 2, 17, 18]).unwrap();
            let wait = exact.allow_n(clock.elapsed(), cost).retry_after();
            for outcome in [throttle.try_acquire(cost), keyed.try_acquire(&0, cost)] {
                let hint = outcome.err().and_then(|error| error.retry_after());
                assert!(wait <= hint && hint <= wait.map(|wait| wait + 2 * TICK), "seed {seed}");
            }
        }
    }
}

#[test]
fn slow_limits_decide_exactly_and_hint_at_most_two_ticks_long() {
    decides_as_without_a_fast_path(Bucket::new(500, "900/s").unwrap());
    decides_as_without_a_fast_path(Bucket::new(50, "40/s").unwrap());
    decides_as_without_a_fast_path(FixedWindow::new("300/130ms").unwrap());
    decides_as_without_a_fast_path(SlidingCounter::new("300/130ms").unwrap());
}

#[test]
fn permits_from_a_cache_are_refunded_and_counted() {
    let (bucket, clock) = coarse(Bucket::new(1_000, "1/h").unwrap());
    clock.advance(TICK / 2);
    let permits: Vec<_> = (0..10).map(|_| bucket.try_acquire(50).unwrap()).collect();
    permits.into_iter().for_each(|permit| bucket.settle(permit, 10));
    assert_eq!((bucket.available(), bucket.stats().granted), (900, 500));
}
