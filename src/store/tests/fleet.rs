//! Processes whose callers are tasks, polled by hand, and the history of what each was told.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::ms;
use super::network::{Process, Weather, World};
use crate::algorithm::Algorithm;
use crate::permit::Outcome;
use crate::{AcquireError, Permit, Priority, Throttle};

/// What a caller asks for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wish {
    pub(super) cost: u64,
    pub(super) priority: Priority,
    /// Zero makes it a `try_acquire`.
    pub(super) timeout: Option<Duration>,
}

impl Wish {
    pub(super) const WAITS: Self = Self { cost: 1, priority: Priority::Normal, timeout: None };
    pub(super) const TRIES: Self = Self { timeout: Some(Duration::ZERO), ..Self::WAITS };
}

/// A call that has ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Event {
    pub(super) process: usize,
    pub(super) wish: Wish,
    /// Counts all calls in their order of arrival.
    pub(super) number: u64,
    pub(super) asked: Duration,
    pub(super) ended: Duration,
    pub(super) polls: u32,
    pub(super) error: Option<AcquireError>,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub(super) struct Task {
    future: Pin<Box<dyn Future<Output = Outcome<u64>>>>,
    is_woken: Arc<Flag>,
    event: Event,
}

/// The process is first, so that it is dead before the others are dropped.
pub(super) struct Node<A: Algorithm> {
    pub(super) process: Process,
    pub(super) throttle: Arc<Throttle<A>>,
    pub(super) tasks: Vec<Task>,
    /// The last few that were granted.
    pub(super) permits: Vec<Permit>,
    pub(super) frozen_until: Duration,
}

pub(super) struct Fleet<A: Algorithm> {
    pub(super) world: World,
    pub(super) nodes: Vec<Node<A>>,
    pub(super) events: Vec<Event>,
    algorithm: A,
    calls: u64,
}

impl<A: Algorithm<Cost = u64> + Clone> Fleet<A> {
    pub(super) fn new(seed: u64, algorithm: A, processes: usize, weather: Weather) -> Self {
        let world = World::new(seed);
        world.network().weather = weather;
        let mut fleet = Self { world, nodes: Vec::new(), events: Vec::new(), algorithm, calls: 0 };
        fleet.nodes = (0..processes).map(|_| fleet.node()).collect();
        fleet
    }

    pub(super) fn node(&self) -> Node<A> {
        let process = self.world.process();
        let throttle =
            Throttle::builder(self.algorithm.clone()).store(&process, "api").build().into();
        Node {
            process,
            throttle,
            tasks: Vec::new(),
            permits: Vec::new(),
            frozen_until: Duration::ZERO,
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.world.clock.elapsed()
    }

    pub(super) fn is_frozen(&self, process: usize) -> bool {
        self.nodes[process].frozen_until > self.now()
    }

    pub(super) fn ask(&mut self, process: usize, wish: Wish) {
        let throttle = Arc::clone(&self.nodes[process].throttle);
        let future = Box::pin(async move {
            match wish.timeout {
                Some(Duration::ZERO) => throttle.try_acquire_async(wish.cost).await,
                timeout => {
                    throttle.request(wish.cost).priority(wish.priority).timeout(timeout).await
                }
            }
        });
        self.calls += 1;
        let asked = self.now();
        let event =
            Event { process, wish, number: self.calls, asked, ended: asked, polls: 0, error: None };
        let is_woken = Arc::new(Flag(true.into()));
        self.nodes[process].tasks.push(Task { future, is_woken, event });
    }

    /// Keeps so many callers waiting in a process.
    pub(super) fn keep_waiting(&mut self, process: usize, callers: usize, wish: Wish) {
        (self.nodes[process].tasks.len()..callers).for_each(|_| self.ask(process, wish));
    }

    /// Lets each process that is not frozen do all that it can now.
    pub(super) fn settle_down(&mut self) {
        let now = self.now();
        for node in self.nodes.iter_mut().filter(|node| node.frozen_until <= now) {
            node.process.work();
            while node.tasks.iter().any(|task| task.is_woken.0.load(Relaxed)) {
                node.tasks.retain_mut(|task| {
                    let Poll::Ready(outcome) = task.poll() else { return true };
                    self.events.push(Event {
                        ended: now,
                        error: outcome.as_ref().err().copied(),
                        ..task.event
                    });
                    node.permits.extend(outcome.ok());
                    false
                });
                node.permits.drain(..node.permits.len().saturating_sub(16));
                node.process.work();
            }
        }
    }

    /// Lets `span` pass, with a call of `each` every millisecond.
    pub(super) fn run(&mut self, span: Duration, mut each: impl FnMut(&mut Self)) {
        for _ in 0..span.as_millis() {
            each(self);
            self.settle_down();
            self.world.clock.advance(ms(1));
        }
    }

    pub(super) fn grants(&self) -> impl Iterator<Item = &Event> + Clone {
        self.events.iter().filter(|event| event.error.is_none())
    }

    pub(super) fn granted_since(&self, time: Duration) -> u64 {
        self.grants().filter(|it| it.ended >= time).map(|it| it.wish.cost).sum()
    }

    /// What a new process finds, once all have had their say in calm weather.
    pub(super) fn available_at_last(&mut self) -> u64 {
        self.nodes.iter_mut().for_each(|node| node.tasks.clear());
        self.world.network().weather = Weather::default();
        self.run(ms(3_000), |_| {});
        self.nodes.iter().for_each(|node| node.process.owner.flush().unwrap());
        self.node().throttle.available()
    }
}

impl Task {
    fn poll(&mut self) -> Poll<Outcome<u64>> {
        if !self.is_woken.0.swap(false, Relaxed) {
            return Poll::Pending;
        }
        self.event.polls += 1;
        let waker = Waker::from(Arc::clone(&self.is_woken));
        self.future.as_mut().poll(&mut Context::from_waker(&waker))
    }
}
