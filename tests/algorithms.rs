//! The five algorithms, each held to its definition by brute force.

mod support;

use std::time::Duration;

use fastrand::Rng;
use penstock::algorithm::{
    Algorithm, Bucket, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog,
};
use penstock::{Decision, Limiter, Rate, over_limit, replay};
use support::{manual, ms, one_leaves_after, secs, waiter};

/// `count` per `period` nanoseconds, and a bucket's `capacity`.
#[derive(Clone, Copy, Debug)]
struct Settings {
    count: u64,
    period: u64,
    capacity: u64,
}

/// Whether a cost fits at a time, given every earlier grant as (time, cost).
type Definition = fn(Settings, &[(u64, u64)], u64, u64) -> bool;

fn total(grants: &[(u64, u64)], counts: impl Fn(u64) -> bool) -> u64 {
    grants.iter().filter(|grant| counts(grant.0)).map(|grant| grant.1).sum()
}

fn holds_to<L: Limiter>(fits: Definition, make: impl Fn(Settings, Rate) -> L) {
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let settings = Settings {
            count: random.u64(1..12),
            period: random.u64(1..30),
            capacity: random.u64(1..12),
        };
        let mut limiter = make(
            settings,
            Rate::new(settings.count, Duration::from_nanos(settings.period)).unwrap(),
        );
        let (mut grants, mut now) = (Vec::new(), 0);
        for _ in 0..60 {
            now += random.u64(0..70) >> random.u32(0..8);
            let cost = random.u64(0..14) >> random.u32(0..3);
            let decision = limiter.allow_n(Duration::from_nanos(now), cost);

            let wait = (0..500).find(|wait| cost == 0 || fits(settings, &grants, now + wait, cost));
            if wait == Some(0) && cost > 0 {
                grants.push((now, cost));
            }
            let remaining =
                match (1..=20).take_while(|&cost| fits(settings, &grants, now, cost)).count() {
                    20 => u64::MAX,
                    remaining => remaining as u64,
                };
            let expected = match wait {
                Some(0) => Decision::allowed(remaining),
                wait => Decision::refused(remaining, wait.map(Duration::from_nanos)),
            };
            assert_eq!(decision, expected, "seed {seed}: {settings:?}, cost {cost} at {now}");
        }
    }
}

#[test]
fn bucket_never_exceeds_capacity_plus_refill_over_any_span() {
    let fits: Definition = |s, grants, now, cost| {
        let mut taken = cost;
        cost <= s.capacity
            && grants.iter().rev().all(|&(start, cost)| {
                taken += cost;
                taken * s.period <= s.capacity * s.period + (now - start) * s.count
            })
    };
    holds_to(fits, |settings, rate| Bucket::new(settings.capacity, rate).unwrap());
}

#[test]
fn leaky_bucket_waits_out_the_last_grant() {
    let fits: Definition = |s, grants, now, _| {
        grants.last().is_none_or(|&(time, cost)| (now - time) * s.count >= cost * s.period)
    };
    holds_to(fits, |_, rate| LeakyBucket::new(rate).unwrap());
}

#[test]
fn fixed_window_counts_from_each_multiple_of_the_period() {
    let fits: Definition = |s, grants, now, cost| {
        total(grants, |time| time / s.period == now / s.period) + cost <= s.count
    };
    holds_to(fits, |_, rate| FixedWindow::new(rate).unwrap());
}

#[test]
fn sliding_log_counts_the_last_period() {
    let fits: Definition =
        |s, grants, now, cost| total(grants, |time| time + s.period > now) + cost <= s.count;
    holds_to(fits, |_, rate| SlidingLog::new(rate).unwrap());
}

#[test]
fn sliding_counter_weights_the_previous_window() {
    let fits: Definition = |s, grants, now, cost| {
        let [current, previous] =
            [0, 1].map(|ago| total(grants, |time| time / s.period + ago == now / s.period));
        previous * (s.period - now % s.period) + (current + cost) * s.period <= s.count * s.period
    };
    holds_to(fits, |_, rate| SlidingCounter::new(rate).unwrap());
}

fn all_five(rate: &str) -> [Box<dyn Limiter>; 5] {
    [
        Box::new(Bucket::with_burst(rate, 1.0).unwrap()),
        Box::new(LeakyBucket::new(rate).unwrap()),
        Box::new(FixedWindow::new(rate).unwrap()),
        Box::new(SlidingLog::new(rate).unwrap()),
        Box::new(SlidingCounter::new(rate).unwrap()),
    ]
}

