//! How many calls get through when several processes flood one shared limit?

use std::time::{Duration, Instant};

use penstock::Throttle;
use penstock::algorithm::SlidingLog;
use penstock::redis::Store;

use crate::support::hybrid::Hybrid;
use crate::support::on_threads;
use crate::support::rows::servers::Redis;

const STORES: usize = 4;

/// A window of one second lets its count through three times in this.
const SPAN: Duration = Duration::from_millis(2_900);

fn let_through<L: Sync>(connect: impl Fn(&str) -> L, check: impl Fn(&L) -> bool + Sync) -> usize {
    let server = Redis::start();
    let limiters = [(); STORES].map(|()| connect(&server.url()));
    let start = Instant::now();
    let flood = |index: usize| {
        let calls = std::iter::repeat_with(|| check(&limiters[index]));
        calls.take_while(|_| start.elapsed() < SPAN).filter(|&is_granted| is_granted).count()
    };
    on_threads(STORES, flood).into_iter().sum()
}

pub fn print() {
    let ours = |url: &str| {
        let log = SlidingLog::new("10k/s").unwrap();
        Throttle::builder(log).store(&Store::connect(url).unwrap(), "bench").build()
    };
    println!("\nLet through, of 30,000 that the limit allows, by {STORES} stores flat out:");
    println!("  penstock {}", let_through(ours, |throttle| throttle.try_acquire(1).is_ok()));
    println!("  trypema, hybrid {}", let_through(|url| Hybrid::connect(url, 1e4), Hybrid::check));
}
