//! Calls that have to wait after `poll_ready` said that they need not.
//!
//! tower lets a caller hold a ready service for any time, and `call` cannot wait. So such a call is
//! made by its response future, which shares the inner service for as long as that takes.

use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use crate::adapter::waiting::Waiting;
use crate::algorithm::Algorithm;
use crate::sync::Mutex;
use crate::{Permit, Throttle};

pub(super) type BoxError = Box<dyn Error + Send + Sync>;

/// The inner service. Exactly one of the two fields holds it.
#[derive(Debug)]
pub(super) struct Inner<S> {
    owned: Option<S>,
    shared: Option<Arc<Shared<S>>>,
}

#[derive(Debug)]
struct Shared<S> {
    service: Mutex<S>,
    wakers: Arc<Wakers>,
}

/// A service remembers only the last task that polled it, so it is given a waker for all of them.
#[derive(Debug, Default)]
struct Wakers(Mutex<Vec<Waker>>);

impl Wake for Wakers {
    fn wake(self: Arc<Self>) {
        let wakers = std::mem::take(&mut *self.0.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Wakers {
    fn poll_ready<S: Service<R>, R>(
        self: &Arc<Self>,
        service: &mut S,
        waker: &Waker,
    ) -> Poll<Result<(), S::Error>> {
        let mut wakers = self.0.lock();
        if !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        drop(wakers);
        let poll = service.poll_ready(&mut Context::from_waker(&Arc::clone(self).into()));
        if poll.is_ready() {
            self.0.lock().retain(|known| !known.will_wake(waker));
        }
        poll
    }
}

impl<S> Inner<S> {
    pub(super) fn new(service: S) -> Self {
        Self { owned: Some(service), shared: None }
    }

    fn share(&mut self) -> &Arc<Shared<S>> {
        self.shared.get_or_insert_with(|| {
            let service = Mutex::new(self.owned.take().expect("it is owned unless shared"));
            Arc::new(Shared { service, wakers: Arc::default() })
        })
    }

    pub(super) fn clone_service(&self) -> S
    where
        S: Clone,
    {
        let shared = || self.shared.as_ref().map(|shared| shared.service.lock().clone());
        self.owned.clone().or_else(shared).expect("it is owned unless shared")
    }

    #[inline]
    pub(super) fn poll_ready<R>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<R>,
    {
        if let Some(shared) = self.shared.take_if(|shared| Arc::strong_count(shared) == 1) {
            self.owned = Arc::into_inner(shared).map(|shared| shared.service.into_inner());
        }
        if let Some(service) = &mut self.owned {
            return service.poll_ready(cx);
        }
        let Shared { service, wakers } = &**self.share();
        wakers.poll_ready(&mut *service.lock(), cx.waker())
    }

    /// Calls the service if there is a `permit`, and otherwise leaves that to the future.
    #[inline]
    pub(super) fn call<R, A: Algorithm<Cost = u64>>(
        &mut self,
        request: R,
        permit: Option<Permit>,
        throttle: &Arc<Throttle<A>>,
    ) -> ResponseFuture<S, R, A>
    where
        S: Service<R>,
    {
        if let (Some(service), Some(_)) = (&mut self.owned, &permit) {
            return ResponseFuture { called: Some(service.call(request)), deferred: None };
        }
        // An earlier deferred call may have used up the readiness, so this one has to ask again.
        if let Some(permit) = permit {
            throttle.settle(permit, 0);
        }
        let shared = Arc::clone(self.share());
        let throttle = Arc::clone(throttle);
        let deferred = Deferred { shared, throttle, waiting: Waiting::new(), request };
        ResponseFuture { called: None, deferred: Some(Box::new(deferred)) }
    }
}

struct Deferred<S, R, A: Algorithm> {
    shared: Arc<Shared<S>>,
    throttle: Arc<Throttle<A>>,
    waiting: Waiting<u64>,
    request: R,
}

pin_project! {
    /// The response of a [`Throttled`](super::Throttled) service.
    pub struct ResponseFuture<S, R, A>
    where
        S: Service<R>,
        A: Algorithm,
    {
        #[pin]
        called: Option<S::Future>,
        deferred: Option<Box<Deferred<S, R, A>>>,
    }
}

impl<S: Service<R, Error: Into<BoxError>>, R, A: Algorithm<Cost = u64>> Future
    for ResponseFuture<S, R, A>
{
    type Output = Result<S::Response, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(deferred) = this.deferred {
            let shared = Arc::clone(&deferred.shared);
            let mut service = shared.service.lock();
            ready!(shared.wakers.poll_ready(&mut *service, cx.waker())).map_err(Into::into)?;
            ready!(deferred.waiting.poll(cx, &deferred.throttle, 1))?;
            let request = this.deferred.take().map(|deferred| deferred.request);
            this.called.set(request.map(|request| service.call(request)));
        }
        this.called.as_pin_mut().expect("it is called unless deferred").poll(cx).map_err(Into::into)
    }
}

impl<S: Service<R>, R, A: Algorithm> fmt::Debug for ResponseFuture<S, R, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("deferred", &self.deferred.is_some()).finish()
    }
}
