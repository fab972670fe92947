//! Worker threads call an upstream that has a limit, first without a bucket, then with a shared one,
//! and then with one that is told ten times the limit and learns the rest from 429s.
//!
//! `cargo run --release --example throttle_upstream [-- --url URL --rate 10/s]`

mod job;
#[path = "../support/upstream.rs"]
mod upstream;

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{Parser, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use job::Job;
use penstock::{Rate, TokenBucket};
use upstream::{Meter, Reply, Upstream};

/// Sends worker threads at an upstream, without and then with a shared token bucket.
#[derive(Parser)]
struct Options {
    /// Your own endpoint, in place of the built-in one. It is only called through the bucket,
    /// which slows down after a 429
    #[arg(long, requires = "rate")]
    url: Option<String>,
    /// The upstream's limit, such as 10/s or "600 per minute"
    #[arg(long, default_value = "200/s", allow_hyphen_values = true)]
    rate: Rate,
    /// How many calls may go at once after a lull
    #[arg(long, default_value_t = 1)]
    capacity: u64,
    /// How many threads call
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u16).range(1..=1_000))]
    workers: u16,
    /// How long each run lasts
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
}

impl Options {
    /// Its burst has room for the bucket's, and for one call from each worker that is held up on
    /// its way. A client always needs a smaller capacity than its server.
    fn start_upstream(&self) -> std::io::Result<Upstream> {
        let rate = self.rate.per_second();
        let burst = self.capacity as f64 + f64::from(self.workers) + 0.002 * rate;
        let mut meter = Meter::new(rate, burst);
        Upstream::start(move |_| Reply::status(if meter.admit(1.0) { 200 } else { 429 }))
    }

    fn run(&self, title: &str, bucket: Option<Arc<TokenBucket>>) -> Result<(), Box<dyn Error>> {
        let upstream;
        let url = match self.url.as_deref().map(str::trim) {
            Some(url) if url.contains("://") => url,
            Some(url) => return Err(format!("{url:?} must start with http:// or https://").into()),
            None => {
                upstream = self.start_upstream()?;
                &upstream.url
            }
        };
        let duration = Duration::from_secs(self.seconds.into());
        let job = Job { url: url.into(), workers: self.workers.into(), duration };

        println!("{title}: {} workers for {duration:?}, limit {}", job.workers, self.rate);
        let style = ProgressStyle::with_template("  {spinner} {pos} calls in {elapsed}")?;
        let progress = ProgressBar::no_length().with_style(style);
        progress.enable_steady_tick(Duration::from_millis(100));
        let report = job.run(bucket, &progress);
        progress.finish_and_clear();

        let report = report.map_err(|error| format!("calling {url} failed: {error}"))?;
        let reached = 100.0 * report.served_per_second() / self.rate.per_second();
        println!("{report}");
        // In a shorter run the first burst would be most of the figure.
        if self.rate.per_second() * duration.as_secs_f64() >= 10.0 * self.capacity as f64 {
            println!("  rate    {reached:.1}% of the limit, the first burst included");
        }
        println!();
        Ok(())
    }
}

fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    let bucket = Arc::new(TokenBucket::new(options.capacity, options.rate)?);
    if options.url.is_none() {
        options.run("Without a bucket", None)?;
    }
    options.run("With a shared bucket", Some(bucket))?;
    if options.url.is_none() {
        let bucket =
            Arc::new(TokenBucket::new(options.capacity, 10.0 * options.rate.per_second())?);
        options.run("With a bucket that is told ten times the limit", Some(Arc::clone(&bucket)))?;
        println!("It has learned a pace of {:.0}/s.", bucket.rate().per_second());
    }
    Ok(())
}

fn main() -> ExitCode {
    let result = run(&Options::parse()).inspect_err(|error| eprintln!("error: {error}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[test]
fn https_url_starts_a_tls_handshake() {
    use std::io::Read;

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let url = format!("https://{address}/");
    let server = std::thread::spawn(move || {
        let mut record_type = [0];
        listener.accept()?.0.read_exact(&mut record_type).map(|()| record_type)
    });
    let error = run(&Options::parse_from(["", "--url", &url, "--rate", "1/s", "--workers", "1"]));
    assert!(error.unwrap_err().to_string().starts_with("calling https://"));
    // If the job never connected, this ends the server's wait.
    _ = std::net::TcpStream::connect(address);
    assert_eq!(server.join().unwrap().unwrap(), [22]);
}
