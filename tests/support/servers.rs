//! Real servers on free loopback ports. Each is stopped by its process id when dropped.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use tempfile::TempDir;

/// A node of a cluster talks to the others on the port that is so much above its own.
const BUS_OFFSET: u16 = 10_000;

/// A port that is free and stays so: it lies below those that the system hands out by itself, and
/// this process never offers it twice. The same goes for its cluster bus.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 11_000 + (process::id() % 40) as u16 * 250;
    let mut ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed));
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    ports.find(|&port| is_free(port) && is_free(port + BUS_OFFSET)).unwrap()
}

/// Polls until `done`, and fails after 30 s.
pub fn eventually(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(30), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub struct Process(pub Child);

impl Process {
    fn listening(mut command: Command, port: u16) -> Self {
        let program = command.get_program().to_owned();
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        let mut process =
            Self(child.unwrap_or_else(|error| {
                panic!("cannot start {program:?}, is it installed? {error}")
            }));
        eventually("the server listens", || {
            assert_eq!(process.0.try_wait().unwrap(), None, "{program:?} stopped");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// nginx with `limit_req`. It admits `burst + 1` at once, and then answers a bare 429. Under
/// `/polite` it adds `Retry-After: 1`.
pub struct Nginx {
    pub url: String,
    _process: Process,
    _folder: TempDir,
}

impl Nginx {
    pub fn start(per_second: u32, burst: u32) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr crit;
            events {{}}
            http {{
                access_log off; keepalive_requests 1000000;
                client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
                uwsgi_temp_path tmp; scgi_temp_path tmp;
                limit_req_zone $server_port zone=all:1m rate={per_second}r/s;
                server {{
                    listen 127.0.0.1:{port};
                    limit_req_status 429;
                    # `return` would answer before the limit is applied.
                    location / {{ limit_req zone=all burst={burst} nodelay; empty_gif; }}
                    location /polite {{ limit_req zone=all burst={burst} nodelay; empty_gif; add_header Retry-After 1 always; }}
                }}
            }}"
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut command = Command::new("nginx");
        command.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        let url = format!("http://127.0.0.1:{port}/");
        Self { url, _process: Process::listening(command, port), _folder: folder }
    }
}

/// `redis-server`, or the program that `PENSTOCK_REDIS_SERVER` names. It saves nothing.
pub struct Redis {
    pub port: u16,
    options: Vec<String>,
    process: Option<Process>,
    folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(options: &[&str]) -> Self {
        let options = options.iter().map(|&option| option.into()).collect();
        let mut server =
            Self { port: free_port(), options, process: None, folder: TempDir::new().unwrap() };
        server.restart();
        server
    }

    /// A Sentinel that watches nothing.
    pub fn sentinel() -> Self {
        let mut server = Self::start();
        fs::write(server.folder.path().join("sentinel.conf"), "").unwrap();
        server.restart_with(&["sentinel.conf", "--sentinel"]);
        server
    }

    /// Stops the process where it is, or lets it go on.
    #[cfg(unix)]
    pub fn freeze(&self, is_frozen: bool) {
        use nix::sys::signal::{Signal, kill};
        let pid = nix::unistd::Pid::from_raw(self.process.as_ref().unwrap().0.id() as i32);
        kill(pid, if is_frozen { Signal::SIGSTOP } else { Signal::SIGCONT }).unwrap();
    }

    /// A node of a cluster that has no slots and knows no other.
    pub fn node() -> Self {
        Self::with(&["--cluster-enabled", "yes", "--repl-diskless-sync-delay", "0"])
    }

    /// Starts again as a cluster of one node, which sends its clients to `port`.
    pub fn become_cluster_behind(&mut self, port: u16) {
        let port = port.to_string();
        let address = ["--cluster-announce-ip", "127.0.0.1", "--cluster-announce-port", &port];
        self.restart_with(&[&["--cluster-enabled", "yes"], &address[..]].concat());
        self.add_slots(0..16_384);
    }

    fn add_slots(&self, slots: Range<u16>) {
        // Redis 6 takes no ranges, and an inline command is at most 64 KB.
        let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
        for some in slots.chunks(2_000) {
            assert_eq!(self.say(&format!("CLUSTER ADDSLOTS {}", some.join(" "))), "+OK");
        }
    }

    /// Three masters that share the slots.
    pub fn cluster() -> [Self; 3] {
        let nodes = [(); 3].map(|()| Self::node());
        for (node, slots) in nodes.iter().zip([0..5_461, 5_461..10_923, 10_923..16_384]) {
            node.add_slots(slots);
            node.say(&format!("CLUSTER MEET 127.0.0.1 {}", nodes[0].port));
        }
        let is_up = |node: &Self| node.say("CLUSTER INFO").contains("cluster_state:ok");
        eventually("the cluster has formed", || nodes.iter().all(is_up));
        nodes
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}/", self.port)
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart_with(&mut self, options: &[&str]) {
        self.options = options.iter().map(|&option| option.into()).collect();
        self.restart();
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut command =
            Command::new(env::var_os("PENSTOCK_REDIS_SERVER").unwrap_or("redis-server".into()));
        command.args(&self.options).current_dir(self.folder.path());
        command.args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--save", ""]);
        self.process = Some(Process::listening(command, self.port));
    }

    /// Sends one inline command, and gives the raw reply.
    pub fn say(&self, command: &str) -> String {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        stream.write_all(format!("{command}\r\nQUIT\r\n").as_bytes()).unwrap();
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply).unwrap();
        String::from_utf8_lossy(&reply).trim_end().strip_suffix("+OK").unwrap().trim_end().into()
    }

    /// The number that follows `label` in the server's `INFO`, or zero if it is not there.
    pub fn count(&self, label: &str) -> u64 {
        let info = self.say("INFO all");
        let Some((_, rest)) = info.split_once(&format!("\n{label}")) else { return 0 };
        rest.split([',', '\r']).next().unwrap().parse().unwrap()
    }

    /// How many scripts it has been asked to run by their hash, which is one for each round trip.
    pub fn round_trips(&self) -> u64 {
        self.count("cmdstat_evalsha:calls=")
    }
}
