//! Limiters on a `ManualClock`, and callers that wait on them.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use penstock::algorithm::{Algorithm, Bucket};
use penstock::{AcquireError, IntoRate, ManualClock, Permit, Throttle, TokenBucket};

pub type Outcome = Result<Permit, AcquireError>;

pub const NANO: Duration = Duration::from_nanos(1);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn manual<A: Algorithm>(algorithm: A) -> (Arc<Throttle<A>>, ManualClock) {
    let clock = ManualClock::new();
    (Arc::new(Throttle::builder(algorithm).clock(clock.clone()).build()), clock)
}

pub fn full(capacity: u64, rate: impl IntoRate) -> (Arc<TokenBucket>, ManualClock) {
    manual(Bucket::new(capacity, rate).unwrap())
}

pub fn drained(capacity: u64, rate: impl IntoRate) -> (Arc<TokenBucket>, ManualClock) {
    let (bucket, clock) = full(capacity, rate);
    bucket.try_acquire(capacity).unwrap();
    (bucket, clock)
}

pub fn spawn<L: Send + Sync + 'static, T: Send + 'static>(
    limiter: &Arc<L>,
    work: impl FnOnce(&L) -> T + Send + 'static,
) -> JoinHandle<T> {
    let limiter = Arc::clone(limiter);
    thread::spawn(move || work(&limiter))
}

/// Starts a thread that acquires, and returns once it is in line behind those already there.
pub fn waiter<A: Algorithm<Cost = u64>>(
    throttle: &Arc<Throttle<A>>,
    clock: &ManualClock,
    cost: u64,
    timeout: Option<Duration>,
) -> JoinHandle<Outcome> {
    let ahead = throttle.waiting();
    let thread = spawn(throttle, move |throttle| throttle.acquire(cost, timeout));
    clock.wait_for_sleepers(ahead + 1);
    thread
}

/// Lets `span` pass, and checks that one waiter leaves the line at its very end and none before.
#[track_caller]
pub fn one_leaves_after<A: Algorithm>(throttle: &Throttle<A>, clock: &ManualClock, span: Duration) {
    let waiting = throttle.waiting();
    clock.advance(span - NANO);
    assert_eq!(throttle.waiting(), waiting, "too early");
    clock.advance(NANO);
    assert_eq!(throttle.waiting(), waiting - 1, "too late");
}

#[track_caller]
pub fn hint<C: std::fmt::Debug>(outcome: Result<Permit<C>, AcquireError>) -> Duration {
    outcome.unwrap_err().retry_after().unwrap()
}

/// Checks promise 1 for grants of one token. Each is known to lie between two times, so a span
/// runs from one's earlier time to another's later one.
#[track_caller]
pub fn assert_never_too_many(grants: &[(Duration, Duration)], capacity: u64, per_second: f64) {
    let mut by_end = grants.to_vec();
    by_end.sort_by_key(|grant| grant.1);
    for &(start, _) in grants.iter().step_by(1 + grants.len() / 500) {
        for (index, (_, end)) in by_end.iter().filter(|grant| grant.0 >= start).enumerate() {
            let allowed = capacity as f64 + per_second * (*end - start + ms(2)).as_secs_f64();
            assert!(
                (index + 1) as f64 <= allowed,
                "{} grants from {start:?} to {end:?}",
                index + 1
            );
        }
    }
}

pub fn poll<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Puts a request in line. Nothing wakes it afterwards.
pub fn in_line<F: IntoFuture<IntoFuture: Unpin>>(future: F) -> F::IntoFuture {
    let mut future = future.into_future();
    assert!(poll(&mut future).is_pending());
    future
}

/// A request in line that is polled only when it has been woken, as an executor would.
pub struct Task<F> {
    future: F,
    woken: Arc<Woken>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl<F: Future<Output = Outcome> + Unpin> Task<F> {
    pub fn start(request: impl IntoFuture<IntoFuture = F>) -> Self {
        let woken = Arc::new(Woken(true.into()));
        let mut task = Self { future: request.into_future(), woken };
        assert!(task.run().is_pending());
        task
    }

    fn run(&mut self) -> Poll<Outcome> {
        if !self.woken.0.swap(false, Ordering::Relaxed) {
            return Poll::Pending;
        }
        let waker = Waker::from(Arc::clone(&self.woken));
        Pin::new(&mut self.future).poll(&mut Context::from_waker(&waker))
    }

    /// Lets time pass, 10 ms at a time, until the task has its permit.
    pub fn time_of_grant(mut self, clock: &ManualClock) -> Duration {
        while self.run().map(Result::unwrap).is_pending() {
            clock.advance(ms(10));
        }
        clock.elapsed()
    }
}
