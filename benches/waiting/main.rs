//! What does waiting cost, and is the rate reached?
//!
//! `cargo bench --all-features --bench waiting [-- threads small timeouts tasks drops lines log io stores far crowd]`

#[cfg(all(feature = "redis", feature = "sqlite"))]
#[path = "../../tests/support/distance.rs"]
mod distance;
#[cfg(all(feature = "redis", feature = "sqlite"))]
#[path = "../../examples/support/fleet.rs"]
mod fleet;
mod scaling;
#[cfg(all(feature = "redis", feature = "sqlite"))]
mod stores;
#[path = "../support/mod.rs"]
mod support;
mod tasks;
mod threads;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock::TokenBucket;
use penstock::io::Throttled;

const SPAN: Duration = Duration::from_secs(3);

/// This process's CPU time in microseconds, and its context switches.
#[cfg(unix)]
fn usage() -> (f64, f64) {
    use nix::sys::resource::{UsageWho, getrusage};
    use nix::sys::time::TimeValLike;
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    let switches = usage.voluntary_context_switches() + usage.involuntary_context_switches();
    ((usage.user_time() + usage.system_time()).num_microseconds() as f64, switches as f64)
}

#[cfg(not(unix))]
fn usage() -> (f64, f64) {
    (f64::NAN, f64::NAN)
}

/// Accepts 1,400 bytes at a time.
struct Packets;

impl Write for Packets {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        Ok(buf.len().min(1_400))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn short_writes() {
    for (rate, buffer) in [(1e6, 1 << 16), (5e8, 1 << 16), (5e8, 1 << 23)] {
        let bucket = Arc::new(TokenBucket::new(rate as u64 / 100, rate).unwrap());
        let (mut writer, buf) = (Throttled::new(Packets, Arc::clone(&bucket)), vec![0; buffer]);
        bucket.lower_to(0);
        let (start, mut written) = (Instant::now(), 0);
        while start.elapsed() < SPAN {
            written += writer.write(&buf).unwrap();
        }
        let share = written as f64 / start.elapsed().as_secs_f64() / rate;
        println!("  {} MB/s, buffer of {buffer}: {:.1}% of the rate", rate / 1e6, 100.0 * share);
    }
}

fn main() {
    #[cfg(all(feature = "redis", feature = "sqlite"))]
    fleet::work_if_child().unwrap();
    let parts: &[(&str, fn())] = &[
        ("threads: 64 waiting, capacity 10, 2,000/s", threads::crowd),
        ("small: capacity 1, 5,000/s", threads::small_bucket),
        ("timeouts: half of the callers time out, 2,000/s", threads::timeouts),
        ("tasks: 10,000 waiting, capacity 100, 20,000/s", tasks::crowd),
        ("drops: waiting futures, dropped", tasks::drops),
        ("lines: each grant makes one more call", scaling::long_lines),
        ("log: 64 waiting on a SlidingLog", threads::log),
        ("io: capacity 10 ms of the rate, short writes", short_writes),
        #[cfg(all(feature = "redis", feature = "sqlite"))]
        ("stores: real processes on one limit", stores::processes),
        #[cfg(all(feature = "redis", feature = "sqlite"))]
        ("far: three processes with a backlog, 100/s", stores::far),
        #[cfg(all(feature = "redis", feature = "sqlite"))]
        ("crowd: 100 processes flat out on one SQLite file", stores::crowd),
    ];
    for (title, run) in parts.iter().filter(|(title, _)| support::is_wanted(title)) {
        println!("{title}");
        run();
    }
}
