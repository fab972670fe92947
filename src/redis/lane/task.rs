//! How a task gets its round trip made: by a job on tokio's blocking pool.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;

use super::{Lane, Queued, Reply, Sender, Step, Verb};

impl Lane {
    /// As [`call`](Self::call), without blocking.
    pub(in crate::redis) async fn call_async(self: &Arc<Self>, verb: Verb) -> Reply {
        let queued = Queued::new(self, verb, false);
        loop {
            let at_most = match queued.next_step() {
                Step::Done(reply) => return reply,
                Step::Wait(at_most) => at_most,
            };
            if let Some(job) = Job::if_needed(self) {
                let job = tokio::task::spawn_blocking(|| job.run());
                // A runtime that is shutting down cancels it at once.
                if job.is_finished()
                    && let Err(error) = job.await
                {
                    return Err(self.store.failure(&io::Error::other(error).into()));
                }
            }
            let rung = poll_fn(|cx| match queued.call.bell.listen(cx.waker()) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            });
            _ = tokio::time::timeout(at_most, rung).await;
        }
    }
}

/// A job that has not started. It claims nothing until it does, so a full pool holds up no thread.
struct Job(Option<Arc<Lane>>);

impl Job {
    fn if_needed(lane: &Arc<Lane>) -> Option<Self> {
        let mut queue = lane.queue.lock();
        let is_needed = !queue.is_sending && !queue.has_job && !queue.calls.is_empty();
        queue.has_job |= is_needed;
        is_needed.then(|| Self(Some(Arc::clone(lane))))
    }

    fn run(mut self) {
        let lane = self.0.take().expect("a job runs once");
        lane.queue.lock().has_job = false;
        if let Some(sender) = Sender::claim(&lane, |calls| calls.last()) {
            sender.send();
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(lane) = self.0.take() {
            lane.release(|queue| queue.has_job = false);
        }
    }
}
