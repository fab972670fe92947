//! How a task sleeps on a clock.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::any::{Clock, Source};
use super::manual::Sleeper;
use crate::notifier::Notifier;
use crate::time::Instant;

/// Wakes a task at an alarm.
#[derive(Debug)]
pub(crate) enum Timer {
    /// Only the task's notifier wakes it: there is no alarm, or a `ManualClock` notifies it.
    Notifier { _sleeper: Option<Sleeper> },
    #[cfg(feature = "tokio")]
    Tokio(Pin<Box<tokio::time::Sleep>>),
    #[cfg(feature = "async-io")]
    AsyncIo(async_io::Timer),
}

impl Clock {
    pub(crate) fn timer(&self, alarm: Instant, notifier: &Arc<Notifier>) -> Timer {
        match (&self.0, self.span_until(alarm)) {
            (Source::Manual(clock), _) => {
                Timer::Notifier { _sleeper: clock.notify_at(alarm, notifier) }
            }
            (_, None) => Timer::Notifier { _sleeper: None },
            (Source::System(_), Some(span)) => Timer::after(span),
            #[cfg(feature = "tokio")]
            (Source::Tokio(clock), Some(span)) => {
                let _runtime = clock.enter();
                Timer::after(span)
            }
        }
    }
}

impl Timer {
    fn after(span: Duration) -> Self {
        #[cfg(all(feature = "tokio", feature = "async-io"))]
        if tokio::runtime::Handle::try_current().is_err() {
            return Self::AsyncIo(async_io::Timer::after(span));
        }
        #[cfg(feature = "tokio")]
        return Self::Tokio(Box::pin(tokio::time::sleep(span)));
        #[cfg(not(feature = "tokio"))]
        Self::AsyncIo(async_io::Timer::after(span))
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Notifier { .. } => Poll::Pending,
            #[cfg(feature = "tokio")]
            Self::Tokio(sleep) => sleep.as_mut().poll(cx),
            #[cfg(feature = "async-io")]
            Self::AsyncIo(timer) => Pin::new(timer).poll(cx).map(drop),
        }
    }
}
