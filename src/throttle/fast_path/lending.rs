//! What the scheduler lends to the fast path, and how that is charged afterwards.

use std::num::NonZero;

use super::refusals::{COARSE_LAG, CachedRefusals};
use super::token_cache::{MOST_LENT, SPREAD, TokenCaches};
use crate::Clock;
use crate::algorithm::rule::Rule;
use crate::algorithm::spec::{Kind, Spec};
use crate::cost::Tokens;
use crate::scheduler::Local;
use crate::sync::{AtomicU64, Ordering};
use crate::time::{Instant, Span};
use crate::wait::handle::Verdict;

/// Near its capacity a bucket lends this much refill, and at most an eighth of the capacity.
const SPARE_REFILL: Span = Span::micros(100);

pub(crate) struct FastPath {
    caches: TokenCaches,
    refusals: CachedRefusals,
    /// The calendar by which the refusals were worked out.
    calendar_shift: AtomicU64,
}

/// What the fast path has been given. The lock guards this, so `&mut` shows that the lock is held.
#[derive(Debug, Default)]
pub(crate) struct Loans {
    /// What each filled cache was lent. It is zero while there is no loan.
    share: u64,
    lent_at: Instant,
    /// Whether it makes a difference when the loan is charged.
    is_near_capacity: bool,
    /// One bit for each cache: during a loan those filled, and after it those that were taken from.
    caches: u16,
    /// One bit for each cached refusal.
    refusals: u16,
}

impl FastPath {
    pub(crate) fn new() -> Self {
        Self {
            caches: TokenCaches::new(),
            refusals: CachedRefusals::default(),
            calendar_shift: AtomicU64::new(0),
        }
    }

    /// Decides without the lock. A tuple is never decided here.
    #[inline(always)]
    pub(crate) fn decide<R: Rule>(&self, cost: R::Cost, clock: &Clock) -> Verdict<R::Cost> {
        let is_current = |now| {
            !R::FOLLOWS_CALENDAR
                || clock.calendar_shift(now) as u64 == self.calendar_shift.load(Ordering::Relaxed)
        };
        match cost.single().and_then(|cost| self.refusals.wait(cost, clock, is_current)) {
            Some(wait) => Verdict::Wait(wait),
            None => self.take(cost, clock),
        }
    }

    #[inline(always)]
    fn take<C: Tokens>(&self, cost: C, clock: &Clock) -> Verdict<C> {
        match cost.single().and_then(|cost| self.caches.take(cost, clock)) {
            Some((time, serial)) => {
                Verdict::Granted { time, serial: serial.map(|tokens| C::from_fn(|_| tokens)) }
            }
            None => Verdict::Undecided,
        }
    }

    /// For a caller that has just got the lock. The last holder may have filled its cache. If each
    /// who queued behind that one recalled the loan, it would send all the others back to the lock.
    #[inline(always)]
    pub(crate) fn take_or_recall<R: Rule>(
        &self,
        cost: R::Cost,
        loans: &mut Loans,
        scheduler: &mut Local<R>,
        clock: &Clock,
    ) -> Verdict<R::Cost> {
        if loans.share == 0 {
            return Verdict::Undecided;
        }
        let verdict = self.take(cost, clock);
        if verdict == Verdict::Undecided {
            self.recall(loans, scheduler, clock);
        }
        verdict
    }

    /// Sets up for the calls that follow a grant of `cost`, or a refusal until `turn`.
    #[inline(always)]
    pub(crate) fn open<R: Rule>(
        &self,
        cost: R::Cost,
        turn: Option<Instant>,
        loans: &mut Loans,
        scheduler: &Local<R>,
        clock: &Clock,
    ) {
        let (Some(cost), now) = (cost.single(), scheduler.now) else { return };
        let shift = scheduler.limit.rule.spec(0).calendar_shift as u64;
        if turn.is_none()
            || (R::FOLLOWS_CALENDAR && shift != self.calendar_shift.load(Ordering::Relaxed))
        {
            self.forget_refusals(loans);
            if R::FOLLOWS_CALENDAR {
                self.calendar_shift.store(shift, Ordering::Relaxed);
            }
        }
        match turn {
            Some(turn) => loans.refusals |= self.refusals.insert(cost, turn, now),
            None => self.lend(cost, loans, scheduler, clock),
        }
    }

