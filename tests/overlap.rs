//! Requests that overtake each other, on a network whose every step a seed chooses.

#![cfg(feature = "reqwest")]

mod support;

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures_lite::future::yield_now;
use penstock::reqwest::RateLimit;
use penstock::{ManualClock, TokenBucket};
use reqwest_middleware::reqwest::{Client, Request, Response};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next, Result};
use support::{full, ms, poll, secs};

const QUOTA: u64 = 30;
const WINDOW: u64 = 60;

/// Takes `QUOTA` calls in each window. A call leaves at its first poll, arrives at its second, and
/// is answered at its third.
struct Upstream {
    clock: ManualClock,
    arrivals: Mutex<HashMap<u64, u64>>,
}

#[async_trait::async_trait]
impl Middleware for Upstream {
    async fn handle(&self, _: Request, _: &mut http::Extensions, _: Next<'_>) -> Result<Response> {
        yield_now().await;
        let now = self.clock.elapsed().as_secs();
        let used = {
            let mut arrivals = self.arrivals.lock().unwrap();
            *arrivals.entry(now / WINDOW).and_modify(|used| *used += 1).or_insert(1)
        };
        yield_now().await;
        let response = http::Response::builder()
            .status(if used <= QUOTA { 200 } else { 403 })
            .header("x-ratelimit-remaining", QUOTA.saturating_sub(used))
            .header("x-ratelimit-reset", WINDOW - now % WINDOW);
        Ok(response.body("").unwrap().into())
    }
}

type Call = Pin<Box<dyn Future<Output = Result<Response>>>>;

struct Network {
    client: ClientWithMiddleware,
    bucket: Arc<TokenBucket>,
    upstream: Arc<Upstream>,
}

impl Network {
    fn new(http: Client) -> Self {
        let (bucket, clock) = full(1_000, "1000/s");
        let upstream = Arc::new(Upstream { clock, arrivals: Mutex::default() });
        let limit = RateLimit::new(Arc::clone(&bucket)).timeout(secs(0));
        let client = ClientBuilder::new(http).with(limit).with_arc(upstream.clone()).build();
        Self { client, bucket, upstream }
    }

    /// A call that has left, if the limit allows one now.
    fn send(&self) -> Option<Call> {
        let mut call: Call = Box::pin(self.client.get("http://localhost/").send());
        poll(&mut call).is_pending().then_some(call)
    }
}

fn finish(call: Call) {
    assert_eq!(futures_lite::future::block_on(call).unwrap().status(), 200);
}

#[test]
fn whole_quota_is_used_and_no_more_in_any_order_of_arrivals_and_answers() {
    let http = Client::new();
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let network = Network::new(http.clone());
        let workers = random.usize(2..=12);
        let mut calls: Vec<Option<Call>> = (0..workers).map(|_| None).collect();
        while network.upstream.clock.elapsed() < secs(3 * WINDOW) {
            let call = &mut calls[random.usize(..workers)];
            match call.as_mut().map(poll) {
                None => *call = network.send(),
                Some(Poll::Ready(_)) => *call = None,
                Some(Poll::Pending) => {}
            }
            network.upstream.clock.advance(ms(random.u64(..400)));
        }
        let arrivals = network.upstream.arrivals.lock().unwrap();
        assert_eq!([0, 1, 2].map(|window| arrivals[&window]), [QUOTA; 3], "seed {seed}");
    }
}

#[test]
fn overtaken_call_is_set_aside_until_it_is_answered() {
    let network = Network::new(Client::new());
    let mut arrived = network.send().unwrap();
    assert!(poll(&mut arrived).is_pending());
    let delayed = network.send().unwrap();
    finish(network.send().unwrap());
    assert!(network.bucket.available() <= QUOTA - 3);

    finish(delayed);
    finish(arrived);
    assert_eq!(network.bucket.available(), QUOTA - 3);
}

#[test]
fn cancelled_call_is_not_set_aside() {
    let network = Network::new(Client::new());
    drop(network.send().unwrap());
    finish(network.send().unwrap());
    assert_eq!(network.bucket.available(), QUOTA - 1);
}
