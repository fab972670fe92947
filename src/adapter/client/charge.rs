//! A request's cost: estimated before it is sent, and settled once its body has been read.

use std::fmt;
use std::sync::Arc;

use ::http::Extensions;

use crate::cost::MAX_MEMBERS;
use crate::sync::Mutex;
use crate::{ConfigError, Cost};

/// What one request is expected to cost. Add it to the request as an extension.
///
/// ```
/// # #[cfg(feature = "reqwest")]
/// # async fn call(client: reqwest_middleware::ClientWithMiddleware) -> Result<(), Box<dyn std::error::Error>> {
/// use penstock::reqwest::{Charge, Estimate};
///
/// let request = client.post("https://example.org/complete");
/// let response = request.with_extension(Estimate::new([1, 2_000])).send().await?;
/// let charge = Charge::of(response.extensions()).ok_or("no RateLimit")?;
/// let tokens_used = response.text().await?.parse()?;
/// charge.settle([1, tokens_used]);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Estimate {
    tokens: [u64; MAX_MEMBERS],
    members: usize,
}

impl Estimate {
    /// A number, or for a tuple an array with one number for each limit. If it does not match the
    /// limiter, the request fails with a [`ConfigError`].
    pub fn new<C: Cost>(cost: C) -> Self {
        Self { tokens: cost.widen(), members: C::MEMBERS }
    }

    pub(super) fn cost<C: Cost>(&self) -> Result<C, ConfigError> {
        if self.members != C::MEMBERS {
            let cause = format!("it needs one number for each limit, and there are {}", C::MEMBERS);
            return Err(ConfigError::new("estimate", &self.tokens[..self.members], cause));
        }
        Ok(C::from_fn(|index| self.tokens[index]))
    }
}

type Settle<C> = Box<dyn FnOnce(C) + Send>;

/// What a response's request was charged. See [`Estimate`] for an example.
///
/// Dropping it leaves the estimate charged. A request that was answered 429 has been settled already.
#[derive(Clone)]
pub struct Charge<C = u64>(Arc<Mutex<Vec<Settle<C>>>>);

impl<C: Cost> Charge<C> {
    /// The charge in a response's extensions, if the request went through a `RateLimit` whose cost
    /// has this type.
    pub fn of(response: &Extensions) -> Option<Self> {
        response.get().cloned()
    }

    /// Replaces the estimate with the `actual` cost. Only the first call counts.
    pub fn settle(self, actual: C) {
        let limits = std::mem::take(&mut *self.0.lock());
        limits.into_iter().for_each(|settle| settle(actual));
    }

    pub(super) fn new(settle: impl FnOnce(C) + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(vec![Box::new(settle)])))
    }

    pub(super) fn settled() -> Self {
        Self(Arc::new(Mutex::new(Vec::new())))
    }

    /// Puts it in a response, together with the charge of any middleware further in.
    pub(crate) fn attach(self, response: &mut Extensions) {
        if let Some(inner) = response.insert(self.clone()) {
            self.0.lock().append(&mut inner.0.lock());
        }
    }
}

impl<C> fmt::Debug for Charge<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Charge").field("is_settled", &self.0.lock().is_empty()).finish()
    }
}
