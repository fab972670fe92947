//! Loom runs each model in every order in which its threads can interleave.
//!
//! Loom has no time, so the models use a `ManualClock`. A lost wake-up shows as a deadlock.
//! `loom-tests/mutate` checks that they can fail.

mod allocation;
mod control;
mod keys;
mod wake_ups;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use loom::thread::{self, JoinHandle};
use penstock_loom::algorithm::Bucket;
use penstock_loom::{ManualClock, Throttle, TokenBucket};

const SECOND: Duration = Duration::from_secs(1);

/// Explores every schedule. Loom passes silently at a cap, so none from the environment applies.
fn model(check: impl Fn() + Send + Sync + 'static) {
    explore(None, check);
}

/// For a model with too many schedules: explores those with up to three preemptions.
fn large_model(check: impl Fn() + Send + Sync + 'static) {
    explore(Some(3), check);
}

fn explore(preemption_bound: Option<usize>, check: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.max_duration, builder.max_permutations) = (None, None);
    builder.preemption_bound = preemption_bound;
    builder.check(check);
}

fn full(capacity: u64, rate: &str, clock: &ManualClock) -> Arc<TokenBucket> {
    Arc::new(Throttle::builder(Bucket::new(capacity, rate).unwrap()).clock(clock.clone()).build())
}

/// An empty bucket that gains a token each second.
fn empty(capacity: u64) -> (Arc<TokenBucket>, ManualClock) {
    let clock = ManualClock::new();
    let bucket = full(capacity, "1/s", &clock);
    bucket.lower_to(0);
    (bucket, clock)
}

fn spawn<L: Send + Sync + 'static, T: 'static>(
    limiter: &Arc<L>,
    work: impl FnOnce(&L) -> T + 'static,
) -> JoinHandle<T> {
    let limiter = Arc::clone(limiter);
    thread::spawn(move || work(&limiter))
}

fn poll<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Puts a future in line. Nothing wakes it afterwards.
fn in_line<F: Future + Unpin>(mut future: F) -> F {
    assert!(poll(&mut future).is_pending());
    future
}
