//! One bucket's calls in this process, sent in batches.
//!
//! There is no thread of our own. Whoever finds no round trip under way makes the next one, for
//! everyone in the queue.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::StoreError;
use super::connection;
use super::script::{Answer, Limit, Verb};
use super::store::Shared;
use crate::bell::Bell;
use crate::sync::Mutex;

/// A refusal answers the same request for this long at most.
const REFUSAL_MEMORY: Duration = Duration::from_millis(50);

/// A round trip often ends sooner than a thread can be parked and woken.
const YIELDS_BEFORE_PARKING: u32 = 16;

type Reply = Result<Answer, StoreError>;

pub(super) struct Lane {
    store: Arc<Shared>,
    pub(super) limit: Limit,
    queue: Mutex<Queue>,
    refusal: Mutex<Option<Refusal>>,
}

#[derive(Default)]
struct Queue {
    calls: Vec<Arc<Call>>,
    is_sending: bool,
    /// How many calls the last round trip carried.
    last_batch: usize,
}

struct Call {
    verb: Verb,
    deadline: Instant,
    reply: OnceLock<Reply>,
    bell: Bell,
}

#[derive(Clone, Copy)]
struct Refusal {
    cost: u64,
    answer: Answer,
    good_until: Instant,
}

impl Lane {
    pub(super) fn new(store: Arc<Shared>, limit: Limit) -> Self {
        Self { store, limit, queue: Mutex::default(), refusal: Mutex::default() }
    }

    /// The wait for `cost`, if it was just refused and cannot have fallen due since.
    pub(super) fn remembered_wait(&self, cost: u64, now: Instant) -> Option<Duration> {
        let Refusal { answer, .. } = (*self.refusal.lock())
            .filter(|refusal| refusal.cost == cost && now < refusal.good_until)?;
        Some(answer.wait.saturating_sub(now.saturating_duration_since(answer.received)))
    }

    pub(super) fn call(self: &Arc<Self>, verb: Verb) -> Reply {
        let queued = Queued::new(self, verb);
        let mut yields = 0;
        loop {
            match queued.next_step() {
                Step::Done(reply) => return reply,
                Step::Send(sender) => sender.send(),
                Step::Wait(_) if yields < YIELDS_BEFORE_PARKING => {
                    yields += 1;
                    std::thread::yield_now();
                }
                Step::Wait(at_most) => queued.call.bell.wait(Some(at_most)),
            }
        }
    }

    /// As [`call`](Self::call), with the round trip on tokio's blocking pool.
    #[cfg(feature = "tokio")]
    pub(super) async fn call_async(self: &Arc<Self>, verb: Verb) -> Reply {
        use std::task::Poll;

        let queued = Queued::new(self, verb);
        loop {
            match queued.next_step() {
                Step::Done(reply) => return reply,
                Step::Send(sender) => drop(tokio::task::spawn_blocking(|| sender.send())),
                Step::Wait(at_most) => {
                    let rung =
                        std::future::poll_fn(|cx| match queued.call.bell.listen(cx.waker()) {
                            true => Poll::Ready(()),
                            false => Poll::Pending,
                        });
                    _ = tokio::time::timeout(at_most, rung).await;
                }
            }
        }
    }

    fn remember(&self, calls: &[Arc<Call>], replies: &[Reply], sent: Instant) {
        let mut refusal = self.refusal.lock();
        for (call, reply) in calls.iter().zip(replies) {
            *refusal = match (call.verb, reply) {
                (Verb::Peek { .. }, _) => continue,
                (Verb::Take { cost, .. }, &Ok(answer)) if answer.is_refusal => Some(Refusal {
                    cost,
                    answer,
                    good_until: sent + answer.wait.min(REFUSAL_MEMORY),
                }),
                _ => None,
            };
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let mut lanes = self.store.lanes.lock();
        // A new lane may have taken our place since the last handle went.
        if lanes.get(&self.limit).is_some_and(|lane| lane.strong_count() == 0) {
            lanes.remove(&self.limit);
        }
    }
}

enum Step {
    Done(Reply),
    Send(Sender),
    /// For the bell, this long at most.
    Wait(Duration),
}

/// A call in the queue. If it is dropped before it is sent, it is withdrawn.
struct Queued<'a> {
    lane: &'a Arc<Lane>,
    call: Arc<Call>,
}

impl<'a> Queued<'a> {
    fn new(lane: &'a Arc<Lane>, verb: Verb) -> Self {
        let deadline = Instant::now() + lane.store.timeout;
        let call = Arc::new(Call { verb, deadline, reply: OnceLock::new(), bell: Bell::default() });
        lane.queue.lock().calls.push(Arc::clone(&call));
        Self { lane, call }
    }

    fn next_step(&self) -> Step {
        let Self { lane, call } = self;
        call.bell.reset();
        if let Some(reply) = call.reply.get() {
            return Step::Done(reply.clone());
        }
        let left = call.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Step::Done(Err(lane.store.failure(&connection::timed_out())));
        }
        let mut queue = lane.queue.lock();
        // A reply that came just now is followed by a ring.
        if queue.is_sending || call.reply.get().is_some() {
            return Step::Wait(left);
        }
        queue.is_sending = true;
        Step::Send(Sender {
            lane: Arc::clone(lane),
            deadline: call.deadline,
            has_company: queue.last_batch > 1,
        })
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        if self.call.reply.get().is_none() {
            self.lane.queue.lock().calls.retain(|call| !Arc::ptr_eq(call, &self.call));
        }
    }
}

/// The right to make the next round trip. Dropping it passes that on.
struct Sender {
    lane: Arc<Lane>,
    deadline: Instant,
    has_company: bool,
}

impl Sender {
    fn send(self) {
        let lane = Arc::clone(&self.lane);
        if self.has_company {
            // Those who were just answered are probably about to ask again.
            std::thread::yield_now();
        }
        let calls = {
            let mut queue = lane.queue.lock();
            queue.last_batch = queue.calls.len();
            std::mem::take(&mut queue.calls)
        };
        let verbs: Vec<_> = calls.iter().map(|call| call.verb).collect();
        let sent = Instant::now();
        let replies = lane.store.round_trip(&lane.limit, &verbs, self.deadline);
        lane.remember(&calls, &replies, sent);
        for (call, reply) in calls.iter().zip(replies) {
            call.reply.get_or_init(|| reply);
        }
        drop(self);
        calls.iter().for_each(|call| call.bell.ring());
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let mut queue = self.lane.queue.lock();
        queue.is_sending = false;
        // All of them: any one might be a future that is never polled again.
        let waiting = queue.calls.clone();
        drop(queue);
        waiting.iter().for_each(|call| call.bell.ring());
    }
}
