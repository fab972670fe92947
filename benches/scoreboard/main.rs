//! How does each way of acquiring compare with the fastest peer for that job?
//!
//! `cargo bench --all-features --bench scoreboard [-- PART_OF_A_ROW ...]`
//!
//! It needs `nginx` and `redis-server`. With `-- --chart` it also redraws `docs/performance.svg`.

mod chart;
mod exactness;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use support::{Row, Runner, is_wanted, median};

const ROUNDS: usize = 7;

/// Long enough for threads to overlap in earnest, and for many ticks of the coarse clock.
const SAMPLE: Duration = Duration::from_millis(50);

/// Stock lapses while the others have their turns, and takes a dozen round trips to build up again.
const STORE_SAMPLE: Duration = Duration::from_millis(250);

/// For each contender, its time per decision and the share that it granted.
type Round = Vec<(f64, f64)>;

struct Score {
    name: &'static str,
    is_peer: bool,
    /// Wall time per decision, over all threads.
    nanos: f64,
    /// Its time over penstock's, as the median of the rounds.
    ratio: f64,
    granted: f64,
}

/// How many calls per thread fill a sample. This also warms up, and drains what should be empty.
fn calibrate(run: &Runner, sample: Duration) -> u64 {
    let mut calls = 16;
    loop {
        let elapsed = run(calls).elapsed;
        if elapsed > sample / 2 {
            return (calls as f64 * sample.div_duration_f64(elapsed)).ceil() as u64;
        }
        calls *= 4;
    }
}

/// The contenders take turns, so that a noisy moment hits them alike.
fn measure(row: &Row) -> Vec<Score> {
    let runners: Vec<_> = row.contenders.iter().map(|contender| (contender.prepare)()).collect();
    let span = if row.group == "stores" { STORE_SAMPLE } else { SAMPLE };
    let calls: Vec<_> = runners.iter().map(|run| calibrate(run, span)).collect();
    let sample = |(run, &calls): (&Runner, &u64)| {
        let (sample, decisions) = (run(calls), (calls * row.threads as u64) as f64);
        (sample.elapsed.as_nanos() as f64 / decisions, sample.granted as f64 / decisions)
    };
    let rounds: Vec<Round> =
        (0..ROUNDS).map(|_| runners.iter().zip(&calls).map(sample).collect()).collect();
    let over_rounds = |figure: &dyn Fn(&Round) -> f64| median(rounds.iter().map(figure).collect());
    let score = |(index, contender): (usize, &support::Contender)| Score {
        name: contender.name,
        is_peer: contender.is_peer,
        nanos: over_rounds(&|round| round[index].0),
        ratio: over_rounds(&|round| round[index].0 / round[0].0),
        granted: over_rounds(&|round| round[index].1),
    };
    row.contenders.iter().enumerate().map(score).collect()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("| Job | Granted | penstock, ns | Fastest peer, ns | Lead | Others, ns |");
    println!("| --- | ---: | ---: | --- | ---: | --- |");
    let mut leads = Vec::new();
    for row in support::rows::all()
        .into_iter()
        .filter(|row| is_wanted(&format!("{}/{}", row.group, row.title())))
    {
        let mut scores = measure(&row);
        let ours = scores.remove(0);
        scores.sort_by(|a, b| b.is_peer.cmp(&a.is_peer).then(a.ratio.total_cmp(&b.ratio)));
        let show = |score: &Score| match score.is_peer {
            true => format!("{} {:.1}", score.name, score.nanos),
            false => {
                format!("{} {:.1} (ours costs {:.2}×)", score.name, score.nanos, 1.0 / score.ratio)
            }
        };
        let best = scores[0].is_peer.then(|| scores.remove(0));
        println!(
            "| {} | {:.0}% | {:.1} | {} | {} | {} |",
            row.title(),
            100.0 * ours.granted,
            ours.nanos,
            best.as_ref().map_or_default(show),
            best.as_ref().map_or_default(|best| format!("{:.2}×", best.ratio)),
            scores.iter().map(show).collect::<Vec<_>>().join(", "),
        );
        leads.extend(best.map(|best| (row.title(), best.ratio)));
    }
    if is_wanted("stores/let through") {
        exactness::print();
    }
    if std::env::args().any(|arg| arg == "--chart") {
        chart::draw(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/performance.svg"), &leads)?;
    }
    Ok(())
}
