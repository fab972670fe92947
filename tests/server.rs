//! The layer that refuses requests on a server.

#![cfg(all(feature = "http", feature = "tower"))]

mod support;

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use axum::body::{Body, to_bytes};
use axum::http::request::Parts;
use axum::http::{Request, Response, StatusCode, Uri, response};
use axum::{Router, routing::get};
use futures_lite::future::{block_on, yield_now};
use penstock::algorithm::{Algorithm, Bucket, SlidingLog};
use penstock::tower::{Refusal, RejectLayer};
use penstock::{AcquireError, Cause, Keyed, ManualClock};
use support::{drained, full, in_line, manual, secs};
use tower::limit::ConcurrencyLimitLayer;
use tower::{Layer, Service, ServiceExt, service_fn};

fn hello() -> Router {
    Router::new().fallback(get(async || "hello"))
}

/// Yields once, so that requests overlap. Only `/right` has the password.
fn login() -> Router {
    Router::new().fallback(get(async |uri: Uri| {
        yield_now().await;
        if uri.path() == "/right" { StatusCode::OK } else { StatusCode::UNAUTHORIZED }
    }))
}

fn keyed<A: Algorithm>(algorithm: A) -> Arc<Keyed<String, A>> {
    Arc::new(Keyed::builder(algorithm).clock(ManualClock::new()).build())
}

fn query(request: &Parts) -> Option<String> {
    Some(request.uri.query()?.to_owned())
}

fn path_as_cost(request: &Parts) -> u64 {
    request.uri.path()[1..].parse().unwrap()
}

