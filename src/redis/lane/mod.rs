//! One bucket's calls in this process, sent in batches.
//!
//! There is no thread of our own. While no round trip is under way, the newest thread in the queue
//! makes the next one, for everyone. It has the latest deadline, so it cuts nobody's time short.

#[cfg(feature = "tokio")]
mod task;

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
    /// Whether a job to send for tasks is waiting for a thread of the pool.
    #[cfg(feature = "tokio")]
    has_job: bool,
    /// How many calls the last round trip carried.
    last_batch: usize,
}

struct Call {
    verb: Verb,
    is_thread: bool,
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

    pub(super) fn call(&self, verb: Verb) -> Reply {
        let queued = Queued::new(self, verb, true);
        let mut yields = 0;
        loop {
            let at_most = match queued.next_step() {
                Step::Done(reply) => return reply,
                Step::Wait(at_most) => at_most,
            };
            if let Some(sender) = queued.claim() {
                sender.send();
            } else if yields < YIELDS_BEFORE_PARKING {
                yields += 1;
                std::thread::yield_now();
            } else {
                queued.call.bell.wait(Some(at_most));
            }
        }
    }

    /// Gives up a claim, and has those in the queue look again.
    fn release(&self, give_up: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue.lock();
        give_up(&mut queue);
        // All of them: any one might be a future that is never polled again.
        let waiting = queue.calls.clone();
        drop(queue);
        waiting.iter().for_each(|call| call.bell.ring());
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
    /// For the bell, this long at most.
    Wait(Duration),
}

/// A call in the queue. If it is dropped before it is sent, it is withdrawn.
struct Queued<'a> {
    lane: &'a Lane,
    call: Arc<Call>,
}

impl<'a> Queued<'a> {
    fn new(lane: &'a Lane, verb: Verb, is_thread: bool) -> Self {
        let deadline = Instant::now() + lane.store.timeout;
        let call = Arc::new(Call {
            verb,
            is_thread,
            deadline,
            reply: OnceLock::new(),
            bell: Bell::default(),
        });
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
        Step::Wait(left)
    }

    /// The next round trip, if this is the newest thread.
    fn claim(&self) -> Option<Sender<'a>> {
        Sender::claim(self.lane, |calls| {
            calls.iter().rfind(|call| call.is_thread).filter(|call| Arc::ptr_eq(call, &self.call))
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
struct Sender<'a> {
    lane: &'a Lane,
    deadline: Instant,
    has_company: bool,
}

impl<'a> Sender<'a> {
    /// Claims it if it is free, until the deadline of the call that `pick` gives.
    fn claim(
        lane: &'a Lane,
        pick: impl FnOnce(&[Arc<Call>]) -> Option<&Arc<Call>>,
    ) -> Option<Self> {
        let mut queue = lane.queue.lock();
        if queue.is_sending {
            return None;
        }
        let deadline = pick(&queue.calls)?.deadline;
        queue.is_sending = true;
        Some(Self { lane, deadline, has_company: queue.last_batch > 1 })
    }

    fn send(self) {
        let lane = self.lane;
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

impl Drop for Sender<'_> {
    fn drop(&mut self) {
        self.lane.release(|queue| queue.is_sending = false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::redis::Store;
    use crate::redis::tests::servers::Redis;

    #[test]
    #[ignore = "needs redis-server"]
    fn round_trip_lasts_until_the_newest_threads_deadline() {
        let server = Redis::start();
        let bucket = Store::connect(server.url()).unwrap().bucket("api", 1, "1/s").unwrap();
        let [older, newer, _task] = [true, true, false]
            .map(|is_thread| Queued::new(&bucket.0, Verb::Peek { cost: 1 }, is_thread));
        assert!(older.claim().is_none());
        assert_eq!(newer.claim().unwrap().deadline, newer.call.deadline);
    }
}
