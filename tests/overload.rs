//! The promises when callers time out, cancel, refund, or are never polled again.

#![cfg(feature = "_async")]

mod support;

use std::collections::VecDeque;
use std::task::Poll;
use std::time::Duration;

use penstock::Priority::{High, Normal};
use penstock::algorithm::{
    Algorithm, Bucket, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog,
};
use penstock::{Feedback, Keyed, ManualClock, Priority, TokenBucket};
use support::{Task, drained, full, hint, in_line, manual, ms, poll, secs, waiter};

/// The tokens that High gets for each one of Normal, at 100/s. Each is a priority's arrivals in
/// 100 ms and their cost. All have a timeout of 2 s.
fn ratio(high: (usize, u64), normal: (usize, u64)) -> f64 {
    let ((bucket, clock), mut line, mut tokens) = (drained(50, "100/s"), VecDeque::new(), [0, 0]);
    for _ in 0..620 {
        for (priority, (arrivals, cost)) in [(High, high), (Normal, normal)] {
            for mut future in (0..arrivals)
                .map(|_| bucket.request(cost).priority(priority).timeout(secs(2)).into_future())
            {
                _ = poll(&mut future)
                    .map_ok(|permit| tokens[usize::from(priority == High)] += permit.cost());
                line.push_back((clock.elapsed(), priority, future));
            }
        }
        clock.advance(ms(100));
        let over = |entry: &mut (Duration, Priority, _)| entry.0 + secs(2) <= clock.elapsed();
        while let Some((_, priority, mut future)) = line.pop_front_if(over) {
            let Poll::Ready(outcome) = poll(&mut future) else { continue };
            tokens[usize::from(priority == High)] += outcome.map_or(0, |permit| permit.cost());
        }
    }
    assert!(tokens[0] + tokens[1] > 5_800, "{tokens:?}");
    tokens[1] as f64 / tokens[0] as f64
}

#[test]
fn higher_priority_gets_ten_times_the_tokens_whoever_times_out() {
    for (high, normal) in
        [((12, 1), (3, 1)), ((40, 1), (2, 1)), ((12, 1), (1, 50)), ((1, 20), (3, 1))]
    {
        let ratio = ratio(high, normal);
        assert!((9.0..11.5).contains(&ratio), "{high:?} and {normal:?}: {ratio}");
    }
}

#[test]
fn those_who_cancel_take_no_share_with_them() {
    let (bucket, clock) = drained(1, "1/s");
    let mut high: Vec<_> = (0..1_000).map(|_| in_line(bucket.request(1).priority(High))).collect();
    high.drain(..999);
    let _normal: Vec<_> = (0..200).map(|_| in_line(bucket.request(1))).collect();
    clock.advance(secs(1));
    assert!(poll(&mut high[0]).is_ready());
}

#[test]
fn thread_moves_up_behind_an_unpolled_future() {
    for is_dropped in [true, false] {
        let (bucket, clock) = drained(30, "10/s");
        let _unpolled = in_line(bucket.request(1));
        let large = in_line(bucket.request(30).timeout((!is_dropped).then_some(ms(150))));
        let thread = waiter(&bucket, &clock, 1, None);
        let _large = (!is_dropped).then_some(large);
        clock.advance(ms(200 + 320));
        thread.join().unwrap().unwrap();
    }
}

/// A line that is too long to be played out, and never polled again. It takes 2,000 s at 1/s.
fn unpolled_line(bucket: &TokenBucket, timeout: Option<Duration>) -> Vec<impl Future> {
    (0..200).map(|_| in_line(bucket.request(10).timeout(timeout))).collect()
}

#[test]
fn waiter_whose_timeout_was_first_follows_a_faster_rate() {
    let (bucket, clock) = drained(10, "1/s");
    let _unpolled = unpolled_line(&bucket, None);
    let task = Task::start(bucket.request(10).timeout(secs(150)));
    bucket.set_rate("1005/s").unwrap();
    assert_eq!(task.time_of_grant(&clock), secs(2));
}

#[test]
fn waiter_is_late_by_a_tenth_at_most_when_unpolled_futures_time_out() {
    let (bucket, clock) = drained(10, "1/s");
    let _unpolled = unpolled_line(&bucket, Some(secs(2)));
    let granted = Task::start(bucket.request(1)).time_of_grant(&clock);
    assert!((secs(2)..=ms(2_200)).contains(&granted), "{granted:?}");
}

#[test]
fn hint_behind_a_long_line_allows_for_the_pace() {
    let (bucket, clock) = full(10, "100/s");
    let permits: Vec<_> = (0..10).map(|_| bucket.try_acquire(1).unwrap()).collect();
    // Slow answers make the pace slow to rise.
    clock.advance(secs(2));
    permits.into_iter().for_each(|permit| bucket.report(permit, Feedback::throttled()));
    let _line = unpolled_line(&bucket, None);
    clock.advance(hint(bucket.try_acquire(1)));
    assert!(bucket.try_acquire(1).is_ok());
}

