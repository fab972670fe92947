//! What the benchmarks share: a row of contenders for one job, and how one is timed.

#![allow(dead_code, reason = "each benchmark uses a part")]

#[cfg(feature = "redis")]
pub mod hybrid;
pub mod peers;
pub mod rows;

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

/// One job. The first contender is penstock.
pub struct Row {
    pub group: &'static str,
    pub name: String,
    pub threads: usize,
    pub contenders: Vec<Contender>,
}

pub struct Contender {
    pub name: &'static str,
    /// A peer does the same job. A baseline is only something to measure against.
    pub is_peer: bool,
    /// Makes the limiter. That is put off until the row's turn, since some are large.
    pub prepare: Box<dyn Fn() -> Runner>,
}

/// Makes this many calls on each of the row's threads.
pub type Runner = Box<dyn Fn(u64) -> Sample>;

pub struct Sample {
    pub elapsed: Duration,
    pub granted: u64,
}

impl Row {
    pub fn new(group: &'static str, name: impl Into<String>, threads: usize) -> Self {
        Self { group, name: name.into(), threads, contenders: Vec::new() }
    }

    pub fn title(&self) -> String {
        match self.threads {
            1 => self.name.clone(),
            threads => format!("{}, {threads} threads", self.name),
        }
    }

    /// Adds a contender whose threads share one limiter. `call` gets a running number.
    pub fn with<L: Sync + 'static>(
        self,
        name: &'static str,
        make: impl Fn() -> L + 'static,
        call: impl Fn(&L, u64) -> bool + Copy + Sync + 'static,
    ) -> Self {
        self.with_workers(name, make, |_| (), move |limiter, (), number| call(limiter, number))
    }

    /// As [`with`](Self::with), where each thread also has a state of its own.
    pub fn with_workers<L: Sync + 'static, W>(
        mut self,
        name: &'static str,
        make: impl Fn() -> L + 'static,
        worker: impl Fn(&L) -> W + Copy + Sync + 'static,
        call: impl Fn(&L, &mut W, u64) -> bool + Copy + Sync + 'static,
    ) -> Self {
        let threads = self.threads;
        let prepare = move || -> Runner {
            let limiter = make();
            Box::new(move |calls| {
                let barrier = Barrier::new(threads);
                let runs = on_threads(threads, |index| {
                    let (limiter, mut state) = (black_box(&limiter), worker(&limiter));
                    let first = index as u64 * 7_654_321;
                    barrier.wait();
                    let (start, mut granted) = (Instant::now(), 0);
                    for number in first..first + calls {
                        granted += u64::from(call(limiter, &mut state, number));
                    }
                    (start, Instant::now(), granted)
                });
                let (start, end) =
                    (runs.iter().map(|run| run.0).min(), runs.iter().map(|run| run.1).max());
                Sample {
                    elapsed: end.unwrap() - start.unwrap(),
                    granted: runs.iter().map(|run| run.2).sum(),
                }
            })
        };
        self.contenders.push(Contender { name, is_peer: true, prepare: Box::new(prepare) });
        self
    }

    /// Marks the last contender as a baseline.
    pub fn baseline(mut self) -> Self {
        self.contenders.last_mut().unwrap().is_peer = false;
        self
    }
}

/// Whether a call succeeded. The optimiser has to build the whole result.
#[inline(always)]
pub fn ok<T, E>(result: Result<T, E>) -> bool {
    black_box(&result);
    result.is_ok()
}

pub fn on_threads<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let work = &work;
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|index| scope.spawn(move || work(index))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    })
}

/// Whether the command line asks for `title`: it names no rows, or a part of this one.
pub fn is_wanted(title: &str) -> bool {
    let mut filters = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).peekable();
    filters.peek().is_none() || filters.any(|filter| title.contains(&filter))
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
