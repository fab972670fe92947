//! The `ureq` and `reqwest` middlewares, each put through the same cases.

#![cfg(all(feature = "reqwest", feature = "ureq"))]

#[path = "support/servers.rs"]
mod servers;
mod support;
#[path = "../examples/support/upstream.rs"]
mod upstream;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use penstock::algorithm::{Algorithm, Bucket, FixedWindow};
use penstock::ureq::{Charge, Estimate, RateLimit};
use penstock::{AcquireError, Keyed, ManualClock, TokenBucket};
use reqwest_middleware::{ClientBuilder, reqwest};
use servers::Nginx;
use support::{full, manual, ms, secs};
use upstream::{Reply, Upstream};

/// Gets a URL, and gives the status.
type Get = Box<dyn Fn(&str) -> Result<u16, AcquireError>>;

fn with_ureq<A: Algorithm<Cost = u64>>(limit: RateLimit<A>) -> Get {
    let agent = ureq::Agent::config_builder().proxy(None).middleware(limit).build().new_agent();
    Box::new(move |url| match agent.get(url).call() {
        Ok(response) => Ok(response.status().as_u16()),
        Err(ureq::Error::StatusCode(status)) => Ok(status),
        Err(ureq::Error::Other(error)) => Err(*error.downcast().unwrap()),
        Err(error) => panic!("{error}"),
    })
}

