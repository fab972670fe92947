//! Reading each upstream's headers.

#![cfg(feature = "http")]

mod support;

use http::{HeaderMap, StatusCode};
use penstock::algorithm::Bucket;
use penstock::{Feedback, ManualClock, Throttle};
use support::full;

/// What is available after one call to a bucket of 1,000, and then how many ms one more has to wait.
type Effect = (u64, u128);

const IGNORED: Effect = (999, 1);

/// A response with these headers, which `|` separates, at the Unix time 1,700,000,000.
fn answer(status: u16, headers: &str) -> Feedback {
    let lines = headers.split('|').chain(["date: Tue, 14 Nov 2023 22:13:20 GMT"]);
    let fields = lines.map(|line| line.split_once(": ").unwrap());
    let fields = fields.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    Feedback::from_http(status.try_into().unwrap(), &fields.collect())
}

#[track_caller]
fn assert_effects(cases: &[(u16, &str, Effect)]) {
    for &(status, headers, (available, wait)) in cases {
        let (bucket, _) = full(1_000, "1000/s");
        bucket.report(bucket.try_acquire(1).unwrap(), answer(status, headers));
        assert_eq!(bucket.available(), available, "{headers}");
        (0..available).for_each(|_| assert!(bucket.try_acquire(1).is_ok(), "{headers}"));
        assert_eq!(bucket.time_until(1).unwrap().as_millis(), wait, "{headers}");
    }
}

#[test]
fn refusal_pauses_for_its_retry_after_whatever_the_counts_say() {
    assert_effects(&[
        (429, "retry-after: 2.0", (0, 2_000)),
        (429, "retry-after: 0.503", (0, 503)),
        (413, "retry-after: 2", (0, 2_000)),
        (529, "retry-after: 2", (0, 2_000)),
        (429, "retry-after-ms: 1500|retry-after: 2", (0, 1_500)),
        (429, "x-ms-retry-after-ms: 1500|retry-after: 2", (0, 1_500)),
        (503, "x-amz-retry-after: 250", (0, 250)),
        (429, "retry-after: 1|x-ratelimit-remaining: 0|x-ratelimit-reset: 60", (0, 1_000)),
        (202, "retry-after: 2", IGNORED),
    ]);
}

#[test]
fn count_holds_until_the_reset_of_the_same_name() {
    assert_effects(&[
        (403, "x-ratelimit-remaining: 0|x-ratelimit-reset: 1700000060", (0, 60_000)),
        (200, "ratelimit-remaining: 3|ratelimit-reset: 1700000010", (3, 10_000)),
        (200, "x-ratelimit-remaining: 4.0|x-ratelimit-reset: 42", (4, 42_000)),
        (200, "x-rate-limit-remaining: 3|x-rate-limit-reset: 1700000010", (3, 10_000)),
        (200, "x-acme-ratelimit-remaining: 3|x-acme-ratelimit-reset: 1700000010000", (3, 10_000)),
        (200, "ratelimit-remaining: 9|ratelimit-remaining: 3|ratelimit-reset: 5", (3, 5_000)),
        (
            200,
            "ratelimit-remaining: 900|ratelimit-reset: 3000|ratelimit-remaining: 0|ratelimit-reset: 1",
            (0, 1_000),
        ),
        (
            200,
            "x-ratelimit-remaining: 2|x-ratelimit-reset: 1700000099.5|x-ratelimit-reset-after: 1.25",
            (2, 1_250),
        ),
        (
            200,
            "x-ratelimit-remaining-requests-day: 2|x-ratelimit-reset-requests-day: 330.5|\
             x-ratelimit-remaining-tokens-minute: 900|x-ratelimit-reset-tokens-minute: 11",
            (2, 330_500),
        ),
    ]);
}

#[test]
fn model_apis_count_refills_until_it_is_full_at_the_reset() {
    assert_effects(&[
        (
            200,
            "x-ratelimit-remaining-requests: 0|x-ratelimit-limit-requests: 360|\
             x-ratelimit-reset-requests: 6m0s",
            (0, 1_000),
        ),
        (
            200,
            "anthropic-ratelimit-requests-remaining: 1|anthropic-ratelimit-requests-limit: 5|\
             anthropic-ratelimit-requests-reset: 2023-11-14T22:13:28Z",
            (1, 2_000),
        ),
    ]);
}

