//! The pace that a limiter learns from an upstream's 429s.

#[path = "support/simulation/mod.rs"]
mod simulation;
mod support;

use std::time::Duration;

use penstock::algorithm::{Algorithm, FixedWindow, SlidingLog};
use penstock::{Feedback, ManualClock, Throttle};
use simulation::client::Penstock;
use simulation::named::{self, Case};
use support::{full, hint, manual, ms, secs};

/// The benchmark runs the scenarios that have more calls than this.
const MOST_CALLS: f64 = 100_000.0;

#[track_caller]
fn assert_reached(cases: Vec<Case>) {
    for Case { name, scenario, least_used, most_refused } in cases {
        if scenario.calls() <= MOST_CALLS {
            let outcome = scenario.run(Penstock::boxed);
            assert!(outcome.used >= least_used, "{name}: {} used", outcome.used);
            assert!(outcome.refused <= most_refused, "{name}: {} refused", outcome.refused);
        }
    }
}

/// Takes ten permits at once, and has them all refused.
fn refuse_ten<A: Algorithm<Cost = u64>>(throttle: &Throttle<A>, feedback: Feedback) {
    let permits: Vec<_> = (0..10).map(|_| throttle.try_acquire(1).unwrap()).collect();
    permits.into_iter().for_each(|permit| throttle.report(permit, feedback));
}

/// Makes a call at its turn that is answered after 50 ms, and says how long it had to wait.
fn call<A: Algorithm<Cost = u64>>(
    throttle: &Throttle<A>,
    clock: &ManualClock,
    answer: Feedback,
) -> Duration {
    let asked = clock.elapsed();
    let permit = throttle.try_acquire(1).unwrap_or_else(|error| {
        clock.advance(error.retry_after().unwrap());
        throttle.try_acquire(1).unwrap()
    });
    let waited = clock.elapsed() - asked;
    clock.advance(ms(50));
    throttle.report(permit, answer);
    waited
}

#[test]
fn stray_429s_cost_little_of_the_quota() {
    assert_reached(named::strays());
}

#[test]
fn steady_bucket_is_used_and_seldom_refuses() {
    assert_reached(named::buckets());
}

#[test]
fn window_is_used_and_seldom_refuses() {
    assert_reached(named::windows());
}

#[test]
fn limit_that_moves_is_followed() {
    assert_reached(named::changes());
}

#[test]
fn uneven_costs_and_large_estimates_lose_little() {
    assert_reached(named::costs());
}

#[test]
fn limit_is_found_within_the_first_minute() {
    assert_reached(named::first_minutes());
}

#[test]
fn clients_that_share_an_upstream_use_all_of_it_and_starve_none() {
    assert_reached(named::crowds());
    for Case { name, scenario, .. } in named::crowds() {
        let least_share = scenario.run(Penstock::boxed).least_share;
        assert!(least_share >= 0.5, "{name}: {least_share}");
    }
}

#[test]
fn penalty_is_seldom_drawn_and_retry_after_does_no_harm() {
    assert_reached(named::penalties());
    let used: Vec<_> =
        named::penalties().iter().map(|case| case.scenario.run(Penstock::boxed).used).collect();
    assert!(used[1] >= used[0], "{used:?}");
}

#[test]
fn one_429_slows_nothing() {
    let (log, clock) = manual(SlidingLog::new("1000/day").unwrap());
    call(&log, &clock, Feedback::throttled());
    assert_eq!(log.rate(), "1000/day".parse().unwrap());
    assert_eq!((0..1_000).filter(|_| log.try_acquire(1).is_ok()).count(), 999);
}

#[test]
fn one_429_slows_nothing_after_its_pause() {
    let (window, clock) = manual(FixedWindow::new("100/h").unwrap());
    call(&window, &clock, Feedback::throttled().retry_after(secs(120)));
    clock.advance(secs(120));
    assert_eq!((0..100).filter(|_| window.try_acquire(1).is_ok()).count(), 99);
}

#[test]
fn short_run_on_a_long_quota_holds_quick_calls_for_seconds_at_most() {
    for run in 2..=10 {
        let (log, clock) = manual(SlidingLog::new("1000/day").unwrap());
        let mut answers = vec![Feedback::accepted(); 200];
        answers[20..20 + run].fill(Feedback::throttled());
        let longest = answers.into_iter().map(|answer| call(&log, &clock, answer)).max().unwrap();
        assert!(longest <= secs(5), "{run} in a row: {longest:?}");
    }
}

#[test]
fn no_wait_passes_max_pause() {
    let (log, clock) = manual(SlidingLog::new("100/day").unwrap());
    let refusal = Feedback::throttled().max_pause(secs(10));
    let mut answers = [Feedback::accepted(); 90];
    answers[..60].fill(refusal);
    let longest = answers.into_iter().map(|answer| call(&log, &clock, answer)).max().unwrap();
    assert_eq!(longest, secs(10));
}

#[test]
fn debt_is_paced_for_max_pause_at_most() {
    let (bucket, clock) = full(1_000_000, "100/s");
    refuse_ten(&bucket, Feedback::throttled().max_pause(ms(500)));
    call(&bucket, &clock, Feedback::accepted().cost(100_000));
    assert_eq!(hint(bucket.try_acquire(1)), ms(450));
}

#[test]
fn pace_slows_a_window_without_a_burst_and_goes_after_a_long_quiet() {
    let (window, clock) = manual(FixedWindow::new("100/min").unwrap());
    refuse_ten(&window, Feedback::throttled());
    assert!(window.rate().count() < 100.0);
    clock.advance(hint(window.try_acquire(1)));
    assert_eq!((0..90).filter(|_| window.try_acquire(1).is_ok()).count(), 1);
    clock.advance(secs(3_600));
    assert_eq!(window.rate(), "100/min".parse().unwrap());
    assert_eq!(window.available(), 100);
}

#[test]
fn late_debt_does_not_bring_a_forgotten_pace_back() {
    let (bucket, clock) = full(1_000_000, "100/s");
    let late = bucket.try_acquire(1).unwrap();
    refuse_ten(&bucket, Feedback::throttled());
    call(&bucket, &clock, Feedback::accepted());
    clock.advance(ms(600_500));
    assert_eq!(bucket.rate().per_second(), 100.0);
    bucket.settle(late, 10_000);
    assert_eq!(bucket.rate().per_second(), 100.0);
}

#[test]
fn accepted_calls_bring_the_configured_rate_back() {
    let (bucket, clock) = full(10, "10/s");
    refuse_ten(&bucket, Feedback::throttled());
    for _ in 0..200 {
        call(&bucket, &clock, Feedback::accepted());
    }
    assert_eq!(bucket.rate().per_second(), 10.0);
}
