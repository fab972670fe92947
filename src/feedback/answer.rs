//! The feedback itself, and which limits it applies to.

use std::time::Duration;

use crate::Cost;
use crate::algorithm::spec::Spec;
use crate::limit::pace::Refused;
use crate::time::{Instant, Span};

/// What an upstream said in answer to one call, for [`Throttle::report`](crate::Throttle::report).
///
/// `C` is the limiter's [`Cost`], and is inferred.
///
/// ```
/// use penstock::{Feedback, TokenBucket};
/// use std::time::Duration;
///
/// let bucket = TokenBucket::new(100, "100/s")?;
/// let permit = bucket.acquire(1, None)?;
/// bucket.report(permit, Feedback::accepted().remaining(12, Duration::from_secs(60)));
/// assert_eq!(bucket.available(), 12);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use = "feedback does nothing until you `report` it"]
pub struct Feedback<C = u64> {
    pub(crate) is_throttled: bool,
    pub(crate) cost: Option<C>,
    /// Whether buckets are emptied as well as paused.
    pub(crate) drains: bool,
    pub(super) retry_after: Option<Duration>,
    /// Counts that the upstream gave without saying which of a tuple's limits they are for.
    pub(super) requests: Option<Quota>,
    pub(super) tokens: Option<Quota>,
    each_member: Option<(C, Duration)>,
    max_pause: Duration,
}

/// A remaining count, as the upstream gave it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Quota {
    pub(super) remaining: u64,
    pub(super) reset: Duration,
    pub(super) refill: Refill,
}

/// When an upstream's count goes up again.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only headers tell of a refill"))]
pub(super) enum Refill {
    AtReset,
    /// All along, so that it has reached its size at the reset. The size may be unknown.
    Steadily(Option<u64>),
}

/// A remaining count for one member of a limit, in that member's tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Remaining {
    pub(crate) member: usize,
    pub(crate) tokens: u64,
    pub(crate) reset: Span,
    /// How many tokens each tick adds before the reset.
    pub(crate) speed: f64,
}

impl<C: Cost> Feedback<C> {
    /// The upstream took the call. A permit that is never reported counts as this.
    pub fn accepted() -> Self {
        Self {
            is_throttled: false,
            cost: None,
            drains: false,
            retry_after: None,
            requests: None,
            tokens: None,
            each_member: None,
            max_pause: Duration::from_secs(3600),
        }
    }

    /// The upstream refused the call as one too many: a 429. The limiter slows to a pace that the
    /// upstream takes, and climbs back to the configured rate when it can.
    pub fn throttled() -> Self {
        Self { is_throttled: true, ..Self::accepted() }
    }

    /// The upstream wants no calls for this long.
    pub fn retry_after(mut self, span: Duration) -> Self {
        self.retry_after = Some(span);
        self
    }

    /// The upstream takes only `count` more tokens until `reset_in` has passed. Those that were
    /// granted after this call's permit count against it.
    ///
    /// For a tuple, give one count for each limit, with `u64::MAX` for those that are not known. A
    /// single number is then a count of requests.
    pub fn remaining<N: Cost>(mut self, count: N, reset_in: Duration) -> Self {
        const { assert!(N::MEMBERS == C::MEMBERS || N::MEMBERS == 1, "one count for each limit") };
        if N::MEMBERS == C::MEMBERS {
            self.each_member = Some((C::from_fn(|index| count.member(index)), reset_in));
        } else {
            let (remaining, refill) = (count.member(0), Refill::AtReset);
            self.requests = Some(Quota { remaining, reset: reset_in, refill });
        }
        self
    }

    /// What the call really cost. The permit is [settled](crate::Throttle::settle) at this.
    pub fn cost(mut self, actual: C) -> Self {
        self.cost = Some(actual);
        self
    }

    /// Cuts any longer wait to this. The default is one hour.
    pub fn max_pause(mut self, max_pause: Duration) -> Self {
        self.max_pause = max_pause;
        self
    }

    pub(crate) fn pause(&self) -> Option<Span> {
        self.retry_after.map(|span| span.min(self.max_pause).into())
    }

    /// What the pace is told of a call of this `weight` that was refused.
    pub(crate) fn refused(&self, weight: f64, granted: Instant, now: Instant) -> Refused {
        let resumes = now + self.pause().unwrap_or_default();
        Refused { weight, granted, resumes, max_pause: self.max_pause.into() }
    }

    /// Whether reporting this for a permit of `cost` would change anything.
    #[inline]
    pub(crate) fn is_news(&self, cost: C) -> bool {
        let has_count = self.requests.or(self.tokens).is_some() || self.each_member.is_some();
        self.is_throttled
            || self.retry_after.is_some()
            || has_count
            || self.cost.is_some_and(|actual| actual != cost)
    }

    /// The remaining counts, for a permit of `cost` that was granted `age` ago.
    ///
    /// Requests are counted by the limit that the permit cost least, and tokens by the one that it
    /// cost most.
    pub(crate) fn counts(
        &self,
        cost: C,
        age: Span,
        spec: impl Fn(usize) -> Spec,
    ) -> impl Iterator<Item = Remaining> {
        let charged = || (0..C::MEMBERS).filter(|&index| cost.member(index) > 0);
        let least = charged().min_by_key(|&index| cost.member(index));
        let most = charged().max_by_key(|&index| cost.member(index));
        let feedback = *self;
        (0..C::MEMBERS).filter_map(move |member| {
            let own = feedback.each_member.map(|(counts, reset)| Quota {
                remaining: counts.member(member),
                reset,
                refill: Refill::AtReset,
            });
            let counts_tokens = most == Some(member) && (C::MEMBERS > 1 || cost.member(member) > 1);
            let quotas = [
                (own, 1),
                (feedback.requests.filter(|_| least == Some(member)), cost.member(member)),
                (feedback.tokens.filter(|_| counts_tokens), 1),
            ];
            let in_tokens = |(quota, each): (Option<Quota>, u64)| {
                // If the call took longer than the reset, the count may be from a past window.
                let quota =
                    quota.filter(|quota| quota.remaining < u64::MAX && age < quota.reset.into())?;
                let speed = match quota.refill {
                    Refill::AtReset => 0.0,
                    Refill::Steadily(None) => spec(member).speed(),
                    Refill::Steadily(Some(size)) => {
                        let missing = size.saturating_sub(quota.remaining).saturating_mul(each);
                        missing as f64 / quota.reset.as_nanos() as f64
                    }
                };
                let reset = quota.reset.min(feedback.max_pause).into();
                Some(Remaining {
                    member,
                    tokens: quota.remaining.saturating_mul(each),
                    reset,
                    speed,
                })
            };
            quotas.into_iter().filter_map(in_tokens).min_by_key(|remaining| remaining.tokens)
        })
    }
}
