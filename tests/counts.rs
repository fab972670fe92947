//! Which limit an upstream's count is for, and how several hold side by side.

#![cfg(feature = "http")]

mod support;

use http::StatusCode;
use penstock::algorithm::Bucket;
use penstock::{Cost, Feedback, ManualClock, Throttle, TokenBucket};
use support::{full, hint, manual, ms, secs};

/// A 200 with these headers.
fn answer<C: Cost>(headers: &[(&str, &str)]) -> Feedback<C> {
    let fields =
        headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    Feedback::from_http(StatusCode::OK, &fields.collect())
}

fn github(resource: &str, remaining: &str, reset: &str) -> Feedback {
    answer(&[
        ("x-ratelimit-resource", resource),
        ("x-ratelimit-remaining", remaining),
        ("x-ratelimit-reset", reset),
    ])
}

fn requests_input_and_output() -> (Bucket, Bucket, Bucket) {
    let bucket = |capacity| Bucket::new(capacity, "1/s").unwrap();
    (bucket(50), bucket(40_000), bucket(8_000))
}

fn passing(bucket: &TokenBucket, cost: u64) -> usize {
    (0..2_000).take_while(|_| bucket.try_acquire(cost).is_ok()).count()
}

#[test]
fn named_count_cuts_only_its_own_member() {
    let builder = Throttle::builder(requests_input_and_output()).clock(ManualClock::new());
    let model = builder.counts(["requests", "input-tokens", "output-tokens"]).build();
    let said = answer(&[("anthropic-ratelimit-output-tokens-remaining", "1000")]);
    model.report(model.try_acquire([1, 2_000, 500]).unwrap(), said);
    assert_eq!(model.available(), [49, 38_000, 1_000]);
}

#[test]
fn count_of_tokens_that_could_be_any_members_is_followed_only_at_zero() {
    for header in ["anthropic-ratelimit-output-tokens-remaining", "x-ratelimit-remaining-tokens"] {
        for (remaining, available) in [("1000", [49, 38_000, 7_500]), ("0", [0, 0, 0])] {
            let (model, _) = manual(requests_input_and_output());
            let permit = model.try_acquire([1, 2_000, 500]).unwrap();
            model.report(permit, answer(&[(header, remaining)]));
            assert_eq!(model.available(), available, "{header}");
        }
    }
}

#[test]
fn tokens_go_to_the_only_member_that_cost_more_than_one() {
    let (model, _) = manual(requests_input_and_output());
    let said = answer(&[("x-ratelimit-remaining-tokens", "1000")]);
    model.report(model.try_acquire([1, 1, 500]).unwrap(), said);
    assert_eq!(model.available(), [49, 39_999, 1_000]);
}

#[test]
fn count_does_not_erase_one_of_another_name() {
    let (bucket, _) = full(1_000, "1000/s");
    let core = bucket.try_acquire(1).unwrap();
    let search = bucket.try_acquire(1).unwrap();
    bucket.report(core, github("core", "0", "600"));
    bucket.report(search, github("search", "29", "60"));
    assert_eq!(hint(bucket.try_acquire(1)), secs(600));
}

#[test]
fn each_policy_in_one_field_holds_to_its_own_reset() {
    let (bucket, clock) = full(1_000, "1000/s");
    let said = answer(&[("ratelimit", r#""burst";r=1;t=1, "daily";r=2;t=3600"#)]);
    bucket.report(bucket.try_acquire(1).unwrap(), said);
    assert_eq!(bucket.available(), 1);
    clock.advance(secs(1));
    assert_eq!(passing(&bucket, 1), 2);
}

#[test]
fn older_permits_answer_lowers_a_count() {
    let (bucket, _) = full(1_000, "1000/s");
    let older = bucket.try_acquire(1).unwrap();
    let newer = bucket.try_acquire(1).unwrap();
    bucket.report(newer, github("core", "1", "60"));
    bucket.report(older, github("core", "0", "60"));
    assert_eq!(passing(&bucket, 1), 0);
}

#[test]
fn count_is_of_points_if_it_is_named_and_otherwise_of_calls() {
    let builder =
        || Throttle::builder(Bucket::new(9_000, "1/s").unwrap()).clock(ManualClock::new());
    for (bucket, calls) in [(builder().counts(["graphql"]).build(), 1), (builder().build(), 60)] {
        bucket.report(bucket.try_acquire(50).unwrap(), github("graphql", "60", "600"));
        assert_eq!(passing(&bucket, 50), calls);
    }
}

#[test]
fn count_with_only_a_window_lets_the_whole_quota_through_and_no_more() {
    for rate in ["10/s", "12/s", "20/s", "100/s"] {
        let (bucket, clock) = full(10, rate);
        // The upstream takes 100 calls in each window of 10 s, and does not say when that ends.
        let mut used = [0_u64; 30];
        while let Some(used) = used.get_mut(clock.elapsed().as_secs() as usize / 10) {
            if let Ok(permit) = bucket.try_acquire(1) {
                *used += 1;
                let remaining = format!("{};w=10", 100_u64.saturating_sub(*used));
                bucket.report(permit, answer(&[("ratelimit-remaining", &remaining)]));
            }
            clock.advance(ms(10));
        }
        assert!(used.iter().all(|&used| used <= 100), "{rate}: {used:?}");
        assert!(used.iter().sum::<u64>() >= 2_850, "{rate}: {used:?}");
    }
}
