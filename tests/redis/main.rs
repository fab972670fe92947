//! The shared bucket on real servers. `PENSTOCK_REDIS_SERVER` names another server program.
//!
//! These run on the server's clock, so they assert only what a slow machine cannot break.

#![cfg(feature = "redis")]

mod calls;
mod failures;
#[path = "../../examples/support/fleet.rs"]
mod fleet;
mod processes;
#[path = "../support/servers.rs"]
mod servers;
mod stores;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use penstock::redis::{Error, Store, StoreBuilder};
use servers::Redis;
use support::secs;

const HOUR: Duration = secs(3600);

/// A store that does not take a slow machine for a failure.
fn patient(builder: StoreBuilder) -> Store {
    builder.timeout(secs(30)).connect().unwrap()
}

fn connect(server: &Redis) -> Store {
    patient(Store::builder(server.url()))
}

/// Checks a wait that was `expected` when the test began, which is less than a minute ago.
#[track_caller]
fn assert_about(wait: Duration, expected: Duration) {
    assert!(expected - secs(60) < wait && wait <= expected, "{wait:?} is not about {expected:?}");
}

#[track_caller]
fn hint<T: std::fmt::Debug>(result: Result<T, Error>) -> Duration {
    result.unwrap_err().retry_after().unwrap()
}

/// The message of a store that failed.
#[track_caller]
fn failure<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    match result {
        Err(Error::Store(error)) => error.to_string(),
        other => panic!("expected the store to fail, got {other:?}"),
    }
}
