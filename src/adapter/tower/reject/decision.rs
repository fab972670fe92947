//! A decision that takes time: it needs a store's answer, or other requests' decisions.

use std::hash::Hash;
use std::task::{Context, Poll, ready};

use super::line::{Place, Turn};
use super::target::{Asking, Target};
use crate::algorithm::Algorithm;
use crate::clock::Timer;
use crate::permit::Outcome;
use crate::time::{Instant, Span};
use crate::{AcquireError, Clock, Cost};

/// How long a request waits for others' decisions, before it asks a last time. Less lets a burst
/// crowd out a quiet key on a far store. More holds connections open under a flood that lasts.
const PATIENCE: Span = Span::secs(5);

pub(super) struct Decision<C> {
    cost: C,
    step: Step<C>,
    /// There is one from the first poll on, so that nobody waits for a future that has not begun.
    place: Option<Place>,
    refusal: Option<AcquireError>,
    /// It is set at the first wait.
    deadline: Option<Deadline>,
}

enum Step<C> {
    Take(Turn),
    Hear(Asking<C>),
}

struct Deadline {
    clock: Clock,
    time: Instant,
    timer: Timer,
}

impl Deadline {
    fn has_passed(&self) -> bool {
        self.clock.now() >= self.time
    }
}

impl<C: Cost> Decision<C> {
    pub(super) fn new(cost: C) -> Self {
        let step = Step::Take(Turn::Ask);
        Self { cost, step, place: None, refusal: None, deadline: None }
    }

    /// The request's place in line, which a grant keeps until the layers further in have had it.
    pub(super) fn into_place(self) -> Option<Place> {
        self.place
    }

    pub(super) fn poll<K, A>(
        &mut self,
        cx: &mut Context<'_>,
        target: &Target<K, A>,
    ) -> Poll<Outcome<C>>
    where
        K: Clone + Hash + Eq + Send + Sync + 'static,
        A: Algorithm<Cost = C>,
    {
        let place = self.place.get_or_insert_with(|| {
            let (place, turn) = target.policy.lines.arrive(target.line());
            self.step = Step::Take(turn);
            place
        });
        loop {
            let outcome = match &mut self.step {
                Step::Take(Turn::Ask) => {
                    let Some(outcome) = target.try_take(self.cost) else {
                        self.step = Step::Hear(target.ask_store(self.cost));
                        continue;
                    };
                    outcome
                }
                Step::Hear(asking) => ready!(asking.as_mut().poll(cx)),
                Step::Take(Turn::Wait) => {
                    let deadline = self.deadline.get_or_insert_with(|| {
                        let clock = target.clock();
                        let time = clock.now() + PATIENCE;
                        Deadline { timer: clock.timer(time, &place.notifier), clock, time }
                    });
                    self.step = Step::Take(ready!(wait(cx, place, deadline)));
                    continue;
                }
                Step::Take(Turn::GiveUp) => {
                    let refusal = self.refusal.expect("only a refused request gives up");
                    target.count(refusal);
                    return Poll::Ready(Err(refusal));
                }
            };
            let Err(refusal @ AcquireError::Unavailable { .. }) = outcome else {
                return Poll::Ready(outcome);
            };
            self.refusal = Some(refusal);
            let is_last = self.deadline.as_ref().is_some_and(Deadline::has_passed);
            self.step = Step::Take(if is_last { Turn::GiveUp } else { place.after_refusal() });
        }
    }
}

fn wait(cx: &mut Context<'_>, place: &mut Place, deadline: &mut Deadline) -> Poll<Turn> {
    loop {
        place.notifier.reset();
        let turn = place.after_wait();
        if turn != Turn::Wait {
            return Poll::Ready(turn);
        }
        if deadline.has_passed() {
            return Poll::Ready(place.stop_waiting());
        }
        if deadline.timer.poll(cx).is_ready() {
            // A timer keeps its own time, and may be a little ahead of the clock.
            deadline.time = deadline.clock.now();
        } else if !place.notifier.listen(cx.waker()) {
            return Poll::Pending;
        }
    }
}
