//! Seeing why a call waits, and making a limit as good as new.

mod support;

use std::sync::Arc;

use penstock::algorithm::{
    Algorithm, Bucket, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog,
};
use penstock::{AcquireError, Cause, Feedback, Keyed, ManualClock, TokenBucket};
use support::{full, manual, secs, spawn, waiter};

#[test]
fn status_names_what_holds_a_call_back_longest() {
    let (bucket, clock) = full(2, "1/s");
    let seen = || bucket.status().map(|it| (it.available, it.retry_after, it.cause)).unwrap();
    assert_eq!(seen(), (2, secs(0), None));
    let permit = bucket.try_acquire(2).unwrap();
    assert_eq!(seen(), (0, secs(1), Some(Cause::Limit)));
    let sleeper = waiter(&bucket, &clock, 2, None);
    assert_eq!((seen(), bucket.status().unwrap().waiting), ((0, secs(3), Some(Cause::Line)), 1));
    bucket.pause_for(secs(30));
    assert_eq!(seen(), (0, secs(33), Some(Cause::Paused)));
    bucket.report(permit, Feedback::accepted().remaining(0, secs(90)));
    assert_eq!(seen().2, Some(Cause::UpstreamCount));
    bucket.close();
    assert_eq!(sleeper.join().unwrap(), Err(AcquireError::Closed));
    assert_eq!(bucket.status(), Err(AcquireError::Closed));
}

#[test]
fn status_shows_a_learned_pace_beside_the_configured_rate() {
    let (bucket, _) = full(100, "100/s");
    let permits: Vec<_> = (0..20).map(|_| bucket.try_acquire(1).unwrap()).collect();
    permits.into_iter().for_each(|permit| bucket.report(permit, Feedback::throttled()));
    let status = bucket.status().unwrap();
    assert_eq!((status.cause, status.configured_rate.per_second()), (Some(Cause::Pace), 100.0));
    assert!(status.rate.per_second() < 100.0);
}

#[test]
fn status_prints_as_one_line() {
    let (model, _) = manual((SlidingLog::new("60/min").unwrap(), Bucket::new(90, "1/s").unwrap()));
    model.try_acquire([1, 90]).unwrap();
    model.member::<1>().set_rate("2/s").unwrap();
    assert_eq!(
        model.status().unwrap().to_string(),
        "59 of 60 available at 60/min and 0 of 90 available at 2/s (configured 1/s), next in 500.0ms (limit)"
    );
}

#[cfg(feature = "serde")]
#[test]
fn status_is_serialized_with_its_wait_in_seconds() {
    let text = toml::to_string(&support::drained(3, "2/s").0.status().unwrap()).unwrap();
    assert!(text.contains("retry_after = 0.5\ncause = \"limit\"\ncapacity = 3\n"), "{text}");
}

#[test]
fn keys_are_listed_and_a_status_adds_none() {
    let keyed = Keyed::<Arc<str>, _>::builder(Bucket::new(5, "1/s").unwrap())
        .clock(ManualClock::new())
        .build();
    assert_eq!(keyed.decide("a", 2).1.unwrap().available, 3);
    keyed.pause_for("b", secs(9));
    assert_eq!((keyed.status("c").unwrap().available, keyed.len()), (5, 2));
    let mut held: Vec<_> = keyed.statuses().flatten().map(|(key, it)| (key, it.cause)).collect();
    held.sort_by(|one, other| one.0.cmp(&other.0));
    assert_eq!(held, [("a".into(), None), ("b".into(), Some(Cause::Paused))]);
}

#[test]
fn reset_serves_the_line_and_voids_earlier_permits() {
    fn check<A: Algorithm<Cost = u64>>(algorithm: A) {
        let (limit, clock) = manual(algorithm);
        let new = limit.status().unwrap();
        let [debtor, early] = [1, 0].map(|cost| limit.try_acquire(cost).unwrap());
        limit.report(early, Feedback::throttled().retry_after(secs(60)).remaining(0, secs(60)));
        limit.settle(debtor, 99);
        limit.set_rate("7/h").unwrap();
        limit.reset();
        assert_eq!(limit.status(), Ok(new));

        let old = limit.try_acquire(5).unwrap();
        let sleeper = waiter(&limit, &clock, 5, None);
        limit.reset();
        sleeper.join().unwrap().unwrap();
        limit.settle(old, 0);
        assert_eq!(limit.available(), 0);
    }
    check(Bucket::new(5, "5/day").unwrap());
    check(LeakyBucket::new("5/day").unwrap());
    check(FixedWindow::new("5/day").unwrap());
    check(SlidingLog::new("5/day").unwrap());
    check(SlidingCounter::new("5/day").unwrap());
}

#[test]
fn refusals_are_counted_exactly_on_any_number_of_threads() {
    let bucket = Arc::new(TokenBucket::new(1, "1/day").unwrap());
    bucket.try_acquire(1).unwrap();
    let all_there = Arc::new(std::sync::Barrier::new(150));
    let threads = [(); 150].map(|()| {
        let all_there = Arc::clone(&all_there);
        spawn(&bucket, move |bucket| {
            (0..2_000).for_each(|_| assert!(bucket.try_acquire(1).is_err()));
            all_there.wait();
        })
    });
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert!(bucket.request(1).timeout(secs(1)).fail_fast().wait().is_err());
    assert!(bucket.acquire(1, secs(0)).is_err() && bucket.try_acquire(2).is_err());
    assert_eq!(bucket.stats().refused, 300_001);

    let keyed = Keyed::<u8, _>::from(Bucket::new(1, "1/day").unwrap());
    (0..9).for_each(|call| _ = keyed.try_acquire(&(call % 3), 1));
    assert_eq!(keyed.stats().refused, 6);
}

#[cfg(feature = "_async")]
#[test]
fn task_that_only_tries_gets_a_hint_and_passes_nobody() {
    use std::task::Poll;
    let (bucket, _) = full(5, "1/s");
    bucket.try_acquire(2).unwrap();
    let _low = support::in_line(bucket.request(5).priority(penstock::Priority::Low));
    let Poll::Ready(outcome) = support::poll(&mut bucket.try_acquire_async(1)) else { panic!() };
    assert_eq!((support::hint(outcome), bucket.stats().refused), (secs(3), 1));
}

#[test]
fn endless_pause_is_told_in_words() {
    let bucket = penstock::TokenBucket::new(5, "1/s").unwrap();
    bucket.pause_for(std::time::Duration::MAX);
    let text = bucket.status().unwrap().to_string();
    assert_eq!(text, "0 of 5 available at 1/s, with no end in sight (paused)");
}
