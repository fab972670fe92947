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
use super::{AMPLE, ready};
use crate::support::peers::nonzero;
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
        ureq(),
        reqwest(),
    ]
}
