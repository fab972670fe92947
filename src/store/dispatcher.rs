//! Who makes a store's round trips, and keeps its clients' timers.
//!
//! The requests of all limits travel together, and those that arise meanwhile go with the next
//! batch. A thread that is about to wait for an answer sends the batch itself, which spares it two
//! hand-overs. Everything else is done by the store's one thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::error::StoreError;
use super::message::{Answer, Request};
use crate::notifier::Notifier;
use crate::sync::{self, Condvar, Mutex, MutexGuard};
use crate::time::{Instant, Span};
use crate::{Clock, StoreErrorKind};

const YIELDS_BEFORE_SLEEPING: u32 = 16;

/// A store's way to its data.
pub(crate) trait Backend: Send + Sync + 'static {
    /// Makes the calls. It may leave slow ones under way, and is then called again until they end.
    fn exchange(&self, calls: Vec<Call>);

    fn has_calls_under_way(&self) -> bool {
        false
    }

    /// Whether [`exchange`](Self::exchange) may run on the calling thread.
    fn can_run_here(&self) -> bool {
        true
    }
}

/// One limit, as the dispatcher sees it. No lock is held when these are called.
pub(crate) trait Caller: Send + Sync {
    fn key(&self) -> &[u8];
    fn request(self: Arc<Self>) -> Option<Request>;
    fn receive(self: Arc<Self>, answer: Result<Answer, StoreError>);
    fn on_timer(self: Arc<Self>);

    /// Has all changes so far sent. Gives their last number, if the store has to confirm any.
    fn start_flush(self: Arc<Self>) -> Option<u64>;

    /// Whether the changes up to `number` are confirmed, or how sending them failed. If neither is
    /// known yet, `notifier` is told after the next round trip.
    fn poll_flush(
        self: Arc<Self>,
        number: u64,
        notifier: &Arc<Notifier>,
        is_first: bool,
    ) -> Option<bool>;
}

/// A request on its way.
pub(crate) struct Call {
    pub(crate) request: Request,
    caller: Arc<dyn Caller>,
}

impl Call {
    pub(crate) fn key(&self) -> &[u8] {
        self.caller.key()
    }

    pub(crate) fn finish(self, answer: Result<Answer, StoreError>) {
        self.caller.receive(answer);
    }
}

pub(crate) struct Dispatcher {
    backend: Box<dyn Backend>,
    /// What is put before each name to make its key.
    pub(super) prefix: Vec<u8>,
    pub(super) timeout: Duration,
    pub(super) clock: Clock,
    pub(super) last_error: Mutex<Option<StoreError>>,
    /// A client's lock may be held when this is taken, but never the reverse.
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    /// Those who have a request to send.
    ready: Vec<Arc<dyn Caller>>,
    /// By their time, and then by their client's id.
    timers: BTreeMap<(Instant, u64), Arc<dyn Caller>>,
    is_sending: bool,
    /// How many callers are ready to send the next batch.
    senders: usize,
    is_stopped: bool,
    /// When the store's thread will wake by itself. It is the origin while it is awake.
    alarm: Instant,
}

impl Dispatcher {
    /// Adds a client to the next batch. The store's thread sends that, unless `is_sent_by_caller`.
    pub(super) fn add_ready(&self, caller: Arc<dyn Caller>, is_sent_by_caller: bool) {
        let mut state = self.state.lock();
        if !state.is_stopped {
            state.ready.push(caller);
        }
        if !is_sent_by_caller && self.needs_own_thread(&state) {
            drop(state);
            self.has_work.notify_one();
        }
    }

    /// Moves a client's timer. One at `NEVER` is no timer.
    pub(super) fn move_timer(&self, id: u64, from: Instant, to: Instant, caller: Arc<dyn Caller>) {
        let mut state = self.state.lock();
        let _old = state.timers.remove(&(from, id));
        if to < Instant::NEVER && !state.is_stopped {
            state.timers.insert((to, id), caller);
        }
        if to < state.alarm {
            self.has_work.notify_one();
        }
    }

    /// For a thread that waits for an answer, of which `notifier` is told. It sends the next batch
    /// itself if nobody else is sending. A round trip often ends sooner than a thread can be put to
    /// sleep and woken, so it first yields a few times.
    pub(super) fn send(&self, notifier: &Notifier) {
        let can_send = self.backend.can_run_here();
        let mut state = self.state.lock();
        state.senders += usize::from(can_send);
        for _ in 0..if can_send { YIELDS_BEFORE_SLEEPING } else { 0 } {
            if notifier.is_notified() || (state.ready.is_empty() && !state.is_sending) {
                break;
            } else if state.is_sending {
                MutexGuard::unlocked(&mut state, std::thread::yield_now);
            } else {
                self.send_batch(&mut state);
            }
        }
        state.senders -= usize::from(can_send);
        if self.needs_own_thread(&state) {
            drop(state);
            self.has_work.notify_one();
        }
    }

