//! Changes while someone waits.

use penstock_loom::{ManualClock, Priority};

use crate::{SECOND, empty, full, in_line, large_model, model, spawn};

#[test]
fn refund_wakes_whoever_now_fits() {
    model(|| {
        let bucket = full(2, "1/h", &ManualClock::new());
        let permit = bucket.try_acquire(2).unwrap();
        let waiter = spawn(&bucket, |bucket| bucket.acquire(1, None));
        bucket.settle(permit, 1);
        waiter.join().unwrap().unwrap();
        assert_eq!(bucket.available(), 0);
    });
}

// In the next two the head is never polled, so only the change itself can wake the thread.

#[test]
fn faster_rate_wakes_everyone() {
    model(|| {
        let (bucket, clock) = empty(2);
        let _head = in_line(bucket.acquire_async(1, None));
        let waiter = spawn(&bucket, |bucket| bucket.acquire(1, None));
        bucket.set_rate("2/s").unwrap();
        clock.advance(SECOND);
        waiter.join().unwrap().unwrap();
    });
}

#[test]
fn resume_wakes_everyone() {
    model(|| {
        let (bucket, clock) = empty(2);
        bucket.pause_for(60 * SECOND);
        let _head = in_line(bucket.acquire_async(1, None));
        let waiter = spawn(&bucket, |bucket| bucket.acquire(1, None));
        bucket.resume();
        clock.advance(2 * SECOND);
        waiter.join().unwrap().unwrap();
    });
}

#[test]
fn urgent_arrival_is_served_before_the_head() {
    model(|| {
        let (bucket, clock) = empty(10);
        let _head = in_line(bucket.acquire_async(10, None));
        let urgent = spawn(&bucket, |bucket| bucket.request(1).priority(Priority::High).wait());
        clock.advance(SECOND);
        urgent.join().unwrap().unwrap();
        assert_eq!(bucket.waiting(), 1);
    });
}

#[test]
fn waiter_that_was_passed_by_an_urgent_one_is_still_served() {
    large_model(|| {
        let (bucket, clock) = empty(2);
        let waiter = spawn(&bucket, |bucket| bucket.acquire(1, None));
        let _urgent = in_line(bucket.request(1).priority(Priority::High).into_future());
        clock.advance(SECOND);
        clock.advance(SECOND);
        waiter.join().unwrap().unwrap();
    });
}

#[test]
fn future_dropped_while_it_is_granted_passes_its_token_on() {
    model(|| {
        let (bucket, clock) = empty(2);
        let future = in_line(bucket.acquire_async(1, None));
        let next = spawn(&bucket, |bucket| bucket.acquire(1, None));
        clock.advance(SECOND);
        drop(future);
        next.join().unwrap().unwrap();
        assert_eq!(bucket.available(), 0);
    });
}
