//! How a task sleeps on a clock.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::manual::Sleeper;
use super::{Clock, Source};
use crate::bell::Bell;
use crate::time::Nanos;

/// Wakes a task at an alarm.
#[derive(Debug)]
pub(crate) enum Timer {
    /// Only the task's bell wakes it: there is no alarm, or a `ManualClock` rings the bell.
    Bell { _sleeper: Option<Sleeper> },
    #[cfg(feature = "tokio")]
    Tokio(Pin<Box<tokio::time::Sleep>>),
    #[cfg(feature = "async-io")]
    AsyncIo(async_io::Timer),
}

impl Clock {
    pub(crate) fn timer(&self, alarm: Nanos, bell: &Arc<Bell>) -> Timer {
        match (&self.0, self.span_until(alarm)) {
            (Source::Manual(clock), _) => Timer::Bell { _sleeper: clock.ring_at(alarm, bell) },
            (_, None) => Timer::Bell { _sleeper: None },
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
            Self::Bell { .. } => Poll::Pending,
            #[cfg(feature = "tokio")]
            Self::Tokio(sleep) => sleep.as_mut().poll(cx),
            #[cfg(feature = "async-io")]
            Self::AsyncIo(timer) => Pin::new(timer).poll(cx).map(drop),
        }
    }
}
