//! Round trips to a server or a cluster, on a runtime that the sending thread drives.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use ::redis::{Cmd, ConnectionInfo, RedisError, RedisResult};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;

use super::connection::Script;
use super::failure::{self, kind_of};
use super::inspect;
use super::target::{Target, within};
use crate::store::dispatcher::{Backend, Call};
use crate::store::listing::{Page, Pages};
use crate::store::protocol::journal;
use crate::{StoreError, StoreErrorKind};

pub(super) static APPEND: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("append.lua")));

/// A single server gets up to this many calls in one write. With fewer it can start on the next
/// while the answers to one are replayed; with more it has fewer system calls.
const CALLS_PER_PIPELINE: usize = 32;

/// The sender waits this long for an answer. It then leaves its batch under way, so that a slow
/// node or a long way holds up no other limit.
const SENDER_WAITS: Duration = Duration::from_millis(2);

/// While answers come within this, as on one machine, the sender polls for them. Being put to sleep
/// and woken takes a good part of that time. Any longer, and polling would waste a processor.
const NEAR: Duration = Duration::from_micros(200);

pub(super) struct Server {
    /// It is there until this is dropped.
    runtime: Option<Runtime>,
    /// Whether the last batch was answered within [`NEAR`].
    is_near: AtomicBool,
    shared: Arc<Shared>,
}

struct Shared {
    target: Target,
    /// How many tasks need the runtime to be driven, and the signal that one has ended.
    tasks: AtomicUsize,
    has_ended: Notify,
}

impl Server {
    pub(super) fn new(
        seeds: Vec<ConnectionInfo>,
        is_cluster: bool,
        timeout: Duration,
    ) -> RedisResult<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let context = runtime.enter();
        let shared = Target::new(seeds, is_cluster, timeout).map(|target| {
            Arc::new(Shared { target, tasks: AtomicUsize::new(0), has_ended: Notify::new() })
        });
        shared.iter().for_each(Shared::warm_up);
        drop(context);
        match shared {
            Ok(shared) => Ok(Self { runtime: Some(runtime), is_near: false.into(), shared }),
            Err(error) => {
                runtime.shutdown_background();
                Err(error)
            }
        }
    }

    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it is there until the drop")
    }

    /// Blocks until `future` has ended. The caller may be a task, whose thread cannot drive another
    /// runtime.
    fn block_on<T: Send>(
        &self,
        future: impl Future<Output = RedisResult<T>> + Send,
    ) -> Result<T, StoreError> {
        let run = || self.runtime().block_on(future);
        let result =
            std::thread::scope(|scope| scope.spawn(run).join()).expect("it does not panic");
        result.map_err(|error| self.shared.target.describe(&error))
    }

    /// Waiting for all would leave the server idle while its answers are replayed, and this process
    /// idle while the server works.
    async fn await_first_answer(&self, start: Instant) {
        let Shared { tasks, has_ended, .. } = &*self.shared;
        let under_way = tasks.load(Ordering::Acquire).max(1);
        let is_waiting = || tasks.load(Ordering::Acquire) >= under_way;
        let polls = self.is_near.load(Ordering::Relaxed);
        while polls && is_waiting() && start.elapsed() < NEAR {
            // It gives way first, since the server may need this very processor.
            tokio::task::yield_now().await;
            is_waiting().then(std::thread::yield_now);
        }
        let first_answer = async {
            while is_waiting() {
                has_ended.notified().await;
            }
        };
        _ = tokio::time::timeout(SENDER_WAITS, first_answer).await;
    }

    /// Checks that limits can work here, with keys under `prefix`.
    pub(super) fn check(&self, prefix: &[u8]) -> Result<(), StoreError> {
        let target = &self.shared.target;
        let nodes = self.block_on(inspect::probe(target, prefix))?;
        if !target.is_cluster {
            return Ok(());
        }
        self.block_on(async { Ok(inspect::probe_nodes(target, nodes, prefix).await) })?
    }
}

impl Backend for Server {
    fn exchange(&self, mut calls: Vec<Call>) {
        let shared = &self.shared;
        let has_calls = !calls.is_empty();
        let size = if shared.target.is_cluster { 1 } else { CALLS_PER_PIPELINE };
        self.runtime().block_on(async {
            while !calls.is_empty() {
                let batch = calls.split_off(calls.len().saturating_sub(size));
                shared.spawn(Arc::clone(shared).round_trip(batch));
            }
            let start = Instant::now();
            self.await_first_answer(start).await;
            let is_answered = has_calls && !self.has_calls_under_way();
            self.is_near.store(is_answered && start.elapsed() < NEAR, Ordering::Relaxed);
        });
    }

