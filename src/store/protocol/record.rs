//! What a store holds for one limit. All instants are on the store's clock.

use super::any_rule::{AnyRule, Wide, as_new_at};
use crate::Priority;
use crate::algorithm::spec::Setting;
use crate::limit::{Demand, Limit};
use crate::permit::Grant;
use crate::queue::Shares;
use crate::time::{Instant, Span};

/// How long a record is kept that is never as good as new: about 70 years.
pub(crate) const LONGEST: Span = Span::micros(1 << 51);

#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    /// When it was first written. A process can so tell that the one it knew was lost.
    pub(crate) born: Instant,
    /// The latest time that it has seen. If the clock steps back, time stands still here.
    pub(crate) seen: Instant,
    /// The last turn that was given out, or `seen` if that is later.
    pub(crate) cursor: Instant,
    /// Until then a process may remember some use, and would take a missing record for a lost one.
    /// So it never moves earlier.
    pub(crate) expires: Instant,
    /// The use, as each configuration that has asked counts it. The last to ask is first.
    pub(crate) askers: Vec<Asker>,
    /// What `set_rate` and `set_capacity` have changed for all of them, oldest first.
    pub(crate) overrides: Vec<Override>,
    /// The fleet's line, oldest first.
    pub(crate) claims: Vec<Claim>,
    pub(crate) shares: Shares,
    /// Oldest first.
    pub(crate) receipts: Vec<Receipt>,
    /// The time of the last receipt that was dropped.
    pub(crate) forgotten: Instant,
    /// How much use has been restored from each lost record, by that one's birth.
    pub(crate) restored: Vec<(Instant, Wide)>,
    /// No use from before this is restored.
    pub(crate) last_reset: Instant,
}

#[derive(Clone, Debug)]
pub(crate) struct Asker {
    pub(crate) limit: Limit<AnyRule>,
    pub(crate) last_asked: Instant,
}

/// A member's index, and its new setting.
pub(crate) type Override = (usize, Setting);

/// A process's place in the fleet's line.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub(crate) client: u64,
    pub(crate) priority: Priority,
    /// When its first waiter arrived.
    pub(crate) arrival: Instant,
    /// When it was told to be back.
    pub(crate) back_at: Instant,
    pub(crate) demand: Demand<Wide>,
}

/// A client's last request that counted, so that it counts once if it comes again.
#[derive(Clone, Debug)]
pub(crate) struct Receipt {
    pub(crate) client: u64,
    pub(crate) number: u64,
    pub(crate) time: Instant,
    pub(crate) turns: Vec<(Option<usize>, Grant<Wide>)>,
}

impl Record {
    pub(crate) fn of(limit: Limit<AnyRule>) -> Self {
        Self { askers: vec![Asker { limit, last_asked: Instant::ORIGIN }], ..Self::default() }
    }

    /// The limit as the last to ask sees it.
    pub(crate) fn limit(&self) -> &Limit<AnyRule> {
        &self.askers[0].limit
    }

    /// Until when the store has to keep it.
    pub(crate) fn keep_until(&self) -> Instant {
        if self.overrides.is_empty() { self.expires } else { self.seen + LONGEST }
    }

    pub(crate) fn extend_life(&mut self) {
        let limits = self.askers.iter().map(|asker| as_new_at(&asker.limit, self.cursor));
        let as_new = limits.chain(self.claims.iter().map(|claim| claim.back_at)).max();
        self.expires = self.expires.max(as_new.unwrap_or(self.seen).min(self.seen + LONGEST));
    }
}
