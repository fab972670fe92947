//! A session under its lock, tied to the dispatcher.

use std::sync::Arc;

use super::dispatcher::{Call, Caller};
use super::error::StoreError;
use super::link::Tie;
use super::protocol::journal::Answer;
use super::protocol::{AnyRule, Record, any_rule};
use super::session::{Resting, Session, View};
use crate::algorithm::rule::Rule;
use crate::limit::Limit;
use crate::notifier::{Notifier, unlock_and_notify};
use crate::permit::Issuer;
use crate::scheduler::Schedule;
use crate::sync::Mutex;
use crate::time::Instant;
use crate::{Cost, Stats};

/// One stored limit in this process.
#[derive(Clone, Debug)]
pub(crate) struct Client<C: Cost>(Arc<Shared<C>>);

#[derive(Debug)]
struct Shared<C: Cost> {
    tie: Arc<Tie<C>>,
    /// What follows the name in its key, unless that is too long.
    suffix: Option<Box<[u8]>>,
    issuer: Issuer,
    state: Mutex<State<C>>,
}

#[derive(Debug)]
enum State<C: Cost> {
    Awake(Box<Awake<C>>),
    Resting(Resting),
}

#[derive(Debug)]
struct Awake<C: Cost> {
    session: Session<C>,
    /// The session's counters when they were last added to the limiter's.
    counted: Stats<C>,
    /// Whether it is in the dispatcher's next batch.
    is_ready: bool,
    /// Its timer with the dispatcher.
    timer: Instant,
    /// Whom to wake besides the line.
    observers: Vec<Arc<Notifier>>,
    /// Whether the calling thread is about to send the next batch itself.
    is_sent_by_caller: bool,
}

impl<C: Cost> Awake<C> {
    fn new(mut session: Session<C>, tie: &Tie<C>, suffix: Option<&[u8]>) -> Box<Self> {
        session.move_to(tie.dispatcher.backend.node_of(tie.key(suffix)));
        // From zero, the refund of an earlier permit would have nothing to come off.
        let counted = *tie.stats.lock();
        session.stats = counted;
        let timer = Instant::NEVER;
        let observers = Vec::new();
        Box::new(Self {
            session,
            counted,
            is_ready: false,
            timer,
            observers,
            is_sent_by_caller: false,
        })
    }
}

impl<C: Cost> Client<C> {
    pub(super) fn new(
        tie: &Arc<Tie<C>>,
        suffix: Option<Box<[u8]>>,
        rule: AnyRule,
        issuer: Issuer,
    ) -> Self {
        let view = View::new(Record::of(Limit::new(rule, 0)), Instant::ORIGIN, None);
        let session = Session::start(tie, issuer, view, suffix.is_some());
        let state = Mutex::new(State::Awake(Awake::new(session, tie, suffix.as_deref())));
        Self(Arc::new(Shared { tie: Arc::clone(tie), suffix, issuer, state }))
    }

    /// Runs `action` on the limit as this process knows it.
    #[inline]
    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut dyn Schedule<C>) -> T) -> T {
        self.0.update(|Awake { session, is_sent_by_caller, .. }| {
            let newcomers = session.newcomers();
            let result = action(session);
            *is_sent_by_caller = session.newcomers() > newcomers && session.is_newest_a_thread();
            result
        })
    }

    /// As [`with`](Self::with), after a round trip.
    pub(crate) fn look<T>(&self, read: impl FnOnce(&mut dyn Schedule<C>) -> T) -> T {
        let notifier = Arc::default();
        if self.start_look(&notifier) {
            let dispatcher = &self.0.tie.dispatcher;
            dispatcher.send(&notifier, Instant::NEVER);
            // A round trip ends within the store's timeout.
            notifier.wait(None);
        }
        self.with(read)
    }

    pub(super) fn start_look(&self, notifier: &Arc<Notifier>) -> bool {
        self.0.update(|awake| {
            awake.is_sent_by_caller = awake.session.start_look(notifier);
            awake.is_sent_by_caller
        })
    }

    pub(crate) fn reload(&self, rule: &impl Rule, is_prompt: bool) {
        self.0.update(|awake| awake.session.reload(&any_rule(rule), is_prompt));
    }

    pub(crate) fn is_storable(&self) -> bool {
        self.0.suffix.is_some()
    }

    /// Whether it may be dropped. One that is in use, has a timer or is being sent is held elsewhere.
    pub(crate) fn is_idle(&self, now: Instant, needs_room: bool) -> bool {
        Arc::strong_count(&self.0) == 1
            && matches!(&*self.0.state.lock(), State::Resting(it) if it.is_idle(now, needs_room))
    }
}

