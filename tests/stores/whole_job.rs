//! Three processes call a model API through reqwest and Redis. Their estimates are three times the
//! real cost, a tenth of their calls are cancelled, and one of them is killed.

#![cfg(feature = "reqwest")]

#[path = "../../examples/support/upstream.rs"]
mod upstream;

use std::error::Error;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use penstock::Throttle;
use penstock::algorithm::Bucket;
use penstock::reqwest::{Charge, RateLimit};
use reqwest_middleware::{ClientBuilder, reqwest};
use upstream::{Meter, Reply, Upstream};

use crate::servers::{Process, Redis};
use crate::support::{ms, secs};

const TOKENS_PER_SECOND: f64 = 30_000.0;

async fn work(redis: &str, api: &str) -> Result<(), Box<dyn Error>> {
    let store = penstock::redis::Store::builder(redis).timeout(secs(10)).connect()?;
    let limits = (Bucket::new(20, "200/s")?, Bucket::new(6_000, TOKENS_PER_SECOND)?);
    let limit =
        RateLimit::new(Throttle::builder(limits).store(&store, "model").build()).cost([1, 1_500]);
    let client =
        ClientBuilder::new(reqwest::Client::builder().no_proxy().build()?).with(limit).build();

    let mut callers = tokio::task::JoinSet::new();
    for (seed, (client, api)) in (0..).zip(vec![(client, api.to_owned()); 8]) {
        callers.spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            loop {
                let call = async {
                    let response = client.get(&api).send().await.ok()?;
                    let charge = Charge::of(response.extensions())?;
                    charge.settle([1, response.text().await.ok()?.parse().ok()?]);
                    Some(())
                };
                _ = tokio::time::timeout(
                    if random.u8(..10) == 0 { ms(random.u64(..250)) } else { secs(60) },
                    call,
                )
                .await;
            }
        });
    }
    tokio::time::sleep(secs(60)).await;
    Ok(())
}

#[test]
#[ignore = "needs redis-server"]
fn fleet_at_a_model_api_is_not_refused() {
    if let Ok((redis, api)) =
        std::env::var("PENSTOCK_JOB").as_deref().map(|orders| orders.split_once(' ').unwrap())
    {
        return tokio::runtime::Runtime::new().unwrap().block_on(work(redis, api)).unwrap();
    }
    let (server, log) = (Redis::start(), Arc::new(Mutex::new(Vec::new())));
    let (mut requests, mut tokens) =
        (Meter::new(200.0, 200.0), Meter::new(TOKENS_PER_SECOND, TOKENS_PER_SECOND));
    let (mut random, answers) = (fastrand::Rng::with_seed(1), Arc::clone(&log));
    let api = Upstream::start(move |_| {
        let used = Some(random.u64(250..=750))
            .filter(|&used| requests.admit(1.0) && tokens.admit(used as f64));
        answers.lock().unwrap().push((Instant::now(), used));
        used.map_or(Reply::status(429), |used| Reply::status(200).body(used))
    })
    .unwrap();

    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--ignored", "fleet_at_a_model"])
        .env("PENSTOCK_JOB", format!("{} {}", server.url(), api.url));
    let mut processes: Vec<_> =
        (0..3).map(|_| Process(command.stdout(Stdio::null()).spawn().unwrap())).collect();
    std::thread::sleep(secs(3));
    processes.pop();
    let killed = Instant::now();
    std::thread::sleep(secs(
        std::env::var("PENSTOCK_JOB_SECONDS").map_or(4, |seconds| seconds.parse().unwrap()),
    ));
    drop(processes);

    let log = log.lock().unwrap();
    let (used, refused) = (
        log.iter().flat_map(|call| call.1).sum::<u64>(),
        log.iter().filter(|call| call.1.is_none()).count(),
    );
    let quota = 6_000.0 + TOKENS_PER_SECOND * log[0].0.elapsed().as_secs_f64();
    println!(
        "{:.1}% of the quota used, {refused} of {} calls refused",
        100.0 * used as f64 / quota,
        log.len()
    );
    assert!(100 * refused < log.len() && log.iter().any(|call| call.0 > killed + secs(2)));
}
