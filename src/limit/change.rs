//! Every way in which a limit is changed, apart from a grant. A limit in this process, one in a
//! store and a fallback all take the same changes.

use std::time::Duration;

use super::count::{Count, MAX_COUNTS};
use super::state::Limit;
use crate::algorithm::rule::{self, Rule};
use crate::algorithm::spec::{Kind, Setting, Spec};
use crate::cost::Tokens;
use crate::feedback::Remaining;
use crate::permit::{Grant, Serial};
use crate::time::{Instant, Span};

/// Emptying a bucket after a pause takes at most this many seconds of refill, so that one short
/// pause cannot wipe out a daily quota.
const MOST_DRAINED: f64 = 60.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change<C> {
    /// A grant really cost `actual`.
    Settle {
        grant: Grant<C>,
        actual: C,
    },
    /// So much remained after the grant with this serial, or without one, remains now.
    Count {
        said: Remaining,
        after: Option<Serial<C>>,
    },
    Pause(Span),
    Resume,
    LowerTo(C),
    Set {
        member: usize,
        setting: Setting,
    },
    Reset,
}

impl<C: Tokens> Change<C> {
    #[cfg(feature = "_store")]
    pub(crate) fn widen(self) -> Change<[u64; crate::cost::MAX_MEMBERS]> {
        match self {
            Self::Settle { grant, actual } => {
                Change::Settle { grant: grant.map(C::widen), actual: actual.widen() }
            }
            Self::Count { said, after } => {
                Change::Count { said, after: after.map(|it| it.map(C::widen)) }
            }
            Self::Pause(span) => Change::Pause(span),
            Self::Resume => Change::Resume,
            Self::LowerTo(remaining) => {
                let of_member =
                    |index| if index < C::MEMBERS { remaining.member(index) } else { u64::MAX };
                Change::LowerTo(Tokens::from_fn(of_member))
            }
            Self::Set { member, setting } => Change::Set { member, setting },
            Self::Reset => Change::Reset,
        }
    }

    /// Whether it may forbid calls for which tokens have been granted already.
    pub(crate) fn interrupts(&self) -> bool {
        matches!(self, Self::Pause(_) | Self::LowerTo(_))
    }
}

/// What [`Change::LowerTo`] has to leave for calls to resume at the steady rate and not in a burst.
/// A window is left alone: emptied, it would stay shut to its end.
/// What it takes is refilled within `longest`.
pub(crate) fn drained(spec: Spec, longest: Duration) -> u64 {
    let refill = |seconds: f64| spec.rate.per_second() * seconds;
    let most = refill(MOST_DRAINED).ceil().min(refill(longest.as_secs_f64())) as u64;
    if spec.kind == Kind::Bucket { spec.capacity.saturating_sub(most) } else { u64::MAX }
}

impl<R: Rule> Limit<R> {
    pub(crate) fn apply(&mut self, change: Change<R::Cost>, now: Instant) {
        match change {
            Change::Settle { grant, actual } => self.settle(&grant, actual, now),
            Change::Count { said, after } => self.follow_count(said, after, now),
            Change::Pause(span) => self.pause(now + span, now),
            Change::Resume => self.resume(now),
            Change::LowerTo(remaining) => self.lower_to(remaining, now),
            Change::Set { member, setting } => {
                // Its caller has been told of a setting that makes no limit.
                if let Ok(rule) = rule::changed(&self.rule, member, setting) {
                    let configured = *self.configured();
                    self.set_rule(rule, now);
                    self.configure(configured);
                }
            }
            Change::Reset => {
                *self = Self::new(*self.configured(), self.granted.life().wrapping_add(1))
            }
        }
    }

    fn settle(&mut self, grant: &Grant<R::Cost>, actual: R::Cost, now: Instant) {
        let debt = actual.minus(grant.cost);
        let is_ours = grant.serial.life() == self.granted.life();
        let refund = if is_ours { grant.cost.minus(actual) } else { Tokens::zero() };
        let rule = self.rule;
        if let Some(pace) = self.pace_mut(now) {
            pace.settle(rule::weight(&rule, actual) - rule::weight(&rule, grant.cost));
        }
        if let Some(restrictions) = &mut self.restrictions {
            for count in restrictions.counts.iter_mut().filter(|_| is_ours) {
                count.settle(grant, actual);
            }
        }
        if !refund.is_zero() {
            self.refund(refund, grant, now);
        }
        if !debt.is_zero() {
            self.rule.take(&mut self.state, debt, now);
        }
    }