    /// Takes everything back, so that the scheduler knows all and may be changed.
    pub(crate) fn close<R: Rule>(
        &self,
        loans: &mut Loans,
        scheduler: &mut Local<R>,
        clock: &Clock,
    ) {
        self.forget_refusals(loans);
        if loans.share > 0 {
            self.recall(loans, scheduler, clock);
        }
    }

    #[inline]
    fn forget_refusals(&self, loans: &mut Loans) {
        ones(std::mem::take(&mut loans.refusals)).for_each(|slot| self.refusals.remove(slot));
    }

    /// Shares what can be lent between this thread's cache and those that were last taken from.
    ///
    /// Lent tokens are charged later, which matters only if the bucket can fill up or the window
    /// can end meanwhile. If neither can, all that is available is lent.
    #[inline(always)]
    fn lend<R: Rule>(&self, cost: u64, loans: &mut Loans, scheduler: &Local<R>, clock: &Clock) {
        let limit = &scheduler.limit;
        let now = scheduler.now;
        let spec @ Spec { kind, capacity, period, .. } = limit.rule.spec(0);
        let most = match kind {
            Kind::Bucket if limit.rule.is_fresh(&limit.state, now + COARSE_LAG) => {
                let refill = u128::from(SPARE_REFILL.0) * u128::from(spec.count);
                // The test spares a slow or small bucket the division.
                let is_enough = capacity / 8 >= cost && refill >= u128::from(period.0);
                if is_enough {
                    crate::time::saturate(refill / u128::from(period.0)).min(capacity / 8)
                } else {
                    0
                }
            }
            Kind::Bucket => u64::MAX,
            Kind::FixedWindow | Kind::SlidingCounter
                if period > COARSE_LAG && spec.window_end(now) > now + COARSE_LAG =>
            {
                u64::MAX
            }
            _ => 0,
        };
        if most == 0 || limit.is_restricted(now) {
            return;
        }
        let tokens = limit.rule.available(&limit.state, now).member(0).min(most).min(MOST_LENT);
        // If we stalled, and the stamp's tick began after `now`, `recall` would charge too early.
        if tokens >= cost
            && let Some(stamp) = clock.stamp()
            && clock.coarse() <= Some(now)
        {
            let others = if tokens < SPREAD as u64 { 0 } else { loans.caches };
            loans.caches = others | 1 << self.caches.own_index();
            loans.share = tokens / u64::from(loans.caches.count_ones());
            loans.lent_at = now;
            loans.is_near_capacity = most < u64::MAX;
            let serial = limit.granted.map(|tokens| tokens.member(0));
            for index in ones(loans.caches) {
                self.caches.get(index).fill(loans.share, serial, stamp, now);
            }
        }
    }

    /// Empties the caches, and charges what went. Where the time matters, that is as late as the
    /// tokens can have gone, which never favours the callers.
    fn recall<R: Rule>(&self, loans: &mut Loans, scheduler: &mut Local<R>, clock: &Clock) {
        let share = std::mem::take(&mut loans.share);
        let mut taken = 0;
        let mut calls = 0;
        for index in ones(std::mem::take(&mut loans.caches)) {
            let (left, takes) = self.caches.get(index).empty();
            loans.caches |= u16::from(left < share) << index;
            taken += share - left;
            calls += takes;
        }
        if taken > 0 {
            let latest = || clock.now().min(loans.lent_at + clock.tick().times(2));
            let time = if loans.is_near_capacity { latest() } else { loans.lent_at };
            let tokens = Tokens::from_fn(|_| taken);
            let limit = &mut scheduler.limit;
            limit.rule.take(&mut limit.state, tokens, time);
            limit.granted = limit.granted.plus(tokens, calls);
            scheduler.stats.grant(tokens);
        }
    }
}

/// The positions of the bits that are set.
#[inline]
fn ones(mut bits: u16) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = NonZero::new(bits)?.trailing_zeros();
        bits &= bits - 1;
        Some(index as usize)
    })
}
