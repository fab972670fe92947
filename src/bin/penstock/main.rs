//! The `penstock` command: stored limits for shell scripts and for operators.

#![forbid(unsafe_code)]

mod args;
mod escape;
mod failure;
mod report;
mod run;
mod store;
mod turn;

use std::process::ExitCode;

use self::args::{Action, Args};
use self::failure::Failure;
use self::store::Store;

fn main() -> ExitCode {
    match Args::read().and_then(act) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn act(Args { place, action }: Args) -> Result<(), Failure> {
    let open = || Store::open(&place);
    match action {
        Action::Run(run) => run::run(&place, &run),
        Action::List { json } => report::list(open()?.limits(), json),
        Action::Status { target, json } => report::status(&open()?.find(&target)?, json),
        Action::Pause { target, duration } => Ok(open()?.find(&target)?.pause_for(duration)?),
        Action::Resume { target } => Ok(open()?.find(&target)?.resume()?),
        Action::Reset { target } => Ok(open()?.find(&target)?.reset()?),
    }
}
