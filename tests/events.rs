//! What an operator is told through `tracing`.

#![cfg(feature = "tracing")]

mod support;

use std::assert_matches;
use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::sync::Once;

use penstock::algorithm::Bucket;
use penstock::{AcquireError, Feedback, Keyed, ManualClock, TokenBucket};
use support::{full, ms, secs};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

const NOTHING: [&str; 0] = [];
const SLOWED: &str = "INFO slowed to a pace learned from 429s";

thread_local! {
    static EVENTS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// One for all tests, since `tracing` caches for the whole process whether an event is wanted.
struct Recorder;

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "penstock"
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => write!(line, " {value:?}").unwrap(),
            name => write!(line, ", {name}={value:?}").unwrap(),
        });
        EVENTS.with_borrow_mut(|events| events.push(line));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        panic!("a limiter opens no span")
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

/// The events that `action` causes. A test calls no limiter before its first use of this.
fn told<T>(action: impl FnOnce() -> T) -> Vec<String> {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| tracing::subscriber::set_global_default(Recorder).unwrap());
    EVENTS.take();
    action();
    EVENTS.take()
}

fn call(bucket: &TokenBucket, answer: Feedback) {
    bucket.report(bucket.try_acquire(1).unwrap(), answer);
}

fn refuse_ten(bucket: &TokenBucket) {
    let permits: Vec<_> = (0..10).map(|_| bucket.try_acquire(1).unwrap()).collect();
    permits.into_iter().for_each(|permit| bucket.report(permit, Feedback::throttled()));
}

fn keyed(max_keys: usize) -> (Keyed<String, Bucket>, ManualClock) {
    let clock = ManualClock::new();
    let builder = Keyed::builder(Bucket::new(20, "1/h").unwrap()).max_keys(max_keys);
    (builder.clock(clock.clone()).build(), clock)
}

#[test]
fn ordinary_grants_refusals_and_answers_tell_nothing() {
    let (bucket, clock) = full(5, "1/s");
    let (tenants, _) = keyed(10);
    let events = told(|| {
        for _ in 0..100 {
            call(&bucket, Feedback::accepted().remaining(50, secs(60)));
            bucket.settle(bucket.try_acquire(2).unwrap(), 0);
            assert!(bucket.try_acquire(5).is_err());
            _ = tenants.try_acquire("alice", 1);
            clock.advance(secs(1));
        }
    });
    assert_eq!(events, NOTHING);
}

#[test]
fn pause_is_told_once_and_its_end_at_the_next_call() {
    let (bucket, clock) = full(5, "1/s");
    assert_eq!(told(|| bucket.pause_for(secs(30))), ["INFO paused, pause=30s"]);
    assert_eq!(told(|| (0..100).for_each(|_| assert!(bucket.try_acquire(1).is_err()))), NOTHING);
    clock.advance(secs(30));
    assert_eq!(told(|| bucket.try_acquire(1).unwrap()), ["INFO the pause is over"]);
    assert_eq!(told(|| bucket.try_acquire(1).unwrap()), NOTHING);
}

#[test]
fn resume_and_reset_end_a_pause() {
    for end in [TokenBucket::resume, TokenBucket::reset] {
        let (bucket, _) = full(5, "1/s");
        assert_eq!(told(|| bucket.pause_for(secs(30))).len(), 1);
        assert_eq!(told(|| end(&bucket)), ["INFO the pause is over"]);
    }
}

#[test]
fn second_pause_is_told_though_nobody_called_since_the_first() {
    let (bucket, clock) = full(5, "1/s");
    assert_eq!(told(|| bucket.pause_for(secs(30))).len(), 1);
    clock.advance(secs(3_600));
    let events = told(|| bucket.pause_for(secs(10)));
    assert_eq!(events, ["INFO the pause is over", "INFO paused, pause=10s"]);
}

