//! Stacked layers whose answers come late, as a store's do.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, request::Parts};
use axum::{Router, routing::get};
use futures_lite::future::yield_now;
use tower::limit::ConcurrencyLimitLayer;
use tower::util::BoxCloneService;
use tower::{Layer, Service, ServiceExt};

use super::RejectLayer;
use crate::algorithm::Bucket;
use crate::{Keyed, ManualClock, Throttle, TokenBucket};

pub(super) async fn over_a_network<T>(ask: impl Future<Output = T>) -> T {
    yield_now().await;
    let answer = ask.await;
    yield_now().await;
    answer
}

type App = BoxCloneService<Request<Body>, axum::response::Response, std::convert::Infallible>;

#[derive(Clone, Copy, Debug)]
struct Stack {
    is_global_outside: bool,
    is_global_far: bool,
    is_per_key_far: bool,
    has_router_between: bool,
}

impl Stack {
    fn all() -> impl Iterator<Item = Self> {
        (0..16).map(|bits| Self {
            is_global_outside: bits & 1 > 0,
            is_global_far: bits & 2 > 0,
            is_per_key_far: bits & 4 > 0,
            has_router_between: bits & 8 > 0,
        })
    }

    /// Ten requests in all, and two for each key. Neither refills within a test.
    fn build(self, clock: &ManualClock) -> (App, Arc<TokenBucket>, impl Fn() -> bool + use<>) {
        let bucket = |capacity| Bucket::new(capacity, "1/h").unwrap();
        let throttle = Arc::new(Throttle::builder(bucket(10)).clock(clock.clone()).build());
        let keyed = Keyed::builder(bucket(2)).clock(clock.clone()).build();
        let key = |request: &Parts| Some(request.uri.query()?.to_owned());
        let mut global = RejectLayer::new(Arc::clone(&throttle));
        let mut per_key = RejectLayer::per_key(keyed, key);
        Arc::make_mut(&mut global.policy).is_far = self.is_global_far;
        Arc::make_mut(&mut per_key.policy).is_far = self.is_per_key_far;
        let lines = [Arc::clone(&global.policy.lines), Arc::clone(&per_key.policy.lines)];
        let hello = Router::new().route("/", get(async || "hello"));
        let app = match (self.has_router_between, self.is_global_outside) {
            (true, true) => App::new(hello.layer(per_key).layer(global)),
            (true, false) => App::new(hello.layer(global).layer(per_key)),
            (false, true) => App::new(global.layer(per_key.layer(hello))),
            (false, false) => App::new(per_key.layer(global.layer(hello))),
        };
        (app, throttle, move || lines.iter().all(|lines| lines.is_empty()))
    }
}

async fn passes(app: App, key: String) -> bool {
    let request = Request::get(format!("/?{key}")).body(Body::empty()).unwrap();
    app.oneshot(request).await.unwrap().status() == 200
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

type Task<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

/// Polls only tasks that were woken, in a random order, and drops one task in `drop_one_in` polls.
fn run(tasks: Vec<Task<'_>>, seed: u64, drop_one_in: u32) {
    let mut random = fastrand::Rng::with_seed(seed);
    let woken = || Arc::new(Woken(AtomicBool::new(true)));
    let mut tasks: Vec<_> = tasks.into_iter().map(|task| (task, woken())).collect();
    for _ in 0..100_000 {
        if tasks.is_empty() {
            return;
        }
        let due = (0..tasks.len()).filter(|&at| tasks[at].1.0.load(Relaxed)).collect::<Vec<_>>();
        let at = random.choice(due).expect("every task is waiting for another");
        let (task, woken) = &mut tasks[at];
        woken.0.store(false, Relaxed);
        let waker = Waker::from(Arc::clone(woken));
        if task.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            drop(tasks.swap_remove(at));
        } else if random.u32(..drop_one_in) == 0 {
            drop(tasks.swap_remove(random.usize(..tasks.len())));
        }
    }
    panic!("the tasks never end");
}

