//! The `ureq` and `reqwest` middlewares, each put through the same cases.

#![cfg(all(feature = "reqwest", feature = "ureq"))]

#[path = "support/servers.rs"]
mod servers;
mod support;
#[path = "../examples/support/upstream.rs"]
mod upstream;

use std::assert_matches;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use http::request::Parts;
use penstock::algorithm::{Bucket, FixedWindow};
use penstock::ureq::{Charge, Estimate, RateLimit};
use penstock::{AcquireError, Keyed, ManualClock, Priority, TokenBucket};
use reqwest_middleware::{ClientBuilder, reqwest};
use servers::{Nginx, eventually};
use support::{drained, full, manual, ms, secs};
use upstream::{Reply, Upstream};
use ureq::config::Config;
use ureq::middleware::{Middleware, MiddlewareNext};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, NextTimeout, TcpConnector, Transport,
};

/// Gets a URL, and gives the status.
type Get = Box<dyn Fn(&str) -> Result<u16, AcquireError>>;

fn with_ureq(limit: impl Middleware) -> Get {
    let agent = ureq::Agent::config_builder().proxy(None).middleware(limit).build().new_agent();
    Box::new(move |url| match agent.get(url).call() {
        Ok(response) => Ok(response.status().as_u16()),
        Err(ureq::Error::StatusCode(status)) => Ok(status),
        Err(ureq::Error::Other(error)) => Err(*error.downcast().unwrap()),
        Err(error) => panic!("{error}"),
    })
}

fn with_reqwest(limit: impl reqwest_middleware::Middleware) -> Get {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let client = ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap())
        .with(limit)
        .build();
    Box::new(move |url| match runtime.block_on(async { client.get(url).send().await }) {
        Ok(response) => Ok(response.status().as_u16()),
        Err(reqwest_middleware::Error::Middleware(error)) => Err(error.downcast().unwrap()),
        Err(error) => panic!("{error}"),
    })
}

#[derive(Clone, Copy, Debug)]
enum Client {
    Ureq,
    Reqwest,
}

const CLIENTS: [Client; 2] = [Client::Ureq, Client::Reqwest];

/// A [`Get`] through this client, with `RateLimit` as the name of its own middleware.
macro_rules! through {
    ($client:expr, $limit:expr) => {
        match $client {
            Client::Ureq => with_ureq($limit),
            Client::Reqwest => {
                use penstock::reqwest::RateLimit;
                with_reqwest($limit)
            }
        }
    };
}

fn keyed<K: Hash + Eq>(capacity: u64, rate: &str) -> (Arc<Keyed<K, Bucket>>, ManualClock) {
    let clock = ManualClock::new();
    let builder = Keyed::builder(Bucket::new(capacity, rate).unwrap()).clock(clock.clone());
    (Arc::new(builder.build()), clock)
}

fn host(server: &Upstream) -> &str {
    &server.url["http://".len()..]
}

