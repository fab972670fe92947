//! Round trips to a server or a cluster, on a runtime that the sending thread drives.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ::redis::{ConnectionInfo, ErrorKind, RedisResult, ServerErrorKind};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::connection::Connection;
use super::failure::{self, kind_of, timed_out};
use crate::permit::Issuer;
use crate::store::dispatcher::{Backend, Call};
use crate::sync::Mutex;
use crate::{StoreError, StoreErrorKind};

pub(super) const SCRIPT: &str = concat!(include_str!("algorithms.lua"), include_str!("step.lua"));

/// Uses all that a limit needs, and changes nothing.
const PROBE: &str =
    "redis.call('TIME') redis.call('GET', KEYS[1]) redis.call('SET', KEYS[1], '', 'XX', 'PX', 1)";

/// A single server gets up to this many limits in one run of the script.
const KEYS_PER_SCRIPT: usize = 128;

/// The sender waits this long for its batch. It then leaves the batch under way, so that a slow
/// node or a long way holds up no other limit.
const SENDER_WAITS: Duration = Duration::from_millis(2);

pub(super) struct Server {
    /// It is there until this is dropped.
    runtime: Option<Runtime>,
    shared: Arc<Shared>,
}

struct Shared {
    /// What the user named. For a single server that is one address.
    seeds: Vec<ConnectionInfo>,
    is_cluster: bool,
    timeout: Duration,
    /// A cluster, or a proxy in front of one, runs a script on the keys of one slot only.
    takes_one_key: AtomicBool,
    current: Mutex<Current>,
    /// How many tasks need the runtime to be driven, and the signal that none does.
    tasks: AtomicUsize,
    is_idle: Notify,
}

struct Current {
    connection: Connection,
    /// It goes up with each new connection, and is odd until that has had its time to connect.
    generation: u64,
    nodes: Vec<ConnectionInfo>,
}

impl Server {
    pub(super) fn new(
        seeds: Vec<ConnectionInfo>,
        is_cluster: bool,
        timeout: Duration,
    ) -> RedisResult<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let context = runtime.enter();
        let connection = Connection::new(&seeds, is_cluster, timeout);
        drop(context);
        let connection = match connection {
            Ok(connection) => connection,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let shared = Arc::new(Shared {
            seeds,
            is_cluster,
            timeout,
            takes_one_key: is_cluster.into(),
            current: Mutex::new(Current { connection, generation: 1, nodes: Vec::new() }),
            tasks: AtomicUsize::new(0),
            is_idle: Notify::new(),
        });
        shared.warm_up(runtime.handle());
        Ok(Self { runtime: Some(runtime), shared })
    }

    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it is there until the drop")
    }

    /// Checks that limits can work here, with a key under `prefix`.
    pub(super) fn check(&self, prefix: &[u8]) -> Result<(), StoreError> {
        let (shared, mut probe) = (&self.shared, ::redis::cmd("EVAL"));
        probe
            .arg(PROBE)
            .arg(1)
            .arg([prefix, format!("probe-{}", Issuer::random().0).as_bytes()].concat());
        let check = async {
            let mut connection = shared.current.lock().connection.clone();
            connection.warm_up(&shared.seeds[0]).await?;
            // One node of a cluster may be down, and it may be the probe's.
            let is_down = |kind| {
                shared.is_cluster
                    && matches!(kind, StoreErrorKind::Unreachable | StoreErrorKind::TimedOut)
            };
            connection
                .query::<()>(&probe)
                .await
                .or_else(|error| if is_down(kind_of(&error)) { Ok(()) } else { Err(error) })
        };
        // The caller may be a task, whose thread cannot drive another runtime.
        let run = || {
            self.runtime().block_on(async {
                timeout(shared.timeout, check).await.unwrap_or(Err(timed_out()))
            })
        };
        let result =
            std::thread::scope(|scope| scope.spawn(run).join()).expect("the check does not panic");
        result.map_err(|error| failure::describe(&error, &shared.seeds, shared.timeout))
    }
}

impl Backend for Server {
    fn exchange(&self, calls: Vec<Call>) {
        let (shared, runtime) = (&self.shared, self.runtime());
        shared.start(calls, runtime.handle());
        let all_done = async {
            while self.has_calls_under_way() {
                shared.is_idle.notified().await;
            }
        };
        _ = runtime.block_on(async { timeout(SENDER_WAITS, all_done).await });
    }

    fn has_calls_under_way(&self) -> bool {
        self.shared.tasks.load(Ordering::Acquire) > 0
    }

