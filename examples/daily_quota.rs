//! A command-line tool that may make 1,000 calls a day, however often it is run.
//!
//! `cargo run --example daily_quota --features sqlite [-- FILE]`

use penstock::algorithm::FixedWindow;
use penstock::sqlite::Store;
use penstock::{AcquireError, Throttle};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os()
        .nth(1)
        .map_or(std::env::temp_dir().join("penstock-daily-quota.db"), Into::into);
    let store = Store::open(path)?;
    let quota =
        Throttle::builder(FixedWindow::new("1000/day")?).store(&store, "search-api").build();
    for call in 0..300 {
        match quota.try_acquire(1) {
            Ok(_) => {}
            Err(AcquireError::Unavailable { retry_after, .. }) => {
                println!(
                    "stopped after {call} calls: the quota is back in {} min",
                    retry_after.as_secs() / 60
                );
                return Ok(());
            }
            Err(failure) => return Err(failure.into()),
        }
    }
    println!("made 300 calls; {} are left today", quota.available());
    Ok(())
}
