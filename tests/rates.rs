//! Rates as people type them.

use std::time::Duration;

use penstock::algorithm::{Bucket, FixedWindow, SlidingCounter, SlidingLog};
use penstock::{Rate, Throttle, TokenBucket};

fn rate(count: u64, millis: u64) -> Rate {
    Rate::new(count, Duration::from_millis(millis)).unwrap()
}

#[test]
fn usual_forms_parse_whatever_their_spaces_and_case() {
    let (second, minute, hour) = (1_000, 60_000, 3_600_000);
    for (text, expected) in [
        ("100/s", rate(100, second)),
        ("100/sec", rate(100, second)),
        ("100 / minute", rate(100, minute)),
        ("100 per minute", rate(100, minute)),
        ("5 per 10 seconds", rate(5, 10 * second)),
        ("5/15s", rate(5, 15 * second)),
        ("1/500ms", rate(1, 500)),
        ("3/1.5s", rate(3, 1_500)),
        ("2.5/s", Rate::try_from(2.5).unwrap()),
        ("10r/s", rate(10, second)),
        ("30r/m", rate(30, minute)),
        ("60 rpm", rate(60, minute)),
        ("10 rps", rate(10, second)),
        ("10 qps", rate(10, second)),
        ("90k tpm", rate(90_000, minute)),
        ("100 req/min", rate(100, minute)),
        ("1000 requests per hour", rate(1_000, hour)),
        ("7 operations per second", rate(7, second)),
        ("7 messages/s", rate(7, second)),
        ("7 events/s", rate(7, second)),
        ("900 points per minute", rate(900, minute)),
        ("200 requests every 15 minutes", rate(200, 15 * minute)),
        ("100/1m30s", rate(100, 90 * second)),
        ("5 IPM", rate(5, minute)),
        ("2 million tokens/day", rate(2_000_000, 24 * hour)),
        ("5000/h", rate(5_000, hour)),
        ("100/day", rate(100, 24 * hour)),
        ("90_000/min", rate(90_000, minute)),
        ("90k/min", rate(90_000, minute)),
        ("1.1k/min", rate(1_100, minute)),
        ("1e3/s", rate(1_000, second)),
        ("5MB/s", rate(5_000_000, second)),
        ("5MBps", rate(5_000_000, second)),
        ("5 MiB/s", rate(5 << 20, second)),
    ] {
        let lower: String =
            text.chars().map(|c| if c == 'B' { c } else { c.to_ascii_lowercase() }).collect();
        let spaced = format!("\t {} \r\n", text.replace(' ', "\u{a0} ").replace('/', "  / "));
        for form in [text.into(), lower, text.to_uppercase(), text.replace(' ', ""), spaced] {
            assert_eq!(form.parse(), Ok(expected), "{form:?}");
        }
    }
}

