//! How one waiter is woken, whether it is a thread or a task.

use std::task::Waker;
use std::time::Duration;

use crate::sync::{self, Condvar, Mutex};

/// One waiter's own condvar or waker.
///
/// A ring is remembered until the waiter hears it, so none is lost between releasing a limiter's
/// lock and falling asleep. It only means "look again", so one too many is harmless.
#[derive(Debug, Default)]
pub struct Bell {
    state: Mutex<State>,
    condvar: Condvar,
}

#[derive(Debug, Default)]
struct State {
    rung: bool,
    waker: Option<Waker>,
}

impl Bell {
    /// Call with no other lock held: a waker may run any code.
    pub(crate) fn ring(&self) {
        let mut state = self.state.lock();
        state.rung = true;
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        } else {
            self.condvar.notify_one();
        }
    }

    pub(crate) fn has_rung(&self) -> bool {
        self.state.lock().rung
    }

    /// Forgets past rings and the waker. The waiter must look again afterwards.
    pub(crate) fn reset(&self) {
        // Bound to a name so that the waker is dropped after the lock.
        let _past = std::mem::take(&mut *self.state.lock());
    }

    /// Blocks until the bell has rung, or for `timeout` at most.
    pub(crate) fn wait(&self, timeout: Option<Duration>) {
        let state = self.state.lock();
        if !state.rung {
            drop(sync::wait(&self.condvar, state, timeout));
        }
    }

    /// Has the next ring wake `waker`. Returns whether the bell has rung already.
    #[cfg(any(feature = "tokio", feature = "async-io"))]
    pub(crate) fn listen(&self, waker: &Waker) -> bool {
        let mut waker = Some(waker.clone());
        let mut state = self.state.lock();
        std::mem::swap(&mut state.waker, &mut waker);
        state.rung
    }
}