    fn refund(&mut self, tokens: R::Cost, grant: &Grant<R::Cost>, now: Instant) {
        let later = self.granted.tokens.minus(grant.serial.tokens);
        let Some(restrictions) = &mut self.restrictions else {
            return self.rule.refund(&mut self.state, tokens, grant, later, now);
        };
        let caps = &mut restrictions.refund_caps;
        let serial = |index| grant.serial.tokens.member(index);
        let allowed =
            R::Cost::from_fn(|index| caps[index].allow(serial(index), tokens.member(index)));
        if allowed.is_zero() {
            return;
        }
        let before = self.rule.available(&self.state, now);
        self.rule.refund(&mut self.state, allowed, grant, later, now);
        let gained = self.rule.available(&self.state, now).minus(before);
        for (index, cap) in caps.iter_mut().enumerate().take(R::Cost::MEMBERS) {
            cap.note_refund(serial(index), gained.member(index));
        }
    }

    fn follow_count(&mut self, said: Remaining, after: Option<Serial<R::Cost>>, now: Instant) {
        let granted = self.granted;
        let serial = match after {
            Some(serial) if serial.life() == granted.life() => serial,
            // Every grant of this life came after that permit.
            Some(_) => Serial::start_of(granted.life()),
            None => granted,
        };
        let counts = &mut self.restrictions.get_or_insert_default().counts;
        counts.retain(|count| count.until > now);
        match counts.iter_mut().find(|count| count.name == said.name) {
            Some(count) => {
                let before = *count;
                count.update(said, serial, granted, now);
                // The order of permits from earlier lives is not known, so each may be the older.
                let is_from_earlier_life = after.is_some_and(|it| it.life() != granted.life());
                if is_from_earlier_life && count.left_at(now) >= before.left_at(now) {
                    *count = before;
                }
            }
            None => counts.push(Count::new(said, serial, granted, now)),
        }
        if counts.len() > MAX_COUNTS {
            counts.sort_by_key(|count| count.left_at(now));
            counts.pop();
        }
    }

    pub(crate) fn lower_to(&mut self, remaining: R::Cost, now: Instant) {
        let room = remaining.minus(self.rule.available(&self.state, now));
        for index in 0..R::Cost::MEMBERS {
            let Spec { kind, capacity, .. } = self.rule.spec(index);
            // A leaky bucket saves nothing up, and no refund goes above the capacity anyway.
            if remaining.member(index) < capacity && kind != Kind::LeakyBucket {
                let cap = &mut self.restrictions.get_or_insert_default().refund_caps[index];
                cap.lower(self.granted.tokens.member(index), room.member(index));
            }
        }
        self.rule.lower_to(&mut self.state, remaining, now);
    }

    /// Grants nothing before `until`. It never shortens a pause.
    pub(crate) fn pause(&mut self, until: Instant, now: Instant) {
        if until > now.max(self.paused_until()) {
            self.restrictions.get_or_insert_default().paused_until = until;
            self.rule.pause(&mut self.state, now, until);
        }
    }

    fn resume(&mut self, now: Instant) {
        if let Some(restrictions) = self.restrictions.as_mut().filter(|it| it.paused_until > now) {
            restrictions.paused_until = now;
            self.rule.pause(&mut self.state, now, now);
        }
    }

    /// Notes what the rule is when nobody has changed it.
    pub(crate) fn configure(&mut self, configured: R) {
        self.changed_from = (!rule::is_same(&self.rule, &configured)).then(|| configured.into());
    }

    /// Runs under `rule` from `now` on, with what is left.
    pub(crate) fn set_rule(&mut self, rule: R, now: Instant) {
        if rule != self.rule {
            rule.migrate(&self.rule, &mut self.state, now);
            self.adopt(rule, now);
        }
    }

    /// Runs under `rule` from `now` on, with what is used.
    pub(crate) fn reload_rule(&mut self, rule: R, now: Instant) {
        if rule != self.rule {
            rule.reload(&self.rule, &mut self.state, now);
            self.adopt(rule, now);
        }
    }

    fn adopt(&mut self, rule: R, now: Instant) {
        self.rule = rule;
        if let Some(pace) = self.pace_mut(now) {
            pace.ceiling = rule.spec(0).speed();
        }
    }
}
