//! The `penstock` command, as a shell uses it.

#![cfg(unix)]

#[path = "support/servers.rs"]
mod servers;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::{ffi::OsStrExt, process::ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use penstock::algorithm::{Bucket, FixedWindow, SlidingLog};
use penstock::{Keyed, Throttle, redis, sqlite};
use serde_json::{Value, json};
use servers::{Process, Redis, eventually, free_port};
use tempfile::TempDir;

const PENSTOCK: &str = env!("CARGO_BIN_EXE_penstock");

/// An empty folder to work in, with `PENSTOCK_STORE` set.
struct Shell {
    folder: TempDir,
    store: String,
}

impl Shell {
    fn new() -> Self {
        Self::on("quota.db")
    }

    fn on(store: &str) -> Self {
        Self { folder: TempDir::new().unwrap(), store: store.into() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn file(&self) -> sqlite::Store {
        sqlite::Store::open(self.path("quota.db")).unwrap()
    }

    fn is_empty(&self) -> bool {
        fs::read_dir(self.folder.path()).unwrap().next().is_none()
    }

    fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command.env("PENSTOCK_STORE", &self.store).env_remove("PENSTOCK_PREFIX");
        command
    }

    fn penstock(&self, words: &str) -> Command {
        let mut command = self.program(PENSTOCK);
        command.args(words.split_whitespace());
        command
    }

    fn ok(&self, words: &str) -> String {
        success(&mut self.penstock(words))
    }

    fn error(&self, words: &str) -> String {
        failure(&mut self.penstock(words), 2)
    }

    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{words} --json"))).unwrap()
    }

    fn status(&self, target: &str) -> Value {
        self.json(&format!("status {target}"))["statuses"][0].take()
    }