fn answering(status: u16, headers: &[(&'static str, &str)]) -> Upstream {
    let headers: Vec<_> = headers.iter().map(|&(name, value)| (name, value.to_owned())).collect();
    Upstream::start(move |_| Reply { headers: headers.clone(), ..Reply::status(status) }).unwrap()
}

#[test]
fn pause_and_emptying_together_stay_within_max_pause() {
    for (value, wait) in [("5", 64), ("3590", 3_599), ("86400", 3_600)] {
        let server = answering(429, &[("Retry-After", value)]);
        for client in CLIENTS {
            let (bucket, _) = full(60, "1/s");
            through!(client, RateLimit::new(Arc::clone(&bucket)))(&server.url).unwrap();
            assert_eq!(bucket.time_until(59), Ok(secs(wait)), "{value}");
        }
    }
}

#[test]
fn each_form_of_retry_after_pauses_and_empties_the_bucket() {
    let date = ("Date", "Sun, 06 Nov 1994 08:49:00 GMT");
    for (status, value, pause) in [
        (429, "30", Some(30)),
        (503, " 007 ", Some(7)),
        (403, "60", Some(60)),
        (413, "20", Some(20)),
        (529, "20", Some(20)),
        (503, "0", Some(0)),
        (429, "Sun, 06 Nov 1994 08:49:37 GMT", Some(37)),
        (429, "Sunday, 06-Nov-94 08:49:37 GMT", Some(37)),
        (429, "Sun Nov  6 08:49:37 1994", Some(37)),
        (503, "Sat, 05 Nov 1994 08:49:37 GMT", None),
        (503, "99999999999999999999999999", None),
        (503, "Fri, 31 Dec 9999 23:59:59 GMT", None),
        (503, "soon", None),
        (503, "-5", None),
        (503, "", None),
        (202, "30", None),
    ] {
        let server = answering(status, &[("Retry-After", value), date]);
        for client in CLIENTS {
            let (bucket, _) = full(20, "10/s");
            assert_eq!(
                through!(client, RateLimit::new(Arc::clone(&bucket)))(&server.url),
                Ok(status)
            );
            let expected = pause.map_or(Duration::ZERO, |pause| secs(pause) + ms(200));
            assert_eq!(bucket.time_until(2), Ok(expected), "{status} with {value:?}");
        }
    }
}

#[test]
fn date_is_measured_from_our_clock_if_the_server_gives_none() {
    let server = answering(
        429,
        &[
            ("Retry-After", &httpdate::fmt_http_date(SystemTime::now() + secs(1_000))),
            ("Date", "unknown"),
        ],
    );
    for client in CLIENTS {
        let (bucket, _) = full(1, "1000/s");
        through!(client, RateLimit::new(Arc::clone(&bucket)))(&server.url).unwrap();
        assert!((secs(500)..secs(1_001)).contains(&bucket.time_until(1).unwrap()));
    }
}

#[test]
fn window_is_paused_but_keeps_its_count() {
    let server = answering(503, &[("Retry-After", "30")]);
    for client in CLIENTS {
        let (window, _) = manual(FixedWindow::new("100/day").unwrap());
        through!(client, RateLimit::new(Arc::clone(&window)).max_pause(secs(5)))(&server.url)
            .unwrap();
        assert_eq!(window.time_until(99), Ok(secs(5)));
    }
}

#[test]
fn only_the_hosts_involved_are_paused() {
    let busy = answering(429, &[("Retry-After", "30")]);
    let calm = answering(200, &[]);
    let moved = answering(302, &[("Location", &busy.url)]);
    for client in CLIENTS {
        let (hosts, _) = keyed(5, "1/s");
        let get = through!(client, RateLimit::per_host(Arc::clone(&hosts)).timeout(Duration::ZERO));
        assert_eq!(get(&moved.url), Ok(429));
        assert_eq!(
            [&moved, &busy, &calm].map(|server| get(&server.url).ok()),
            [None, None, Some(200)]
        );
        assert_eq!(hosts.time_until(host(&busy), 1), Ok(secs(31)));
    }
}

#[test]
fn spellings_of_one_host_share_a_key() {
    for client in CLIENTS {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let keys = Arc::clone(&seen);
        let builder = Keyed::builder(Bucket::new(1, "1/s").unwrap());
        let hosts = builder
            .per_key(move |key: &String| (keys.lock().unwrap().push(key.clone()), None).1)
            .build();
        // Closed, so that no request is sent.
        hosts.close();
        let get = through!(client, RateLimit::per_host(hosts));
        for url in ["http://localhost/", "http://LocalHost:80/a", "http://user@localhost./"] {
            assert_eq!(get(url), Err(AcquireError::Closed));
        }
        let mut seen = seen.lock().unwrap();
        seen.dedup();
        assert_eq!(*seen, ["localhost"]);
    }
}

#[test]
fn count_goes_to_the_host_that_answered() {
    let second = answering(200, &[("X-RateLimit-Remaining", "2"), ("X-RateLimit-Reset", "60")]);
    let first = answering(302, &[("Location", &second.url)]);
    for client in CLIENTS {
        let (hosts, _) = keyed(50, "1/s");
        assert_eq!(through!(client, RateLimit::per_host(Arc::clone(&hosts)))(&first.url), Ok(200));
        assert_eq!(hosts.available(host(&first)), 49);
        assert_eq!(hosts.available(host(&second)), 2);
    }
}

#[test]
fn count_follows_a_redirect_to_its_route() {
    let server = Upstream::start(|path| match path {
        "/a/old" | "/b/old" => Reply::status(302).header("location", "/b/new"),
        _ => Reply::status(200).header("ratelimit", "hourly;r=2;t=60"),
    })
    .unwrap();
    for client in CLIENTS {
        for (path, left_of_a) in [("/a/old", 49), ("/b/old", 50)] {
            let (routes, _) = keyed(50, "1/s");
            let route_of = |request: &Parts| request.uri.path().chars().nth(1).unwrap();
            let get = through!(client, RateLimit::per_key(Arc::clone(&routes), route_of));
            assert_eq!(get(&format!("{}{path}", server.url)), Ok(200));
            assert_eq!(routes.available(&'a'), left_of_a);
            assert_eq!(routes.available(&'b'), 2);
        }
    }
}

#[test]
fn key_is_made_from_the_method_headers_and_extensions() {
    let server = answering(200, &[]);
    let (callers, _) = keyed(9, "1/s");
    let key_of = |request: &Parts| {
        let token = request.headers.get("x-token")?.to_str().ok()?;
        Some(format!("{} {token} {}", request.method, request.extensions.get::<u8>()?))
    };

    let limit = RateLimit::per_key(Arc::clone(&callers), key_of);
    let agent = Config::builder().proxy(None).middleware(limit).build().new_agent();
    agent.delete(&server.url).header("x-token", "acme").extension(7_u8).call().unwrap();
    agent.get(&server.url).call().unwrap();

    let limit = penstock::reqwest::RateLimit::per_key(Arc::clone(&callers), key_of);
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let client = ClientBuilder::new(client).with(limit).build();
    let request = client.delete(&server.url).header("x-token", "acme").with_extension(7_u8);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(request.send()).unwrap();

    assert_eq!(callers.available(&Some("DELETE acme 7".to_owned())), 7);
    assert_eq!(callers.available(&None), 8);
}

/// Like GitHub: on one host, 40 calls every 20 s and 5 searches every 10 s, and a 403 beyond that.
fn start_github(clock: ManualClock) -> Upstream {
    const START: u64 = 1_700_000_000;
    let mut used = HashMap::new();
    Upstream::start(move |path| {
        let (resource, quota, window) =
            if path.starts_with("/search/") { ("search", 5, 10) } else { ("core", 40, 20) };
        let now = START + clock.elapsed().as_secs();
        let reset = (now / window + 1) * window;
        let used: &mut u64 = used.entry((resource, reset)).or_default();
        *used += 1;
        Reply::status(if *used <= quota { 200 } else { 403 })
            .header("date", httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + secs(now)))
            .header("x-ratelimit-resource", resource)
            .header("x-ratelimit-remaining", u64::saturating_sub(quota, *used))
            .header("x-ratelimit-reset", reset)
    })
    .unwrap()
}

#[test]
fn each_route_uses_its_own_quota_and_is_never_refused() {
    for client in CLIENTS {
        let (routes, clock) = keyed(10, "10/s");
        let github = start_github(clock.clone());
        let route_of = |request: &Parts| {
            if request.uri.path().starts_with("/search/") { "search" } else { "core" }
        };
        let get = through!(client, RateLimit::per_key(routes, route_of).timeout(Duration::ZERO));

        let mut served = [0, 0];
        while clock.elapsed() < secs(100) {
            for (path, served) in ["/repos/a/b", "/search/code"].iter().zip(&mut served) {
                while let Ok(status) = get(&format!("{}{path}", github.url)) {
                    assert_eq!(status, 200, "{client:?}, {path}");
                    *served += 1;
                }
            }
            clock.advance(ms(130));
        }
        assert_eq!(served, [5 * 40, 10 * 5], "{client:?}");
    }
}

#[test]
fn count_in_a_mocked_response_goes_to_the_host_that_was_asked() {
    fn mock<B>(body: B) -> http::Response<B> {
        http::Response::builder().header("ratelimit", "hourly;r=2;t=60").body(body).unwrap()
    }
    fn ureq_mock(
        _: http::Request<ureq::SendBody>,
        _: MiddlewareNext,
    ) -> Result<http::Response<ureq::Body>, ureq::Error> {
        Ok(mock(ureq::Body::builder().data("")))
    }
    struct ReqwestMock;
    #[async_trait::async_trait]
    impl reqwest_middleware::Middleware for ReqwestMock {
        async fn handle(
            &self,
            _: reqwest::Request,
            _: &mut http::Extensions,
            _: reqwest_middleware::Next<'_>,
        ) -> reqwest_middleware::Result<reqwest::Response> {
            Ok(mock("").into())
        }
    }
    let server = answering(500, &[]);

    let (hosts, _) = keyed(50, "1/s");
    let limit = || RateLimit::per_host(Arc::clone(&hosts));
    let config = Config::builder().middleware(limit()).middleware(limit()).middleware(ureq_mock);
    config.build().new_agent().get(&server.url).call().unwrap();
    assert_eq!(hosts.available(host(&server)), 2);

    let (hosts, _) = keyed(50, "1/s");
    let limit = penstock::reqwest::RateLimit::per_host(Arc::clone(&hosts));
    let client = ClientBuilder::new(reqwest::Client::new()).with(limit).with(ReqwestMock).build();
    futures_lite::future::block_on(client.get(&server.url).send()).unwrap();
    assert_eq!(hosts.available(host(&server)), 2);
}

/// Notes the settings of each connection, and passes it off as TLS.
#[derive(Clone, Debug, Default)]
struct Spy(Arc<Mutex<Vec<(ureq::config::Timeouts, bool)>>>);

#[derive(Debug)]
struct FalseTls(Box<dyn Transport>);

impl Spy {
    fn agent(&self, config: Config) -> ureq::Agent {
        let connector = ().chain(TcpConnector::default()).chain(self.clone());
        ureq::Agent::with_parts(config, connector, DefaultResolver::default())
    }

    fn timeouts(&self) -> ureq::config::Timeouts {
        self.0.lock().unwrap()[0].0
    }

    fn fills_tls_cache(&self) -> bool {
        self.0.lock().unwrap()[0].1
    }
}

impl<In: Transport> Connector<In> for Spy {
    type Out = FalseTls;

    fn connect(
        &self,
        details: &ConnectionDetails,
        tcp: Option<In>,
    ) -> Result<Option<FalseTls>, ureq::Error> {
        self.0.lock().unwrap().push((details.config.timeouts(), !details.request_level));
        Ok(tcp.map(|tcp| FalseTls(Box::new(tcp))))
    }
}

impl Transport for FalseTls {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.0.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.0.transmit_output(amount, timeout)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.0.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.0.is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

/// Makes a call that waits in line for a minute of `clock`, and 20 ms of real time.
fn call_after_a_wait(agent: ureq::Agent, url: String, clock: &ManualClock) -> Result<(), u16> {
    let call = std::thread::spawn(move || agent.get(url).call());
    clock.wait_for_sleepers(1);
    std::thread::sleep(ms(20));
    clock.advance(secs(60));
    match call.join().unwrap() {
        Ok(_) => Ok(()),
        Err(ureq::Error::StatusCode(status)) => Err(status),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn ureqs_timeout_per_call_neither_ends_the_wait_nor_becomes_global() {
    let server = answering(200, &[]);
    let (bucket, clock) = drained(1, "1/min");
    let config = Config::builder().proxy(None).timeout_per_call(Some(secs(30)));
    let spy = Spy::default();
    let agent = spy.agent(config.middleware(RateLimit::new(bucket)).build());
    assert_eq!(call_after_a_wait(agent, server.url.clone(), &clock), Ok(()));
    assert_eq!(spy.timeouts().per_call, Some(secs(30)));
    assert_eq!(spy.timeouts().global, None);
}

#[test]
fn ureqs_first_https_call_is_like_any_other() {
    let server = answering(429, &[("Retry-After", "300")]);
    let (bucket, clock) = drained(1, "1/min");
    let config = Config::builder().proxy(None).timeout_global(Some(secs(600)));
    let spy = Spy::default();
    let agent = spy.agent(config.middleware(RateLimit::new(Arc::clone(&bucket))).build());
    assert_eq!(call_after_a_wait(agent, format!("https://{}", host(&server)), &clock), Err(429));
    assert!(spy.timeouts().global.unwrap() <= secs(600) - ms(20));
    assert!(bucket.time_until(1).unwrap() >= secs(300));
}

#[test]
fn ureq_fills_its_tls_cache_if_the_middleware_makes_the_errors() {
    let server = answering(404, &[]);
    let limit = RateLimit::new(full(1, "1/s").0).http_status_as_error(true);
    let config = Config::builder().proxy(None).http_status_as_error(false).middleware(limit);
    let spy = Spy::default();
    let outcome = spy.agent(config.build()).get(format!("https://{}", host(&server))).call();
    assert_matches!(outcome, Err(ureq::Error::StatusCode(404)));
    assert!(spy.fills_tls_cache());
}

#[test]
fn ureq_reuses_its_connection_though_each_request_has_its_own_settings() {
    let server = answering(200, &[]);
    let config = Config::builder().proxy(None).middleware(RateLimit::new(full(3, "1/s").0));
    let spy = Spy::default();
    let agent = spy.agent(config.build());
    for _ in 0..3 {
        agent.get(format!("https://{}", host(&server))).call().unwrap();
    }
    assert_eq!(spy.0.lock().unwrap().len(), 1);
}

#[test]
fn ureq_hands_back_the_response_if_asked_to() {
    let server = answering(429, &[("Retry-After", "30")]);
    let call = |as_error| {
        let limit = RateLimit::new(full(1, "1/s").0).http_status_as_error(as_error);
        ureq::Agent::config_builder()
            .proxy(None)
            .middleware(limit)
            .build()
            .new_agent()
            .get(&server.url)
            .call()
    };
    assert_matches!(call(true), Err(ureq::Error::StatusCode(429)));
    assert_eq!(call(false).unwrap().headers()["retry-after"], "30");
}

#[test]
fn ureq_keeps_its_own_settings_and_stacked_limits_all_pause() {
    let busy = answering(429, &[("Retry-After", "30")]);
    let missing = answering(404, &[]);
    let [outer, inner] = [(); 2].map(|()| Arc::new(TokenBucket::new(9, "1000/s").unwrap()));
    let config =
        || ureq::Agent::config_builder().proxy(None).middleware(RateLimit::new(Arc::clone(&outer)));
    assert_eq!(
        config()
            .http_status_as_error(false)
            .build()
            .new_agent()
            .get(&missing.url)
            .call()
            .unwrap()
            .status(),
        404
    );

    let agent = config().middleware(RateLimit::new(Arc::clone(&inner))).build().new_agent();
    assert!(agent.get(&missing.url).config().http_status_as_error(false).build().call().is_ok());
    assert_matches!(agent.get(&busy.url).call(), Err(ureq::Error::StatusCode(429)));
    assert!([outer, inner].iter().all(|bucket| bucket.time_until(1).unwrap() > secs(10)));
    let hurried = agent.get(&missing.url).config().timeout_global(Some(ms(50))).build();
    assert_matches!(hurried.call(), Err(ureq::Error::Timeout(ureq::Timeout::Global)));
}

#[test]
fn tuple_is_charged_for_each_request_and_settled_afterwards() {
    let server = answering(200, &[]);
    let (model, _) = manual((Bucket::new(10, "1/h").unwrap(), Bucket::new(9_000, "1/h").unwrap()));
    let limit = RateLimit::new(Arc::clone(&model)).cost([1, 1_000]);
    let agent = ureq::Agent::config_builder().proxy(None).middleware(limit).build().new_agent();
    let response = agent.get(&server.url).extension(Estimate::new([1, 2_000])).call().unwrap();
    assert_eq!(model.available(), [9, 7_000]);
    Charge::of(response.extensions()).unwrap().settle([1, 640]);
    let mismatch = agent.get(&server.url).extension(Estimate::new(5)).call().unwrap_err();
    assert!(mismatch.to_string().contains("one number for each limit"));

    let client = ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap())
        .with(penstock::reqwest::RateLimit::new(Arc::clone(&model)).cost([1, 1_000]))
        .build();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { client.get(&server.url).send().await }).unwrap();
    assert_eq!(model.available(), [8, 7_360]);
}

/// Gets `url` at a high priority, with `RateLimit` as the name of this client's own middleware.
macro_rules! urgently {
    ($client:expr, $limit:expr, $url:expr) => {
        match $client {
            Client::Ureq => {
                let config = ureq::Agent::config_builder().proxy(None).middleware($limit).build();
                config.new_agent().get($url).extension(Priority::High).call().unwrap();
            }
            Client::Reqwest => {
                use penstock::reqwest::RateLimit;
                let client = reqwest::Client::builder().no_proxy().build().unwrap();
                let client = ClientBuilder::new(client).with($limit).build();
                let response = client.get($url).with_extension(Priority::High).send();
                tokio::runtime::Runtime::new().unwrap().block_on(response).unwrap();
            }
        }
    };
}

#[test]
fn request_with_a_high_priority_passes_the_line() {
    let server = answering(200, &[]);
    for client in CLIENTS {
        let (bucket, clock) = drained(1, "1/s");
        let earlier = support::waiter(&bucket, &clock, 1, None);
        let limit = Arc::clone(&bucket);
        let url = server.url.clone();
        let urgent = std::thread::spawn(move || urgently!(client, RateLimit::new(limit), &url));
        eventually("both wait", || bucket.waiting() == 2);
        clock.advance(secs(1));
        eventually("the urgent one is answered", || urgent.is_finished());
        urgent.join().unwrap();
        bucket.close();
        assert_eq!(earlier.join().unwrap(), Err(AcquireError::Closed));
    }
}

#[test]
fn request_with_a_high_priority_passes_its_keys_line() {
    let server = answering(200, &[]);
    for client in CLIENTS {
        let (hosts, clock) = keyed::<String>(1, "1/s");
        let key = host(&server).to_owned();
        hosts.try_acquire(&key, 1).unwrap();
        let earlier = support::spawn(&hosts, move |hosts| hosts.acquire(&key, 1, None));
        eventually("one waits", || hosts.waiting(host(&server)) == 1);
        let limit = Arc::clone(&hosts);
        let url = server.url.clone();
        let urgent =
            std::thread::spawn(move || urgently!(client, RateLimit::per_host(limit), &url));
        eventually("both wait", || hosts.waiting(host(&server)) == 2);
        clock.advance(secs(1));
        eventually("the urgent one is answered", || urgent.is_finished());
        urgent.join().unwrap();
        hosts.close();
        assert_eq!(earlier.join().unwrap(), Err(AcquireError::Closed));
    }
}

#[tokio::test]
async fn reqwests_own_timeout_ends_a_pause() {
    let bucket = TokenBucket::new(1, "1/s").unwrap();
    bucket.pause_for(secs(3_600));
    let limit = penstock::reqwest::RateLimit::new(bucket);
    let client = ClientBuilder::new(reqwest::Client::new()).with(limit).build();
    let error = client.get("http://localhost/").timeout(ms(30)).send().await.unwrap_err();
    let reqwest_middleware::Error::Middleware(error) = error else { panic!("{error}") };
    assert_eq!(error.downcast_ref(), Some(&AcquireError::TimedOut));
}

#[test]
#[ignore = "needs nginx"]
fn nginx_refuses_nothing_within_its_limit() {
    for client in CLIENTS {
        let nginx = Nginx::start(100, 10);
        let get = through!(client, RateLimit::new(TokenBucket::new(5, "100/s").unwrap()));
        assert!((0..100).all(|_| get(&nginx.url) == Ok(200)));
    }
}

#[test]
#[ignore = "needs nginx"]
fn nginx_retry_after_is_obeyed() {
    for client in CLIENTS {
        let nginx = Nginx::start(2, 1);
        let get = through!(client, RateLimit::new(TokenBucket::new(1_000, "1000/s").unwrap()));
        let url = format!("{}polite", nginx.url);
        let refused =
            (0..1_000).map(|_| (Instant::now(), get(&url))).find(|call| call.1 == Ok(429));
        assert_eq!(get(&url), Ok(200));
        assert!(refused.unwrap().0.elapsed() >= secs(1));
    }
}
