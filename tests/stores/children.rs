//! Processes that a test starts by running itself again.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};
use std::{env, thread};

use penstock::{AcquireError, TokenBucket, sqlite};

use crate::open;
use crate::servers::Process;

const ALONE: &str = "PENSTOCK_TEST_ALONE";
const FILE: &str = "PENSTOCK_TEST_FILE";

fn command(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--include-ignored", "--nocapture", "--exact", test]);
    command
}

/// Runs the body of the current test in a process that has no other test in it.
pub fn alone(body: impl FnOnce()) {
    if env::var_os(ALONE).is_some() {
        return body();
    }
    let output = command(thread::current().name().unwrap()).env(ALONE, "1").output().unwrap();
    let has_passed = String::from_utf8_lossy(&output.stdout).contains(" 1 passed");
    assert!(has_passed, "{}", String::from_utf8_lossy(&output.stderr));
}

/// Another process, which takes from a quota in a file when it is told to.
pub struct Taker {
    process: Process,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Taker {
    pub const QUOTA: u64 = 1_000;

    pub fn quota(store: &sqlite::Store) -> TokenBucket {
        store.bucket("quota", Self::QUOTA, "1/day").unwrap()
    }

    /// It opens the file when it is first asked.
    pub fn start(path: &Path) -> Self {
        let mut command = command("children::taker");
        command.env(FILE, path).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process(command.spawn().unwrap());
        let answers = BufReader::new(process.0.stdout.take().unwrap()).lines();
        Self { process, answers }
    }

    /// Has it try so many times for one token.
    pub fn ask(&mut self, tries: u64) {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{tries}").unwrap();
    }

    pub fn granted(&mut self) -> u64 {
        let count = |line: String| line.strip_prefix("granted ")?.parse().ok();
        self.answers.by_ref().map(Result::unwrap).find_map(count).expect("the store failed it")
    }

    pub fn take(&mut self, tries: u64) -> u64 {
        self.ask(tries);
        self.granted()
    }
}

#[test]
#[ignore = "the other tests run it"]
fn taker() {
    let Some(path) = env::var_os(FILE) else { return };
    let mut opened = None;
    for tries in std::io::stdin().lines() {
        let tries: u64 = tries.unwrap().parse().unwrap();
        let store = opened.get_or_insert_with(|| {
            let store = open(path.as_ref());
            (Taker::quota(&store), store)
        });
        let (quota, store) = &*store;
        let is_granted = |_: &u64| {
            let outcome = quota.try_acquire(1);
            assert!(
                !matches!(outcome, Err(AcquireError::Store { .. })),
                "{:?}",
                store.last_error()
            );
            outcome.is_ok()
        };
        println!("\ngranted {}", (0..tries).filter(is_granted).count());
    }
}
