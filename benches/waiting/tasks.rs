//! Tasks that wait.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Instant;

use tokio::runtime::{Builder, Runtime};

use crate::support::median;
use crate::support::peers::Limit;
use crate::usage;

const LIMIT: Limit = Limit::new(100, 20_000.0);

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

/// Each of 10,000 tasks asks three times, so the line stays long.
fn report<L: Send + Sync + 'static, F: Future + Send + 'static>(
    name: &str,
    limiter: L,
    acquire: fn(Arc<L>) -> F,
) {
    const GRANTS: usize = 30_000;
    let (limiter, counts) = (Arc::new(limiter), Arc::new([const { AtomicUsize::new(0) }; 2]));
    let (runtime, start, before) = (runtime(), Instant::now(), usage());
    let task = |_| {
        let (limiter, counts) = (Arc::clone(&limiter), Arc::clone(&counts));
        runtime.spawn(async move {
            let mut worst = 0;
            for _ in 0..3 {
                let asked = counts[0].fetch_add(1, Relaxed);
                acquire(Arc::clone(&limiter)).await;
                worst = asked.abs_diff(counts[1].fetch_add(1, Relaxed)).max(worst);
            }
            worst
        })
    };
    let tasks: Vec<_> = (0..GRANTS / 3).map(task).collect();
    let worst = tasks.into_iter().map(|task| runtime.block_on(task).unwrap()).max().unwrap();
    println!(
        "  {name:<12} {:5.1}% of the rate, {:6.1} µs of CPU per grant, resumed at most {worst} places out of order",
        100.0 * (GRANTS as f64 - LIMIT.capacity as f64)
            / (LIMIT.per_second * start.elapsed().as_secs_f64()),
        (usage().0 - before.0) / GRANTS as f64,
    );
}

pub fn crowd() {
    report("penstock", LIMIT.penstock(), |bucket| async move {
        bucket.acquire_async(1, None).await.unwrap()
    });
    report("governor", LIMIT.governor(), |limiter| async move { limiter.until_ready().await });
    report("leaky-bucket", LIMIT.leaky_bucket(), |limiter| limiter.acquire_owned(1));
}

pub fn drops() {
    let runtime = runtime();
    let _context = runtime.enter();
    let nanos_per_drop = |count: usize, order: &str| {
        let bucket = Limit::new(1, 1.0).penstock();
        bucket.pause_for(crate::SPAN * 100);
        let mut futures: Vec<_> = (0..count).map(|_| bucket.acquire_async(1, None)).collect();
        for future in &mut futures {
            assert!(Pin::new(future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        match order {
            "newest first" => futures.reverse(),
            "at random" => fastrand::Rng::with_seed(1).shuffle(&mut futures),
            _ => {}
        }
        let start = Instant::now();
        drop(futures);
        start.elapsed().as_nanos() as f64 / count as f64
    };
    for order in ["oldest first", "newest first", "at random"] {
        let [few, many] = [1_000, 100_000]
            .map(|count| median((0..5).map(|_| nanos_per_drop(count, order)).collect()));
        println!(
            "  {order}: {few:.0} ns each among 1,000, {many:.0} ns among 100,000, ratio {:.2}",
            many / few
        );
    }
}