#[test]
fn quiet_key_passes_for_as_long_as_another_floods() {
    for stack in Stack::all() {
        for seed in 0..10 {
            let (app, global, has_no_lines) = stack.build(&ManualClock::new());
            let is_over = AtomicBool::new(false);
            let flood = || async {
                while !is_over.load(Relaxed) {
                    passes(app.clone(), "loud".into()).await;
                    yield_now().await;
                }
            };
            let mut tasks: Vec<_> = (0..60).map(|_| Box::pin(flood()) as Task<'_>).collect();
            tasks.push(Box::pin(async {
                for quiet in 0..5 {
                    let has_passed = passes(app.clone(), format!("quiet{quiet}")).await;
                    assert!(has_passed, "{stack:?}, seed {seed}");
                    yield_now().await;
                }
                is_over.store(true, Relaxed);
            }));
            run(tasks, seed, u32::MAX);
            assert_eq!(global.available(), 3, "{stack:?}, seed {seed}");
            assert!(has_no_lines());
        }
    }
}

#[test]
fn crowd_gets_exactly_the_global_limit() {
    for stack in Stack::all() {
        for seed in 0..10 {
            let (app, _, has_no_lines) = stack.build(&ManualClock::new());
            let passed = std::cell::Cell::new(0);
            let call = async |n: u32| {
                let has_passed = passes(app.clone(), (n % 8).to_string()).await;
                passed.set(passed.get() + u32::from(has_passed));
            };
            run((0..80).map(|n| Box::pin(call(n)) as Task<'_>).collect(), seed, u32::MAX);
            assert_eq!(passed.get(), 10, "{stack:?}, seed {seed}");
            assert!(has_no_lines());
        }
    }
}

#[test]
fn clients_that_hang_up_strand_nobody() {
    for stack in Stack::all() {
        for seed in 0..20 {
            let (app, _, has_no_lines) = stack.build(&ManualClock::new());
            let call = async |n: u32| _ = passes(app.clone(), (n % 3).to_string()).await;
            run((0..60).map(|n| Box::pin(call(n)) as Task<'_>).collect(), seed, 8);
            assert!(has_no_lines(), "{stack:?}, seed {seed}");
        }
    }
}

const LOCAL_OUTSIDE_FAR: Stack = Stack {
    is_global_outside: true,
    is_global_far: false,
    is_per_key_far: true,
    has_router_between: true,
};

fn poll(request: &mut Pin<Box<impl Future<Output = bool>>>) -> Poll<bool> {
    request.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

/// A request that has been polled once, and is not decided.
fn begun(app: &App, key: &str) -> Pin<Box<impl Future<Output = bool> + use<>>> {
    let mut request = Box::pin(passes(app.clone(), key.into()));
    assert!(poll(&mut request).is_pending());
    request
}

#[test]
fn client_that_hangs_up_before_the_inner_decision_leaves_its_token_to_the_next() {
    let clock = ManualClock::new();
    let (app, global, has_no_lines) = LOCAL_OUTSIDE_FAR.build(&clock);
    let flood: Vec<_> = (0..10).map(|_| begun(&app, "loud")).collect();
    let quiet = begun(&app, "quiet");
    assert_eq!(global.available(), 0);
    drop(flood);
    run(vec![Box::pin(async { assert!(quiet.await) })], 0, u32::MAX);
    assert_eq!(global.available(), 9);
    assert_eq!(global.stats().refused, 0);
    assert!(has_no_lines());
}

#[test]
fn requests_that_are_never_polled_again_delay_a_refusal_by_five_seconds() {
    let clock = ManualClock::new();
    let (app, global, _) = LOCAL_OUTSIDE_FAR.build(&clock);
    let _stalled: Vec<_> = (0..10).map(|_| begun(&app, "loud")).collect();
    let mut quiet = begun(&app, "quiet");
    clock.advance(Duration::from_millis(4_999));
    let woken = Arc::new(Woken(AtomicBool::new(false)));
    let waker = Waker::from(Arc::clone(&woken));
    assert!(quiet.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    clock.advance(Duration::from_millis(1));
    assert!(woken.0.load(Relaxed));
    assert_eq!(poll(&mut quiet), Poll::Ready(false));
    assert_eq!(global.stats().refused, 1);
}

#[test]
fn slow_handler_delays_no_refusal() {
    let clock = ManualClock::new();
    let bucket = |capacity| {
        Throttle::builder(Bucket::new(capacity, "1/h").unwrap()).clock(clock.clone()).build()
    };
    let mut far = RejectLayer::new(bucket(10));
    Arc::make_mut(&mut far.policy).is_far = true;
    let slow = Router::new().route("/", get(std::future::pending::<()>));
    let app = App::new(slow.layer(far).layer(RejectLayer::new(bucket(1))));
    let mut served = begun(&app, "first");
    let mut refused = begun(&app, "second");
    for _ in 0..3 {
        assert!(poll(&mut served).is_pending());
    }
    assert_eq!(poll(&mut refused), Poll::Ready(false));
}

#[test]
fn spent_limit_refuses_without_a_timer_while_a_flood_lasts() {
    for stack in Stack::all() {
        let (app, global, has_no_lines) = stack.build(&ManualClock::new());
        global.try_acquire(10).unwrap();
        let is_over = AtomicBool::new(false);
        let flood = || async {
            while !is_over.load(Relaxed) {
                assert!(!passes(app.clone(), "loud".into()).await);
                yield_now().await;
            }
        };
        let mut tasks: Vec<_> = (0..60).map(|_| Box::pin(flood()) as Task<'_>).collect();
        tasks.push(Box::pin(async {
            for _ in 0..5 {
                assert!(!passes(app.clone(), "quiet".into()).await);
            }
            is_over.store(true, Relaxed);
        }));
        run(tasks, 0, u32::MAX);
        assert!(has_no_lines(), "{stack:?}");
    }
}

#[test]
fn late_refusal_releases_the_slot_that_poll_ready_took() {
    let bucket = Throttle::builder(Bucket::new(1, "1/h").unwrap()).clock(ManualClock::new());
    let bucket = Arc::new(bucket.build());
    bucket.try_acquire(1).unwrap();
    let mut far = RejectLayer::new(Arc::clone(&bucket));
    Arc::make_mut(&mut far.policy).is_far = true;
    let mut service = far.layer(ConcurrencyLimitLayer::new(1).layer(Router::new()));
    let mut cx = Context::from_waker(Waker::noop());
    let mut responses = Vec::new();
    for _ in 0..3 {
        assert!(Service::<Request<Body>>::poll_ready(&mut service, &mut cx).is_ready());
        let mut response = service.call(Request::new(Body::empty()));
        assert_eq!(futures_lite::future::block_on(&mut response).unwrap().status(), 429);
        responses.push(response);
    }
    assert_eq!(bucket.stats().refused, 3);
}
