//! How one waiter is woken, whether it is a thread or a task.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crate::sync::{self, Condvar, Mutex, MutexGuard};

/// One waiter's own condvar or waker.
///
/// A notification is remembered until the waiter resets it, so none is lost between releasing a
/// limiter's lock and falling asleep. It only means "look again", so one too many is harmless.
#[derive(Debug, Default)]
pub(crate) struct Notifier {
    state: Mutex<State>,
    condvar: Condvar,
}

#[derive(Debug, Default)]
struct State {
    notified: bool,
    waker: Option<Waker>,
}

impl Notifier {
    /// Call this with no other lock held, because a waker may run any code.
    pub(crate) fn notify(&self) {
        let mut state = self.state.lock();
        state.notified = true;
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        } else {
            self.condvar.notify_one();
        }
    }

    pub(crate) fn is_notified(&self) -> bool {
        self.state.lock().notified
    }

    /// Forgets past notifications and the waker. The waiter must look again afterwards.
    pub(crate) fn reset(&self) {
        // It is bound to a name so that the waker is dropped after the lock is released.
        let _past = std::mem::take(&mut *self.state.lock());
    }

    /// Blocks until notified, or for `timeout` at most.
    pub(crate) fn wait(&self, timeout: Option<Duration>) {
        let state = self.state.lock();
        if !state.notified {
            drop(sync::wait(&self.condvar, state, timeout));
        }
    }

    /// Has the next notification wake `waker`. Returns whether one has come already.
    #[cfg(feature = "_async")]
    pub(crate) fn listen(&self, waker: &Waker) -> bool {
        let mut waker = Some(waker.clone());
        let mut state = self.state.lock();
        std::mem::swap(&mut state.waker, &mut waker);
        state.notified
    }
}

/// Unlocks first, so that nobody wakes only to wait for the lock, and no waker runs under it.
pub(crate) fn unlock_and_notify<T>(guard: MutexGuard<'_, T>, waiters: Vec<Arc<Notifier>>) {
    drop(guard);
    waiters.iter().for_each(|waiter| waiter.notify());
}
