//! What must not allocate, and what memory may grow to.

use std::time::Duration;

use allocation_counter::measure;
use penstock::algorithm::{Bucket, SlidingLog};
use penstock::{Keyed, Limiter, ManualClock, Rate, TokenBucket, over_limit};

#[test]
fn calls_that_do_not_wait_do_not_allocate() {
    let bucket = TokenBucket::new(3_000, "1/h").unwrap();
    let own = |key: &String| (key == "special").then(|| Bucket::new(5_000, "1/h").unwrap());
    let keyed = Keyed::builder(Bucket::new(3_000, "1/h").unwrap()).per_key(own).build();
    assert!(keyed.try_acquire("plain", 1).is_ok() && keyed.try_acquire("special", 1).is_ok());
    let calls = measure(|| {
        for _ in 0..500 {
            assert!(bucket.try_acquire(1).is_ok() && bucket.try_acquire(3_000).is_err());
            bucket.settle(bucket.acquire(2, Duration::from_secs(1)).unwrap(), 1);
            for key in ["plain", "special"] {
                keyed.settle(key, keyed.acquire(key, 2, None).unwrap(), 1);
                assert!(keyed.try_acquire(key, 1).is_ok() && keyed.available(key) > 0);
            }
            assert!(over_limit(&[1, 2, 3], 3, 10, 2));
        }
    });
    assert_eq!(calls.count_total, 0);
}

#[cfg(feature = "_async")]
#[test]
fn future_that_finds_tokens_does_not_allocate() {
    use std::task::{Context, Waker};
    let bucket = TokenBucket::new(1_000, "1/h").unwrap();
    let calls = measure(|| {
        for _ in 0..1_000 {
            let future = std::pin::pin!(bucket.acquire_async(1, None));
            assert!(future.poll(&mut Context::from_waker(Waker::noop())).is_ready());
        }
    });
    assert_eq!(calls.count_total, 0);
}

#[test]
fn log_holds_memory_only_for_the_calls_in_its_window() {
    let (mut log, rate) = (None, "1M/s".parse::<Rate>().unwrap());
    assert_eq!(measure(|| log = SlidingLog::new(rate).ok()).count_total, 0);
    let mut log = log.unwrap();
    let memory = measure(|| {
        (0..10_000)
            .for_each(|call| assert!(log.allow_n(Duration::from_micros(call), 100).is_allowed()));
        assert!(log.allow(Duration::from_secs(5)).is_allowed());
    });
    assert!(memory.bytes_max < 500_000 && memory.bytes_current < 1_000, "{memory:?}");
}

#[test]
fn idle_key_takes_at_most_90_bytes() {
    let keyed = Keyed::<u64, _>::from(Bucket::new(10, "1/day").unwrap());
    let memory =
        measure(|| (0..1_000_000).for_each(|key| assert!(keyed.try_acquire(&key, 1).is_ok())));
    assert!(memory.bytes_current <= 90_000_000, "{memory:?}");
}

#[test]
fn idle_bucket_takes_at_most_600_bytes() {
    let memory = measure(|| {
        let bucket = Box::new(TokenBucket::new(10, "1/day").unwrap());
        assert!(
            bucket.try_acquire(10).is_ok()
                && bucket.request(1).timeout(Duration::ZERO).wait().is_err()
        );
        std::mem::forget(bucket);
    });
    assert!(memory.bytes_current <= 600, "{memory:?}");
}

#[test]
fn idle_keys_give_their_memory_back_while_a_few_old_ones_are_used() {
    for idle in [40, 100_000] {
        let clock = ManualClock::new();
        let keyed =
            Keyed::<u64, _>::builder(Bucket::new(10, "1/s").unwrap()).clock(clock.clone()).build();
        let memory = measure(|| {
            (0..idle).for_each(|key| assert!(keyed.try_acquire(&key, 1).is_ok()));
            clock.advance(Duration::from_secs(60));
            // Nearly all of these are refused, and they reach only two of the shards.
            (0..50 * idle.max(200)).for_each(|call| _ = keyed.try_acquire(&(call % 2), 1));
        });
        assert!(
            keyed.len() == 2 && memory.bytes_current < 30_000,
            "{} keys, {memory:?}",
            keyed.len()
        );
    }
}
