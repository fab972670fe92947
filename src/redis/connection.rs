//! Connections that keep to a deadline, and never send a script twice by themselves.

use std::cell::RefCell;
use std::io;
use std::time::{Duration, Instant};

use ::redis::cluster::{ClusterClient, Connect};
use ::redis::io::tcp::TcpSettings;
use ::redis::{
    Arg, Client, Cmd, Connection, ConnectionInfo, ConnectionLike, IntoConnectionInfo, RedisError,
    RedisResult, Value,
};

use crate::sync::Mutex;

pub(super) type AnyConnection = Box<dyn ConnectionLike + Send>;

pub(super) struct Server {
    /// What the user named. For a single server that is one address.
    pub(super) seeds: Vec<ConnectionInfo>,
    /// For a cluster, the nodes last reached. They stand in for a seed that is down.
    nodes: Option<Mutex<Vec<ConnectionInfo>>>,
    timeout: Duration,
}

impl Server {
    pub(super) fn new(urls: &[String], is_cluster: bool, timeout: Duration) -> RedisResult<Self> {
        let seeds = urls.iter().map(|url| url.as_str().into_connection_info());
        let seeds = seeds.collect::<Result<Vec<_>, _>>()?;
        if is_cluster {
            // This checks that there are seeds, and that they agree.
            ClusterClient::new(seeds.clone())?;
        }
        Ok(Self { seeds, nodes: is_cluster.then(Mutex::default), timeout })
    }

    /// Call within [`by_deadline`].
    pub(super) fn connect(&self) -> RedisResult<AnyConnection> {
        let Some(nodes) = &self.nodes else {
            return Ok(Box::new(Node::connect(self.seeds[0].clone(), None)?));
        };
        let known = [&self.seeds[..], &nodes.lock()].concat();
        let client = ClusterClient::builder(known)
            // One silent node must leave time to reach the others.
            .connection_timeout(self.timeout / 4)
            .retries(3)
            .min_retry_wait(1)
            .max_retry_wait(10);
        let connection = client.build()?.get_generic_connection::<Node>()?;
        *nodes.lock() = REACHED.take();
        Ok(Box::new(connection))
    }
}

// The cluster client makes and uses its nodes by itself, so only these can reach them.
thread_local! {
    /// The deadline of this thread's round trip, or the error that has ended it.
    static TRIP: RefCell<RedisResult<Instant>> = RefCell::new(Err(timed_out()));
    /// The nodes to which it has connected.
    static REACHED: RefCell<Vec<ConnectionInfo>> = RefCell::default();
}

/// Runs `trip`, in which all I/O on our connections ends by `deadline`.
pub(super) fn by_deadline<T>(deadline: Instant, trip: impl FnOnce() -> T) -> T {
    TRIP.set(Ok(deadline));
    REACHED.take();
    trip()
}

pub(super) fn timed_out() -> RedisError {
    io::Error::from(io::ErrorKind::TimedOut).into()
}

/// In whole milliseconds, so that one call after another finds the socket's timeout already right.
fn time_left(at_most: Option<Duration>) -> RedisResult<Duration> {
    let left = TRIP.with_borrow(Clone::clone)?.saturating_duration_since(Instant::now());
    match left.min(at_most.unwrap_or(left)).as_nanos().div_ceil(1_000_000) {
        0 => Err(timed_out()),
        millis => Ok(Duration::from_millis(millis as u64)),
    }
}

/// A connection to one server.
struct Node {
    connection: Connection,
    /// The bound on everything but a script: greetings, pings and the map of slots.
    chore_timeout: Option<Duration>,
    socket_timeout: Option<Duration>,
}

impl Node {
    fn armed(&mut self, at_most: Option<Duration>) -> RedisResult<&mut Connection> {
        let timeout = Some(time_left(at_most)?);
        if timeout != self.socket_timeout {
            self.connection.set_read_timeout(timeout)?;
            self.connection.set_write_timeout(timeout)?;
            self.socket_timeout = timeout;
        }
        Ok(&mut self.connection)
    }
}

impl ConnectionLike for Node {
    fn req_command(&mut self, command: &Cmd) -> RedisResult<Value> {
        if !matches!(command.args_iter().next(), Some(Arg::Simple(b"EVALSHA" | b"EVAL"))) {
            return self.armed(self.chore_timeout)?.req_command(command);
        }
        // The script may have run, and a refund must not run twice. Ending the trip keeps the
        // cluster client from resending it. A redirect is an answer, not an error, and is followed.
        let answer = self.armed(None)?.req_command(command);
        // The socket's timeout is for each read, so an answer that came in pieces may be too late.
        let answer = answer.and_then(|answer| time_left(None).and(Ok(answer)));
        answer.inspect_err(|error| TRIP.set(Err(error.clone())))
    }

    fn req_packed_command(&mut self, packed: &[u8]) -> RedisResult<Value> {
        self.armed(self.chore_timeout)?.req_packed_command(packed)
    }

    fn req_packed_commands(
        &mut self,
        packed: &[u8],
        offset: usize,
        count: usize,
    ) -> RedisResult<Vec<Value>> {
        self.armed(self.chore_timeout)?.req_packed_commands(packed, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.connection.get_db()
    }

    fn check_connection(&mut self) -> bool {
        self.armed(self.chore_timeout).is_ok_and(Connection::check_connection)
    }

    fn is_open(&self) -> bool {
        self.connection.is_open()
    }
}

impl Connect for Node {
    fn connect<T: IntoConnectionInfo>(address: T, timeout: Option<Duration>) -> RedisResult<Self> {
        let address = address.into_connection_info()?;
        // Each reply of the greeting gets a timeout of its own, so leave out those not needed.
        let quiet = address.redis_settings().clone().set_skip_set_lib_name();
        let address = address
            .set_redis_settings(quiet)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = Client::open(address.clone())?;
        let connection = client.get_connection_with_timeout(time_left(timeout)?)?;
        REACHED.with_borrow_mut(|reached| reached.push(address));
        Ok(Self { connection, chore_timeout: timeout, socket_timeout: None })
    }

    fn send_packed_command(&mut self, packed: &[u8]) -> RedisResult<()> {
        self.armed(self.chore_timeout)?.send_packed_command(packed)
    }

    fn recv_response(&mut self) -> RedisResult<Value> {
        self.connection.recv_response()
    }

    // The trip's deadline sets both timeouts.
    fn set_write_timeout(&self, _: Option<Duration>) -> RedisResult<()> {
        Ok(())
    }

    fn set_read_timeout(&self, _: Option<Duration>) -> RedisResult<()> {
        Ok(())
    }
}
