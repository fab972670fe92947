//! Who makes a store's round trips, and keeps its clients' timers.
//!
//! The requests of all limits travel together, and those that arise meanwhile go with the next
//! batch. A thread that finds the store idle sends the batch itself, which spares it two
//! hand-overs. Everything else is done by the store's one thread.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use super::error::StoreError;
use super::health::Health;
use super::listing::{Page, Pages};
use super::protocol::journal::{Answer, Errand};
use crate::notifier::Notifier;
use crate::sync::{Mutex, MutexGuard};
use crate::time::{Instant, Span};
use crate::{Clock, StoreErrorKind};

/// A request may need a second round trip, or a third. Any more are for other callers.
const BATCHES_PER_CALLER: u32 = 3;

/// After a batch, the store's thread looks out for the next one for this long before it sleeps.
/// A task that was just answered often asks again, and waking the thread would take as long.
const LINGER: Span = Span::micros(60);

/// So many nodes are told apart. In a larger cluster, some share their health.
pub(super) const NODES: usize = 32;

/// A store's way to its data.
pub(crate) trait Backend: Send + Sync + 'static {
    /// Makes the calls, and ends each within the timeout. It returns within a few milliseconds: it
    /// leaves slow calls under way, and is then called again until they have ended.
    fn exchange(&self, calls: Vec<Call>);

    fn has_calls_under_way(&self) -> bool;

    /// Whether [`exchange`](Self::exchange) may run on the calling thread.
    fn can_run_here(&self) -> bool {
        true
    }

    /// Which node holds the key that these parts make, by any numbering.
    fn node_of(&self, _key: [&[u8]; 3]) -> usize {
        0
    }

    /// The value of one key, as a page of one or none.
    fn read(&self, key: &[u8]) -> Result<Page, StoreError>;

    /// All keys under `prefix`.
    fn scan(self: Arc<Self>, prefix: &[u8]) -> Pages;

    /// Runs on the thread that drops the store, since an exit may cut the store's own thread short.
    fn close(&self) {}

    /// Where it is, for a message.
    fn place(&self) -> String;
}

/// One limit, as the dispatcher sees it. No lock is held when these are called.
pub(super) trait Caller: Send + Sync {
    fn request(self: Arc<Self>) -> Option<Call>;
    fn receive(self: Arc<Self>, answer: Result<Answer, StoreError>);
    fn on_timer(self: Arc<Self>);

    /// If the store is owed anything, has that sent and `notifier` told afterwards.
    fn start_flush(self: Arc<Self>, notifier: &Arc<Notifier>) -> bool;

    fn has_failed(self: Arc<Self>) -> bool;
}

/// A request on its way.
pub(crate) struct Call {
    pub(crate) key: Vec<u8>,
    pub(crate) errand: Errand,
    caller: Arc<dyn Caller>,
}

impl Call {
    pub(super) fn new(key: Vec<u8>, errand: Errand, caller: Arc<dyn Caller>) -> Self {
        Self { key, errand, caller }
    }

    pub(crate) fn finish(self, answer: Result<Answer, StoreError>) {
        self.caller.receive(answer);
    }
}

pub(super) struct Dispatcher {
    pub(super) backend: Arc<dyn Backend>,
    /// What is put before each name to make its key.
    pub(super) prefix: Vec<u8>,
    pub(super) timeout: Duration,
    pub(super) clock: Clock,
    /// Of each node of a cluster. Any other store has only the first.
    pub(super) health: [Health; NODES],
    /// Each limiter takes the next, and its keys differ in the low half.
    pub(super) next_id: AtomicU64,
    /// A child that was forked has no thread, and shares its parent's connection.
    process: u32,
    /// A client's lock may be held when this is taken, but never the reverse.
    state: Mutex<State>,
    /// The store's thread. It parks, since asleep on a condvar it would stay in parking_lot's table,
    /// and a forked child's threads would trip over that.
    thread: OnceLock<Thread>,
}

#[derive(Default)]
struct State {
    /// Those who have a request to send.
    ready: Vec<Arc<dyn Caller>>,
    /// By their time, and then by their address.
    timers: BTreeMap<(Instant, usize), Arc<dyn Caller>>,
    is_sending: bool,
    is_stopped: bool,
    /// When the store's thread will wake by itself, while it sleeps.
    alarm: Option<Instant>,
}

