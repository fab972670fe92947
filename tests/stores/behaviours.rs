//! One suite, run with no store, with SQLite and with Redis.
//!
//! Each behaviour gets two limiters that stand for two processes. With no store they are the same.

use std::assert_matches;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use penstock::algorithm::{
    Algorithm, Bucket, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog,
};
use penstock::{AcquireError, Feedback, Keyed, Priority, Throttle, redis, sqlite};
use tempfile::TempDir;

use crate::servers::{Redis, eventually};
use crate::support::{ms, secs, spawn};
use crate::{HOUR, assert_about, connect, hint};

enum Place {
    Nowhere,
    Sqlite([sqlite::Store; 2], #[expect(dead_code, reason = "it holds the file")] TempDir),
    Redis([redis::Store; 2], #[expect(dead_code, reason = "it holds the server")] Redis),
}

macro_rules! two {
    ($place:expr, $name:expr, $builder:expr) => {
        match $place {
            Place::Nowhere => std::array::repeat(Arc::new($builder.build())),
            Place::Sqlite(stores, _) => {
                stores.each_ref().map(|store| Arc::new($builder.store(store, $name).build()))
            }
            Place::Redis(stores, _) => {
                stores.each_ref().map(|store| Arc::new($builder.store(store, $name).build()))
            }
        }
    };
}

impl Place {
    fn two<A: Algorithm + Clone>(&self, name: &str, algorithm: A) -> [Arc<Throttle<A>>; 2] {
        two!(self, name, Throttle::builder(algorithm.clone()))
    }

    fn buckets(&self, capacity: u64, rate: &str) -> [Arc<Throttle<Bucket>>; 2] {
        self.two("api", Bucket::new(capacity, rate).unwrap())
    }

    fn flush(&self) {
        match self {
            Self::Nowhere => {}
            Self::Sqlite(stores, _) => stores.iter().for_each(|store| store.flush().unwrap()),
            Self::Redis(stores, _) => stores.iter().for_each(|store| store.flush().unwrap()),
        }
    }
}

macro_rules! everywhere {
    ($($(#[$needs:meta])? fn $name:ident($place:ident) $body:block)+) => {$(
        $(#[$needs])?
        mod $name {
            use super::*;

            fn check($place: &Place) $body

            #[test]
            fn with_no_store() {
                check(&Place::Nowhere);
            }

            #[test]
            fn in_sqlite() {
                let folder = TempDir::new().unwrap();
                let open = |()| sqlite::Store::open(folder.path().join("limits.db")).unwrap();
                check(&Place::Sqlite([(); 2].map(open), folder));
            }

            #[test]
            #[ignore = "needs redis-server"]
            fn in_redis() {
                let server = Redis::start();
                check(&Place::Redis([connect(&server), connect(&server)], server));
            }
        }
    )+};
}

everywhere! {
    fn refusal_takes_nothing_and_says_how_long_to_wait(place) {
        let [here, there] = place.buckets(5, "1/h");
        assert_eq!(here.try_acquire(3).unwrap().cost(), 3);
        assert_about(hint(there.try_acquire(3)), HOUR);
        assert_about(hint(there.request(4).timeout(HOUR).fail_fast().wait()), 2 * HOUR);
        assert_eq!(there.acquire(3, ms(20)), Err(AcquireError::TimedOut));
        place.flush();
        assert_about(here.time_until(5).unwrap(), 3 * HOUR);
        assert!(here.acquire(2, secs(0)).is_ok() && there.try_acquire(0).is_ok());
        assert_matches!(here.acquire(u64::MAX, None), Err(AcquireError::ExceedsCapacity { .. }));
    }

    fn every_algorithm_shares_refunds_and_pauses(place) {
        fn check<A: Algorithm<Cost = u64> + Clone>(place: &Place, name: &str, algorithm: A) {
            let [here, there] = place.two(name, algorithm);
            let permit = here.try_acquire(10).unwrap();
            assert_eq!(there.available(), 0, "{name}");
            here.settle(permit, 0);
            here.pause_for(HOUR);
            here.pause_for(secs(1));
            place.flush();
            assert_about(there.time_until(1).unwrap(), HOUR);
            there.resume();
            assert!(there.try_acquire(10).is_ok() && here.try_acquire(1).is_err(), "{name}");
        }
        check(place, "bucket", Bucket::new(10, "1/day").unwrap());
        check(place, "leaky", LeakyBucket::new("1/day").unwrap());
        check(place, "fixed", FixedWindow::new("10/9999day").unwrap());
        check(place, "log", SlidingLog::new("10/day").unwrap());
        check(place, "counter", SlidingCounter::new("10/9999day").unwrap());
    }

    fn tuple_is_taken_together_and_changed_by_member(place) {
        let [here, there] = place.two("model", (SlidingLog::new("3/h").unwrap(), Bucket::new(100, "1/h").unwrap()));
        let permit = here.try_acquire([1, 80]).unwrap();
        assert!(there.try_acquire([1, 30]).is_err());
        here.report(permit, Feedback::accepted().cost([1, 50]));
        here.member::<0>().set_capacity(7).unwrap();
        place.flush();
        assert_eq!((there.available(), there.capacity()), ([6, 50], [7, 100]));
        assert_eq!((here.stats().granted, here.stats().used), ([1, 80], [1, 50]));
    }

    fn keys_are_shared_and_do_not_run_together(place) {
        let keyed = |name| -> [Arc<Keyed<String, _>>; 2] { two!(place, name, Keyed::builder(SlidingLog::new("3/h").unwrap())) };
        let ([here, there], [other, _]) = (keyed("a"), keyed("a:b"));
        let permit = here.try_acquire("b:c", 2).unwrap();
        there.settle("d", permit, 0);
        place.flush();
        assert_eq!([there.available("b:c"), there.available("d"), other.available("c")], [1, 3, 3]);
        here.reload(SlidingLog::new("10/h").unwrap());
        place.flush();
        assert_eq!(here.available("b:c"), 8);
    }

    fn upstreams_word_reaches_everyone_and_no_refund_undoes_it(place) {
        let [here, there] = place.buckets(10_000, "1/h");
        let [first, second, _] = [4_000, 1, 1].map(|cost| here.try_acquire(cost).unwrap());
        there.lower_to(100);
        place.flush();
        here.settle(first, 500);
        place.flush();
        assert_eq!(there.available(), 100);
        here.report(second, Feedback::accepted().remaining(12, HOUR));
        place.flush();
        assert_eq!(there.available(), 11);
    }

    fn waiters_are_never_early_and_follow_a_new_rate(place) {
        let [here, there] = place.buckets(1, "10/h");
        here.try_acquire(1).unwrap();
        let waiters = [(); 5].map(|()| spawn(&here, |bucket| bucket.acquire(1, secs(60))));
        eventually("all wait", || here.waiting() == 5);
        let start = Instant::now();
        there.set_rate("20/s").unwrap();
        assert!(waiters.into_iter().all(|waiter| waiter.join().unwrap().is_ok()));
        assert!(start.elapsed() >= ms(200));
    }

    fn urgent_request_passes_another_processs_line(place) {
        let [here, there] = place.buckets(1, "1/h");
        let permit = there.try_acquire(1).unwrap();
        let waiters = [(); 5].map(|()| spawn(&here, |bucket| bucket.acquire(1, None)));
        eventually("all wait", || here.waiting() == 5);
        let before = there.waiting();
        let urgent = spawn(&there, |bucket| bucket.request(1).priority(Priority::High).timeout(secs(30)).wait());
        eventually("it waits", || there.waiting() > before);
        there.settle(permit, 0);
        assert!(urgent.join().unwrap().is_ok());
        here.close();
        assert!(waiters.into_iter().all(|waiter| waiter.join().unwrap() == Err(AcquireError::Closed)));
    }

    fn racing_threads_share_exactly_the_capacity(place) {
        let both = place.buckets(2_000, "1/day");
        let take = |n: u64| (0..200).filter_map(|_| both[n as usize % 2].try_acquire(1 + n % 3).ok()).map(|it| it.cost()).sum::<u64>();
        let taken: u64 = thread::scope(|scope| {
            let threads: Vec<_> = (0..24).map(|n| scope.spawn(move || take(n))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        assert_eq!(taken, 2_000);
    }

    #[cfg(all(feature = "http", feature = "tower"))]
    fn adapters_take_the_same_limit(place) {
        use axum::{Router, body::Body, http::Request, routing::get};
        use penstock::tower::{RejectLayer, ThrottleLayer};
        use tower::{Layer, ServiceExt};

        let [here, there] = place.buckets(10, "1/h");
        let mut writer = penstock::io::Throttled::new(Vec::new(), Arc::clone(&here));
        std::io::Write::write_all(&mut writer, b"seven b").unwrap();
        let echo = ThrottleLayer::new(here).layer(tower::service_fn(async |n: u8| Ok::<_, std::io::Error>(n)));
        let app = Router::new().route("/", get(async || "hello")).layer(RejectLayer::new(there));
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            assert_eq!(echo.oneshot(7).await.unwrap(), 7);
            for status in [200, 200, 429] {
                assert_eq!(app.clone().oneshot(Request::new(Body::empty())).await.unwrap().status(), status);
            }
        });
    }

    #[cfg(feature = "tokio")]
    fn cancelled_tasks_owe_nothing(place) {
        let [here, there] = place.buckets(5, "1/h");
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let permit = here.acquire_async(5, None).await.unwrap();
            let mut tasks = tokio::task::JoinSet::new();
            for bucket in vec![Arc::clone(&here); 1_000] {
                tasks.spawn(async move { tokio::time::timeout(ms(100), bucket.acquire_async(1, None)).await.is_err() });
            }
            assert!(tasks.join_all().await.into_iter().all(|timed_out| timed_out));
            here.settle(permit, 0);
        });
        place.flush();
        assert!(there.try_acquire(5).is_ok());
    }
}
