//! Everything at once, on real threads and real time.

mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use penstock::{AcquireError, Priority, TokenBucket};
use support::{assert_never_too_many, ms, spawn};

const CAPACITY: u64 = 64;
const PER_SECOND: f64 = 40_000.0;

/// Makes one random call. Gives the tokens that it kept.
fn call(
    bucket: &TokenBucket,
    random: &mut Rng,
    _runtime: &tokio::runtime::Handle,
) -> Result<u64, AcquireError> {
    let cost = random.u64(0..=4);
    let priority = random.choice([Priority::Low, Priority::Normal, Priority::High]).unwrap();
    let timeout = random.bool().then(|| Duration::from_micros(random.u64(..500)));
    let request = bucket.request(cost).priority(priority).timeout(timeout);
    let permit = match random.u8(..8) {
        0 => request.fail_fast().wait(),
        1 => request.wait(),
        #[cfg(feature = "_async")]
        2 => _runtime.block_on(request.into_future()),
        // Cancelled, unless it is granted at once. A grant that it never sees is refunded whole.
        #[cfg(feature = "_async")]
        3 => _runtime
            .block_on(futures_lite::future::poll_once(request.into_future()))
            .unwrap_or(Err(AcquireError::TimedOut)),
        _ => bucket.try_acquire(cost),
    }?;
    let actual = random.u64(0..=cost + 1);
    bucket.settle(permit, actual);
    Ok(actual.min(cost))
}

#[test]
fn mixed_calls_stay_within_the_limit_and_everyone_returns() {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build().unwrap();
    let (bucket, start) =
        (Arc::new(TokenBucket::new(CAPACITY, PER_SECOND).unwrap()), Instant::now());
    let stop = Arc::new(AtomicBool::new(false));
    let caller = |seed| {
        let (runtime, stop) = (runtime.handle().clone(), Arc::clone(&stop));
        spawn(&bucket, move |bucket| {
            let (mut random, mut grants) = (Rng::with_seed(seed), Vec::new());
            while !stop.load(Ordering::Relaxed) {
                let asked = start.elapsed();
                let kept = call(bucket, &mut random, &runtime).unwrap_or(0);
                grants.extend((0..kept).map(|_| (asked, start.elapsed())));
            }
            grants
        })
    };
    let callers: Vec<_> = (0..12).map(caller).collect();

    // No change ever goes above the capacity or the rate that is checked.
    let mut random = Rng::with_seed(99);
    while bucket.stats().granted < 20_000 {
        match random.u8(..5) {
            0 => bucket.pause_for(ms(random.u64(..3))),
            1 => bucket.resume(),
            2 => bucket.lower_to(random.u64(..CAPACITY)),
            3 => bucket.set_rate(PER_SECOND / random.u8(1..3) as f64).unwrap(),
            _ => bucket.set_capacity(random.u64(3..=CAPACITY)).unwrap(),
        }
        _ = bucket.acquire(3, ms(2));
    }
    // Nothing is closed, so a lost wake-up would hang here.
    stop.store(true, Ordering::Relaxed);
    let grants: Vec<_> = callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect();
    assert!(!grants.is_empty() && bucket.waiting() == 0);
    assert_never_too_many(&grants, CAPACITY, PER_SECOND);
}

#[test]
fn waiters_whom_nobody_looks_at_are_woken_by_a_change() {
    let bucket = Arc::new(TokenBucket::new(1, "1/day").unwrap());
    bucket.try_acquire(1).unwrap();
    let waiters = [(); 12].map(|()| spawn(&bucket, |bucket| bucket.acquire(1, None)));
    while bucket.waiting() < 12 {
        std::thread::yield_now();
    }
    // This is the last look. Without a wake-up they would sleep for days.
    bucket.set_rate("1000/s").unwrap();
    assert!(waiters.into_iter().all(|waiter| waiter.join().unwrap().is_ok()));
}

#[test]
fn threads_racing_through_the_fast_path_share_exactly_the_capacity() {
    let bucket = Arc::new(TokenBucket::new(300_000, "1/day").unwrap());
    let racers = [(); 8].map(|()| {
        spawn(&bucket, |bucket| (0..).take_while(|_| bucket.try_acquire(1).is_ok()).count())
    });
    assert_eq!(racers.into_iter().map(|racer| racer.join().unwrap()).sum::<usize>(), 300_000);
}
