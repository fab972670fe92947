//! What a process asks of a store for one limit, and what it is told.

use super::any_rule::{AnyRule, Wide, members};
use super::record::Override;
use crate::limit::Change;
use crate::permit::{Grant, Serial};
use crate::time::{Instant, Span};
use crate::{Priority, StoreErrorKind};

/// Instants are on the store's clock, and were learned from it. What the process has measured
/// itself it sends as an age, so that its own clock orders nothing.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) client: u64,
    /// It is greater than that of each earlier request or change of this client.
    pub(crate) number: u64,
    /// The first request since the last answer that got none. Its turns were never used.
    pub(crate) lost_from: Option<u64>,
    /// After this the process has given up on the answer.
    pub(crate) valid_until: Option<Instant>,
    /// How far away the process is. Its turns are given out that much further ahead.
    pub(crate) round_trip: Span,
    /// The limit as the process was configured. The request is judged by it.
    pub(crate) rule: AnyRule,
    /// Its earlier configurations, oldest first, and how long ago a reload replaced each.
    pub(crate) reloads: Vec<(AnyRule, Span)>,
    pub(crate) known: Option<Known>,
    pub(crate) changes: Vec<Numbered>,
    /// In the order in which the process will serve them.
    pub(crate) offers: Vec<Offer>,
    pub(crate) spare: Option<Spare>,
}

/// What the process last saw of the record, in case that has been lost since.
#[derive(Clone, Debug)]
pub(crate) struct Known {
    pub(crate) born: Instant,
    pub(crate) seen: Instant,
    /// From then on the record may be gone without any loss.
    pub(crate) expires: Instant,
    pub(crate) granted: Serial<Wide>,
    pub(crate) used: Wide,
    pub(crate) paused_until: Instant,
    pub(crate) overrides: Vec<Override>,
    /// What of `used` had itself been restored, from records that were lost before.
    pub(crate) restored: Vec<(Instant, Wide)>,
}

/// A change, with a number by which it counts once however often it is sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Numbered {
    pub(crate) number: u64,
    pub(crate) age: Span,
    pub(crate) change: Change<Wide>,
}

/// One caller's cost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub(crate) cost: Wide,
    pub(crate) priority: Priority,
    /// Whether it waits for a turn. If not, it is granted at once or not at all.
    pub(crate) waits: bool,
    pub(crate) age: Span,
}

/// What a busy process would like for the callers that it expects next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spare {
    pub(crate) cost: Wide,
    pub(crate) calls: u64,
    /// Whether it would also take turns that are still to come.
    pub(crate) waits: bool,
}

/// What was granted to one request.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Reply {
    /// Each with the position of its offer. What was spare has none.
    pub(crate) turns: Vec<(Option<usize>, Grant<Wide>)>,
    /// Whether it came too late or out of order, so that nothing was done.
    pub(crate) is_void: bool,
    /// Whether the record has to be stored.
    pub(crate) has_changed: bool,
}

/// Why a stored value is left untouched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unusable {
    Format,
    OtherAlgorithm,
}

impl Request {
    /// Whether it asks for nothing, and has nothing to give back.
    pub(crate) fn is_empty(&self) -> bool {
        let asks = !self.offers.is_empty() || self.spare.is_some();
        !asks && self.changes.is_empty() && self.lost_from.is_none()
    }
}

impl Numbered {
    /// The change, with what is left of its span.
    pub(crate) fn aged(&self) -> Change<Wide> {
        let mut change = self.change;
        match &mut change {
            Change::Pause(span) => *span = *span - self.age,
            Change::Count { said, .. } => said.reset = said.reset - self.age,
            _ => {}
        }
        change
    }
}

impl Unusable {
    pub(crate) fn kind(self) -> StoreErrorKind {
        match self {
            Self::Format => StoreErrorKind::Format,
            Self::OtherAlgorithm => StoreErrorKind::OtherAlgorithm,
        }
    }

    pub(crate) fn cause(self, rule: Option<&AnyRule>) -> String {
        let specs = rule.into_iter().flat_map(members);
        let kinds: Vec<_> = specs.map(|spec| format!("{:?}", spec.kind)).collect();
        match self {
            Self::Format => {
                "a limit's stored state is damaged, or its format version is later than 3".into()
            }
            Self::OtherAlgorithm => {
                format!(
                    "a limit's name is in use with another algorithm than {}",
                    kinds.join(" and ")
                )
            }
        }
    }
}
