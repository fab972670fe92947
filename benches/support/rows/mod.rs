//! The jobs that are timed call by call.

#[cfg(all(feature = "reqwest", feature = "tower", feature = "ureq"))]
mod adapters;
mod algorithms;
mod bucket;
mod keyed;
#[cfg(all(feature = "redis", feature = "sqlite", feature = "tokio"))]
mod stores;

#[path = "../../../tests/support/servers.rs"]
pub mod servers;

use super::Row;
use super::peers::Limit;

/// Never runs out, and is always about full.
const AMPLE: Limit = Limit::new(1_000_000_000, 1e9);

/// Never runs out within a benchmark, and never fills up again.
const DRAINING: Limit = Limit::new(4_000_000_000, 1.0);

/// Empty after ten calls, with the next token far off.
const SCANT: Limit = Limit::new(10, 1.0 / 3600.0);

/// All that the enabled features allow.
pub fn all() -> Vec<Row> {
    let mut rows = bucket::rows();
    rows.extend(algorithms::rows());
    rows.extend(keyed::rows());
    #[cfg(all(feature = "reqwest", feature = "tower", feature = "ureq"))]
    rows.extend(adapters::rows());
    #[cfg(all(feature = "redis", feature = "sqlite", feature = "tokio"))]
    rows.extend(stores::rows());
    rows
}

/// Polls a future that is expected to be ready.
#[cfg(feature = "tokio")]
#[inline(always)]
fn ready<T>(future: impl IntoFuture<Output = T>) -> T {
    use std::task::{Context, Poll, Waker};
    match std::pin::pin!(future.into_future()).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("the future had to wait"),
    }
}
