//! Even spacing by weight, at a speed that someone else chooses.

use super::ticks;
use crate::time::{Instant, Span};

#[derive(Clone, Debug, Default)]
pub(super) struct Drip {
    pub(super) speed: f64,
    pub(super) last_grant: Instant,
    pub(super) longest_wait: Span,
    /// What has to drip after the last grant before the next is due. It is a weight and not a time,
    /// so that a refund undoes its estimate exactly, though the speed has changed since.
    deficit: f64,
    /// How far refunds let the deficit fall below zero, for the time that they came too late for.
    pub(super) credit: f64,
    held_until: Instant,
}

impl Drip {
    pub(super) fn open(now: Instant) -> Self {
        Self { speed: f64::MAX, last_grant: now, ..Self::default() }
    }

    pub(super) fn time_for(&self, weight: f64) -> Span {
        Span((weight / self.speed) as u64).min(self.longest_wait)
    }

    pub(super) fn due(&self) -> Instant {
        self.held_until.max(self.last_grant + self.time_for(self.deficit))
    }

    /// From when on it goes to waste, unless somebody asks.
    pub(super) fn overflows(&self) -> Instant {
        self.held_until.max(self.last_grant + self.time_for(self.deficit + self.credit))
    }

    /// Charges a grant, which drips off at `speed`. At no speed it is free.
    pub(super) fn take(&mut self, weight: f64, due: Instant, speed: Option<f64>) {
        let left = self.deficit - ticks(due - self.last_grant) * self.speed;
        // What `longest_wait` cut short is forgiven, and only the part of a tick is carried.
        let left = if left < self.speed { left.max(-self.credit) } else { 0.0 };
        self.speed = speed.unwrap_or(f64::MAX);
        self.deficit = if speed.is_some() { left + weight } else { 0.0 };
        self.credit = (-self.deficit).max(0.0);
        self.last_grant = self.last_grant.max(due);
    }

    pub(super) fn settle(&mut self, extra_weight: f64) {
        self.deficit += extra_weight;
        self.credit = (self.credit - extra_weight).max(0.0);
    }

    /// Grants nothing before `until`, and no burst then.
    pub(super) fn hold(&mut self, until: Instant) {
        self.held_until = until;
        self.deficit = 0.0;
        self.credit = 0.0;
    }

    pub(super) fn limit_waits(&mut self, longest: Span, now: Instant) {
        self.longest_wait = self.longest_wait.min(longest);
        self.held_until = self.held_until.min(now + longest);
    }
}
