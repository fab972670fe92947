//! Waits for a turn, and says why that takes long or has failed.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use penstock::algorithm::Algorithm;
use penstock::{AcquireError, Cause, Keyed, Permit, StoreErrorKind, Throttle};

use crate::args::{self, Place, Run, Target};
use crate::failure::{Failure, tell};
use crate::report::time;
use crate::store::Store;

/// A shorter wait is over before its notice has been read. After a longer silence, the command
/// seems to hang.
const LONG_WAIT: Duration = Duration::from_secs(1);

enum Limit<'a, A: Algorithm> {
    Whole(Throttle<A>),
    Key(Keyed<String, A>, &'a str),
}

/// What a request that joined the line now would have ahead of it.
struct Forecast {
    wait: Duration,
    cause: Cause,
}

pub fn take<A: Algorithm<Cost = u64>>(rule: A, place: &Place, run: &Run) -> Result<(), Failure> {
    let store = Store::open_or_create(place)?;
    let limit = match &store {
        Store::File(store) => Limit::new(rule, store, &run.target),
        Store::Redis(store) => Limit::new(rule, store, &run.target),
    };
    let outcome = match io::stderr().is_terminal() && run.timeout != Some(Duration::ZERO) {
        true => acquire_aloud(&limit, run),
        false => limit.acquire(run.cost, run.timeout),
    };
    match outcome {
        Ok(_) => Ok(()),
        Err(AcquireError::TimedOut) => {
            let ahead = limit.forecast(run.cost).map(|Forecast { wait, cause }| {
                format!(": the next turn is in {} ({cause})", time(wait))
            });
            let ahead = ahead.unwrap_or_default();
            Err(Failure::timed_out(format!("timed out waiting for {}{ahead}", run.target)))
        }
        Err(error @ AcquireError::Store { kind, .. }) => {
            let advice = (kind == StoreErrorKind::OtherAlgorithm).then(|| advice(&store, run));
            let full = || store.last_error().map_or(error.into(), Failure::from);
            Err(advice.flatten().unwrap_or_else(full))
        }
        Err(error) => Err(error.into()),
    }
}

/// Each notice is a whole line. One that redrew itself would erase the output of parallel runs.
fn acquire_aloud<A: Algorithm<Cost = u64>>(
    limit: &Limit<A>,
    run: &Run,
) -> Result<Permit, AcquireError> {
    // Once this run is in line, a forecast counts it among those ahead.
    let mut forecast = limit.forecast(run.cost);
    let (waiting, ended) = mpsc::channel::<()>();
    let tell_until_ended = move || {
        loop {
            let wait = forecast.as_ref().map_or(Duration::ZERO, |forecast| forecast.wait);
            if let Some(Forecast { cause, .. }) = forecast.filter(|_| wait >= LONG_WAIT) {
                tell(&format!("waiting for {} ({cause}): {} left", run.target, time(wait)));
            }
            if ended.recv_timeout(wait.saturating_add(LONG_WAIT)) != Err(RecvTimeoutError::Timeout)
            {
                return;
            }
            forecast = limit.forecast(run.cost);
        }
    };
    thread::scope(|scope| {
        scope.spawn(tell_until_ended);
        let outcome = limit.acquire(run.cost, run.timeout);
        drop(waiting);
        outcome
    })
}

/// The flags that would match a limit which is in use with another algorithm.
fn advice(store: &Store, run: &Run) -> Option<Failure> {
    let limit = store.limit(&run.target).ok()??;
    let [status] = limit.statuses() else {
        let cause = "is a tuple of limits, and only a Rust program can take from those";
        return Some(Failure::new(format!("{} {cause}", run.target)));
    };
    let algorithm = args::algorithm(limit.algorithms().next()?).ok()?;
    let mut flags = format!("--algorithm {algorithm} --rate {}", status.configured_rate);
    if algorithm == args::Algorithm::Bucket {
        flags += &format!(" --capacity {}", status.capacity);
    }
    Some(Failure::new(format!("{} is in use with another algorithm: {flags}", run.target)))
}

impl<'a, A: Algorithm<Cost = u64>> Limit<'a, A> {
    fn new(rule: A, store: &impl penstock::Store, target: &'a Target) -> Self {
        match &target.key {
            None => Self::Whole(Throttle::builder(rule).store(store, target.name()).build()),
            Some(key) => Self::Key(Keyed::builder(rule).store(store, target.name()).build(), key),
        }
    }

    fn acquire(&self, cost: u64, timeout: Option<Duration>) -> Result<Permit, AcquireError> {
        match self {
            Self::Whole(throttle) => throttle.acquire(cost, timeout),
            Self::Key(keyed, key) => keyed.acquire(*key, cost, timeout),
        }
    }

    /// There is none if the request would not wait, or would fail.
    fn forecast(&self, cost: u64) -> Option<Forecast> {
        let wait = match self {
            Self::Whole(throttle) => throttle.time_until(cost),
            Self::Key(keyed, key) => keyed.time_until(*key, cost),
        };
        let wait = wait.ok().filter(|wait| !wait.is_zero())?;
        let status = match self {
            Self::Whole(throttle) => throttle.status(),
            Self::Key(keyed, key) => keyed.status(*key),
        };
        // A status tells of one token, and the cost may be more.
        Some(Forecast { wait, cause: status.ok()?.cause.unwrap_or(Cause::Limit) })
    }
}