    fn has_calls_under_way(&self) -> bool {
        self.shared.tasks.load(Ordering::Acquire) > 0
    }

    fn can_run_here(&self) -> bool {
        Handle::try_current().is_err()
    }

    fn node_of(&self, key: [&[u8]; 3]) -> usize {
        let target = &self.shared.target;
        if target.is_cluster { target.node_of(&key.concat()) } else { 0 }
    }

    fn read(&self, key: &[u8]) -> Result<Page, StoreError> {
        let add_key = |_, command: &mut Cmd| _ = command.arg(key);
        self.block_on(async { inspect::page(vec![key.into()], self.shared.run(1, add_key).await?) })
    }

    fn scan(self: Arc<Self>, prefix: &[u8]) -> Pages {
        let mut scan = inspect::Scan::new(prefix);
        Box::new(move || self.block_on(scan.next_page(&self.shared.target)))
    }

    fn place(&self) -> String {
        failure::address(&self.shared.target.seeds)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A plain drop would block, which panics inside a task.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Shared {
    fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.fetch_add(1, Ordering::AcqRel);
        let shared = Arc::clone(self);
        tokio::spawn(async move {
            task.await;
            shared.tasks.fetch_sub(1, Ordering::AcqRel);
            shared.has_ended.notify_one();
        });
    }

    fn warm_up(self: &Arc<Self>) {
        let shared = Arc::clone(self);
        self.spawn(async move { shared.target.warm_up().await });
    }

    /// Connects anew after a failure of the connection. The `redis` crate does so by itself only if a
    /// single server has hung up: not after a silence, a refused greeting or a change of primary.
    fn recover(self: &Arc<Self>, error: &RedisError, generation: Option<u64>) {
        let is_stale = self.target.is_cluster || error.is_timeout() || !error.is_io_error();
        if is_stale && self.target.replace(generation) {
            self.warm_up();
        }
    }

    /// Runs the script `count` times within the timeout.
    async fn run(
        self: &Arc<Self>,
        count: usize,
        add_arguments: impl Fn(usize, &mut Cmd) + Copy,
    ) -> RedisResult<Vec<RedisResult<Vec<u8>>>> {
        let target = &self.target;
        let (mut connection, mut generation) = target.connection();
        // A connection that the server closed while it was idle fails once, and so does a primary
        // that was demoted. A request that is sent twice counts once.
        let attempts = async {
            let replies = connection.run(&APPEND, count, add_arguments).await;
            let is_replica = |error: &&RedisError| kind_of(error) == StoreErrorKind::ReadOnly;
            let error = match &replies {
                Ok(replies) => replies.iter().filter_map(|it| it.as_ref().err()).find(is_replica),
                Err(error) => Some(error),
            };
            let Some(error) = error else { return replies };
            self.recover(error, generation);
            (connection, generation) = target.connection();
            connection.run(&APPEND, count, add_arguments).await
        };
        within(target.timeout, attempts).await.inspect_err(|error| self.recover(error, generation))
    }

    async fn round_trip(self: Arc<Self>, calls: Vec<Call>) {
        let target = &self.target;
        let add_arguments = |index: usize, command: &mut Cmd| {
            let Call { key, errand, .. } = &calls[index];
            command.arg(key);
            if let Some(fold) = &errand.write {
                command.arg(journal::entry(&errand.request)).arg(&fold.mark).arg(&fold.record);
            }
        };
        let replies = self.run(calls.len(), add_arguments).await;
        let replies = replies.unwrap_or_else(|error| vec![Err(error); calls.len()]);
        for (call, reply) in calls.into_iter().zip(replies) {
            let rule = Some(&call.errand.request.rule);
            let unusable = |why| StoreError::unusable(why, failure::address(&target.seeds), rule);
            let reply = reply.map_err(|error| target.describe(&error));
            let answer =
                reply.and_then(|reply| journal::answer(&reply, &call.errand).map_err(unusable));
            call.finish(answer);
        }
    }
}