impl<C: Cost> Shared<C> {
    /// Brings the session up to date and runs `action`. Then arranges for what it needs next.
    #[inline]
    fn update<T>(self: &Arc<Self>, action: impl FnOnce(&mut Awake<C>) -> T) -> T {
        let mut state = self.state.lock();
        if let State::Resting(resting) = &*state {
            let session = resting.wake(&self.tie, self.issuer, self.suffix.is_some());
            *state = State::Awake(Awake::new(session, &self.tie, self.suffix.as_deref()));
        }
        let State::Awake(awake) = &mut *state else { unreachable!("it was just woken") };
        awake.session.catch_up(self.tie.dispatcher.clock.now());
        let result = action(awake);

        self.ask_for_trip(awake);
        let mut waiters = awake.session.finish();
        waiters.append(&mut awake.observers);
        if awake.counted != awake.session.stats {
            self.tie.stats.lock().add_since(&awake.counted, &awake.session.stats);
            awake.counted = awake.session.stats;
        }
        if let Some(resting) = self.set_timer(awake) {
            *state = State::Resting(resting);
        }
        unlock_and_notify(state, waiters);
        result
    }

    #[inline]
    fn ask_for_trip(self: &Arc<Self>, awake: &mut Awake<C>) {
        let is_sent_by_caller = std::mem::take(&mut awake.is_sent_by_caller);
        if awake.is_ready || awake.session.next_trip() > awake.session.now {
            return;
        }
        match self.tie.dispatcher.add_ready(Arc::clone(self) as _, is_sent_by_caller) {
            Ok(()) => awake.is_ready = true,
            Err(error) => {
                awake.session.request();
                awake.observers.extend(awake.session.receive(Err(error)));
            }
        }
    }

    /// Sets the timer for what is next, or if nothing is, puts the session to rest.
    #[inline]
    fn set_timer(self: &Arc<Self>, awake: &mut Awake<C>) -> Option<Resting> {
        let Awake { session, is_ready, timer, .. } = awake;
        let rest = session.next_rest();
        let rests = rest <= session.now && !*is_ready;
        let next_trip = if *is_ready { Instant::NEVER } else { session.next_trip() };
        let next =
            if rests { Instant::NEVER } else { rest.min(next_trip).min(session.next_event()) };
        // A timer that is too early only costs a look, so it is not moved for each call.
        if next != *timer && (next < *timer || *timer <= session.now || rests) {
            self.tie.dispatcher.move_timer(Arc::clone(self) as _, *timer, next);
            *timer = next;
        }
        rests.then(|| session.rest())
    }
}

impl<C: Cost> Caller for Shared<C> {
    fn request(self: Arc<Self>) -> Option<Call> {
        let key = self.tie.key(self.suffix.as_deref());
        let errand = self.update(|awake| {
            awake.is_ready = false;
            awake.session.move_to(self.tie.dispatcher.backend.node_of(key));
            awake.session.request()
        })?;
        let key = key.concat();
        Some(Call::new(key, errand, self))
    }

    fn receive(self: Arc<Self>, answer: Result<Answer, StoreError>) {
        self.update(|awake| awake.observers = awake.session.receive(answer));
    }

    fn on_timer(self: Arc<Self>) {
        self.update(|_| ());
    }

    fn start_flush(self: Arc<Self>, notifier: &Arc<Notifier>) -> bool {
        self.update(|awake| awake.session.start_flush(notifier))
    }

    fn has_failed(self: Arc<Self>) -> bool {
        self.update(|awake| awake.session.failure().is_some())
    }
}