#[test]
fn ambiguous_or_wrong_text_names_the_value_and_the_cause() {
    for (text, cause) in [
        ("100", "no period"),
        ("100 requests", "no period"),
        ("1,000/min", "thousands or decimals"),
        ("1,5/s", "thousands or decimals"),
        ("5Mb/s", "bits"),
        ("5Mbps", "bits"),
        ("5 Mbit/s", "bits"),
        ("100/month", "no fixed length"),
        ("1B/min", "bytes or billions"),
        ("1B tokens/min", "G for billions"),
        ("1000/1M", "minutes or months"),
        ("1 per 3 hour; 1 per second", r#"("1 per 3 hour", "1 per second")"#),
        ("100/day, 500/7days", r#"tuple: ("100/day", "500/7days")"#),
        ("5 TB/day", "not understood"),
        ("5 tokens k/s", "not understood"),
        ("0/s", "above zero"),
        ("-1/s", "above zero"),
        ("5/0s", "longer than zero"),
        ("5/-1s", "longer than zero"),
        ("", "empty"),
        ("fast", "start with a count"),
        ("1 5/s", "not understood"),
        ("1.2.3/s", "not a number"),
        ("5/10", "needs a unit"),
        ("5/fortnight", "needs a unit"),
        ("1e999/s", "finite"),
        ("1e30/s", "at most 2^53"),
        ("1e-30/s", "146 years"),
        ("1/99999999999999999999999h", "146 years"),
    ] {
        let message = text.parse::<Rate>().unwrap_err().to_string();
        assert!(message.contains(&format!("{text:?}")) && message.contains(cause), "{message}");
    }
}

#[test]
fn huge_text_is_refused_with_a_short_message() {
    let message = "9".repeat(10_000_000).parse::<Rate>().unwrap_err().to_string();
    assert!(message.len() < 200 && message.contains("200 is the most"), "{message}");
}

#[test]
fn display_parses_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2_000 {
        let period = Duration::from_nanos((random.u64(..1 << 62) >> random.u32(..62)).max(1));
        let whole = Rate::new(random.u64(1..=1 << 53), period).unwrap();
        let float = Rate::try_from((1.0 + random.f64()) * 10f64.powi(random.i32(-9..15))).unwrap();
        for rate in [whole, float] {
            assert_eq!(rate.to_string().parse(), Ok(rate));
        }
    }
    assert_eq!(
        [rate(120, 60_000), rate(5, 15_000)].map(|rate| rate.to_string()),
        ["120/min", "5/15s"]
    );
}

#[test]
fn no_text_panics() {
    let pieces = [
        "1",
        "0",
        ".",
        "e",
        "E",
        "-",
        "/",
        "per",
        "p",
        "s",
        "k",
        "B",
        "µ",
        "İ",
        " ",
        "r",
        "_",
        "9999999999",
    ];
    let mut random = fastrand::Rng::with_seed(2);
    let text =
        |_| (0..random.usize(..7)).map(|_| random.choice(pieces).unwrap()).collect::<String>();
    let rates: Vec<Rate> = (0..100_000).map(text).filter_map(|text| text.parse().ok()).collect();
    assert!(!rates.is_empty() && rates.iter().all(|rate| rate.per_second() > 0.0));
}

#[test]
fn rate_keeps_its_count_and_period() {
    assert_ne!(rate(120, 60_000), rate(2, 1_000));
    assert_eq!(rate(120, 60_000).per_second(), 2.0);
}

#[test]
fn zero_does_not_mean_unlimited() {
    for (rate, shown) in [
        (0.0, "0"),
        (f64::NAN, "NaN"),
        (f64::INFINITY, "inf"),
        (-1.0, "-1"),
        (f64::MIN_POSITIVE, "e-308"),
    ] {
        assert!(TokenBucket::new(1, rate).unwrap_err().to_string().contains(shown));
    }
    for capacity in [0, (1 << 53) + 1, u64::MAX] {
        let message = TokenBucket::new(capacity, 1.0).unwrap_err().to_string();
        assert!(message.contains(&format!("capacity {capacity}")), "{message}");
    }
    assert!(
        Rate::new(1, Duration::MAX).is_err()
            && Rate::new(u64::MAX, Duration::from_secs(1)).is_err()
    );
}

#[test]
fn constructors_take_any_form_of_rate() {
    let text = String::from("2/s");
    let buckets = [
        Bucket::new(5, 2.0),
        Bucket::new(5, &text),
        Bucket::new(5, "2/s"),
        Bucket::new(5, rate(2, 1_000)),
    ];
    let shown = buckets.map(|bucket| format!("{:?}", bucket.unwrap()));
    assert!(shown.iter().all(|bucket| *bucket == shown[0]));
}

#[test]
fn burst_is_multiplied_exactly() {
    for (burst, capacity) in [(2.5, 250), (1.15, 115), (0.29, 29), (1.0 / 3.0, 33), (0.01, 1)] {
        assert_eq!(
            Throttle::from(Bucket::with_burst("100/s", burst).unwrap()).capacity(),
            capacity
        );
    }
    for burst in [0.0, 0.001, -1.0, f64::NAN, f64::INFINITY, 1e18] {
        assert!(Bucket::with_burst("100/s", burst).unwrap_err().to_string().contains("burst"));
    }
}

#[test]
fn window_needs_a_whole_count() {
    for error in [
        FixedWindow::new(2.5).err(),
        SlidingLog::new("2.5/s").err(),
        SlidingCounter::new("2.5/s").err(),
    ] {
        assert!(error.unwrap().to_string().contains("2.5/s: a window needs a whole count"));
    }
}

#[cfg(feature = "serde")]
#[test]
fn rates_live_in_config_files() {
    type Limits = std::collections::BTreeMap<String, Rate>;
    let limits: Limits = toml::from_str(r#"api = "100 per minute""#).unwrap();
    assert_eq!(toml::to_string(&limits).unwrap(), "api = \"100/min\"\n");
    for (config, cause) in [(r#"api = "1,000/min""#, "comma"), ("api = 100", "its period")] {
        assert!(toml::from_str::<Limits>(config).unwrap_err().to_string().contains(cause));
    }
}