fn only_failures(response: &response::Parts) -> Option<u64> {
    response.status.is_success().then_some(0)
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

#[test]
fn request_pays_its_cost_and_one_that_can_never_fit_is_not_told_to_retry() {
    let (bucket, _) = full(10, "1/s");
    let app = hello().layer(RejectLayer::new(Arc::clone(&bucket)).cost(path_as_cost));
    let answers = ["/7", "/5", "/11", "/3"].map(|uri| answer(&app, uri));
    assert_eq!(answers, ["200", r#"429 2 "default";r=0;t=2"#, "429", "200"]);
    assert_eq!(bucket.available(), 0);
}

#[test]
fn cost_of_zero_is_exempt_from_all_of_the_layer() {
    let tenants = keyed(Bucket::new(1, "1/h").unwrap());
    tenants.close();
    let layer = RejectLayer::per_key(Arc::clone(&tenants), |_| panic!("a key was looked for"))
        .cost(|_| 0)
        .headers(true)
        .settle(|_| panic!("it was settled"));
    assert_eq!(answer(&hello().layer(layer), "/"), "200");
    assert!(tenants.is_empty());
}

#[test]
fn headers_count_down_and_say_when_there_is_more() {
    let (bucket, clock) = full(2, "1/min");
    let app = hello().layer(RejectLayer::new(bucket).headers(true));
    assert_eq!(answer(&app, "/"), r#"200 "default";r=1"#);
    assert_eq!(answer(&app, "/"), r#"200 "default";r=0;t=60"#);
    clock.advance(secs(45));
    assert_eq!(answer(&app, "/"), r#"429 15 "default";r=0;t=15"#);
    clock.advance(secs(15));
    assert_eq!(send(&app, "/").status(), 200);
}

#[test]
fn stacked_layers_tell_the_tighter_limit_once() {
    for capacities in [[2, 9], [9, 2]] {
        let [inner, outer] = capacities.map(|it| RejectLayer::new(full(it, "1/s").0).headers(true));
        let app = hello().layer(inner).layer(outer);
        let answers = ["/"; 3].map(|uri| answer(&app, uri));
        let refused = r#"429 1 "default";r=0;t=1"#;
        assert_eq!(answers, [r#"200 "default";r=1"#, r#"200 "default";r=0;t=1"#, refused]);
    }
}

#[test]
fn headers_keep_a_handlers_own_policy() {
    let app = Router::new().fallback(get(async || [("ratelimit", r#""daily";r=7"#)]));
    let app = app.layer(RejectLayer::new(full(3, "1/s").0).headers(true));
    assert_eq!(answer(&app, "/"), r#"200 "daily";r=7 "default";r=2"#);
}

#[test]
fn tuple_takes_a_cost_for_each_member_and_tells_the_tightest() {
    let (limits, _) = manual((Bucket::new(9, "1/s").unwrap(), Bucket::new(50, "1/s").unwrap()));
    let layer = RejectLayer::new(Arc::clone(&limits))
        .cost(|request: &Parts| [1, path_as_cost(request)])
        .headers(true)
        .on_refusal(|_: &Parts, refusal: Refusal<[u64; 2]>| Some(refusal.response()));
    let app = hello().layer(layer);
    let answers = ["/45", "/6"].map(|uri| answer(&app, uri));
    assert_eq!(answers, [r#"200 "default";r=5"#, r#"429 1 "default";r=0;t=1"#]);
    assert_eq!(limits.available(), [8, 5]);
}

#[test]
fn only_failures_count() {
    let accounts = keyed(SlidingLog::new("2/min").unwrap());
    let app = login().layer(RejectLayer::per_key(accounts, query).settle(only_failures));
    assert!((0..100).all(|_| send(&app, "/right?a").status() == 200));
    let uris = ["/wrong?a", "/right?a", "/wrong?a", "/right?a", "/right?b"];
    assert_eq!(uris.map(|uri| send(&app, uri).status()), [401, 200, 401, 429, 200]);
}

#[test]
fn hundred_guesses_at_once_get_five_tries() {
    let accounts = keyed(SlidingLog::new("5/min").unwrap());
    let app = login().layer(RejectLayer::per_key(accounts, query).settle(only_failures));
    let mut guesses: Vec<_> = (0..100).map(|_| app.clone().oneshot(request("/wrong?a"))).collect();
    let mut refused = 0;
    guesses.retain_mut(|guess| {
        let Poll::Ready(response) = support::poll(guess) else { return true };
        assert_eq!(response.unwrap().status(), 429);
        refused += 1;
        false
    });
    assert_eq!(refused, 95);
    assert!(guesses.into_iter().all(|guess| block_on(guess).unwrap().status() == 401));
    assert_eq!(send(&app, "/right?a").status(), 429);
}

#[test]
fn client_that_hangs_up_and_service_that_fails_keep_the_cost() {
    let (bucket, _) = full(5, "1/h");
    let layer = RejectLayer::new(Arc::clone(&bucket)).settle(|_| Some(0));
    drop(in_line(login().layer(layer.clone()).oneshot(request("/right"))));
    assert_eq!(bucket.available(), 4);
    let broken = layer.layer(service_fn(async |_| Err::<Response<Body>, _>("broken")));
    assert_eq!(block_on(broken.oneshot(request("/"))).unwrap_err(), "broken");
    assert_eq!(bucket.available(), 3);
}

#[test]
fn settling_above_the_cost_is_charged_and_shows_in_the_headers() {
    let layer = RejectLayer::new(full(10, "1/s").0).headers(true).settle(|_| Some(8));
    let app = hello().layer(layer);
    let answers = ["/"; 3].map(|uri| answer(&app, uri));
    let refused = r#"429 7 "default";r=0;t=7"#;
    assert_eq!(answers, [r#"200 "default";r=2"#, r#"200 "default";r=0;t=7"#, refused]);
}

#[test]
fn handlers_own_429_is_charged() {
    let (bucket, _) = full(5, "1/h");
    let app = Router::new().fallback(get(async || StatusCode::TOO_MANY_REQUESTS));
    assert_eq!(answer(&app.layer(RejectLayer::new(Arc::clone(&bucket))), "/"), "429");
    assert_eq!(bucket.available(), 4);
}

#[test]
fn on_refusal_is_told_why_and_changes_the_default_response() {
    let (bucket, _) = full(1, "1/s");
    bucket.pause_for(secs(30));
    let layer = RejectLayer::new(bucket).on_refusal(|request: &Parts, refusal: Refusal| {
        assert_eq!(refusal.error.retry_after(), Some(secs(30)));
        assert_eq!(refusal.status.unwrap().cause, Some(Cause::Paused));
        Some(refusal.response::<()>().map(|()| Body::from(request.uri.to_string())))
    });
    let app = hello().layer(layer);
    assert_eq!(answer(&app, "/"), r#"429 30 "default";r=0;t=30"#);
    assert_eq!(block_on(to_bytes(send(&app, "/asked").into_body(), 99)).unwrap(), "/asked");
}

#[test]
fn refusal_with_a_response_of_its_own_is_free_in_the_layers_outside() {
    let (global, _) = full(5, "1/h");
    let as_grpc = |_: &Parts, _: Refusal| Some(Response::new(Body::empty()));
    let app = hello()
        .layer(RejectLayer::new(drained(1, "1/h").0).on_refusal(as_grpc))
        .layer(RejectLayer::new(Arc::clone(&global)).settle(|_| Some(3)));
    assert_eq!(answer(&app, "/"), "200");
    assert_eq!(global.available(), 5);
}

#[test]
fn dry_run_passes_all_and_notes_those_that_would_be_refused() {
    let (bucket, clock) = full(3, "1/s");
    let noted = Arc::new(AtomicUsize::new(0));
    let notes = Arc::clone(&noted);
    let layer = RejectLayer::new(Arc::clone(&bucket)).on_refusal(move |_, _| {
        notes.fetch_add(1, Relaxed);
        None
    });
    let app = hello().layer(layer);
    assert!((0..100).all(|_| answer(&app, "/") == "200"));
    assert_eq!(noted.load(Relaxed), 97);
    assert_eq!(bucket.stats().refused, 97);
    clock.advance(secs(1));
    assert_eq!(bucket.available(), 1);
}

#[test]
fn on_refusal_also_hears_of_errors_that_are_no_refusal_by_the_limit() {
    let (bucket, _) = full(1, "1/s");
    bucket.close();
    let heard = Arc::new(Mutex::new(None));
    let hearer = Arc::clone(&heard);
    let layer = RejectLayer::new(bucket).headers(true).on_refusal(move |_, refusal| {
        *hearer.lock().unwrap() = Some((refusal.error, refusal.status));
        Some(refusal.response())
    });
    assert_eq!(answer(&hello().layer(layer), "/"), "503");
    assert_eq!(*heard.lock().unwrap(), Some((AcquireError::Closed, None)));
}

#[test]
fn admitted_request_allocates_nothing() {
    let (global, _) = full(1_000, "1/h");
    let tenants = Keyed::builder(Bucket::new(1_000, "1/h").unwrap()).clock(ManualClock::new());
    let handler = service_fn(async |_: Request<()>| Ok::<_, Infallible>(Response::new(())));
    let per_key = RejectLayer::per_key(tenants.build(), |_| Some(7_u64)).cost(|_| 2);
    let mut service = RejectLayer::new(global).layer(per_key.layer(handler));
    let mut call = || assert_eq!(block_on(service.call(Request::new(()))).unwrap().status(), 200);
    call();
    assert_eq!(allocation_counter::measure(|| (0..100).for_each(|_| call())).count_total, 0);
}

#[test]
fn inner_refusal_is_free_before_its_response_is_polled() {
    let (global, _) = full(10, "1/h");
    let per_key = RejectLayer::per_key(keyed(Bucket::new(2, "1/h").unwrap()), query);
    let mut service = RejectLayer::new(Arc::clone(&global)).layer(per_key.layer(hello()));
    let mut call = |uri| {
        assert!(is_ready(&mut service));
        service.call(request(uri))
    };
    let _never_polled: Vec<_> = (0..100).map(|_| call("/?loud")).collect();
    assert_eq!(block_on(call("/?quiet")).unwrap().status(), 200);
    assert_eq!(global.available(), 7);
}