#[test]
fn count_without_a_reset_holds_for_its_window_or_else_a_second() {
    assert_effects(&[
        (200, "ratelimit-remaining: 76;w=600|ratelimit-limit: 100;w=600", (76, 600_000)),
        (200, "ratelimit-remaining: 0;w=21600", (0, 3_600_000)),
        (
            200,
            "x-hubspot-ratelimit-remaining: 7|x-hubspot-ratelimit-interval-milliseconds: 10000|\
             x-hubspot-ratelimit-daily-remaining: 900",
            (7, 10_000),
        ),
        (200, "x-hubspot-ratelimit-daily-remaining: 2", (2, 1_000)),
        (200, "x-ratelimit-remaining-req-minute: 2", (2, 1_000)),
        (200, "x-ratelimit-remaining-requests: 0", (0, 1_000)),
        (200, "x-ratelimit-remaining-tokens: 0|x-ratelimit-limit-tokens: 9000", (0, 1_000)),
        (200, "x-shopify-shop-api-call-limit: 32/40", (8, 1_000)),
        (200, r#"ratelimit: "day";r=5"#, (5, 1_000)),
    ]);
}

#[test]
fn count_without_a_reset_holds_however_long_its_call_took() {
    let clock = penstock::ManualClock::new();
    let limit = penstock::algorithm::Bucket::new(100, "100/s").unwrap();
    let bucket = penstock::Throttle::builder(limit).clock(clock.clone()).build();
    let permit = bucket.try_acquire(1).unwrap();
    clock.advance(std::time::Duration::from_secs(20));
    let mut headers = http::HeaderMap::new();
    headers.insert("x-ratelimit-remaining-requests", 0.into());
    bucket.report(permit, penstock::Feedback::from_http(http::StatusCode::OK, &headers));
    assert_eq!(bucket.time_until(1), Ok(std::time::Duration::from_secs(1)));
}

#[test]
fn two_counts_with_one_name_both_hold() {
    for headers in [
        "x-ratelimit-remaining: 2|x-ratelimit-reset: 600|ratelimit-remaining: 1|ratelimit-reset: 1",
        "ratelimit: default;r=1;t=1|x-ratelimit-remaining: 2|x-ratelimit-reset: 600",
    ] {
        let (bucket, clock) = full(1_000, "1000/s");
        bucket.report(bucket.try_acquire(1).unwrap(), answer(200, headers));
        assert_eq!(bucket.available(), 1, "{headers}");
        clock.advance(support::secs(2));
        assert_eq!(bucket.available(), 2, "{headers}");
    }
}

#[test]
fn each_ietf_draft_is_read() {
    assert_effects(&[
        (200, r#"ratelimit: "day";r=900;t=999, "burst";r=5;t=30"#, (5, 30_000)),
        (200, r#"ratelimit: "day";r=900;t=999|ratelimit: burst;r=5;t=30"#, (5, 30_000)),
        (200, r#"ratelimit: "default";a=5;w=30;pk=:YWNtZQ==:"#, (5, 30_000)),
        (200, "ratelimit: limit=100, remaining=50, reset=30", (50, 30_000)),
    ]);
}

#[test]
fn reset_alone_is_followed_only_with_a_429() {
    assert_effects(&[
        (429, "x-ratelimit-reset: 30", (0, 30_000)),
        (429, "x-rate-limit-reset: 1700000030", (0, 30_000)),
        (429, "x-ratelimit-reset: 1700000099|x-ratelimit-reset-after: 30", (0, 30_000)),
        (429, "x-ratelimit-reset-day: 900|x-ratelimit-reset-minute: 30", (0, 30_000)),
        (429, "ratelimit: limit=100, reset=30", (0, 30_000)),
        (200, "x-ratelimit-reset: 30", IGNORED),
        (403, "x-ratelimit-reset: 30", IGNORED),
    ]);
}

#[test]
fn answer_from_a_cache_has_no_count_and_a_shorter_pause() {
    assert_effects(&[
        (200, "age: 600|x-ratelimit-remaining: 0|x-ratelimit-reset: 60", IGNORED),
        (200, r#"age: 1|ratelimit: "day";r=0;t=60"#, IGNORED),
        (200, "age: 0|x-ratelimit-remaining: 0|x-ratelimit-reset: 60", (0, 60_000)),
        (503, "age: 600|retry-after: 60", IGNORED),
        (503, "age: 20|retry-after: 60", (0, 40_000)),
    ]);
}

#[test]
fn nonsense_is_ignored() {
    assert_effects(&[
        (200, "x-ratelimit-remaining-requests: -1|x-ratelimit-reset-requests: 1", IGNORED),
        (200, "x-ratelimit-remaining: 0|x-ratelimit-reset: 1699999999", IGNORED),
        (200, "x-ratelimit-remaining: 0|x-ratelimit-reset: 1e30", IGNORED),
        (200, r#"ratelimit: "day";r=-1;t=5, "hour";r=0;t=-5, (a b);r=0"#, IGNORED),
        (200, "x-credit-limit-remaining: 0|x-remaining: 0|x-ratelimit-limit: 0", IGNORED),
        (503, "retry-after: NaN|ratelimit: ;;", IGNORED),
    ]);
}

#[test]
fn count_has_the_name_that_its_header_gives_it() {
    for (name, headers) in [
        ("default", "x-ratelimit-remaining: 60"),
        ("default", "x-hubspot-ratelimit-remaining: 60"),
        ("default", "ratelimit: remaining=60"),
        ("default", "x-shopify-shop-api-call-limit: 20/80"),
        ("graphql", "x-ratelimit-remaining: 60|x-ratelimit-resource: graphql"),
        ("abcd1234", "x-ratelimit-remaining: 60|x-ratelimit-bucket: abcd1234"),
        ("daily", "x-hubspot-ratelimit-daily-remaining: 60"),
        ("tokens", "x-ratelimit-remaining-tokens: 60"),
        ("tokens-minute", "x-ratelimit-remaining-tokens-minute: 60"),
        ("input-tokens", "anthropic-ratelimit-input-tokens-remaining: 60"),
        ("points", r#"ratelimit: "points";r=60"#),
        ("points", "ratelimit: points;a=60"),
    ] {
        let builder = Throttle::builder(Bucket::new(9_000, "1/s").unwrap()).counts([name]);
        let bucket = builder.clock(ManualClock::new()).build();
        bucket.report(bucket.try_acquire(50).unwrap(), answer(200, headers));
        assert_eq!(bucket.available(), 60, "{headers}");
    }
}

#[test]
fn response_without_a_count_takes_no_allocation() {
    let fields = [("content-type", "text/html"), ("age", "5"), ("x-ratelimit-limit", "60")];
    let fields = fields.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    let headers = HeaderMap::from_iter(fields);
    let allocations = allocation_counter::measure(|| {
        assert_eq!(Feedback::<u64>::from_http(StatusCode::OK, &headers), Feedback::accepted());
    });
    assert_eq!(allocations.count_total, 0);
}
