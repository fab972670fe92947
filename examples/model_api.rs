//! A client of a model API that limits both requests and tokens per minute.
//!
//! A call's tokens are known only afterwards, so the middleware charges an estimate, and the
//! caller settles it once it has read the body.
//!
//! `cargo run --example model_api --features ureq`

#[path = "support/upstream.rs"]
mod upstream;

use std::error::Error;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use penstock::Throttle;
use penstock::algorithm::Bucket;
use penstock::ureq::{Charge, RateLimit};
use upstream::{Meter, Reply, Upstream};

type Failure = Box<dyn Error + Send + Sync>;

/// The most tokens that one answer can take.
const ESTIMATE: u64 = 1_000;

fn complete(agent: &ureq::Agent, url: &str) -> Result<(), Failure> {
    let mut response = match agent.get(url).call() {
        // The middleware has slowed down already, so the caller can simply ask again.
        Err(ureq::Error::StatusCode(429)) => return Ok(()),
        response => response?,
    };
    let tokens_used = response.body_mut().read_to_string()?.parse()?;
    Charge::of(response.extensions()).ok_or("no middleware")?.settle([1, tokens_used]);
    Ok(())
}

/// 3,000 requests and 900,000 tokens a minute, with bursts of a second's worth.
fn start_api() -> std::io::Result<Upstream> {
    let mut requests = Meter::new(50.0, 50.0);
    let mut tokens = Meter::new(15_000.0, 15_000.0);
    let mut random = fastrand::Rng::with_seed(1);
    Upstream::start(move |_| {
        let used = random.u64(100..ESTIMATE);
        match requests.admit(1.0) && tokens.admit(used as f64) {
            true => Reply::status(200)
                .header("x-ratelimit-remaining-requests", requests.room())
                .header("x-ratelimit-remaining-tokens", tokens.room())
                .body(used),
            false => Reply::status(429).header("retry-after", 1),
        }
    })
}

fn main() -> Result<(), Failure> {
    let api = start_api()?;
    let limits = (Bucket::new(10, "3000/min")?, Bucket::new(2_000, "900k/min")?);
    // The names are those in the API's headers, such as `x-ratelimit-remaining-tokens`.
    let quota = Arc::new(Throttle::builder(limits).counts(["requests", "tokens"]).build());
    let limit = RateLimit::new(Arc::clone(&quota)).cost([1, ESTIMATE]);
    let agent = ureq::Agent::config_builder().proxy(None).middleware(limit).build().new_agent();

    println!("12 workers share 3,000 requests and 900,000 tokens a minute");
    let start = Instant::now();
    let work = || -> Result<(), Failure> {
        while start.elapsed() < Duration::from_secs(4) {
            complete(&agent, &api.url)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..12).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker panicked"))
    })?;

    let stats = quota.stats();
    let [calls, tokens] = stats.used;
    println!(
        "{calls} calls, {} 429s, {} tokens estimated, {tokens} used",
        stats.throttled, stats.granted[1]
    );
    let per_minute = 60.0 * tokens as f64 / start.elapsed().as_secs_f64();
    println!("{per_minute:.0} tokens a minute, with the 2,000 that the bucket held at the start");
    Ok(())
}
