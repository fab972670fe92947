//! A server's layers, with their limits in Redis.

#![cfg(all(feature = "http", feature = "tower"))]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Request, Response, StatusCode};
use axum::{Router, routing::get};
use penstock::Keyed;
use penstock::algorithm::Bucket;
use penstock::redis::Store;
use penstock::tower::RejectLayer;
use tokio::task::{JoinSet, yield_now};
use tower::ServiceExt;

use crate::connect;
use crate::servers::Redis;
use crate::support::secs;

fn hello() -> Router {
    Router::new().fallback(get(async || "hello"))
}

fn two_for_each_key(store: &Store, name: &str) -> RejectLayer<String> {
    let keyed = Keyed::builder(Bucket::new(2, "2/h").unwrap()).store(store, name).build();
    RejectLayer::per_key(keyed, |request: &Parts| Some(request.uri.query()?.to_owned()))
}

fn ten_in_all(store: &Store) -> RejectLayer {
    RejectLayer::new(store.bucket("all", 10, "10/h").unwrap())
}

async fn send(app: &Router, key: &str) -> Response<Body> {
    let request = Request::get(format!("/?{key}")).body(Body::empty()).unwrap();
    app.clone().oneshot(request).await.unwrap()
}

async fn check_flood_spares_quiet_keys(app: Router, store: &Store) {
    let is_over = Arc::new(AtomicBool::new(false));
    let answered = Arc::new(AtomicU64::new(0));
    let mut flood = JoinSet::new();
    for _ in 0..60 {
        let app = app.clone();
        let is_over = Arc::clone(&is_over);
        let answered = Arc::clone(&answered);
        flood.spawn(async move {
            let mut served = 0;
            while !is_over.load(SeqCst) {
                served += u64::from(send(&app, "loud").await.status().is_success());
                answered.fetch_add(1, SeqCst);
                yield_now().await;
            }
            served
        });
    }
    let mut answers = Vec::new();
    for quiet in 0..5 {
        while answered.load(SeqCst) < 100 * quiet {
            yield_now().await;
        }
        let start = Instant::now();
        let status = send(&app, &format!("quiet-{quiet}")).await.status();
        answers.push((status, start.elapsed()));
    }
    is_over.store(true, SeqCst);
    assert_eq!(flood.join_all().await.iter().sum::<u64>(), 2);
    store.flush().unwrap();
    let left = store.limit("all", None).unwrap().unwrap().statuses()[0].available;
    // A layer holds back a refusal for five seconds, which a slow machine may use up.
    answers.retain(|&(status, took)| status != StatusCode::OK && took < secs(5));
    assert_eq!(answers, [], "{left} of the global limit are left");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn flood_of_one_key_spares_the_others_with_the_global_limit_outside() {
    let server = Redis::start();
    let store = connect(&server);
    let app = hello().layer(two_for_each_key(&store, "keys")).layer(ten_in_all(&store));
    check_flood_spares_quiet_keys(app, &store).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn flood_of_one_key_spares_the_others_with_the_global_limit_inside() {
    let server = Redis::start();
    let store = connect(&server);
    let app = hello().layer(ten_in_all(&store)).layer(two_for_each_key(&store, "keys"));
    check_flood_spares_quiet_keys(app, &store).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn headers_cost_no_script_call() {
    let server = Redis::start();
    let store = connect(&server);
    let app = hello().layer(two_for_each_key(&store, "keys").headers(true));
    let before = server.round_trips();
    for key in 0..20 {
        let response = send(&app, &key.to_string()).await;
        assert_eq!(response.headers()["ratelimit"], "\"default\";r=1");
    }
    store.flush().unwrap();
    assert_eq!(server.round_trips() - before, 20);
}
