//! Grants that an adapter comes back for too late.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::algorithm::Bucket;
use crate::{AcquireError, ManualClock, Throttle};

#[test]
fn failed_renewal_waits_for_what_is_left_of_the_timeout() {
    let clock = ManualClock::new();
    let bucket = Throttle::builder(Bucket::new(1, "1/s").unwrap()).clock(clock.clone()).build();
    bucket.try_acquire(1).unwrap();
    let mut future = pin!(bucket.acquire_async(1, Duration::from_secs(5)).renewing());
    let mut poll = || future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    assert!(poll().is_pending());

    // It is granted unseen, and then the upstream asks for a pause.
    clock.advance(Duration::from_secs(2));
    bucket.pause_for(Duration::from_secs(60));
    assert!(poll().is_pending());
    clock.advance(Duration::from_millis(2_999));
    assert!(poll().is_pending());
    clock.advance(Duration::from_millis(1));
    assert_eq!(poll(), Poll::Ready(Err(AcquireError::TimedOut)));
}
