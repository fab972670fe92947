//! A clock that follows tokio's.

use ::tokio::runtime::{EnterGuard, Handle};
use ::tokio::time::Instant;

use crate::time;

/// A clock that follows `tokio::time::pause` and `advance`, for tests. Needs feature `tokio`.
///
/// Make it inside the runtime that it should follow. It starts at zero, and reads that runtime's
/// time from any thread.
///
/// ```
/// use penstock::algorithm::Bucket;
/// use penstock::{Throttle, TokioClock};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let bucket = Throttle::builder(Bucket::new(1, "1/h")?).clock(TokioClock::new()).build();
/// let start = tokio::time::Instant::now();
/// bucket.acquire_async(1, None).await?;
/// bucket.acquire_async(1, None).await?;
/// assert_eq!(start.elapsed().as_secs(), 3600);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct TokioClock {
    origin: Instant,
    runtime: Option<Handle>,
}

impl TokioClock {
    /// A clock at zero, on the current runtime's time.
    pub fn new() -> Self {
        Self { origin: Instant::now(), runtime: Handle::try_current().ok() }
    }

    pub(super) fn enter(&self) -> Option<EnterGuard<'_>> {
        self.runtime.as_ref().map(Handle::enter)
    }

    pub(super) fn instant(&self) -> Instant {
        let _runtime = self.enter();
        Instant::now()
    }

    pub(super) fn now(&self) -> time::Instant {
        time::Instant::at(self.instant().saturating_duration_since(self.origin))
    }
}

impl Default for TokioClock {
    fn default() -> Self {
        Self::new()
    }
}
