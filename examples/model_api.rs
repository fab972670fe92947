//! A client of a model API that limits both requests and tokens per minute.
//!
//! A call's tokens are known only afterwards, so it takes an estimate and settles it. A batch job
//! keeps the quota busy, and a person's calls go ahead of it.
//!
//! `cargo run --example model_api`

#[path = "support/upstream.rs"]
mod upstream;

use std::error::Error;
use std::thread;
use std::time::{Duration, Instant};

use penstock::algorithm::Bucket;
use penstock::{Priority, Throttle};
use upstream::{Meter, Reply, Upstream};

type Failure = Box<dyn Error + Send + Sync>;

/// The most tokens that one answer can take.
const ESTIMATE: u64 = 1_000;

struct Client {
    url: String,
    agent: ureq::Agent,
    /// Requests, then tokens.
    quota: Throttle<(Bucket, Bucket)>,
}

struct Call {
    waited: Duration,
    tokens: u64,
    refusals: u32,
}

impl Client {
    fn complete(&self, priority: Priority) -> Result<Call, Failure> {
        let asked = Instant::now();
        for refusals in 0..5 {
            let permit = self.quota.request([1, ESTIMATE]).priority(priority).wait()?;
            let waited = asked.elapsed();
            let response = self.agent.get(&self.url).call()?;
            let number = |name| response.headers().get(name)?.to_str().ok()?.parse().ok();
            let tokens = number("x-tokens-used").unwrap_or(0);
            self.quota.settle(permit, [1, tokens]);
            if response.status() != 429 {
                return Ok(Call { waited, tokens, refusals });
            }
            self.quota.pause_for(Duration::from_secs(number("retry-after").unwrap_or(1)));
        }
        Err("the API refused five times in a row".into())
    }

    /// Calls until `end`, and rests between calls.
    fn work(&self, priority: Priority, rest: Duration, end: Instant) -> Result<Vec<Call>, Failure> {
        let mut calls = Vec::new();
        while Instant::now() < end {
            thread::sleep(rest);
            calls.push(self.complete(priority)?);
        }
        Ok(calls)
    }
}

/// 3,000 requests and 900,000 tokens a minute, with bursts of a second's worth.
fn start_api() -> std::io::Result<Upstream> {
    let (mut requests, mut tokens) = (Meter::new(50.0, 50.0), Meter::new(15_000.0, 15_000.0));
    let mut random = fastrand::Rng::with_seed(1);
    Upstream::start(move |_| {
        let used = random.u64(100..ESTIMATE);
        match requests.admit(1.0) && tokens.admit(used as f64) {
            true => Reply::status(200).header("x-tokens-used", used),
            false => Reply::status(429).header("retry-after", 1),
        }
    })
}

fn report(name: &str, calls: &[Call]) {
    let count = calls.len() as u32;
    println!(
        "{name:12} {count:3} calls, mean wait {:3} ms, {:6} tokens estimated, {:5} used, {} 429s",
        (calls.iter().map(|call| call.waited).sum::<Duration>() / count.max(1)).as_millis(),
        u64::from(count) * ESTIMATE,
        calls.iter().map(|call| call.tokens).sum::<u64>(),
        calls.iter().map(|call| call.refusals).sum::<u32>(),
    );
}

fn main() -> Result<(), Failure> {
    let api = start_api()?;
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let client = &Client {
        url: format!("{}/complete", api.url),
        agent: config.build().new_agent(),
        quota: Throttle::from((Bucket::new(10, "3000/min")?, Bucket::new(2_000, "900k/min")?)),
    };

    println!("12 batch workers and one person share 3,000 requests and 900,000 tokens a minute");
    let (start, duration) = (Instant::now(), Duration::from_secs(4));
    let (person, batch) = thread::scope(|scope| {
        let work = || client.work(Priority::Normal, Duration::ZERO, start + duration);
        let batch: Vec<_> = (0..12).map(|_| scope.spawn(work)).collect();
        let person = client.work(Priority::High, Duration::from_millis(300), start + duration);
        let batch = batch.into_iter().map(|worker| worker.join().expect("a worker panicked"));
        (person, batch.collect::<Result<Vec<_>, _>>())
    });
    let (person, batch) = (person?, batch?.into_iter().flatten().collect::<Vec<_>>());
    report("the person", &person);
    report("the batch", &batch);
    let tokens: u64 = person.iter().chain(&batch).map(|call| call.tokens).sum();
    let per_minute = 60.0 * tokens as f64 / start.elapsed().as_secs_f64();
    println!("{per_minute:.0} tokens a minute, with the 2,000 that the bucket held at the start");
    Ok(())
}
