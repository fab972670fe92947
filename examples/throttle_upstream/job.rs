//! Worker threads that call one URL for a while, and what came of it.

use std::fmt;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use penstock::{Feedback, TokenBucket};
use ureq::Agent;

#[derive(Clone)]
pub struct Job {
    pub url: String,
    pub workers: usize,
    pub duration: Duration,
}

#[derive(Default)]
struct Tally {
    served: u64,
    too_many: u64,
    other_errors: u64,
}

pub struct Report {
    workers: Vec<Tally>,
    duration: Duration,
}

impl Job {
    /// Calls as fast as `bucket` allows, or flat out if there is none.
    pub fn run(
        &self,
        bucket: Option<Arc<TokenBucket>>,
        progress: &ProgressBar,
    ) -> Result<Report, ureq::Error> {
        let end = Instant::now() + self.duration;
        let spawn = |_| {
            let (url, bucket, progress) = (self.url.clone(), bucket.clone(), progress.clone());
            thread::spawn(move || work(&url, bucket.as_deref(), end, &progress))
        };
        let threads: Vec<_> = (0..self.workers).map(spawn).collect();
        let workers = threads.into_iter().map(|thread| thread.join().expect("a worker panicked"));
        Ok(Report { workers: workers.collect::<Result<_, _>>()?, duration: self.duration })
    }
}

fn work(
    url: &str,
    bucket: Option<&TokenBucket>,
    end: Instant,
    progress: &ProgressBar,
) -> Result<Tally, ureq::Error> {
    let mut config = Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_global(Some(Duration::from_secs(30)));
    // A proxy from the environment could not reach this machine's own servers.
    if url.split_once("://").is_some_and(|(_, rest)| rest.starts_with("127.0.0.1:")) {
        config = config.proxy(None);
    }
    let (agent, mut tally) = (config.build().new_agent(), Tally::default());
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        // This line and the report below are all that the limit takes.
        let Ok(permit) = bucket.map(|bucket| bucket.acquire(1, left)).transpose() else { break };
        let mut response = agent.get(url).call()?;
        std::io::copy(&mut response.body_mut().as_reader(), &mut std::io::sink())?;
        if let Some((bucket, permit)) = bucket.zip(permit).filter(|_| response.status() == 429) {
            bucket.report(permit, Feedback::throttled());
        }
        match response.status().as_u16() {
            ..400 => tally.served += 1,
            429 => tally.too_many += 1,
            _ => tally.other_errors += 1,
        }
        progress.inc(1);
    }
    Ok(tally)
}

impl Tally {
    fn calls(&self) -> u64 {
        self.served + self.too_many + self.other_errors
    }
}

impl Report {
    fn total(&self, count: impl Fn(&Tally) -> u64) -> u64 {
        self.workers.iter().map(count).sum()
    }

    /// How many calls were answered 429.
    pub fn too_many(&self) -> u64 {
        self.total(|tally| tally.too_many)
    }

    pub fn served_per_second(&self) -> f64 {
        self.total(|tally| tally.served) as f64 / self.duration.as_secs_f64()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (calls, other_errors) = (self.total(Tally::calls), self.total(|t| t.other_errors));
        writeln!(f, "  calls   {calls}")?;
        writeln!(f, "  429s    {}", self.too_many())?;
        if other_errors > 0 {
            writeln!(f, "  errors  {other_errors} with another status of 400 or above")?;
        }
        writeln!(f, "  served  {:.1}/s", self.served_per_second())?;
        write!(f, "  shares ")?;
        let share = |tally: &Tally| 100.0 * tally.calls() as f64 / calls.max(1) as f64;
        self.workers.iter().try_for_each(|tally| write!(f, " {:.1}%", share(tally)))
    }
}
