//! `run`: waits for a turn, and becomes the command.

use std::ffi::OsStr;
use std::io;
use std::process::Command;

use penstock::algorithm::{Bucket, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog};

use crate::args::{Algorithm, Place, Run};
use crate::failure::Failure;
use crate::{escape, turn};

pub fn run(place: &Place, run: &Run) -> Result<(), Failure> {
    if run.target.name().is_empty() {
        return Err(Failure::new("the limit's name is empty"));
    }
    let Some((program, arguments)) = run.command.split_first() else {
        return take_turn(place, run);
    };
    // A typing error is to cost no wait and no token.
    if let Err(which::Error::CannotFindBinaryPath) = which::which(program) {
        return Err(cannot_run(program, "it is not found, or not executable"));
    }
    take_turn(place, run)?;
    let error = become_command(Command::new(program).args(arguments));
    Err(cannot_run(program, &error.to_string()))
}

fn take_turn(place: &Place, run: &Run) -> Result<(), Failure> {
    if run.capacity.is_some() && run.algorithm != Algorithm::Bucket {
        return Err(Failure::new("only a bucket has a --capacity; use --algorithm bucket"));
    }
    match run.algorithm {
        Algorithm::SlidingLog => turn::take(SlidingLog::new(run.rate)?, place, run),
        Algorithm::SlidingCounter => turn::take(SlidingCounter::new(run.rate)?, place, run),
        Algorithm::FixedWindow => turn::take(FixedWindow::new(run.rate)?, place, run),
        Algorithm::LeakyBucket => turn::take(LeakyBucket::new(run.rate)?, place, run),
        Algorithm::Bucket => {
            let capacity = run.capacity.unwrap_or(run.rate.count().max(1.0) as u64);
            turn::take(Bucket::new(capacity, run.rate)?, place, run)
        }
    }
}

fn cannot_run(program: &OsStr, cause: &str) -> Failure {
    let program = escape::without_password(&escape::word(program.as_encoded_bytes()));
    Failure::new(format!("cannot run {program}: {cause}"))
}

/// The command takes this process over, so there is nobody in between to pass anything on.
#[cfg(unix)]
fn become_command(command: &mut Command) -> io::Error {
    std::os::unix::process::CommandExt::exec(command)
}

#[cfg(not(unix))]
fn become_command(command: &mut Command) -> io::Error {
    match command.status() {
        Ok(status) => std::process::exit(status.code().unwrap_or(1)),
        Err(error) => error,
    }
}