#[test]
fn answers_that_each_renew_one_pause_are_told_once() {
    let clock = ManualClock::new();
    let builder = TokenBucket::builder(Bucket::new(50, "1/s").unwrap()).learn_pace(false);
    let bucket = builder.clock(clock.clone()).build();
    let events = told(|| {
        let permits: Vec<_> = (0..50).map(|_| bucket.try_acquire(1).unwrap()).collect();
        for permit in permits {
            bucket.report(permit, Feedback::throttled().retry_after(secs(2)));
            clock.advance(ms(100));
        }
    });
    assert_eq!(events, ["INFO paused, pause=2s"]);
}

#[test]
fn count_is_told_each_time_that_it_runs_out() {
    let (bucket, clock) = full(100, "100/s");
    for _ in 0..2 {
        assert_eq!(told(|| call(&bucket, Feedback::accepted().remaining(2, secs(60)))), NOTHING);
        assert_eq!(told(|| bucket.try_acquire(1).unwrap()), NOTHING);
        let events = told(|| bucket.try_acquire(1).unwrap());
        assert_eq!(events, ["INFO the upstream's count has run out, wait=60s"]);
        assert_eq!(told(|| bucket.try_acquire(1).unwrap_err()), NOTHING);
        clock.advance(secs(60));
    }
}

#[test]
fn one_429_tells_nothing() {
    let (bucket, _) = full(10, "10/s");
    assert_eq!(told(|| call(&bucket, Feedback::throttled())), NOTHING);
}

#[test]
fn pace_is_told_when_it_appears_and_when_accepted_calls_end_it() {
    let (bucket, clock) = full(10, "10/s");
    let events = told(|| refuse_ten(&bucket));
    assert_matches!(&events[..], [event] if event.starts_with(SLOWED));
    let events = told(|| {
        for _ in 0..1_000 {
            clock.advance(bucket.time_until(1).unwrap());
            call(&bucket, Feedback::accepted());
        }
    });
    assert_eq!(events, ["INFO back at the configured rate"]);
}

#[test]
fn pace_that_went_in_a_long_quiet_is_told_at_the_next_call() {
    let (bucket, clock) = full(10, "10/s");
    assert_eq!(told(|| refuse_ten(&bucket)).len(), 1);
    clock.advance(secs(3_600));
    assert_eq!(told(|| bucket.try_acquire(1).unwrap()), ["INFO back at the configured rate"]);
}

#[test]
fn flood_of_new_keys_is_told_once_a_minute() {
    let (tenants, clock) = keyed(1);
    assert_eq!(told(|| tenants.try_acquire("first", 1).unwrap()), NOTHING);
    let flood = || {
        for key in 0..100 {
            let refusal = tenants.try_acquire(&key.to_string(), 1).unwrap_err();
            assert_eq!(refusal, AcquireError::TooManyKeys);
        }
    };
    assert_eq!(told(flood), ["WARN no room for a new key, max_keys=1"]);
    clock.advance(secs(59));
    assert_eq!(told(flood), NOTHING);
    clock.advance(secs(1));
    assert_eq!(told(flood).len(), 1);
}

#[test]
fn keys_have_the_same_events_and_are_not_named() {
    let (tenants, clock) = keyed(10);
    let secret = "sk-secret";
    assert_eq!(told(|| tenants.pause_for(secret, secs(30))), ["INFO paused, pause=30s"]);
    assert_eq!(told(|| tenants.try_acquire(secret, 1).unwrap_err()), NOTHING);
    clock.advance(secs(30));
    let take = || tenants.try_acquire(secret, 1).unwrap();
    assert_eq!(told(take), ["INFO the pause is over"]);

    let spent = Feedback::accepted().remaining(0, secs(5));
    let events = told(|| tenants.report(secret, take(), spent));
    assert_eq!(events, ["INFO the upstream's count has run out, wait=5s"]);
    clock.advance(secs(5));

    let permits: Vec<_> = (0..10).map(|_| take()).collect();
    let refuse = |permit| tenants.report(secret, permit, Feedback::throttled());
    let events = told(|| permits.into_iter().for_each(refuse));
    assert_matches!(&events[..], [event] if event.starts_with(SLOWED));
    assert!(!events[0].contains(secret));
}
