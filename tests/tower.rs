//! The tower layer.

#![cfg(feature = "tower")]

mod support;

use std::convert::Infallible;
use std::sync::Arc;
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
