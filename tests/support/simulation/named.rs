//! The scenarios that the pace is tuned on, each with what it has to reach.

use super::Scenario;
use super::upstream::Limit;

pub struct Case {
    pub name: String,
    pub scenario: Scenario,
    pub least_used: f64,
    pub most_refused: f64,
}

fn case(name: impl Into<String>, scenario: Scenario, least_used: f64, most_refused: f64) -> Case {
    Case { name: name.into(), scenario, least_used, most_refused }
}

fn bucket(rate: f64, burst: f64) -> Limit {
    Limit::Bucket { rate, burst }
}

pub fn all() -> Vec<Case> {
    let kinds = [strays, buckets, windows, changes, costs, first_minutes, penalties, crowds];
    kinds.iter().flat_map(|kind| kind()).collect()
}

pub fn strays() -> Vec<Case> {
    let mut cases = Vec::new();
    for (percent, least_used) in [(1.0, 0.95), (2.0, 0.95), (5.0, 0.85)] {
        for rate in [1.0, 30.0, 1_000.0] {
            for times in [1.0, 10.0] {
                let mut scenario = Scenario::of(bucket(rate, rate.max(5.0)));
                scenario.told = times * rate;
                scenario.upstream.stray = percent / 100.0;
                let name = format!("{percent}% stray 429s, {rate}/s, told {}/s", scenario.told);
                cases.push(case(name, scenario, least_used, percent / 100.0 + 0.04));
            }
        }
    }
    cases
}

pub fn buckets() -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, rate, small) in [
        ("10/min", 1.0 / 6.0, 2.0),
        ("5/s", 5.0, 2.0),
        ("100/s", 100.0, 3.0),
        ("500/s", 500.0, 10.0),
        ("10,000/s", 1e4, 100.0),
    ] {
        for burst in [small, (rate * 10.0_f64).clamp(10.0, 10_000.0)] {
            let name = format!("bucket, {name}, burst {burst}");
            cases.push(case(name, Scenario::of(bucket(rate, burst)), 0.95, 0.02));
        }
    }
    cases
}

pub fn windows() -> Vec<Case> {
    let mut cases = Vec::new();
    for (count, period) in [
        (10.0, 1.0),
        (100.0, 1.0),
        (500.0, 1.0),
        (100.0, 10.0),
        (1_000.0, 10.0),
        (30.0, 60.0),
        (200.0, 60.0),
        (600.0, 60.0),
        (3_000.0, 60.0),
    ] {
        for (kind, limit) in [
            ("fixed", Limit::Fixed { count, period }),
            ("sliding", Limit::Sliding { count, period }),
        ] {
            let name = format!("{kind} window, {count}/{period}s");
            cases.push(case(name, Scenario::of(limit), 0.9, 0.035));
        }
    }
    cases
}

pub fn changes() -> Vec<Case> {
    let changing = |rates, each, seconds| Scenario {
        seconds,
        ..Scenario::of(Limit::Changing { rates, each })
    };
    let swing = changing(&[20.0, 2.0], 120.0, 2_400.0);
    let steps = changing(&[100.0, 25.0, 200.0], 300.0, 900.0);
    let rise = changing(&[30.0, 90.0, 90.0], 300.0, 900.0);
    let outage = changing(&[100.0, 0.0, 100.0, 100.0], 600.0, 1_860.0);
    let outage = Scenario { counted_from: 1_800.0, ..outage };
    vec![
        case("20/s and 2/s in turn, 120 s each", swing, 0.75, 0.1),
        case("100/s, then 25/s, then 200/s", steps, 0.9, 0.03),
        case("30/s, then 90/s", rise, 0.85, 0.03),
        case("100/s, ten minutes after ten minutes of 429s", outage, 0.9, 0.03),
    ]
}

pub fn costs() -> Vec<Case> {
    let mut cases = Vec::new();
    for overestimate in [4, 16] {
        for rate in [5.0, 100.0] {
            let scenario = Scenario::with(bucket(100.0 * rate, 100.0 * rate), 0.05, 199);
            let name = format!("estimates of {overestimate} times the cost, {rate} calls/s");
            cases.push(case(name, Scenario { overestimate, ..scenario }, 0.9, 0.035));
        }
    }
    let count = 200_000.0;
    let period = 60.0;
    for (kind, limit) in
        [("fixed", Limit::Fixed { count, period }), ("sliding", Limit::Sliding { count, period })]
    {
        let name = format!("costs of 1 to 2,000, {kind} window, {count}/{period}s");
        cases.push(case(name, Scenario::with(limit, 0.05, 2_000), 0.9, 0.035));
    }
    cases
}

/// Nothing has been measured yet, and what the client was told may be nearly right or far too high.
pub fn first_minutes() -> Vec<Case> {
    let limits = [
        ("bucket, 80/s, burst 5", bucket(80.0, 5.0), 0.9, 0.05),
        ("bucket, 50/s, burst 2", bucket(50.0, 2.0), 0.9, 0.035),
        ("bucket, 50/s, burst 50", bucket(50.0, 50.0), 0.9, 0.035),
        ("bucket, 30/s, burst 5", bucket(30.0, 5.0), 0.9, 0.05),
        ("bucket, 3/s, burst 5", bucket(3.0, 5.0), 0.9, 0.29),
        ("fixed window, 50/1s", Limit::Fixed { count: 50.0, period: 1.0 }, 0.85, 0.05),
        ("sliding window, 50/1s", Limit::Sliding { count: 50.0, period: 1.0 }, 0.85, 0.05),
    ];
    let cases = limits.map(|(name, limit, least_used, most_refused)| {
        let scenario = Scenario { told: 100.0, seconds: 60.0, ..Scenario::of(limit) };
        case(format!("first minute, told 100/s: {name}"), scenario, least_used, most_refused)
    });
    cases.into()
}

/// The same upstream without `Retry-After`, and then with it.
pub fn penalties() -> Vec<Case> {
    let cases = [("without", false), ("with", true)].map(|(word, sends_retry_after)| {
        let mut scenario = Scenario { seconds: 7_200.0, ..Scenario::of(bucket(10.0, 10.0)) };
        scenario.upstream.penalty = 60.0;
        scenario.upstream.sends_retry_after = sends_retry_after;
        case(format!("10/s, shut for 60 s by a refusal, {word} Retry-After"), scenario, 0.65, 0.02)
    });
    cases.into()
}

/// Each client takes the first 429s that the others draw for noise, so more are refused than alone.
pub fn crowds() -> Vec<Case> {
    let scenario = Scenario { clients: 4, seconds: 600.0, ..Scenario::of(bucket(100.0, 20.0)) };
    vec![case("four clients on 100/s", scenario, 0.95, 0.06)]
}
