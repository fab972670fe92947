//! Several processes draw on one quota in Redis. See `support/fleet.rs` for what each one does.
//!
//! `cargo run --example shared_quota --features redis [-- --url redis://127.0.0.1/]`

#[path = "support/fleet.rs"]
mod fleet;
#[path = "../tests/support/servers.rs"]
mod servers;

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, value_parser};
use fleet::{Fleet, Work};
use penstock::Rate;
use penstock::redis::Store;

/// Starts several processes that share one token bucket in Redis.
#[derive(Parser)]
struct Options {
    /// A Redis or Valkey server [default: starts redis-server on loopback]
    #[arg(long)]
    url: Option<String>,
    /// The quota of all processes together
    #[arg(long, default_value = "200/s", allow_hyphen_values = true)]
    rate: Rate,
    /// How many processes to start, each with four threads
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u8).range(1..))]
    processes: u8,
}

fn run() -> Result<(), Box<dyn Error>> {
    fleet::work_if_child()?;
    let Options { url, rate, processes } = Options::parse();
    let mut server = None;
    let url = url.unwrap_or_else(|| server.insert(servers::Redis::start()).url());
    Store::connect(&url)?;

    let duration = Duration::from_secs(3);
    println!("{processes} processes share {rate} for {duration:?}");
    let works = vec![Work::of(4); processes.into()];
    let shares: Vec<_> =
        Fleet::new(url, 1, rate, duration).run(&works, &[])?.iter().map(Vec::len).collect();
    for (number, grants) in (1..).zip(&shares) {
        println!("  process {number}: {grants} grants");
    }
    println!("  together: {:.1}/s", shares.iter().sum::<usize>() as f64 / duration.as_secs_f64());
    Ok(())
}

fn main() -> ExitCode {
    let result = run().inspect_err(|error| eprintln!("error: {error}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