    /// Starts a run that has to wait, and returns when it is in line.
    fn waiter(&self, name: &str, command: &mut Command) -> Process {
        let process = Process(command.spawn().unwrap());
        eventually("the run is in line", || self.status(name)["waiting"] == 1);
        process
    }
}

#[track_caller]
fn success(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Gives the one line that a failure may print.
#[track_caller]
fn failure(command: &mut Command, code: i32) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let text = String::from_utf8(stderr).unwrap();
    assert_eq!((status.code(), stdout.len()), (Some(code), 0), "{command:?}: {text}");
    let line = text.strip_prefix("penstock: ").unwrap().strip_suffix('\n').unwrap();
    assert!(!line.contains(char::is_control), "{line:?}");
    line.into()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

fn signal(process: &Process, signal: Signal) {
    kill(Pid::from_raw(process.0.id() as i32), signal).unwrap();
}

/// Each row of a table, with one space between its cells.
fn rows(table: &str) -> Vec<String> {
    table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

mod running {
    use super::*;

    #[test]
    fn arguments_reach_the_command_untouched_by_any_shell() {
        let shell = Shell::new();
        let words: [&[u8]; 8] =
            [b"", b"a b", b"$HOME", b"*", b"; exit 1", b"--", b"--help", b"\xff\n"];
        let mut command = shell.penstock("run --rate 9/day api -- printf [%s]");
        let output = command.args(words.map(OsStr::from_bytes)).output().unwrap();
        assert_eq!(output.stdout, b"[][a b][$HOME][*][; exit 1][--][--help][\xff\n]");
    }

    #[test]
    fn streams_environment_and_exit_status_are_the_commands_own() {
        let shell = Shell::new();
        fs::write(shell.path("input"), b"in\0\xff").unwrap();
        let mut command = shell.penstock("run --rate 9/day api -- sh -c");
        command.arg("cat; echo $0 $WORD >&2; exit 42").env("WORD", "kept");
        let output = command.stdin(File::open(shell.path("input")).unwrap()).output().unwrap();
        assert_eq!(output.stdout, b"in\0\xff");
        assert_eq!(output.stderr, b"sh kept\n");
        assert_eq!(output.status.code(), Some(42));
    }

    #[test]
    fn command_takes_over_the_process_and_gets_its_signals() {
        let shell = Shell::new();
        let mut command = shell.penstock("run --rate 9/day api -- sh -c");
        command.arg("echo $$; exec sleep 60").stdout(Stdio::piped());
        let mut process = Process(command.spawn().unwrap());
        let pid = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap();
        assert_eq!(pid.unwrap(), process.0.id().to_string());
        signal(&process, Signal::SIGTERM);
        assert_eq!(process.0.wait().unwrap().signal(), Some(Signal::SIGTERM as i32));
    }

    #[test]
    fn command_inherits_the_callers_open_files_and_none_of_the_stores() {
        let shell = Shell::new();
        let files = |wrapper: &str| {
            let script = format!("exec 7</dev/null; {wrapper} ls /dev/fd/");
            success(shell.program("sh").args(["-c", &script, PENSTOCK]))
        };
        assert_eq!(files(r#""$0" run --rate 9/day api --"#), files(""));
    }

    #[test]
    fn command_ignores_what_the_caller_did_and_still_dies_of_a_closed_pipe() {
        let script = r#"trap '' HUP
            exec "$0" run --rate 9/day api -- sh -c 'kill -HUP $$; kill -PIPE $$'"#;
        let end = Shell::new().program("sh").args(["-c", script, PENSTOCK]).status().unwrap();
        assert_eq!(end.signal(), Some(Signal::SIGPIPE as i32));
    }

    #[test]
    fn run_that_is_killed_in_line_takes_nothing_and_leaves_it() {
        let shell = Shell::new();
        shell.ok("run --rate 2/day api");
        let mut command = shell.penstock("run --rate 2/day --cost 2 api -- touch ran");
        let mut waiter = shell.waiter("api", &mut command);
        signal(&waiter, Signal::SIGTERM);
        assert_eq!(waiter.0.wait().unwrap().signal(), Some(Signal::SIGTERM as i32));
        assert!(!shell.path("ran").exists());
        shell.ok("run --rate 2/day --timeout 30s api");
    }

    #[test]
    fn timeout_exits_with_75_and_runs_nothing() {
        let shell = Shell::new();
        shell.ok("run --rate 1/day api");
        for timeout in ["0", "20ms"] {
            let words = format!("run --rate 1/day --timeout {timeout} api -- echo ran");
            assert_has(&failure(&mut shell.penstock(&words), 75), "timed out waiting for api");
        }
    }

    #[test]
    fn command_that_is_not_there_takes_no_token() {
        let shell = Shell::new();
        fs::write(shell.path("plain"), "").unwrap();
        for program in ["no-such-program", "./plain"] {
            assert_has(&shell.error(&format!("run --rate 1/day api -- {program}")), program);
        }
        shell.ok("run --rate 1/day --timeout 0 api");
    }

    fn assert_25_of_40_run(shell: &Shell, timeout: &str) {
        let words = format!("run --rate 25/day --timeout {timeout} crowd{timeout} -- echo ran");
        let start =
            |_| shell.penstock(&words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let runs: Vec<_> = (0..40).map(start).collect::<Result<_, _>>().unwrap();
        let ends: Vec<_> = runs.into_iter().map(|run| run.wait_with_output().unwrap()).collect();
        let ran = ends.iter().filter(|end| end.status.success() && end.stdout == b"ran\n");
        let late = ends.iter().filter(|end| end.status.code() == Some(75) && end.stdout.is_empty());
        assert_eq!((ran.count(), late.count()), (25, 15), "{ends:?}");
    }

    #[test]
    fn forty_runs_at_once_on_a_new_file_and_a_quota_of_25_run_25() {
        assert_25_of_40_run(&Shell::new(), "0");
        assert_25_of_40_run(&Shell::new(), "1s");
    }

    #[test]
    #[ignore = "needs redis-server"]
    fn forty_runs_at_once_on_redis_and_a_quota_of_25_run_25() {
        let server = Redis::start();
        assert_25_of_40_run(&Shell::on(&server.url()), "0");
        assert_25_of_40_run(&Shell::on(&server.url()), "1s");
    }

    #[test]
    fn long_wait_tells_a_terminal_its_cause_and_the_time_left() {
        let shell = Shell::new();
        shell.ok("run --rate 1/h api");
        let notice = || {
            let terminal = nix::pty::openpty(None, None).unwrap();
            let mut command = shell.penstock("run --rate 1/h --timeout 30s api");
            let _run = Process(command.stderr(terminal.slave).spawn().unwrap());
            drop(command);
            let line = BufReader::new(File::from(terminal.master)).lines().next();
            let line = line.unwrap().unwrap();
            let (cause, left) = line.strip_suffix(" left").unwrap().rsplit_once(": ").unwrap();
            (cause.to_owned(), humantime::parse_duration(left).unwrap().as_secs())
        };
        let (cause, left) = notice();
        assert_eq!(cause, "penstock: waiting for api (limit)");
        assert!((1_800..=3_600).contains(&left), "{left}");

        shell.ok("pause api 5h");
        let (cause, left) = notice();
        assert_eq!(cause, "penstock: waiting for api (paused)");
        assert!(left > 4 * 3_600, "{left}");
    }

    #[test]
    fn rust_programs_and_the_command_share_a_limit_and_a_key() {
        let shell = Shell::new();
        let rule = || SlidingLog::new("10/day").unwrap();
        let file = shell.file();
        let whole = Throttle::builder(rule()).store(&file, "api").build();
        let keyed = Keyed::<u32, _>::builder(rule()).store(&file, "api").build();
        shell.ok("run --rate 10/day --cost 3 api");
        shell.ok("run --rate 10/day --cost 4 api --key 17");
        assert_eq!((whole.available(), keyed.available(&17), keyed.available(&18)), (7, 6, 10));
    }

    #[test]
    fn another_algorithm_is_refused_with_the_flags_that_match() {
        let shell = Shell::new();
        shell.file().bucket("api", 5, "100/day").unwrap().try_acquire(1).unwrap();
        let error = shell.error("run --rate 100/day api");
        let (_, flags) = error.split_once("another algorithm: ").unwrap();
        shell.ok(&format!("run {flags} api"));
        assert_eq!(shell.status("api")["available"], 3);
    }
}
