//! Never too many.

use std::assert_matches;
use std::sync::Arc;
use std::time::Duration;

use penstock_loom::{AcquireError, ManualClock, TokenBucket, set_thread_slot};

use crate::{SECOND, empty, full, large_model, model, spawn};

const TICK: Duration = Duration::from_millis(4);

/// A bucket of 16 whose grants lend two spare tokens, and that is full again long before the next
/// tick.
fn quick_to_fill() -> (Arc<TokenBucket>, ManualClock) {
    let clock = ManualClock::with_tick(TICK);
    (full(16, "20/ms", &clock), clock)
}

#[test]
fn locked_path_never_over_allocates() {
    model(|| {
        let bucket = full(3, "1/s", &ManualClock::new());
        let other = spawn(&bucket, |bucket| bucket.try_acquire(2).is_ok());
        assert_ne!(bucket.try_acquire(2).is_ok(), other.join().unwrap());
        assert_eq!(bucket.available(), 1);
    });
}

#[test]
fn cache_gives_each_token_once() {
    model(|| {
        let bucket = full(4, "1/s", &ManualClock::new());
        bucket.try_acquire(1).unwrap();
        let other = spawn(&bucket, |bucket| bucket.try_acquire(2).is_ok());
        assert_ne!(bucket.try_acquire(2).is_ok(), other.join().unwrap());
        assert_eq!(bucket.available(), 1);
    });
}

#[test]
fn cache_racing_the_lock_gives_each_token_once() {
    model(|| {
        let bucket = full(3, "1/s", &ManualClock::new());
        bucket.try_acquire(1).unwrap();
        let other = spawn(&bucket, |bucket| bucket.try_acquire(2).is_ok());
        assert_matches!(bucket.available(), 0 | 2);
        assert_ne!(bucket.try_acquire(1).is_ok(), other.join().unwrap());
        assert_eq!(bucket.stats().granted + bucket.available(), 3);
    });
}

#[test]
fn two_caches_together_give_each_token_once() {
    large_model(|| {
        let bucket = full(12, "1/s", &ManualClock::new());
        for slot in [0, 0, 1] {
            set_thread_slot(slot);
            bucket.try_acquire(1).unwrap();
        }
        // Each cache now holds four of the nine that are left.
        let other = spawn(&bucket, |bucket| bucket.try_acquire(4).is_ok());
        assert!(bucket.try_acquire(4).is_ok());
        assert_ne!(bucket.try_acquire(2).is_ok(), other.join().unwrap());
        assert_eq!(bucket.stats().granted + bucket.available(), 12);
    });
}

#[test]
fn late_take_from_the_cache_is_charged_late() {
    model(|| {
        let (bucket, clock) = quick_to_fill();
        bucket.try_acquire(1).unwrap();
        clock.advance(TICK / 2);
        let other = spawn(&bucket, |bucket| bucket.try_acquire(2).is_ok());
        assert_ne!(bucket.try_acquire(16).is_ok(), other.join().unwrap());
    });
}

#[test]
fn lender_that_stalls_lends_nothing() {
    model(|| {
        let (bucket, clock) = quick_to_fill();
        let lender = spawn(&bucket, |bucket| bucket.try_acquire(1).is_ok());
        clock.advance(10 * TICK);
        assert!(lender.join().unwrap());
        bucket.try_acquire(2).unwrap();
        assert!(bucket.try_acquire(16).is_err());
    });
}

#[test]
fn cached_refusal_never_gives_another_costs_hint() {
    model(|| {
        let (bucket, _) = empty(20);
        let hint = |bucket: &TokenBucket, cost| bucket.try_acquire(cost).unwrap_err().retry_after();
        // Costs 1 and 17 share a slot.
        hint(&bucket, 17);
        let other = spawn(&bucket, move |bucket| (hint(bucket, 1), hint(bucket, 17)));
        assert_eq!(hint(&bucket, 17), Some(17 * SECOND));
        assert_eq!(other.join().unwrap(), (Some(SECOND), Some(17 * SECOND)));
    });
}

#[test]
fn close_leaves_no_stale_refusal() {
    model(|| {
        let (bucket, _) = empty(1);
        let other = spawn(&bucket, |bucket| bucket.try_acquire(1).is_err());
        bucket.close();
        assert_eq!(bucket.try_acquire(1), Err(AcquireError::Closed));
        assert!(other.join().unwrap());
    });
}

#[test]
fn timeout_racing_its_grant_ends_as_exactly_one() {
    large_model(|| {
        let clock = ManualClock::new();
        let bucket = full(1, "1/h", &clock);
        let permit = bucket.try_acquire(1).unwrap();
        let waiter = spawn(&bucket, |bucket| bucket.acquire(1, SECOND));
        clock.wait_for_sleepers(1);
        let refund = spawn(&bucket, |bucket| bucket.settle(permit, 0));
        clock.advance(SECOND);
        refund.join().unwrap();
        match waiter.join().unwrap() {
            Ok(_) => assert_eq!((bucket.available(), bucket.stats().timeouts), (0, 0)),
            Err(error) => assert_eq!((error, bucket.available()), (AcquireError::TimedOut, 1)),
        }
    });
}
