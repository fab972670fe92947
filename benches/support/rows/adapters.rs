//! Each adapter, with tokens there.

use std::convert::Infallible;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use penstock::io::Throttled;
use penstock::tower::ThrottleLayer;
use penstock::{Keyed, TokenBucket};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, reqwest};
use tokio::io::AsyncWriteExt;
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, Service, ServiceExt};

use super::servers::Nginx;
use super::{AMPLE, SCANT, ready};
use crate::support::peers::{Limit, nonzero};
use crate::support::{Row, ok};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// The peer is governor checked by hand before each call, which neither splits nor refunds.
fn stream<S: 'static>(
    name: &str,
    open: fn() -> S,
    call: impl Fn(&mut Throttled<S>) -> bool + Copy + Sync + 'static,
) -> Row {
    Row::new("adapters", name, 1)
        .with_workers(
            "penstock",
            || Arc::new(AMPLE.penstock()),
            move |bucket: &Arc<TokenBucket>| Throttled::new(open(), Arc::clone(bucket)),
            move |_, stream, _| call(stream),
        )
        .with(
            "governor",
            || AMPLE.governor(),
            |limiter, _| limiter.check_n(nonzero(black_box(4))).is_ok_and(ok),
        )
}

fn call(service: &mut impl Service<u64>, request: u64) -> bool {
    ready(service.ready()).is_ok() && ok(ready(service.call(request)))
}

fn tower() -> Row {
    let echo =
        || tower::service_fn(|request: u64| std::future::ready(Ok::<_, Infallible>(request)));
    let theirs = move |runtime: &Runtime| {
        let _context = runtime.enter();
        tower::limit::RateLimitLayer::new(1_000_000_000, Duration::from_secs(1)).layer(echo())
    };
    Row::new("adapters", "tower", 1)
        .with_workers(
            "penstock",
            || ThrottleLayer::new(AMPLE.penstock()),
            move |layer| layer.layer(echo()),
            |_, service, n| call(service, n),
        )
        .with_workers("tower's RateLimit", runtime, theirs, |_, service, n| call(service, n))
}

fn nginx() -> Nginx {
    Nginx::start(10_000_000, 1_000_000)
}

fn ureq() -> Row {
    let config = || ureq::Agent::config_builder().proxy(None);
    let limited = move || {
        config().middleware(penstock::ureq::RateLimit::per_host(Keyed::from(AMPLE.bucket())))
    };
    let get = |(server, agent): &(Nginx, ureq::Agent), _| {
        ok(agent.get(&server.url).call().and_then(|mut response| response.body_mut().read_to_vec()))
    };
    Row::new("adapters", "ureq, per host, to nginx", 1)
        .with("penstock", move || (nginx(), limited().build().new_agent()), get)
        .with("no middleware", move || (nginx(), config().build().new_agent()), get)
        .baseline()
}

fn reqwest() -> Row {
    let client = || ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap());
    let limited =
        move || client().with(penstock::reqwest::RateLimit::per_host(Keyed::from(AMPLE.bucket())));
    let get = |(server, runtime, client): &(Nginx, Runtime, ClientWithMiddleware), _| {
        runtime.block_on(async { ok(client.get(&server.url).send().await.unwrap().bytes().await) })
    };
    Row::new("adapters", "reqwest, per host, to nginx", 1)
        .with("penstock", move || (nginx(), runtime(), limited().build()), get)
        .with("no middleware", move || (nginx(), runtime(), client().build()), get)
        .baseline()
}

fn ureq_with_tuple() -> Row {
    let config = || ureq::Agent::config_builder().proxy(None);
    let limit = || {
        penstock::ureq::RateLimit::new(penstock::Throttle::from((AMPLE.bucket(), AMPLE.bucket())))
            .cost([1, 9])
    };
    let get = |(server, agent): &(Nginx, ureq::Agent), _| {
        let mut response = agent.get(&server.url).call().unwrap();
        penstock::ureq::Charge::of(response.extensions())
            .into_iter()
            .for_each(|charge| charge.settle([1, 3]));
        ok(response.body_mut().read_to_vec())
    };
    Row::new("adapters", "ureq, a tuple that is settled", 1)
        .with("penstock", move || (nginx(), config().middleware(limit()).build().new_agent()), get)
        .with("no middleware", move || (nginx(), config().build().new_agent()), get)
        .baseline()
}

/// A server's layer with a limit for each of 1,000 peer addresses.
fn reject(name: &str, limit: Limit) -> Row {
    use axum::{
        body::Body, extract::ConnectInfo, http::Request, http::Response, http::request::Parts,
    };
    use std::net::SocketAddr;

    fn ask(service: &mut impl Service<Request<Body>, Response = Response<Body>>, n: u64) -> bool {
        let mut request = Request::new(Body::empty());
        request
            .extensions_mut()
            .insert(ConnectInfo(SocketAddr::from((((n % 1_000) as u32).to_be_bytes(), 80))));
        ready(service.ready()).is_ok()
            && ready(service.call(request)).is_ok_and(|it| it.status() == 200)
    }
    let hello = || {
        tower::service_fn(|_: Request<Body>| {
            std::future::ready(Ok::<_, Infallible>(Response::new(Body::empty())))
        })
    };
    let address = |request: &Parts| {
        request.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.0.ip())
    };
    let theirs = move || {
        let mut config = tower_governor::governor::GovernorConfigBuilder::default();
        let config = config
            .period(limit.quota().replenish_interval())
            .burst_size(limit.capacity as u32)
            .finish();
        tower_governor::GovernorLayer::<_, _, Body>::new(config.unwrap())
    };
    let ours = move || penstock::tower::RejectLayer::per_key(Keyed::from(limit.bucket()), address);
    Row::new("adapters", name, 1)
        .with_workers(
            "penstock",
            ours,
            move |layer| layer.layer(hello()),
            |_, service, n| ask(service, n),
        )
        .with_workers(
            "tower_governor",
            theirs,
            move |layer| layer.layer(hello()),
            |_, service, n| ask(service, n),
        )
}

pub fn rows() -> Vec<Row> {
    vec![
        stream("io, write of 4 bytes", io::sink, |sink| ok(Write::write(sink, black_box(&[0; 4])))),
        stream(
            "io, read of 4 bytes",
            || io::repeat(0),
            |source| ok(source.read(black_box(&mut [0; 4]))),
        ),
        stream("io, async write of 4 bytes", tokio::io::sink, |sink| {
            ok(ready(AsyncWriteExt::write(sink, black_box(&[0; 4]))))
        }),
        tower(),
        reject("RejectLayer, admitted", AMPLE),
        reject("RejectLayer, refused", SCANT),
        ureq(),
        ureq_with_tuple(),
        reqwest(),
    ]
}
