//! A session under its lock, tied to the dispatcher.

use std::sync::Arc;

use super::any_rule::Specs;
use super::dispatcher::{Caller, Dispatcher};
use super::error::StoreError;
use super::message::{Answer, Request, Statement};
use super::session::Session;
use crate::Cost;
use crate::notifier::{Notifier, unlock_and_notify};
use crate::scheduler::Schedule;
use crate::sync::Mutex;
use crate::time::Instant;

/// One stored limit in this process.
pub(crate) struct Client {
    dispatcher: Arc<Dispatcher>,
    key: Vec<u8>,
    locked: Mutex<Locked>,
}

struct Locked {
    session: Session,
    /// Whether it is in the dispatcher's next batch.
    is_ready: bool,
    /// Its timer with the dispatcher.
    timer: Instant,
}

impl Client {
    pub(super) fn new(dispatcher: Arc<Dispatcher>, key: Vec<u8>, session: Session) -> Arc<Self> {
        Arc::new(Self {
            dispatcher,
            key,
            locked: Mutex::new(Locked { session, is_ready: false, timer: Instant::NEVER }),
        })
    }

    /// Brings the session up to date and runs `action`. Then arranges for what it needs next.
    fn update<T>(self: &Arc<Self>, action: impl FnOnce(&mut Locked) -> T) -> T {
        let mut locked = self.locked.lock();
        locked.session.advance(self.dispatcher.clock.now());
        let result = action(&mut locked);

        let Locked { session, is_ready, timer } = &mut *locked;
        let (next_trip, is_sent_by_caller) =
            (session.next_trip(), std::mem::take(&mut session.is_sent_by_caller));
        if next_trip <= session.now && !std::mem::replace(is_ready, true) {
            self.dispatcher.add_ready(Arc::clone(self) as _, is_sent_by_caller);
        }
        // A timer that is too early only costs a look, so it is not moved for each call.
        let next = session.next_event().min(if *is_ready { Instant::NEVER } else { next_trip });
        if next < *timer || *timer <= session.now || (next == Instant::NEVER && *timer < next) {
            self.dispatcher.move_timer(
                session.id,
                std::mem::replace(timer, next),
                next,
                Arc::clone(self) as _,
            );
        }
        let waiters = std::mem::take(&mut session.queue.to_notify);
        unlock_and_notify(locked, waiters);
        result
    }

    pub(crate) fn with<C: Cost, T>(
        self: &Arc<Self>,
        action: impl FnOnce(&mut dyn Schedule<C>) -> T,
    ) -> T {
        self.update(|locked| action(&mut locked.session))
    }

    pub(crate) fn close(self: &Arc<Self>) {
        self.update(|locked| locked.session.close());
    }

    /// Takes a new configuration, unless the limit was changed by hand.
    pub(crate) fn restate(self: &Arc<Self>, specs: Specs) {
        self.update(|Locked { session, .. }| {
            let statement = Statement::of(&specs, session.now);
            if !session.statement.is_change
                && statement.fingerprint != session.statement.fingerprint
            {
                session.state(statement);
            }
        });
    }

    /// Whether it may be dropped. One that is in use, has a timer or is being sent is held elsewhere.
    pub(crate) fn is_idle(self: &Arc<Self>, now: Instant) -> bool {
        Arc::strong_count(self) == 1 && self.locked.lock().session.is_idle(now)
    }
}

impl Caller for Client {
    fn key(&self) -> &[u8] {
        &self.key
    }

    fn request(self: Arc<Self>) -> Option<Request> {
        self.update(|locked| {
            locked.is_ready = false;
            locked.session.request()
        })
    }

    fn receive(self: Arc<Self>, answer: Result<Answer, StoreError>) {
        let answer = answer.map_err(|error| self.dispatcher.last_error.lock().insert(error).kind());
        self.update(|locked| locked.session.receive(answer));
    }

    fn on_timer(self: Arc<Self>) {
        self.update(|_| ());
    }

    fn start_flush(self: Arc<Self>) -> Option<u64> {
        self.update(|Locked { session, .. }| {
            session.prepare_flush().then(|| session.outbox.last_number())
        })
    }

    fn poll_flush(
        self: Arc<Self>,
        number: u64,
        notifier: &Arc<Notifier>,
        is_first: bool,
    ) -> Option<bool> {
        self.update(|Locked { session, .. }| {
            let is_ours = |observer: &Arc<Notifier>| Arc::ptr_eq(observer, notifier);
            let observers = session
                .observers
                .iter()
                .chain(session.trip.iter().flat_map(|trip| &trip.observers));
            if observers.into_iter().any(is_ours) {
                return None;
            } else if !is_first
                && (session.failure.is_some() || session.outbox.is_confirmed(number))
            {
                return Some(session.failure.is_none());
            }
            session.observers.push(Arc::clone(notifier));
            None
        })
    }
}
