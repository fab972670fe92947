//! The layer that refuses requests on a server.

#![cfg(all(feature = "http", feature = "tower"))]

mod support;

use std::sync::Arc;
use std::task::{Context, Waker};

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Request, Response};
use axum::{Router, routing::get};
use futures_lite::future::block_on;
use penstock::Keyed;
use penstock::algorithm::Bucket;
use penstock::tower::RejectLayer;
use support::{drained, full};
use tower::limit::ConcurrencyLimitLayer;
use tower::{Layer, Service, ServiceExt};

fn hello() -> Router {
    Router::new().fallback(get(async || "hello"))
}

fn query(request: &Parts) -> Option<String> {
    Some(request.uri.query()?.to_owned())
}

fn request(uri: &str) -> Request<Body> {
    Request::get(uri).body(Body::empty()).unwrap()
}

fn send(app: &Router, uri: &str) -> Response<Body> {
    block_on(app.clone().oneshot(request(uri))).unwrap()
}

/// The response's status, then its `Retry-After` and `RateLimit` fields.
fn answer(app: &Router, uri: &str) -> String {
    let response = send(app, uri);
    let fields = ["retry-after", "ratelimit"].map(|name| response.headers().get_all(name));
    let mut words = vec![response.status().as_str().to_owned()];
    words.extend(fields.iter().flatten().map(|value| value.to_str().unwrap().to_owned()));
    words.join(" ")
}

fn is_ready(service: &mut impl Service<Request<Body>>) -> bool {
    service.poll_ready(&mut Context::from_waker(Waker::noop())).is_ready()
}

#[test]
fn server_refuses_at_once_and_one_layers_refusal_is_free_in_the_other() {
    let (global, clock) = full(3, "1/2500ms");
    let tenants = Keyed::builder(Bucket::new(2, "1/min").unwrap()).max_keys(2).clock(clock).build();
    let tenants = Arc::new(tenants);
    let app = hello()
        .layer(RejectLayer::new(global))
        .layer(RejectLayer::per_key(Arc::clone(&tenants), query));
    let answers = ["/?a", "/?a", "/?a", "/?b", "/", "/?c", "/"].map(|uri| answer(&app, uri));
    let own = r#"429 60 "default";r=0;t=60"#;
    let shared = r#"429 3 "default";r=0;t=3"#;
    assert_eq!(answers, ["200", "200", own, "200", shared, "503", shared]);
    assert_eq!(tenants.available("b"), 1);
    assert_eq!(tenants.stats().used, 3);
    assert_eq!(tenants.stats().refused, 1);
}

#[test]
fn refusal_releases_the_slot_that_poll_ready_took() {
    let (bucket, _) = drained(1, "1/h");
    let one_at_a_time = ConcurrencyLimitLayer::new(1).layer(hello());
    let mut refused = RejectLayer::new(bucket).layer(one_at_a_time);
    let mut other = refused.clone();
    assert!(is_ready(&mut refused));
    assert!(!is_ready(&mut other));
    let response = refused.call(request("/"));
    assert!(is_ready(&mut other));
    assert_eq!(block_on(response).unwrap().status(), 429);
}
