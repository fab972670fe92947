//! What do keys cost in memory and to list, and does dropping idle ones ever stall a call?
//!
//! `cargo bench --bench keys`

use std::time::{Duration, Instant};

use penstock::algorithm::Bucket;
use penstock::{Keyed, ManualClock};

fn main() {
    const KEYS: u64 = 1_000_000;
    let ours = allocation_counter::measure(|| {
        let keyed = Keyed::<u64, _>::from(Bucket::new(10, "1/h").unwrap());
        (0..KEYS).for_each(|key| assert!(keyed.try_acquire(&key, 1).is_ok()));
        std::mem::forget(keyed);
    });
    let theirs = allocation_counter::measure(|| {
        let keyed = governor::RateLimiter::keyed(governor::Quota::per_hour(1.try_into().unwrap()));
        (0..KEYS).for_each(|key| assert!(keyed.check_key(&key).is_ok()));
        std::mem::forget(keyed);
    });
    let per_key = |bytes| bytes as f64 / KEYS as f64;
    println!(
        "1M idle u64 keys: {:.1} bytes each (governor {:.1})",
        per_key(ours.bytes_current),
        per_key(theirs.bytes_current)
    );

    let keyed = Keyed::<u64, _>::from(Bucket::new(10, "1/h").unwrap());
    (0..KEYS).for_each(|key| assert!(keyed.try_acquire(&key, 1).is_ok()));
    let start = Instant::now();
    let listed = keyed.statuses().count();
    println!("listing {listed} keys: {:.0?} each", start.elapsed() / listed as u32);

    // Calls by the power of two of their nanoseconds.
    let (mut calls, mut most_keys) = ([0_u64; 65], 0);
    let churn = allocation_counter::measure(|| {
        let clock = ManualClock::new();
        let keyed =
            Keyed::<u64, _>::builder(Bucket::new(1, "1/s").unwrap()).clock(clock.clone()).build();
        for key in 0..10 * KEYS {
            clock.advance(Duration::from_micros(100));
            let start = Instant::now();
            assert!(keyed.try_acquire(&key, 1).is_ok());
            calls[(start.elapsed().as_nanos() as u64).next_power_of_two().ilog2() as usize] += 1;
            most_keys = most_keys.max(keyed.len());
        }
    });
    println!(
        "10M keys used once, 10,000 live: at most {most_keys} keys and {:.2} MB",
        churn.bytes_max as f64 / 1e6
    );
    for (power, count) in calls.iter().enumerate().filter(|&(_, &count)| count > 0) {
        println!("  {count:>9} calls within {:?}", Duration::from_nanos(1 << power));
    }
}
