//! The feedback itself, and which limits it applies to.

use std::cmp::Reverse;
use std::time::Duration;

use super::quota::{Names, Quota, Refill, Remaining};
use crate::Cost;
use crate::algorithm::spec::Spec;
use crate::limit::MAX_COUNTS;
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
    pub(super) quotas: [Option<Quota>; MAX_COUNTS],
    pub(crate) max_pause: Duration,
}

impl<C: Cost> Feedback<C> {
    /// The upstream took the call. A permit that is never reported counts as this.
    pub fn accepted() -> Self {
        Self {
            is_throttled: false,
            cost: None,
            drains: false,
            retry_after: None,
            quotas: [None; MAX_COUNTS],
            max_pause: Duration::from_secs(3600),
        }
    }

    /// The upstream refused the call as one too many: a 429. After a run of them the limiter slows
    /// to a pace that the upstream takes, and climbs back to the configured rate when it can.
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
        for member in (0..N::MEMBERS).filter(|&member| count.member(member) < u64::MAX) {
            let remaining = count.member(member);
            self.add(match N::MEMBERS == C::MEMBERS {
                true => Quota::of_member(member, remaining, reset_in.into()),
                false => Quota::named("default", remaining, reset_in.into(), Refill::AtReset),
            });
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
        self.is_throttled
            || self.retry_after.is_some()
            || self.quotas[0].is_some()
            || self.cost.is_some_and(|actual| actual != cost)
    }

    /// Of two counts with one name the tighter keeps it, and the other stays if it lasts longer. Of
    /// too many it drops the loosest.
    pub(super) fn add(&mut self, quota: Quota) {
        let looseness = |it: &Quota| (it.remaining, Reverse(it.reset));
        let is_ours = |slot: &Option<Quota>| slot.is_none_or(|it| it.name == quota.name);
        let loosest = || (0..MAX_COUNTS).max_by_key(|&at| self.quotas[at].as_ref().map(looseness));
        let at = self.quotas.iter().position(is_ours).or_else(loosest).expect("there are slots");
        let old = self.quotas[at].unwrap_or(quota);
        let (tighter, looser) =
            if looseness(&quota) < looseness(&old) { (quota, old) } else { (old, quota) };
        self.quotas[at] = Some(tighter);
        if looser.name == tighter.name && looser.reset > tighter.reset {
            self.add(Quota { name: looser.name.second(), ..looser });
        }
    }

    /// The remaining counts to follow, for a permit of `cost` that was granted `age` ago.
    pub(crate) fn counts(
        &self,
        names: &Names,
        cost: C,
        age: Span,
        spec: impl Fn(usize) -> Spec,
    ) -> Vec<Remaining> {
        let cut = |it: Remaining| Remaining { reset: it.reset.min(self.max_pause.into()), ..it };
        // If the call took longer than the reset, the count may be from a past window.
        let is_current = |it: &&Quota| age < it.reset || it.refill == Refill::Unstated;
        let current = self.quotas.iter().flatten().filter(is_current);
        current.filter_map(|quota| quota.follow(names, cost, &spec)).map(cut).collect()
    }
}
