//! How the command fails: one line on standard error, and an exit status.

use std::io::{self, Write};
use std::process::ExitCode;

use crate::escape;

/// `EX_TEMPFAIL` of `sysexits.h`: it is worth trying again later.
const TIMED_OUT: u8 = 75;
const OTHER: u8 = 2;

pub struct Failure {
    cause: String,
    status: u8,
}

impl Failure {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), status: OTHER }
    }

    pub fn timed_out(cause: String) -> Self {
        Self { cause, status: TIMED_OUT }
    }

    pub fn report(self) -> ExitCode {
        tell(&self.cause);
        self.status.into()
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error.to_string())
    }
}

/// It is one write, so that the lines of parallel runs do not mix.
pub fn tell(message: &str) {
    let line = format!("penstock: {}\n", escape::line(message));
    // There is nowhere else to say that this failed.
    _ = io::stderr().write_all(line.as_bytes());
}
