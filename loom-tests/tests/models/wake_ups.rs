//! No lost wake-up. The waiters have no timeout, so nothing else would rescue them.

use loom::future::block_on;
use penstock_loom::AcquireError;

use crate::{SECOND, empty, in_line, large_model, model, spawn};

#[test]
fn waiter_is_served_whenever_time_passes() {
    model(|| {
        let (bucket, clock) = empty(1);
        let waiter = spawn(&bucket, |bucket| bucket.acquire(1, None));
        clock.advance(SECOND);
        waiter.join().unwrap().unwrap();
        assert_eq!(bucket.available(), 0);
    });
}

#[test]
fn two_waiters_are_both_served() {
    large_model(|| {
        let (bucket, clock) = empty(2);
        let waiters = [(); 2].map(|()| spawn(&bucket, |bucket| bucket.acquire(1, None)));
        clock.advance(2 * SECOND);
        assert!(waiters.into_iter().all(|waiter| waiter.join().unwrap().is_ok()));
        assert_eq!(bucket.available(), 0);
    });
}

#[test]
fn head_timing_out_lets_the_next_move_up() {
    large_model(|| {
        let (bucket, clock) = empty(10);
        let head = spawn(&bucket, |bucket| bucket.acquire(10, SECOND));
        clock.wait_for_sleepers(1);
        let next = spawn(&bucket, |bucket| bucket.acquire(1, None));
        clock.advance(SECOND);
        assert_eq!(head.join().unwrap(), Err(AcquireError::TimedOut));
        next.join().unwrap().unwrap();
    });
}

#[test]
fn cancel_wakes_the_new_head_to_set_an_earlier_alarm() {
    model(|| {
        let (bucket, clock) = empty(10);
        let head = in_line(bucket.acquire_async(10, None));
        let next = spawn(&bucket, |bucket| bucket.acquire(1, None));
        drop(head);
        clock.advance(SECOND);
        next.join().unwrap().unwrap();
    });
}

#[test]
fn close_wakes_a_thread() {
    model(|| {
        let (bucket, _) = empty(1);
        let waiter = spawn(&bucket, |bucket| bucket.acquire(1, None));
        bucket.close();
        assert_eq!(waiter.join().unwrap(), Err(AcquireError::Closed));
    });
}

#[test]
fn close_wakes_a_task() {
    model(|| {
        let (bucket, _) = empty(1);
        let waiter = spawn(&bucket, |bucket| block_on(bucket.acquire_async(1, None)));
        bucket.close();
        assert_eq!(waiter.join().unwrap(), Err(AcquireError::Closed));
    });
}

#[test]
fn waiter_behind_an_unpolled_future_is_woken_when_its_turn_moves_up() {
    model(|| {
        let (bucket, clock) = empty(30);
        let _unpolled = in_line(bucket.acquire_async(1, None));
        let large = in_line(bucket.acquire_async(30, None));
        let waiter = spawn(&bucket, |bucket| bucket.acquire(1, None));
        drop(large);
        clock.advance(2 * SECOND);
        waiter.join().unwrap().unwrap();
    });
}

#[test]
fn waiter_expects_an_unpolled_future_to_time_out() {
    model(|| {
        let (bucket, clock) = empty(30);
        let _unpolled = in_line(bucket.acquire_async(30, SECOND));
        let waiter = spawn(&bucket, |bucket| bucket.acquire(1, None));
        clock.advance(SECOND);
        waiter.join().unwrap().unwrap();
    });
}

#[test]
fn new_head_is_woken_however_little_it_has_moved_up() {
    model(|| {
        let (bucket, clock) = empty(30);
        let head = in_line(bucket.acquire_async(1, None));
        let waiter = spawn(&bucket, |bucket| bucket.acquire(30, None));
        drop(head);
        clock.advance(30 * SECOND);
        waiter.join().unwrap().unwrap();
    });
}
