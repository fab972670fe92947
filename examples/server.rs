//! An axum server that limits each API key, and all requests together. `/metrics` has the counters
//! of both limits, for Prometheus.
//!
//! It calls itself a few times and stops. To share the limits between instances, add
//! `.store(&store, name)` to the two builders.
//!
//! `cargo run --example server --features tower,http`

use std::error::Error;
use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::{Router, routing::get};
use penstock::algorithm::{Bucket, SlidingLog};
use penstock::tower::RejectLayer;
use penstock::{Keyed, Stats, Throttle};

/// A real server checks the key first. Otherwise each made-up key gets a limit of its own.
fn api_key(request: &Parts) -> Option<String> {
    Some(request.headers.get("x-api-key")?.to_str().ok()?.to_owned())
}

/// Prometheus's text format. Keys are no labels: they may be secret, and there is no end to them.
fn prometheus(limits: &[(&str, Stats)]) -> String {
    let metric = |name: &str, kind: &str, help: &str, read: fn(&Stats) -> u64| {
        let mut text = format!("# HELP penstock_{name} {help}\n# TYPE penstock_{name} {kind}\n");
        for (limit, stats) in limits {
            text += &format!("penstock_{name}{{limit=\"{limit}\"}} {}\n", read(stats));
        }
        text
    };
    [
        metric("granted_tokens_total", "counter", "Tokens granted.", |stats| stats.granted),
        // A refund lowers it, which in a counter would read as a restart.
        metric("used_tokens", "gauge", "Tokens granted, after settling.", |stats| stats.used),
        metric("refused_total", "counter", "Requests over the limit.", |stats| stats.refused),
    ]
    .concat()
}

fn main() -> Result<(), Box<dyn Error>> {
    let global = Arc::new(Throttle::builder(Bucket::new(5, "1/s")?).build());
    let tenants = Arc::new(Keyed::builder(SlidingLog::new("3/min")?).build());
    let limited = Router::new()
        .route("/", get(async || "hello"))
        .layer(RejectLayer::new(Arc::clone(&global)))
        .layer(RejectLayer::per_key(Arc::clone(&tenants), api_key).headers(true));
    // A route that is added after the layers has no limit, so an overload still shows.
    let metrics = move || async move {
        let text = prometheus(&[("global", global.stats()), ("tenants", tenants.stats())]);
        ([(CONTENT_TYPE, "text/plain; version=0.0.4")], text)
    };
    let app = limited.route("/metrics", get(metrics));

    let runtime = tokio::runtime::Runtime::new()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    runtime.spawn(axum::serve(listener, app).into_future());

    let agent =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    for key in ["alice", "alice", "alice", "alice", "bob", "bob", "bob"] {
        let response = agent.get(&url).header("x-api-key", key).call()?;
        let quota = response.headers()["ratelimit"].to_str()?;
        println!("{key:6} {:22} RateLimit: {quota}", response.status().to_string());
    }
    print!("\n{}", agent.get(format!("{url}/metrics")).call()?.body_mut().read_to_string()?);
    Ok(())
}