impl Dispatcher {
    pub(super) fn check_process(&self) -> Result<(), StoreError> {
        let cause = "it was opened before a fork; open it again in the child";
        let is_same = std::process::id() == self.process;
        is_same.ok_or_else(|| StoreError::new(StoreErrorKind::Setup, self.backend.place(), cause))
    }

    /// Adds a client to the next batch. The store's thread sends that, unless `is_sent_by_caller`.
    pub(super) fn add_ready(
        &self,
        caller: Arc<dyn Caller>,
        is_sent_by_caller: bool,
    ) -> Result<(), StoreError> {
        self.check_process()?;
        let mut state = self.state.lock();
        if !state.is_stopped {
            state.ready.push(caller);
        }
        if !is_sent_by_caller {
            self.hand_over(state);
        }
        Ok(())
    }

    /// Moves a client's timer. One at `NEVER` is no timer.
    pub(super) fn move_timer(&self, caller: Arc<dyn Caller>, from: Instant, to: Instant) {
        if self.check_process().is_err() {
            return;
        }
        let address = Arc::as_ptr(&caller).addr();
        let mut state = self.state.lock();
        state.timers.remove(&(from, address));
        if to < Instant::NEVER && !state.is_stopped {
            state.timers.insert((to, address), caller);
        }
        if state.alarm.take_if(|alarm| to < *alarm).is_some() {
            self.wake();
        }
    }

    /// For a thread that waits until `alarm` for an answer, of which `notifier` is told. While the
    /// store is idle it sends the next batch itself. A crowd is served faster by the store's thread.
    pub(super) fn send(&self, notifier: &Notifier, alarm: Instant) {
        if notifier.is_notified() && self.check_process().is_err() {
            return;
        }
        let batches = if self.backend.can_run_here() { BATCHES_PER_CALLER } else { 0 };
        let mut state = self.state.lock();
        for _ in 0..batches {
            let is_busy = state.is_sending || self.backend.has_calls_under_way();
            let is_over = || notifier.is_notified() || self.clock.now() >= alarm;
            if is_busy || state.ready.is_empty() || is_over() {
                break;
            }
            self.send_batch(&mut state);
        }
        self.hand_over(state);
    }

    /// Wakes the store's thread if there is work that nobody else will do.
    fn hand_over(&self, mut state: MutexGuard<'_, State>) {
        if self.needs_own_thread(&state) && state.alarm.take().is_some() {
            drop(state);
            self.wake();
        }
    }

    fn needs_own_thread(&self, state: &State) -> bool {
        let has_calls = || !state.ready.is_empty() || self.backend.has_calls_under_way();
        !state.is_sending && has_calls()
    }

    fn send_batch(&self, state: &mut MutexGuard<'_, State>) {
        state.is_sending = true;
        let callers = std::mem::take(&mut state.ready);
        let exchange =
            || self.backend.exchange(callers.into_iter().filter_map(Caller::request).collect());
        MutexGuard::unlocked(state, exchange);
        state.is_sending = false;
    }

    /// Runs the timers that are due and sends a batch. Says whether there was anything to do.
    fn work(&self, state: &mut MutexGuard<'_, State>) -> bool {
        let due = state.timers.range(..=(self.clock.now(), usize::MAX));
        let due: Vec<_> = due.map(|(_, caller)| Arc::clone(caller)).collect();
        let has_timers = !due.is_empty();
        if has_timers {
            MutexGuard::unlocked(state, || due.into_iter().for_each(Caller::on_timer));
        }
        let has_calls = self.needs_own_thread(state);
        if has_calls {
            self.send_batch(state);
        }
        has_timers || has_calls
    }

    fn last_error(&self) -> Option<StoreError> {
        self.health.iter().find_map(Health::last_error)
    }

    fn wake(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
    }