#[test]
fn zero_for_one_member_waits_in_line_since_it_may_delay_the_head() {
    let requests = Bucket::new(1, "1/min").unwrap();
    let (model, clock) = manual((requests, Bucket::new(10, "10/s").unwrap()));
    model.try_acquire([0, 10]).unwrap();
    let mut head = in_line(model.request([1, 10]));
    assert!(model.try_acquire([1, 0]).is_err());
    clock.advance(secs(1));
    assert!(poll(&mut head).is_ready());
}

#[test]
fn turn_that_never_comes_fails_fast() {
    let (drip, _) = manual(LeakyBucket::new("1G/s").unwrap());
    drip.try_acquire(u64::MAX).unwrap();
    assert!(hint(drip.request(1).fail_fast().wait()) > secs(500 * 365 * 86_400));
}

#[test]
fn late_refund_makes_no_second_burst() {
    let (bucket, clock) = full(10, "1/s");
    let first = bucket.try_acquire(10).unwrap();
    clock.advance(secs(9));
    bucket.try_acquire(9).unwrap();
    bucket.settle(first, 0);
    assert_eq!(bucket.available(), 1);
}

/// Promise 1 over every span: what is granted is at most the capacity, the refill, and what is
/// refunded within the span.
#[test]
fn grants_stay_within_the_capacity_the_refill_and_the_refunds() {
    for seed in 0..100 {
        let (bucket, clock) = full(20, "10/s");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut permits: Vec<penstock::Permit> = Vec::new();
        let mut events = Vec::new();
        for _ in 0..300 {
            clock.advance(ms(random.u64(..800) >> random.u32(..10)));
            if random.bool() && !permits.is_empty() {
                let permit = permits.swap_remove(random.usize(..permits.len()));
                let actual = random.u64(..=permit.cost());
                events.push((clock.elapsed(), actual as i64 - permit.cost() as i64));
                bucket.settle(permit, actual);
            } else if let Ok(permit) = bucket.try_acquire(random.u64(1..15)) {
                events.push((clock.elapsed(), permit.cost() as i64));
                permits.push(permit);
            }
        }
        for (first, (start, _)) in events.iter().enumerate() {
            let mut tokens = 0;
            for (end, change) in &events[first..] {
                tokens += change;
                assert!(100 * tokens <= 2_000 + (*end - *start).as_millis() as i64, "seed {seed}");
            }
        }
    }
}

/// The capacity and the refill alone are no bound: this grants 400 in 80 ms.
#[test]
fn refunds_that_arrive_over_time_can_be_granted_again() {
    let (bucket, clock) = full(100, "100/s");
    for _ in 0..16 {
        let permit = bucket.try_acquire(25).unwrap();
        clock.advance(ms(5));
        bucket.settle(permit, 0);
    }
    assert_eq!(bucket.stats().granted, 400);
    assert_eq!(bucket.available(), 100);
}

#[test]
fn permits_that_are_all_given_back_use_nothing_up() {
    for (rate, held) in [("10/h", ms(100)), ("5/min", ms(100)), ("10/s", ms(2))] {
        let (bucket, clock) = full(10, rate);
        for round in 0..100 {
            assert_eq!(bucket.available(), 10, "{rate}, in round {round}");
            let permits = [(); 10].map(|()| bucket.try_acquire(1).unwrap());
            clock.advance(held);
            permits.into_iter().for_each(|permit| bucket.settle(permit, 0));
        }
    }
}

#[test]
fn bucket_that_was_full_since_the_grant_takes_no_refund() {
    let (bucket, clock) = full(10, "1/s");
    let first = bucket.try_acquire(4).unwrap();
    clock.advance(secs(4));
    bucket.try_acquire(10).unwrap();
    clock.advance(secs(1));
    bucket.settle(first, 0);
    assert_eq!(bucket.available(), 1);
}

#[test]
fn no_mix_of_refunds_lets_more_than_the_capacity_go_at_once() {
    for seed in 0..200 {
        let ((bucket, clock), mut random, mut permits) =
            (full(20, "10/s"), fastrand::Rng::with_seed(seed), Vec::new());
        for _ in 0..100 {
            clock.advance(ms(random.u64(1..1_500) >> random.u32(..6)));
            let (mut older, mut burst) = (std::mem::take(&mut permits), 0);
            for _ in 0..random.u8(..30) {
                if random.u8(..4) == 0 && !older.is_empty() {
                    bucket.settle(older.swap_remove(random.usize(..older.len())), 0);
                } else if let Ok(permit) = bucket.try_acquire(random.u64(1..8)) {
                    burst += permit.cost();
                    permits.push(permit);
                }
            }
            assert!(burst + bucket.available() <= 20, "seed {seed}");
            permits.append(&mut older);
        }
    }
}

