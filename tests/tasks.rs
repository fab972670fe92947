//! Futures in line, and priorities, which futures let us watch one grant at a time.

#![cfg(feature = "_async")]

mod support;

use std::assert_matches;
use std::task::Poll;
use std::time::Instant;

use futures_lite::future::block_on;
use penstock::algorithm::Bucket;
use penstock::{AcquireError, Keyed, ManualClock, Priority, TokenBucket};
use support::{drained, full, in_line, ms, poll, secs, spawn, waiter};

#[test]
fn thread_and_task_alternate() {
    let (bucket, clock) = drained(1, "1/s");
    let (grants, order) = std::sync::mpsc::channel();
    let also = grants.clone();
    let thread = spawn(
        &bucket,
        move |bucket| while bucket.acquire(1, None).is_ok() && also.send('t').is_ok() {},
    );
    clock.wait_for_sleepers(1);
    let task = spawn(&bucket, move |bucket| {
        while block_on(bucket.acquire_async(1, None)).is_ok() && grants.send('a').is_ok() {}
    });
    let next = |_| {
        clock.wait_for_sleepers(2);
        clock.advance(secs(1));
        order.recv().unwrap()
    };
    assert_eq!((0..6).map(next).collect::<String>(), "tatata");
    bucket.close();
    assert!(thread.join().is_ok() && task.join().is_ok());
}

#[test]
fn unpolled_future_stalls_nobody() {
    let (bucket, clock) = drained(1, "1/s");
    let mut forgotten = in_line(bucket.acquire_async(1, None));
    let behind = waiter(&bucket, &clock, 1, None);
    clock.advance(secs(2));
    behind.join().unwrap().unwrap();
    assert_matches!(poll(&mut forgotten), Poll::Ready(Ok(_)));
}

#[test]
fn dropped_futures_give_up_their_turns() {
    let (bucket, clock) = drained(1, "1/s");
    let a = in_line(bucket.acquire_async(1, None));
    let b = waiter(&bucket, &clock, 1, None);
    drop((a, in_line(bucket.acquire_async(1, None))));
    clock.advance(secs(1));
    b.join().unwrap().unwrap();
}

#[test]
fn future_dropped_after_its_grant_is_settled_at_zero() {
    let (bucket, clock) = drained(5, "1/s");
    let future = in_line(bucket.acquire_async(3, None));
    clock.advance(secs(3));
    assert_eq!((bucket.waiting(), bucket.available()), (0, 0));
    drop(future);
    assert_eq!(bucket.available(), 3);
}

#[test]
fn long_line_stays_exact_as_futures_leave_in_any_order() {
    let (bucket, clock) = drained(1, "1/s");
    let mut futures: Vec<_> = (0..20_000).map(|_| in_line(bucket.acquire_async(1, None))).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut futures);
    futures.truncate(100);
    assert_eq!(bucket.time_until(1), Ok(secs(101)));
    clock.advance(secs(100));
    assert!(futures.iter_mut().all(|future| matches!(poll(future), Poll::Ready(Ok(_)))));
}

#[test]
fn keyed_futures_are_send_and_time_out() {
    let clock = ManualClock::new();
    let keyed =
        Keyed::<String, _>::builder(Bucket::new(1, "1/s").unwrap()).clock(clock.clone()).build();
    block_on(keyed.acquire_async("host", 1, None)).unwrap();
    let future = in_line(keyed.request("host", 1).timeout(ms(10)));
    std::thread::scope(|scope| {
        let task = scope.spawn(|| block_on(future));
        clock.advance(ms(10));
        assert_eq!(task.join().unwrap(), Err(AcquireError::TimedOut));
    });
}

#[test]
fn urgent_request_passes_a_long_line() {
    let (bucket, clock) = drained(1, "1/s");
    let _normal: Vec<_> = (0..50).map(|_| in_line(bucket.request(1))).collect();
    let mut urgent = in_line(bucket.request(1).priority(Priority::High));
    clock.advance(secs(1));
    assert_matches!(poll(&mut urgent), Poll::Ready(Ok(_)));
}

#[test]
fn urgent_request_takes_tokens_that_a_large_one_is_saving_up() {
    let (bucket, _) = full(10, "1/s");
    bucket.try_acquire(5).unwrap();
    let _large = in_line(bucket.request(10));
    assert!(bucket.request(1).priority(Priority::High).timeout(secs(0)).fail_fast().wait().is_ok());
}

#[test]
fn lower_priority_keeps_a_share() {
    for classes in [[Priority::Normal, Priority::High], [Priority::Low, Priority::Normal]] {
        let (bucket, clock) = drained(1, "1/s");
        let ask = |class: usize| (class, in_line(bucket.request(1).priority(classes[class])));
        let mut callers: Vec<_> = (0..10).map(|caller| ask(caller % 2)).collect();
        let mut grants = [0, 0];
        for _ in 0..1_100 {
            clock.advance(secs(1));
            let served =
                callers.iter_mut().position(|caller| poll(&mut caller.1).is_ready()).unwrap();
            grants[callers[served].0] += 1;
            callers[served] = ask(callers[served].0);
        }
        assert_eq!(grants, [100, 1_000]);
    }
}

async fn waits_on_real_time() {
    let start = Instant::now();
    let bucket = TokenBucket::new(1, "100/s").unwrap();
    for _ in 0..3 {
        bucket.acquire_async(1, std::time::Duration::MAX).await.unwrap();
    }
    bucket.pause_for(secs(1 << 33));
    assert_eq!(bucket.acquire_async(1, ms(10)).await, Err(AcquireError::TimedOut));
    assert!(start.elapsed() >= ms(30));
}

#[cfg(feature = "async-io")]
#[test]
fn runs_on_any_executor() {
    block_on(waits_on_real_time());
}

#[tokio::test]
async fn runs_on_tokio() {
    tokio::spawn(waits_on_real_time()).await.unwrap();
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn follows_tokios_paused_time() {
    use tokio::time::Instant;
    let builder = penstock::Throttle::builder(Bucket::new(1, "1/h").unwrap());
    let (bucket, start) = (builder.clock(penstock::TokioClock::new()).build(), Instant::now());
    for hours in 0..3 {
        bucket.acquire_async(1, None).await.unwrap();
        assert_eq!(start.elapsed(), secs(3_600 * hours));
    }
    assert_eq!(bucket.request(1).deadline(start + secs(7_260)).await, Err(AcquireError::TimedOut));
    assert_eq!(start.elapsed(), secs(7_260));
}
