//! Limits in SQLite and on real Redis servers. `PENSTOCK_REDIS_SERVER` names another server program.
//!
//! These run on the store's clock, so they assert only what a slow machine cannot break. How much
//! of the rate is reached is measured by the `waiting` benchmark.

#![cfg(all(feature = "redis", feature = "sqlite"))]

mod behaviours;
mod children;
mod connecting;
mod deleted_files;
mod events;
mod failures;
mod files;
#[path = "../../examples/support/fleet.rs"]
mod fleet;
mod forks;
mod formats;
mod keys;
mod layers;
mod listing;
mod lost_replies;
mod lost_state;
mod outages;
mod processes;
mod relay;
mod released;
#[path = "../support/servers.rs"]
mod servers;
mod setting_up;
#[path = "../support/mod.rs"]
mod support;
mod whole_job;

use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use penstock::redis::{Store, StoreBuilder};
use penstock::{AcquireError, StoreError, StoreErrorKind};
use servers::Redis;
use support::{hint, secs};

const HOUR: Duration = secs(3600);

/// A store that does not take a slow machine for a failure.
fn patient(builder: StoreBuilder) -> Store {
    builder.timeout(secs(30)).connect().unwrap()
}

fn connect(server: &Redis) -> Store {
    patient(Store::builder(server.url()))
}

fn open(path: &Path) -> penstock::sqlite::Store {
    penstock::sqlite::Store::builder(path).timeout(secs(30)).open().unwrap()
}

fn with_file(check: impl FnOnce(&Path)) {
    check(&tempfile::TempDir::new().unwrap().path().join("limits.db"));
}

/// Checks a wait that was `expected` when the test began, which is less than a minute ago.
#[track_caller]
fn assert_about(wait: Duration, expected: Duration) {
    assert!(
        expected - secs(60) < wait && wait <= expected + secs(1),
        "{wait:?} is not about {expected:?}"
    );
}

/// The message of a store that could not be opened.
#[track_caller]
fn failure<T: Debug>(result: Result<T, StoreError>) -> String {
    result.unwrap_err().to_string()
}

/// How the store failed a call.
#[track_caller]
fn kind<T: Debug>(result: Result<T, AcquireError>) -> StoreErrorKind {
    match result {
        Err(AcquireError::Store { kind, .. }) => kind,
        other => panic!("expected the store to fail, got {other:?}"),
    }
}