#[test]
fn time_going_back_adds_nothing() {
    for (mut back_and_forth, mut steady) in all_five("4/2s").into_iter().zip(all_five("4/2s")) {
        let granted = |timeline: Vec<bool>| timeline.into_iter().filter(|&allowed| allowed).count();
        let times = [10, 3, 10, 0, 10, 3, 9, 10, 10, 10, 10].map(secs);
        assert_eq!(
            granted(replay(&mut back_and_forth, times)),
            granted(replay(&mut *steady, [secs(10); 11]))
        );
    }
}

#[test]
fn extreme_times_and_costs_neither_wrap_nor_open_the_limit() {
    for mut limiter in all_five("2/day") {
        assert!(limiter.allow_n(Duration::MAX, 2).is_allowed());
        for (now, cost) in [(Duration::MAX, 1), (Duration::MAX, u64::MAX), (Duration::ZERO, 1)] {
            assert!(!limiter.allow_n(now, cost).is_allowed());
        }
    }
    let mut drip = LeakyBucket::new("1/day").unwrap();
    assert!(drip.allow_n(secs(1), u64::MAX).is_allowed());
    assert_eq!(drip.allow(secs(1 << 33)).retry_after(), Some(Duration::MAX));
}

#[test]
fn log_numbers_its_tokens_past_the_end_of_u64() {
    let mut log = SlidingLog::new(Rate::new(1 << 53, secs(1)).unwrap()).unwrap();
    for second in 0..5_000 {
        assert_eq!(log.allow_n(secs(second), (1 << 53) - 1), Decision::allowed(1));
        assert_eq!(log.allow_n(secs(second), 2), Decision::refused(1, Some(secs(1))));
    }
}

#[test]
fn default_log_is_five_per_ten_seconds() {
    let times = [0, 1, 2, 3, 4, 9, 10, 10].map(secs);
    assert_eq!(
        replay(&mut SlidingLog::default(), times),
        [true, true, true, true, true, false, true, false]
    );
}

#[test]
fn over_limit_counts_a_half_open_window_without_overflow() {
    let (min, max) = (i64::MIN, i64::MAX);
    for (timestamps, now, window, limit, expected) in [
        (&[][..], 0, 10, 0, false),
        (&[5, 1, 10], 10, 10, 2, true),
        (&[5, 1, 10], 10, 10, 3, false),
        (&[5, 0, 11], 10, 10, 1, false),
        (&[10], 10, 0, 0, false),
        (&[10], 10, min, 0, false),
        (&[min], min, max, 0, true),
        (&[min, 0], max, max, 0, false),
        (&[1, max], max, max, 1, true),
        (&[max], min, max, 0, false),
    ] {
        assert_eq!(over_limit(timestamps, now, window, limit), expected, "{timestamps:?} at {now}");
    }
}

#[test]
fn every_algorithm_serves_its_waiters_at_their_turns() {
    fn check<A: Algorithm<Cost = u64>>(algorithm: A, gaps: [u64; 2]) {
        let (throttle, clock) = manual(algorithm);
        clock.advance(secs(1));
        throttle.try_acquire(2).unwrap();
        let waiters = [2, 1].map(|cost| waiter(&throttle, &clock, cost, None));
        for (waiter, gap) in waiters.into_iter().zip(gaps) {
            one_leaves_after(&throttle, &clock, ms(gap));
            waiter.join().unwrap().unwrap();
        }
    }
    check(Bucket::new(2, "2/10s").unwrap(), [10_000, 5_000]);
    check(LeakyBucket::new("2/10s").unwrap(), [10_000, 10_000]);
    check(FixedWindow::new("2/10s").unwrap(), [9_000, 10_000]);
    check(SlidingLog::new("2/10s").unwrap().margin(ms(50)), [10_050, 10_050]);
    check(SlidingCounter::new("2/10s").unwrap(), [19_000, 15_000]);
}

#[test]
fn fixed_windows_on_the_system_clock_end_at_utc_midnight() {
    let unix = || std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let window = penstock::Throttle::from(FixedWindow::new("1/day").unwrap());
    let before = unix();
    let wait = std::iter::repeat_with(|| window.try_acquire(1))
        .find_map(Result::err)
        .unwrap()
        .retry_after();
    let ends = (before - 1..=unix() + 2).map(|now| now + wait.unwrap().as_secs());
    assert!(ends.into_iter().any(|end| end % 86_400 == 0));
}
