//! Pushes one stream of requests through all five algorithms, and shows what each lets through.
//!
//! `cargo run --example compare [-- times.txt --rate 100/min --svg out.svg]`

mod picture;
mod times;

use std::error::Error;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use penstock::algorithm::{Bucket, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog};
use penstock::{Limiter, Rate, replay};

const COLUMNS: usize = 64;

/// Pushes one stream of requests through all five algorithms.
#[derive(Parser)]
struct Options {
    /// A file with one time in seconds on each line [default: a burst across a window's edge]
    file: Option<PathBuf>,
    /// The limit. The bucket's capacity is its count
    #[arg(long, default_value = "10/10s", allow_hyphen_values = true)]
    rate: Rate,
    /// Where to write the picture
    #[arg(long, default_value = "compare.svg")]
    svg: PathBuf,
}

struct Timeline {
    name: &'static str,
    is_granted: Vec<bool>,
    /// The most grants in one rolling period, and from the first of them to the last.
    worst: (usize, Range<Duration>),
}

impl Timeline {
    fn new(name: &'static str, mut limiter: impl Limiter, times: &[Duration], rate: Rate) -> Self {
        let is_granted = replay(&mut limiter, times.iter().copied());
        let grants: Vec<_> =
            times.iter().zip(&is_granted).filter(|(_, is)| **is).map(|(time, _)| *time).collect();
        let from = |(index, &first): (usize, &Duration)| {
            let count = grants[index..].partition_point(|&time| time - first < rate.period());
            (count, first..grants[index + count - 1])
        };
        let worst = grants.iter().enumerate().map(from).rev().max_by_key(|(count, _)| *count);
        Self { name, is_granted, worst: worst.unwrap_or_default() }
    }

    fn strip(&self, per_column: usize) -> String {
        let mark = |column: &[bool]| match (column.contains(&true), column.contains(&false)) {
            (true, false) => '#',
            (true, true) => '+',
            (false, _) => '.',
        };
        self.is_granted.chunks(per_column).map(mark).collect()
    }
}

fn timelines(times: &[Duration], rate: Rate) -> Result<[Timeline; 5], penstock::ConfigError> {
    let window = FixedWindow::new(rate)?;
    Ok([
        Timeline::new("Bucket", Bucket::with_burst(rate, 1.0)?, times, rate),
        Timeline::new("LeakyBucket", LeakyBucket::new(rate)?, times, rate),
        Timeline::new("FixedWindow", window, times, rate),
        Timeline::new("SlidingLog", SlidingLog::new(rate)?, times, rate),
        Timeline::new("SlidingCounter", SlidingCounter::new(rate)?, times, rate),
    ])
}

/// Six requests for each token, from a fifth of a period before a window's edge.
fn burst(rate: Rate) -> Vec<Duration> {
    let steps = 5 * rate.count().clamp(1.0, 1e5) as u32;
    (steps * 4 / 5..2 * steps).map(|step| rate.period() * step / steps).collect()
}

fn run(Options { file, rate, svg }: Options) -> Result<(), Box<dyn Error>> {
    let times = match &file {
        Some(file) => std::fs::read(file)
            .map_err(|error| error.to_string())
            .and_then(|bytes| times::parse(&bytes))
            .map_err(|error| format!("{}: {error}", file.display()))?,
        None => burst(rate),
    };
    if file.is_some_and(|file| file.canonicalize().ok() == svg.canonicalize().ok()) {
        return Err(format!("the picture would overwrite the input, {}", svg.display()).into());
    }
    let timelines = timelines(&times, rate)?;

    let (first, last) = (times[0], times[times.len() - 1]);
    println!("{} requests from {first:?} to {last:?}, limit {rate}", times.len());
    let per_column = times.len().div_ceil(COLUMNS);
    match per_column {
        1 => println!("# granted, . refused\n"),
        _ => println!("{per_column} to a column: # all granted, + some, . none\n"),
    }
    for timeline in &timelines {
        let granted = timeline.is_granted.iter().filter(|is| **is).count();
        let (name, strip, worst) = (timeline.name, timeline.strip(per_column), timeline.worst.0);
        println!("{name:15}{strip}  {granted} granted, worst window {worst}");
    }
    picture::draw(&svg, &times, &timelines, rate)
        .map_err(|error| format!("{}: {error}", svg.display()))?;
    println!("\nWrote {}", svg.display());
    Ok(())
}

fn main() -> ExitCode {
    let result = run(Options::parse()).inspect_err(|error| eprintln!("error: {error}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[test]
fn burst_across_the_edge_shows_each_worst_window() {
    let rate = "10/10s".parse().unwrap();
    let worst = timelines(&burst(rate), rate).unwrap().map(|timeline| timeline.worst.0);
    assert_eq!(worst, [19, 10, 20, 10, 17]);
}
