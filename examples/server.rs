//! An axum server that limits each API key, and all requests together.
//!
//! It calls itself a few times and stops. To share the limits between instances, add
//! `.store(&store, name)` to the two builders.
//!
//! `cargo run --example server --features tower,http`

use std::error::Error;

use axum::http::request::Parts;
use axum::{Router, routing::get};
use penstock::algorithm::{Bucket, SlidingLog};
use penstock::tower::RejectLayer;
use penstock::{Keyed, Throttle};

/// A real server checks the key first. Otherwise each made-up key gets a limit of its own.
fn api_key(request: &Parts) -> Option<String> {
    Some(request.headers.get("x-api-key")?.to_str().ok()?.to_owned())
}

fn main() -> Result<(), Box<dyn Error>> {
    let global = Throttle::builder(Bucket::new(5, "1/s")?).build();
    let tenants = Keyed::builder(SlidingLog::new("3/min")?).build();
    let app = Router::new()
        .route("/", get(async || "hello"))
        .layer(RejectLayer::new(global))
        .layer(RejectLayer::per_key(tenants, api_key));

    let runtime = tokio::runtime::Runtime::new()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    runtime.spawn(axum::serve(listener, app).into_future());

    let agent =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    for key in ["alice", "alice", "alice", "alice", "bob", "bob", "bob"] {
        let response = agent.get(&url).header("x-api-key", key).call()?;
        let wait = response.headers().get("retry-after").map(|wait| wait.to_str()).transpose()?;
        println!(
            "{key:6} {}{}",
            response.status(),
            wait.map_or(String::new(), |wait| format!(", retry after {wait} s"))
        );
    }
    Ok(())
}