#[test]
fn refund_never_undoes_lower_to_and_needs_its_own_limiter() {
    fn check<A: Algorithm<Cost = u64> + Clone>(algorithm: A) {
        for (remaining, expected) in [(100, 100), (7_000, 7_000), (9_900, 9_500)] {
            let (limit, _) = manual(algorithm.clone());
            let permit = limit.try_acquire(4_000).unwrap();
            limit.lower_to(remaining);
            limit.settle(permit, 500);
            limit.settle(limit.try_acquire(50).unwrap(), 0);
            assert_eq!(limit.available(), expected);
        }
        let keyed = Keyed::<u8, _>::builder(algorithm.clone()).clock(ManualClock::new()).build();
        let [(one, _), (other, _)] = [(); 2].map(|()| manual(algorithm.clone()));
        assert!(keyed.try_acquire(&0, 10_000).is_ok() && one.try_acquire(10_000).is_ok());
        keyed.settle(&0, keyed.try_acquire(&1, 10_000).unwrap(), 0);
        one.settle(other.try_acquire(10_000).unwrap(), 0);
        assert_eq!((keyed.available(&0), one.available()), (0, 0));
    }
    check(Bucket::new(10_000, "1/h").unwrap());
    check(FixedWindow::new("10k/h").unwrap());
    check(SlidingLog::new("10k/h").unwrap());
    check(SlidingCounter::new("10k/h").unwrap());
}

#[test]
fn refund_that_comes_too_late_leaves_others_their_room_under_lower_to() {
    let (window, clock) = manual(FixedWindow::new("10/min").unwrap());
    let stale = window.try_acquire(5).unwrap();
    clock.advance(secs(60));
    let recent = window.try_acquire(10).unwrap();
    window.lower_to(3);
    window.settle(stale, 0);
    window.settle(recent, 0);
    assert_eq!(window.available(), 3);
}

#[test]
fn refunds_still_count_under_a_backlog_of_long_calls() {
    for (estimate, waits, least) in [
        (100, false, 38_000),
        (300, false, 38_000),
        (500, false, 30_000),
        (100, true, 38_000),
        (400, true, 38_000),
    ] {
        let ((bucket, clock), mut calls, mut used) = (full(1_000, "1000/s"), VecDeque::new(), 0);
        let (mut head, mut random) = (None, fastrand::Rng::with_seed(1));
        for step in 0..16_000 {
            clock.advance(ms(5));
            while let Some((_, permit)) =
                calls.pop_front_if(|call: &mut (Duration, _)| call.0 <= clock.elapsed())
            {
                bucket.settle(permit, estimate / 4);
                used += if step >= 8_000 { estimate / 4 } else { 0 };
            }
            let mut ask = || match waits {
                true => {
                    match poll(head.get_or_insert_with(|| bucket.acquire_async(estimate, None))) {
                        Poll::Ready(outcome) => head.take().and(outcome.ok()),
                        Poll::Pending => None,
                    }
                }
                false => bucket.try_acquire(estimate).ok(),
            };
            while let Some(permit) = ask() {
                let end = clock.elapsed() + ms(random.u64(3_100..3_200));
                calls.insert(calls.partition_point(|call| call.0 <= end), (end, permit));
            }
        }
        assert!(used >= least, "estimate {estimate}, waiting {waits}: {used} of 40,000");
    }
}

#[test]
fn log_stays_exact_through_refunds_in_any_order() {
    for seed in 0..30 {
        let ((log, clock), mut random) =
            (manual(SlidingLog::new("300/s").unwrap()), fastrand::Rng::with_seed(seed));
        let (mut grants, mut permits): (Vec<(Duration, u64)>, Vec<(usize, _)>) = Default::default();
        for _ in 0..2_000 {
            clock.advance(ms(random.u64(..6)));
            if let Ok(permit) = log.try_acquire(random.u64(1..4)) {
                grants.push((clock.elapsed(), permit.cost()));
                permits.push((grants.len() - 1, permit));
            }
            if random.bool() && !permits.is_empty() {
                let (index, permit) =
                    permits.remove(permits.len() - 1 - random.usize(..permits.len().min(150)));
                grants[index].1 = random.u64(..=permit.cost());
                log.settle(permit, grants[index].1);
            }
            let held: u64 = grants
                .iter()
                .rev()
                .take_while(|it| it.0 + secs(1) > clock.elapsed())
                .map(|it| it.1)
                .sum();
            assert_eq!(log.available(), 300 - held, "seed {seed}");
        }
    }
}
