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

    /// A log that is left behind grows with each run, and each run has to read all of it.
    #[test]
    fn run_leaves_no_log_beside_the_file() {
        let shell = Shell::new();
        for _ in 0..30 {
            assert_eq!(shell.ok("run --rate 99/day api -- /bin/ls"), "quota.db\n");
        }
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

mod steering {
    use super::*;

    fn assert_steers(shell: &Shell) {
        shell.ok("run --rate 2/day api --key acme");
        shell.ok("run --rate 2/day api --key other");
        shell.ok("pause api --key acme 1h");
        assert_eq!(shell.status("api --key acme")["cause"], "paused");
        assert_eq!(shell.status("api --key other")["cause"], Value::Null);
        failure(&mut shell.penstock("run --rate 2/day --timeout 0 api --key acme"), 75);

        shell.ok("resume api --key acme");
        shell.ok("run --rate 2/day --timeout 0 api --key acme");
        assert_eq!(shell.status("api --key acme")["cause"], "limit");

        let mut command = shell.penstock("run --rate 2/day --timeout 1m api --key acme");
        let mut waiter = shell.waiter("api --key acme", command.stderr(Stdio::piped()));
        shell.ok("reset api --key acme");
        assert!(waiter.0.wait().unwrap().success());
        let told = io::read_to_string(waiter.0.stderr.take().unwrap()).unwrap();
        assert_eq!(told, "", "only a terminal is told of a wait");

        let list = shell.json("list");
        let keys: Vec<_> = list.as_array().unwrap().iter().map(|limit| &limit["key"]).collect();
        assert_eq!(keys, ["acme", "other"]);
    }

    #[test]
    fn pause_resume_and_reset_steer_one_key_in_a_file() {
        assert_steers(&Shell::new());
    }

    #[test]
    #[ignore = "needs redis-server"]
    fn pause_resume_and_reset_steer_one_key_in_redis() {
        let server = Redis::start();
        assert_steers(&Shell::on(&server.url()));
    }

    #[test]
    #[ignore = "needs redis-server"]
    fn cluster_is_found_from_one_node_or_from_several() {
        let nodes = Redis::cluster();
        let shell = Shell::on(&nodes[0].url());
        assert_steers(&shell);
        let one_is_down = format!("redis://127.0.0.1:{}/, {}", free_port(), nodes[1].url());
        assert_eq!(Shell::on(&one_is_down).status("api --key other")["available"], 1);
    }

    #[test]
    #[ignore = "needs redis-server"]
    fn prefix_reaches_a_programs_limits() {
        let server = Redis::start();
        let store = redis::Store::builder(server.url()).prefix("quota:").connect().unwrap();
        store.bucket("api", 5, "1/day").unwrap().try_acquire(2).unwrap();
        let shell = Shell::on(&server.url());
        assert_eq!(shell.json("list"), json!([]));
        assert_eq!(shell.status("api --prefix quota:")["available"], 3);
        success(shell.penstock("status api").env("PENSTOCK_PREFIX", "quota:"));
    }

    #[cfg(all(feature = "http", feature = "tower"))]
    #[tokio::test]
    async fn limit_of_a_servers_requests_without_a_key_is_found_by_its_name() {
        use tower::{Layer, ServiceExt};
        let shell = Shell::new();
        let rule = SlidingLog::new("1/day").unwrap();
        let tenants = Keyed::<String, _>::builder(rule).store(&shell.file(), "api").build();
        let no_key = |_: &http::request::Parts| None::<String>;
        let answer = async |_| Ok::<_, io::Error>(http::Response::new(String::new()));
        let layer = penstock::tower::RejectLayer::per_key(tenants, no_key);
        let service = layer.layer(tower::service_fn(answer));
        service.oneshot(http::Request::new(())).await.unwrap();
        assert_eq!(shell.status("api")["available"], 0);
        shell.ok("reset api");
        assert_eq!(shell.status("api")["available"], 1);
    }
}

mod showing {
    use super::*;

    #[test]
    fn list_is_a_sorted_table_with_a_row_for_each_member() {
        let shell = Shell::new();
        let pair = (SlidingLog::new("5/day").unwrap(), Bucket::new(90, "1/day").unwrap());
        let model = Throttle::builder(pair).store(&shell.file(), "model").build();
        model.try_acquire([1, 30]).unwrap();
        shell.ok("run --rate 3/day api --key b");
        shell.ok("run --rate 3/day api --key a --cost 2");
        let expected = [
            "NAME ALGORITHM RATE AVAILABLE NEXT CAUSE WAITING KEY",
            "api sliding-log 3/day 1/3 now - 0 a",
            "api sliding-log 3/day 2/3 now - 0 b",
            "model sliding-log 5/day 4/5 now - 0 -",
            "model bucket 1/day 60/90 now - 0 -",
        ];
        assert_eq!(rows(&shell.ok("list")), expected);
        assert_eq!(rows(&shell.ok("status api --key a")), expected[..2]);
        assert_has(&shell.error("run --rate 5/day model"), "tuple");
    }

    #[test]
    fn json_has_the_whole_status() {
        let shell = Shell::new();
        shell.ok("run --rate 3/day api");
        let status = json!({
            "available": 2, "capacity": 3, "retry_after": 0.0, "cause": null, "waiting": 0,
            "rate": "3/day", "configured_rate": "3/day", "is_fallback": false,
        });
        let limit =
            json!({"name": "api", "key": null, "algorithms": ["SlidingLog"], "statuses": [status]});
        assert_eq!(shell.json("status api"), limit);
        assert_eq!(shell.json("list"), json!([limit]));
    }

    #[test]
    fn names_and_keys_are_escaped_and_can_be_pasted_into_bash() {
        let keys = [
            "\x1b[2J\r\n\t",
            "\u{9b}\x7f",
            "a\u{202e}b\u{2066}\u{200b}\u{2028}",
            "it's \\x41",
            "$(touch ran) *",
            "-",
            "--json",
            "",
            "café",
        ];
        let shell = Shell::new();
        let name = b"\xff\x1b]0;x\x07";
        let rule = SlidingLog::new("2/day").unwrap();
        let keyed = Keyed::<String, _>::builder(rule).store(&shell.file(), name).build();
        for key in keys {
            keyed.try_acquire(key, 1).unwrap();
        }
        let is_plain = |text: &str| text.chars().all(|c| matches!(c, ' '..='~' | '\n' | 'é'));
        let table = shell.ok("list");
        assert!(is_plain(&table) && is_plain(&shell.ok("list --json")), "{table:?}");
        assert_eq!(shell.json("list")[0]["name"], json!(name));

        let key_column = table.find("KEY").unwrap();
        let paste = |row: &str| {
            let name = row.split(' ').next().unwrap();
            let script = format!(r#""$0" status --json {name} --key {}"#, &row[key_column..]);
            let found = success(shell.program("bash").args(["-c", &script, PENSTOCK]));
            serde_json::from_str::<Value>(&found).unwrap()["key"].take()
        };
        let mut sorted = keys;
        sorted.sort();
        assert_eq!(table.lines().skip(1).map(paste).collect::<Vec<_>>(), sorted);

        for words in ["status", "status api --key", "run api --rate", "list", "list --store"] {
            let error = failure(shell.penstock(words).arg("\x1b[2J\n\n\u{202e}x"), 2);
            assert!(is_plain(&error), "{error:?}");
        }
    }

    #[test]
    fn damaged_limit_is_an_error_and_hides_no_other() {
        let shell = Shell::new();
        shell.ok("run --rate 3/day broken");
        shell.ok("run --rate 3/day sound");
        let file = rusqlite::Connection::open(shell.path("quota.db")).unwrap();
        file.execute("UPDATE limits SET record = x'00' WHERE key = ?1", [b"broken"]).unwrap();
        let output = shell.penstock("list").output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_has(str::from_utf8(&output.stdout).unwrap(), "sound");
        assert_has(str::from_utf8(&output.stderr).unwrap(), "damaged");
        assert_has(&shell.error("run --rate 3/day broken -- echo ran"), "damaged");
    }

    #[test]
    fn closed_pipe_is_no_panic() {
        let shell = Shell::new();
        shell.ok("run --rate 3/day api");
        let closed = || {
            let (_, mut writer) = io::pipe().unwrap();
            // Another test's child holds the other end from its fork to its exec.
            eventually("the pipe has no reader", || writer.write(b"x").is_err());
            writer
        };
        for words in ["list", "list --json", "status api", "--help"] {
            success(shell.penstock(words).stdout(closed()));
        }
        let end = shell.penstock("status unknown").stderr(closed()).status().unwrap();
        assert_eq!(end.code(), Some(2));
    }
}

mod input {
    use super::*;

    #[test]
    fn bad_input_gets_one_line_that_names_the_cause_and_makes_no_file() {
        let shell = Shell::new();
        for (words, cause) in [
            ("", "requires a subcommand"),
            ("lst", "'list'"),
            ("list --jsn", "'--json'"),
            ("run api", "--rate"),
            ("run --rate 100 api", "no period"),
            ("run --rate 1/month api", "no fixed length"),
            ("run --rate 0.5/s api", "whole count"),
            ("run --rate 1/s api curl -s", "after '--'"),
            ("run --rate 1/s --cost -1 api", "--cost"),
            ("run --rate 1/s --capacity 5 api", "--algorithm bucket"),
            ("run --rate 1/s --algorithm bucket --capacity 0 api", "capacity"),
            ("run --rate 1/s --algorithm window api", "fixed-window"),
            ("run --rate 1/s --prefix p api", "for Redis"),
            ("run --rate 1/s --store= api", "PENSTOCK_STORE"),
            ("run --rate 1/s --store no/such.db api", "no/such.db"),
            ("list", "No such file"),
            ("status api", "No such file"),
            ("pause api 1s", "No such file"),
            ("resume api", "No such file"),
            ("reset api", "No such file"),
        ] {
            assert_has(&shell.error(words), cause);
        }
        assert_has(&failure(shell.penstock("list").env_remove("PENSTOCK_STORE"), 2), "--store");
        assert_has(&failure(shell.penstock("run --rate 1/s").arg(""), 2), "name is empty");
        assert!(shell.is_empty());
    }

    #[test]
    fn unknown_name_or_key_and_impossible_request_are_errors() {
        let shell = Shell::new();
        shell.ok("run --rate 3/day api --key acme");
        for words in ["status typo", "pause typo 1s", "resume typo", "reset typo"] {
            assert_has(&shell.error(words), "no limit typo");
        }
        assert_has(&shell.error("reset api --key typo"), "no limit api --key typo");
        assert_has(&shell.error("reset api"), "add --key");
        assert_has(&shell.error("run --rate 3/day --cost 4 api"), "capacity is 3");
        let long_key = format!("run --rate 3/day api --key {}", "k".repeat(1_025));
        assert_has(&shell.error(&long_key), "1,024 bytes");
        assert_eq!(shell.json("list").as_array().unwrap().len(), 1);
    }

    #[test]
    fn durations_are_read_as_meant_or_refused() {
        let shell = Shell::new();
        shell.ok("run --rate 9/week api");
        let file = shell.file();
        for text in ["5400s", "90m", "90 min", " 1.5h\n", "1h30m", "1 Hour 30 MINUTES"] {
            success(shell.penstock("pause api").arg(text));
            let limit = file.limit("api", None).unwrap().unwrap();
            let left = limit.statuses()[0].retry_after;
            assert!(left > Duration::from_mins(70) && left <= Duration::from_mins(90), "{text}");
            limit.resume().unwrap();
        }
        for text in ["", "30", "min", "-5s", "1M", "1,5s", "1 30s", "1:30", "99999999999999999999d"]
        {
            assert_has(&failure(shell.penstock("pause api").arg(text), 2), "<DURATION>");
        }
        shell.ok("run --rate 9/week --timeout 500000000000years api");
    }

    #[test]
    fn algorithms_and_rates_are_read_in_any_spelling() {
        let shell = Shell::new();
        for (typed, meant) in [
            ("SlidingLog", "SlidingLog"),
            ("sliding_counter", "SlidingCounter"),
            ("FIXED-WINDOW", "FixedWindow"),
            ("Token Bucket", "Bucket"),
            ("bucket", "Bucket"),
            ("leaky-bucket", "LeakyBucket"),
        ] {
            let options = ["--algorithm", typed, "--rate", "5 requests per week", meant];
            success(shell.penstock("run").args(options));
            let limit = shell.json(&format!("status {meant}"));
            assert_eq!(limit["algorithms"], json!([meant]));
            assert_eq!(limit["statuses"][0]["rate"], "5/week");
        }
        assert_eq!(shell.status("Bucket")["capacity"], 5);
    }

    #[test]
    fn each_spelling_of_a_file_is_the_same_file() {
        let shell = Shell::new();
        let window = FixedWindow::new("9/36500d").unwrap();
        let api = Throttle::builder(window).store(&shell.file(), "api").build();
        let path = shell.path("quota.db").display().to_string();
        let url = format!("file://{path}");
        for store in
            ["./quota.db", " quota.db\r\n", "sqlite:quota.db", "FILE:quota.db", &path, &url]
        {
            let words = "run --algorithm fixed-window --rate 9/36500d api --store";
            success(shell.penstock(words).arg(store));
        }
        assert_eq!(api.available(), 3);
    }

    #[test]
    fn mistyped_url_is_no_file_and_shows_no_password() {
        let port = free_port();
        for store in [
            "127.0.0.1:PORT",
            "user:secret@127.0.0.1:PORT",
            "secret@127.0.0.1",
            "reddis://:secret@127.0.0.1:PORT",
            "redis:/:secret@127.0.0.1:PORT",
            "redis//:secret@127.0.0.1:PORT",
            "//user:secret@127.0.0.1:PORT/0",
            "\"redis://:secret@127.0.0.1:PORT\"",
            "redis://:secret@127.0.0.1:PORT",
            "redis://:secret@127.0.0.1:PORT/secret",
            "redis://127.0.0.1:secret",
            "redis://127.0.0.1:PORT#secret@127.0.0.1",
            "sqlite:///quota.db",
            "file:quota.db?password=secret",
            ":memory:",
        ] {
            let shell = Shell::on(&store.replace("PORT", &port.to_string()));
            let error = shell.error("run --rate 1/s api");
            assert!(!error.contains("secret") && shell.is_empty(), "{store}: {error}");
        }
    }

    #[test]
    fn help_and_misplaced_urls_show_no_password() {
        let url = format!("redis://user:secret@127.0.0.1:{}/", free_port());
        for words in ["--help", "run --help", "help list"] {
            let help = Shell::on(&url).ok(words);
            assert!(help.contains("PENSTOCK_STORE") && !help.contains("secret"), "{help}");
        }
        let shell = Shell::new();
        shell.file();
        for words in ["", "list", "status", "pause api", "run --rate", "run --rate 1/s api --"] {
            for url in [url.as_str(), "unix:///dev/null/none?pass=secret"] {
                let error = shell.error(&format!("{words} {url}"));
                assert!(!error.contains("secret"), "{error}");
            }
        }
    }

    #[test]
    #[ignore = "needs redis-server"]
    fn password_is_used_and_a_wrong_one_is_not_shown() {
        let server = Redis::with(&["--requirepass", "right,one/"]);
        let url = |password: &str| format!("redis://:{password}@127.0.0.1:{}", server.port);
        Shell::on(&url("right,one%2F")).ok("run --rate 1/s api");
        assert_has(&Shell::on(&url("right,one/")).error("list"), "%2F");
        let error = Shell::on(&url("secret")).error("list");
        assert!(error.contains("password") && !error.contains("secret"), "{error}");
    }
}