    fn can_run_here(&self) -> bool {
        Handle::try_current().is_err()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A plain drop would block, which panics inside a task.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Shared {
    fn spawn(self: &Arc<Self>, runtime: &Handle, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.fetch_add(1, Ordering::AcqRel);
        let shared = Arc::clone(self);
        runtime.spawn(async move {
            task.await;
            if shared.tasks.fetch_sub(1, Ordering::AcqRel) == 1 {
                shared.is_idle.notify_one();
            }
        });
    }

    fn start(self: &Arc<Self>, mut calls: Vec<Call>, runtime: &Handle) {
        let size = if self.takes_one_key.load(Ordering::Relaxed) { 1 } else { KEYS_PER_SCRIPT };
        while !calls.is_empty() {
            let batch = if calls.len() > size {
                calls.split_off(calls.len() - size)
            } else {
                std::mem::take(&mut calls)
            };
            self.spawn(runtime, Arc::clone(self).round_trip(batch));
        }
    }

    async fn round_trip(self: Arc<Self>, calls: Vec<Call>) {
        let generation = self.current.lock().generation;
        // A connection that the server closed while it was idle fails once. Sending a request twice
        // is safe: its changes count once, and its offers can only waste tokens.
        let attempts = async {
            match self.run_script(&calls).await {
                Err(error) if kind_of(&error) == StoreErrorKind::ReadOnly => {
                    self.replace_connection(generation)
                }
                Err(error) if error.is_io_error() || error.is_unrecoverable_error() => {}
                result => return result,
            }
            self.run_script(&calls).await
        };
        match timeout(self.timeout, attempts).await.unwrap_or(Err(timed_out())) {
            Ok(answers) => {
                for (call, answer) in calls.into_iter().zip(answers) {
                    let answer = call.request.decode_answer(&answer);
                    let answer = answer.map_err(|it| {
                        StoreError::new(
                            it.kind(),
                            failure::address(&self.seeds),
                            it.cause(&call.request),
                        )
                    });
                    call.finish(answer);
                }
            }
            Err(error)
                if error.kind() == ErrorKind::Server(ServerErrorKind::CrossSlot)
                    && calls.len() > 1 =>
            {
                self.takes_one_key.store(true, Ordering::Relaxed);
                self.start(calls, &Handle::current());
            }
            Err(error) => {
                // The clients cannot tell a connection that was dropped in silence from a slow one.
                if !matches!(kind_of(&error), StoreErrorKind::Unreachable) || self.is_cluster {
                    self.replace_connection(generation);
                }
                let error = failure::describe(&error, &self.seeds, self.timeout);
                calls.into_iter().for_each(|call| call.finish(Err(error.clone())));
            }
        }
    }

    async fn run_script(&self, calls: &[Call]) -> RedisResult<Vec<Vec<u8>>> {
        static HASH: LazyLock<String> =
            LazyLock::new(|| ::redis::Script::new(SCRIPT).get_hash().into());
        let command = |name: &str, script: &str| {
            let mut command = ::redis::Cmd::with_capacity(3 + 2 * calls.len(), 384 * calls.len());
            command.arg(name).arg(script).arg(calls.len());
            calls.iter().for_each(|call| _ = command.arg(call.key()));
            calls.iter().for_each(|call| _ = command.arg(call.request.encode()));
            command
        };
        // `Script::invoke` would load it on every node of a cluster, and fail if any is down.
        let mut connection = self.current.lock().connection.clone();
        let answers: Vec<Vec<u8>> = match connection.query(&command("EVALSHA", &HASH)).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                connection.query(&command("EVAL", SCRIPT)).await
            }
            result => result,
        }?;
        let is_whole = answers.len() == calls.len();
        is_whole.then_some(answers).ok_or_else(|| {
            (ErrorKind::UnexpectedReturnType, "the script gave too few answers").into()
        })
    }

    /// Starts afresh, unless that has been done since `generation` or is still under way.
    fn replace_connection(self: &Arc<Self>, generation: u64) {
        let mut current = self.current.lock();
        if current.generation <= generation + generation % 2
            && current.generation.is_multiple_of(2)
            && let Ok(connection) = Connection::new(
                &[&self.seeds[..], &current.nodes].concat(),
                self.is_cluster,
                self.timeout,
            )
        {
            (current.connection, current.generation) = (connection, current.generation + 1);
            drop(current);
            self.warm_up(&Handle::current());
        }
    }

    /// Keeps the runtime going until the new connection is made, though its callers may give up.
    fn warm_up(self: &Arc<Self>, runtime: &Handle) {
        let shared = Arc::clone(self);
        self.spawn(runtime, async move {
            let (mut connection, limit) = (
                shared.current.lock().connection.clone(),
                shared.timeout.max(Duration::from_secs(2)),
            );
            let nodes = timeout(limit, connection.warm_up(&shared.seeds[0])).await;
            let mut current = shared.current.lock();
            current.generation += 1;
            if let Ok(Ok(nodes)) = nodes {
                current.nodes = nodes;
            }
        });
    }
}
