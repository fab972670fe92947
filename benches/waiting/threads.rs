//! Threads that wait.

use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use governor::clock::Clock;

use crate::support::on_threads;
use crate::support::peers::Limit;
use crate::{SPAN, usage};

struct Run {
    /// For each thread, when each call returned and how long it had taken.
    calls: Vec<Vec<(Duration, Duration)>>,
    cpu_micros: f64,
    switches: f64,
}

/// Has `threads` call `acquire` for [`SPAN`]. Starting and ending the threads is not counted.
fn run(threads: usize, acquire: impl Fn(usize) + Sync) -> Run {
    let (barrier, start, after) = (Barrier::new(threads), OnceLock::new(), OnceLock::new());
    let before = OnceLock::new();
    let calls = on_threads(threads, |index| {
        barrier.wait();
        let start = *start.get_or_init(Instant::now);
        before.get_or_init(usage);
        let (mut calls, mut asked) = (Vec::new(), start.elapsed());
        loop {
            acquire(index);
            let now = start.elapsed();
            if now > SPAN {
                after.get_or_init(usage);
                return calls;
            }
            calls.push((now, now - asked));
            asked = now;
        }
    });
    let (before, after) = (before.wait(), after.wait());
    Run { calls, cpu_micros: after.0 - before.0, switches: after.1 - before.1 }
}

fn each_contender(threads: usize, limit: Limit, report: impl Fn(&str, Run)) {
    let bucket = limit.penstock();
    report("penstock", run(threads, |_| assert!(bucket.acquire(1, None).is_ok())));

    let limiter = limit.governor();
    let check_and_sleep = |_| {
        while let Err(not_until) = limiter.check() {
            thread::sleep(not_until.wait_time_from(limiter.clock().now()));
        }
    };
    report("governor", run(threads, check_and_sleep));

    let limiter = limit.ratelimit();
    let try_and_sleep = |_| {
        while let Err(ratelimit::TryWaitError::Insufficient(wait)) = limiter.try_wait() {
            thread::sleep(wait);
        }
    };
    report("ratelimit", run(threads, try_and_sleep));

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_time()
        .build()
        .unwrap();
    let limiter = limit.leaky_bucket();
    report("leaky-bucket", run(threads, |_| runtime.block_on(limiter.acquire_one())));

    let bucket = limit.mutex();
    report("mutex", run(threads, |_| bucket.acquire(1)));
}

fn percent_of_rate(grants: usize, limit: Limit) -> f64 {
    100.0 * (grants as f64 - limit.capacity as f64) / (limit.per_second * SPAN.as_secs_f64())
}

pub fn crowd() {
    let limit = Limit::new(10, 2_000.0);
    each_contender(64, limit, |name, run| {
        let mut waits: Vec<_> = run.calls.iter().flatten().map(|call| call.1).collect();
        waits.sort();
        let grants = waits.len() as f64;
        let squares: f64 = run.calls.iter().map(|calls| (calls.len() as f64).powi(2)).sum();
        println!(
            "  {name:<12} {:5.1}% of the rate, {:6.1} µs of CPU and {:5.2} switches per grant, Jain {:.3}, p99 wait {:.1?}",
            percent_of_rate(waits.len(), limit),
            run.cpu_micros / grants,
            run.switches / grants,
            grants * grants / (64.0 * squares),
            waits[waits.len() * 99 / 100],
        );
    });
}

pub fn small_bucket() {
    let limit = Limit::new(1, 5_000.0);
    for threads in [1, 8] {
        each_contender(threads, limit, |name, run| {
            let mut times: Vec<_> =
                run.calls.iter().flatten().map(|call| call.0.as_secs_f64()).collect();
            times.sort_by(f64::total_cmp);
            // The most by which the grants of any span, as the callers saw them, exceed its refill.
            let (mut lowest, mut burst) = (f64::MAX, 0.0_f64);
            for (index, time) in times.iter().enumerate() {
                let ahead = index as f64 - time * limit.per_second;
                lowest = lowest.min(ahead);
                burst = burst.max(ahead - lowest + 1.0);
            }
            let rate = percent_of_rate(times.len(), limit);
            println!(
                "  {name:<12} on {threads}: {rate:5.1}% of the rate, worst burst {burst:.1} (promise 1 allows 11)"
            );
        });
    }
}

pub fn timeouts() {
    let cpu_per_call = |threads: usize| {
        let bucket = Limit::new(1, 2_000.0).penstock();
        // Half of the time that it takes to serve the patient half.
        let too_short = Duration::from_secs_f64(threads as f64 / 4.0 / 2_000.0);
        let run =
            run(threads, |index| _ = bucket.acquire(1, (index % 2 == 1).then_some(too_short)));
        let calls = run.calls.iter().map(Vec::len).sum::<usize>() as f64;
        let (cpu, timed_out) =
            (run.cpu_micros / calls, 100.0 * bucket.stats().timeouts as f64 / calls);
        println!(
            "  {threads:>5} threads: {cpu:.1} µs of CPU per call, {timed_out:.0}% of calls timed out"
        );
        cpu
    };
    let few = cpu_per_call(10);
    println!("  ratio {:.2}", cpu_per_call(1_000) / few);
}

pub fn log() {
    for (count, millis) in [(10, 5), (20, 10), (200, 101)] {
        let rate = penstock::Rate::new(count, Duration::from_millis(millis)).unwrap();
        let log = penstock::Throttle::from(penstock::algorithm::SlidingLog::new(rate).unwrap());
        let run = run(64, |_| assert!(log.acquire(1, None).is_ok()));
        let grants = run.calls.iter().map(Vec::len).sum();
        let share = percent_of_rate(grants, Limit::new(count, rate.per_second()));
        println!(
            "  {rate}: {share:.1}% of the rate, {:.2} switches per grant",
            run.switches / grants as f64
        );
    }
}
