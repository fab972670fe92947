//! The tower layer that makes calls wait.

#![cfg(feature = "tower")]

mod support;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use penstock::tower::ThrottleLayer;
use penstock::{AcquireError, TokenBucket};
use support::{full, secs};
use tower::{BoxError, Layer, Service};

fn echo(
    bucket: &Arc<TokenBucket>,
) -> impl Service<u8, Response = u8, Error = BoxError> + Clone + Send + Sync + use<> {
    ThrottleLayer::new(Arc::clone(bucket))
        .layer(tower::service_fn(async |byte| Ok::<_, Infallible>(byte)))
}

fn poll_ready<S: Service<u8>>(service: &mut S) -> Poll<Result<(), S::Error>> {
    service.poll_ready(&mut Context::from_waker(Waker::noop()))
}

#[tokio::test]
async fn clones_share_one_limit_and_start_with_nothing_reserved() {
    let (bucket, clock) = full(1, "1/s");
    let mut first = echo(&bucket);
    assert!(poll_ready(&mut first).is_ready() && poll_ready(&mut first).is_ready());
    let mut second = first.clone();
    assert!(poll_ready(&mut second).is_pending());
    assert_eq!(first.call(7).await.unwrap(), 7);
    assert!(poll_ready(&mut first).is_pending());
    clock.advance(secs(1));
    assert!(poll_ready(&mut first).is_pending() && poll_ready(&mut second).is_ready());
}

#[test]
fn drop_releases_the_token_and_the_place_in_line() {
    let (bucket, _) = full(1, "1/s");
    let (mut ready, mut waiting) = (echo(&bucket), echo(&bucket));
    assert!(poll_ready(&mut ready).is_ready() && poll_ready(&mut waiting).is_pending());
    drop((waiting, ready));
    assert_eq!((bucket.waiting(), bucket.available()), (0, 1));
}

#[test]
fn closed_limit_is_the_services_error() {
    let (bucket, _) = full(1, "1/s");
    bucket.close();
    let Poll::Ready(Err(error)) = poll_ready(&mut echo(&bucket)) else { panic!("no error") };
    assert_eq!(error.downcast_ref(), Some(&AcquireError::Closed));
}

#[test]
fn ready_clones_wait_out_a_pause_and_then_keep_the_limit() {
    let ((bucket, clock), calls) = (full(1, "1/s"), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&calls);
    let count = move |_: u8| std::future::ready(Ok::<_, Infallible>(counter.fetch_add(1, Relaxed)));
    let mut clones =
        vec![ThrottleLayer::new(Arc::clone(&bucket)).layer(tower::service_fn(count)); 200];
    for clone in &mut clones {
        assert!(poll_ready(clone).is_ready());
        clock.advance(secs(1));
    }
    bucket.pause_for(secs(10));
    let mut responses: Vec<_> = clones.iter_mut().map(|clone| Box::pin(clone.call(0))).collect();
    for second in 0..15_usize {
        responses.retain_mut(|response| {
            response.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
        });
        assert_eq!(calls.load(Relaxed), second.saturating_sub(9));
        clock.advance(secs(1));
    }
}

#[test]
fn shed_requests_do_not_pass_at_once_later() {
    let (bucket, clock) = full(1, "1/s");
    bucket.try_acquire(1).unwrap();
    let mut shed = vec![echo(&bucket); 199];
    assert!(shed.iter_mut().all(|service| poll_ready(service).is_pending()));
    clock.advance(secs(1_000));
    assert_eq!(shed.iter_mut().map(poll_ready).filter(Poll::is_ready).count(), 1);
}