    fn needs_own_thread(&self, state: &State) -> bool {
        let has_calls = !state.ready.is_empty() || self.backend.has_calls_under_way();
        has_calls && !state.is_sending && state.senders == 0
    }

    fn send_batch(&self, state: &mut MutexGuard<'_, State>) {
        state.is_sending = true;
        if state.senders > 1 {
            // Those who were just answered are probably about to ask again.
            MutexGuard::unlocked(state, std::thread::yield_now);
        }
        let callers = std::mem::take(&mut state.ready);
        MutexGuard::unlocked(state, || {
            let call = |caller: Arc<dyn Caller>| {
                Some(Call { request: Arc::clone(&caller).request()?, caller })
            };
            self.backend.exchange(callers.into_iter().filter_map(call).collect());
        });
        state.is_sending = false;
    }

    fn run(&self) {
        let mut state = self.state.lock();
        while !state.is_stopped {
            let now = self.clock.now();
            let due: Vec<_> = state
                .timers
                .range(..=(now, u64::MAX))
                .map(|(_, caller)| Arc::clone(caller))
                .collect();
            if due.is_empty() && !self.needs_own_thread(&state) {
                state.alarm = state.timers.keys().next().map_or(Instant::NEVER, |key| key.0);
                let timeout = (state.alarm < Instant::NEVER).then(|| (state.alarm - now).into());
                state = sync::wait(&self.has_work, state, timeout);
                state.alarm = Instant::ORIGIN;
            } else {
                MutexGuard::unlocked(&mut state, || {
                    due.into_iter().for_each(|caller| caller.on_timer())
                });
                if self.needs_own_thread(&state) {
                    self.send_batch(&mut state);
                }
            }
        }
    }

    fn flush(&self) -> Result<(), StoreError> {
        let (deadline, notifier) =
            (self.clock.now() + Span::from(self.timeout), Arc::new(Notifier::default()));
        let callers: Vec<_> = self.state.lock().timers.values().cloned().collect();
        let start = |caller: Arc<dyn Caller>| Some((Arc::clone(&caller).start_flush()?, caller));
        let (mut pending, mut is_first): (Vec<_>, _) =
            (callers.into_iter().filter_map(start).collect(), true);
        let mut has_failed = false;
        loop {
            pending.retain(|(number, caller)| {
                let outcome = Arc::clone(caller).poll_flush(*number, &notifier, is_first);
                has_failed |= outcome == Some(false);
                outcome.is_none()
            });
            if pending.is_empty() && !has_failed {
                return Ok(());
            } else if pending.is_empty() || self.clock.now() >= deadline {
                let late = || StoreError::late(self.timeout);
                return Err(self
                    .last_error
                    .lock()
                    .clone()
                    .filter(|_| has_failed)
                    .unwrap_or_else(late));
            }
            self.clock.sleep(deadline, &notifier);
            is_first = false;
        }
    }
}

/// What a store's handles and limiters share. Dropping it flushes, and stops the store's thread.
pub struct Owner(pub(super) Arc<Dispatcher>);

impl Owner {
    pub(crate) fn start(
        backend: impl Backend,
        prefix: Vec<u8>,
        timeout: Duration,
    ) -> Result<Arc<Self>, StoreError> {
        let dispatcher = Arc::new(Dispatcher {
            backend: Box::new(backend),
            prefix,
            timeout,
            clock: Clock::default(),
            last_error: Mutex::new(None),
            state: Mutex::default(),
            has_work: Condvar::new(),
        });
        let own = Arc::clone(&dispatcher);
        let thread =
            std::thread::Builder::new().name("penstock-store".into()).spawn(move || own.run());
        thread.map_err(|error| StoreError::new(StoreErrorKind::Setup, "its own thread", error))?;
        Ok(Arc::new(Self(dispatcher)))
    }

    pub(crate) fn flush(&self) -> Result<(), StoreError> {
        self.0.flush()
    }

    pub(crate) fn last_error(&self) -> Option<StoreError> {
        self.0.last_error.lock().clone()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // There is nobody left to tell of a failure.
        _ = self.flush();
        let _clients = std::mem::replace(
            &mut *self.0.state.lock(),
            State { is_stopped: true, ..State::default() },
        );
        self.0.has_work.notify_one();
    }
}

impl std::fmt::Debug for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").field("timeout", &self.0.timeout).finish_non_exhaustive()
    }
}