fn with_reqwest<A: Algorithm<Cost = u64>>(limit: RateLimit<A>) -> Get {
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

fn clients<A: Algorithm<Cost = u64>>() -> [fn(RateLimit<A>) -> Get; 2] {
    [with_ureq, with_reqwest]
}

fn answering(status: u16, headers: &[(&'static str, &str)]) -> Upstream {
    let headers: Vec<_> = headers.iter().map(|&(name, value)| (name, value.to_owned())).collect();
    Upstream::start(move |_| Reply { headers: headers.clone(), ..Reply::status(status) }).unwrap()
}

#[test]
fn each_form_of_retry_after_pauses_and_empties_the_bucket() {
    let date = ("Date", "Sun, 06 Nov 1994 08:49:00 GMT");
    for (status, value, pause) in [
        (429, "30", Some(30)),
        (503, " 007 ", Some(7)),
        (403, "60", Some(60)),
        (503, "0", Some(0)),
        (429, "Sun, 06 Nov 1994 08:49:37 GMT", Some(37)),
        (429, "Sunday, 06-Nov-94 08:49:37 GMT", Some(37)),
        (429, "Sun Nov  6 08:49:37 1994", Some(37)),
        (429, "86400", Some(3_600)),
        (503, "Sat, 05 Nov 1994 08:49:37 GMT", None),
        (503, "99999999999999999999999999", None),
        (503, "Fri, 31 Dec 9999 23:59:59 GMT", None),
        (503, "soon", None),
        (503, "-5", None),
        (503, "", None),
        (202, "30", None),
    ] {
        let server = answering(status, &[("Retry-After", value), date]);
        for client in clients() {
            let (bucket, _) = full(20, "10/s");
            assert_eq!(client(RateLimit::new(Arc::clone(&bucket)))(&server.url), Ok(status));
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
    for client in clients() {
        let (bucket, _) = full(1, "1000/s");
        client(RateLimit::new(Arc::clone(&bucket)))(&server.url).unwrap();
        assert!((secs(500)..secs(1_001)).contains(&bucket.time_until(1).unwrap()));
    }
}

#[test]
fn window_is_paused_but_keeps_its_count() {
    let server = answering(503, &[("Retry-After", "30")]);
    for client in clients() {
        let (window, _) = manual(FixedWindow::new("100/day").unwrap());
        client(RateLimit::new(Arc::clone(&window)).max_pause(secs(5)))(&server.url).unwrap();
        assert_eq!(window.time_until(99), Ok(secs(5)));
    }
}

#[test]
fn only_the_hosts_involved_are_paused() {
    let (busy, calm) = (answering(429, &[("Retry-After", "30")]), answering(200, &[]));
    let moved = answering(302, &[("Location", &busy.url)]);
    for client in clients() {
        let builder = Keyed::builder(Bucket::new(5, "1/s").unwrap()).clock(ManualClock::new());
        let hosts = Arc::new(builder.build());
        let get = client(RateLimit::per_host(Arc::clone(&hosts)).timeout(Duration::ZERO));
        assert_eq!(get(&moved.url), Ok(429));
        assert_eq!(
            [&moved, &busy, &calm].map(|server| get(&server.url).ok()),
            [None, None, Some(200)]
        );
        assert_eq!(hosts.time_until(&busy.url["http://".len()..], 1), Ok(secs(31)));
    }
}

#[test]
fn spellings_of_one_host_share_a_key() {
    for client in clients() {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let keys = Arc::clone(&seen);
        let builder = Keyed::builder(Bucket::new(1, "1/s").unwrap());
        let hosts = builder
            .per_key(move |key: &String| (keys.lock().unwrap().push(key.clone()), None).1)
            .build();
        // Closed, so that no request is sent.
        hosts.close();
        let get = client(RateLimit::per_host(hosts));
        for url in ["http://localhost/", "http://LocalHost:80/a", "http://user@localhost./"] {
            assert_eq!(get(url), Err(AcquireError::Closed));
        }
        let mut seen = seen.lock().unwrap();
        seen.dedup();
        assert_eq!(*seen, ["localhost"]);
    }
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
    assert!(matches!(call(true), Err(ureq::Error::StatusCode(429))));
    assert_eq!(call(false).unwrap().headers()["retry-after"], "30");
}

#[test]
fn ureq_keeps_its_own_settings_and_stacked_limits_all_pause() {
    let (busy, missing) = (answering(429, &[("Retry-After", "30")]), answering(404, &[]));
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
    assert!(matches!(agent.get(&busy.url).call(), Err(ureq::Error::StatusCode(429))));
    assert!([outer, inner].iter().all(|bucket| bucket.time_until(1).unwrap() > secs(10)));
    let hurried = agent.get(&missing.url).config().timeout_global(Some(ms(50))).build();
    assert!(matches!(hurried.call(), Err(ureq::Error::Timeout(ureq::Timeout::Global))));
}

#[test]
fn tuple_is_charged_for_each_request_and_settled_afterwards() {
    let server = answering(200, &[]);
    let (model, _) = manual((Bucket::new(10, "1/h").unwrap(), Bucket::new(9_000, "1/h").unwrap()));
    let limit = || RateLimit::new(Arc::clone(&model)).cost([1, 1_000]);
    let agent = ureq::Agent::config_builder().proxy(None).middleware(limit()).build().new_agent();
    let response = agent.get(&server.url).extension(Estimate::new([1, 2_000])).call().unwrap();
    assert_eq!(model.available(), [9, 7_000]);
    Charge::of(response.extensions()).unwrap().settle([1, 640]);
    let mismatch = agent.get(&server.url).extension(Estimate::new(5)).call().unwrap_err();
    assert!(mismatch.to_string().contains("one number for each limit"));

    let client = ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap())
        .with(limit())
        .build();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { client.get(&server.url).send().await }).unwrap();
    assert_eq!(model.available(), [8, 7_360]);
}

#[tokio::test]
async fn reqwests_own_timeout_ends_a_pause() {
    let bucket = TokenBucket::new(1, "1/s").unwrap();
    bucket.pause_for(secs(3_600));
    let client = ClientBuilder::new(reqwest::Client::new()).with(RateLimit::new(bucket)).build();
    let error = client.get("http://localhost/").timeout(ms(30)).send().await.unwrap_err();
    assert_eq!(error.to_string(), AcquireError::TimedOut.to_string());
}

#[test]
#[ignore = "needs nginx"]
fn nginx_refuses_nothing_within_its_limit() {
    for client in clients() {
        let nginx = Nginx::start(100, 10);
        let get = client(RateLimit::new(TokenBucket::new(5, "100/s").unwrap()));
        assert!((0..100).all(|_| get(&nginx.url) == Ok(200)));
    }
}

#[test]
#[ignore = "needs nginx"]
fn nginx_retry_after_is_obeyed() {
    for client in clients() {
        let nginx = Nginx::start(2, 1);
        let get = client(RateLimit::new(TokenBucket::new(1_000, "1000/s").unwrap()));
        let url = format!("{}polite", nginx.url);
        let refused =
            (0..1_000).map(|_| (Instant::now(), get(&url))).find(|call| call.1 == Ok(429));
        assert_eq!(get(&url), Ok(200));
        assert!(refused.unwrap().0.elapsed() >= secs(1));
    }
}