    fn run(&self) {
        self.thread.get_or_init(thread::current);
        let mut state = self.state.lock();
        let mut lingers_until = Instant::ORIGIN;
        while !state.is_stopped {
            let has_requests = !state.ready.is_empty();
            if self.work(&mut state) {
                lingers_until =
                    if has_requests { self.clock.now() + LINGER } else { lingers_until };
            } else if self.clock.now() < lingers_until {
                MutexGuard::unlocked(&mut state, thread::yield_now);
            } else {
                let alarm = state.next_timer();
                state.alarm = Some(alarm);
                let timeout = self.clock.span_until(alarm);
                MutexGuard::unlocked(&mut state, || {
                    timeout.map_or_else(thread::park, thread::park_timeout)
                });
                state.alarm = None;
            }
        }
    }

    /// Does all that the store's thread would do now, and says when there is more.
    #[cfg(test)]
    pub(super) fn work_here(&self) -> Instant {
        let mut state = self.state.lock();
        assert!((0..1_000).any(|_| !self.work(&mut state)), "the store's thread would spin");
        state.next_timer()
    }

    fn flush(&self) -> Result<(), StoreError> {
        self.check_process()?;
        let deadline = self.clock.now() + self.timeout.into();
        let callers: Vec<_> = self.state.lock().timers.values().cloned().collect();
        // An answer that was under way may bring turns, which have to go back too.
        for _ in 0..2 {
            let start = |caller: &Arc<dyn Caller>| {
                let notifier = Arc::default();
                Arc::clone(caller).start_flush(&notifier).then(|| (Arc::clone(caller), notifier))
            };
            let mut has_failed = false;
            for (caller, notifier) in callers.iter().filter_map(start).collect::<Vec<_>>() {
                self.send(&notifier, deadline);
                while !notifier.is_notified() && self.clock.now() < deadline {
                    notifier.wait(self.clock.span_until(deadline));
                }
                if !notifier.is_notified() {
                    return Err(StoreError::late(self.timeout));
                }
                has_failed |= caller.has_failed();
            }
            if has_failed {
                return Err(self.last_error().unwrap_or_else(|| StoreError::late(self.timeout)));
            }
        }
        Ok(())
    }
}

impl State {
    fn next_timer(&self) -> Instant {
        self.timers.first_key_value().map_or(Instant::NEVER, |(key, _)| key.0)
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// What a store's handles and limiters share. Dropping it flushes, and stops the store's thread.
#[derive(Debug)]
pub(crate) struct Owner {
    pub(super) dispatcher: Arc<Dispatcher>,
}

impl Owner {
    pub(super) fn new(
        backend: impl Backend,
        prefix: Vec<u8>,
        timeout: Duration,
        clock: Clock,
    ) -> Self {
        let dispatcher = Dispatcher {
            backend: Arc::new(backend),
            prefix,
            timeout,
            clock,
            health: Default::default(),
            next_id: AtomicU64::new(RandomState::new().hash_one(())),
            process: std::process::id(),
            state: Mutex::default(),
            thread: OnceLock::new(),
        };
        Self { dispatcher: Arc::new(dispatcher) }
    }

    pub(crate) fn start(
        backend: impl Backend,
        prefix: Vec<u8>,
        timeout: Duration,
    ) -> Result<Arc<Self>, StoreError> {
        let owner = Self::new(backend, prefix, timeout, Clock::default());
        let dispatcher = Arc::clone(&owner.dispatcher);
        let thread = thread::Builder::new().name("penstock-store".into());
        let started = thread.spawn(move || dispatcher.run());
        started.map_err(|error| StoreError::new(StoreErrorKind::Setup, "its own thread", error))?;
        Ok(Arc::new(owner))
    }

    pub(crate) fn flush(&self) -> Result<(), StoreError> {
        self.dispatcher.flush()
    }

    pub(crate) fn last_error(&self) -> Option<StoreError> {
        self.dispatcher.last_error()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.dispatcher.check_process().is_err() {
            return;
        }
        // There is nobody left to tell of a failure.
        _ = self.flush();
        let stopped = State { is_stopped: true, ..State::default() };
        let _clients = std::mem::replace(&mut *self.dispatcher.state.lock(), stopped);
        self.dispatcher.wake();
        self.dispatcher.backend.close();
    }
}
