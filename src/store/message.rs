//! What a process sends to a store for one limit, and what it gets back.

use super::any_rule::{Specs, Wide};
#[cfg(feature = "redis")]
use super::numbers::{Reader, Writer};
use super::record::Record;
use crate::feedback::Remaining;
use crate::permit::Grant;
use crate::time::{Instant, Span};
use crate::{Priority, StoreErrorKind};

/// Times are on the store's clock, as far as the process can tell.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) client: u64,
    /// After this the process has given up on the answer, so nothing may be granted to it.
    pub(crate) valid_until: Instant,
    pub(crate) known: Known,
    pub(crate) statement: Statement,
    /// Each has a number that is greater than the last, so that one sent twice counts once.
    pub(crate) changes: Vec<(u64, Change)>,
    /// The highest priority first, and within one the oldest first.
    pub(crate) offers: Vec<Offer>,
}

/// The record that the process saw last.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Known {
    pub(crate) born: Instant,
    pub(crate) revision: u64,
    pub(crate) expires: Instant,
}

/// The settings that a process wants. The newest statement holds for all, except that a process
/// that merely starts with the same configuration does not undo a change.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Statement {
    /// In the store's ticks, and in this process's.
    pub(crate) specs: Specs,
    pub(crate) in_nanos: Specs,
    /// Of the configuration, whatever was changed since.
    pub(crate) fingerprint: u64,
    pub(crate) stated_at: Instant,
    pub(crate) is_change: bool,
}

impl Statement {
    /// A configuration that was made at `now` on this process's clock, which starts from Unix time.
    pub(crate) fn of(in_nanos: &Specs, now: Instant) -> Self {
        let specs = in_nanos.in_micros();
        let numbers =
            specs.iter().flat_map(|spec| [spec.capacity, spec.count, spec.period.0, spec.margin.0]);
        // It has to be the same in every process and every version, so it uses no library's hash.
        let hash = numbers.fold(0_u64, |hash, number| {
            (hash.rotate_left(23) ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        Self {
            specs,
            in_nanos: *in_nanos,
            fingerprint: hash >> 12 | 1,
            stated_at: now.in_micros(),
            is_change: false,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    Settle { member: usize, grant: Grant<u64>, actual: u64 },
    Pause(Span),
    Resume,
    LowerTo { member: usize, remaining: u64 },
    Allow { serial: u64, remaining: Remaining },
}

/// One waiter's cost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub(crate) priority: Priority,
    /// Whether it waits for a turn. If not, it is granted at once or not at all.
    pub(crate) waits: bool,
    /// Neighbours with the same arrival make one claim.
    pub(crate) arrival: Instant,
    pub(crate) weight: f64,
    pub(crate) cost: Wide,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: Status,
    /// The store's clock, which may have stepped back behind the record's time.
    pub(crate) clock: Instant,
    /// For each offer, its turn if it got one.
    pub(crate) turns: Vec<Option<Instant>>,
    pub(crate) record: Record,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Done = 0,
    /// The record that the process knew is gone. Nothing was done.
    Lost = 1,
    /// The request came too late. Only its changes were made.
    Late = 2,
}

/// Why a stored record is left untouched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unusable {
    Format = 3,
    OtherAlgorithm = 4,
}

impl Unusable {
    pub(crate) fn kind(self) -> StoreErrorKind {
        match self {
            Self::Format => StoreErrorKind::Format,
            Self::OtherAlgorithm => StoreErrorKind::OtherAlgorithm,
        }
    }

    /// It names no key, since keys may be secrets.
    pub(crate) fn cause(self, request: &Request) -> String {
        let kinds: Vec<_> =
            request.statement.specs.iter().map(|spec| format!("{:?}", spec.kind)).collect();
        match self {
            Self::Format => {
                "a limit's stored state is damaged, or its format version is later than 2".into()
            }
            Self::OtherAlgorithm => format!(
                "a limit's name is in use with another algorithm than {}",
                kinds.join(" and ")
            ),
        }
    }
}

/// The forms in which the Lua script reads a request and writes an answer.
#[cfg(feature = "redis")]
impl Request {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let Self { known, statement, .. } = self;
        let (mut out, members) = (Writer(Vec::with_capacity(256)), statement.specs.members);
        out.wholes([
            members as u64,
            self.client,
            self.valid_until.0,
            known.born.0,
            known.revision,
            known.expires.0,
        ]);
        out.wholes([
            statement.fingerprint,
            statement.stated_at.0,
            statement.is_change.into(),
            self.changes.len() as u64,
        ]);
        out.wholes(Priority::HIGHEST_FIRST.map(|priority| {
            self.offers.iter().filter(|it| it.priority == priority).count() as u64
        }));
        statement.specs.iter().for_each(|spec| super::record::write_spec(&mut out, spec));
        for &(number, change) in &self.changes {
            let (verb, member, numbers, last) = match change {
                Change::Settle { member, grant, actual } => {
                    (1, member, [grant.time.0, grant.cost, grant.serial], actual as f64)
                }
                Change::Pause(span) => (2, 0, [span.0, 0, 0], 0.0),
                Change::Resume => (3, 0, [0; 3], 0.0),
                Change::LowerTo { member, remaining } => (4, member, [remaining, 0, 0], 0.0),
                Change::Allow { serial, remaining: it } => {
                    (5, it.member, [serial, it.tokens, it.reset.0], it.speed)
                }
            };
            out.wholes([number, verb, member as u64]);
            out.wholes(numbers);
            out.float(last);
        }
        for offer in &self.offers {
            out.wholes([offer.waits.into(), offer.arrival.0]);
            out.float(offer.weight);
            out.wholes(offer.cost.into_iter().take(members));
        }
        out.0
    }

    /// An answer is its status, the clock, the granted offers' positions and turns, and the record.
    pub(crate) fn decode_answer(&self, bytes: &[u8]) -> Result<Answer, Unusable> {
        let input = &mut Reader(bytes);
        let status = match input.whole() {
            Some(0) => Status::Done,
            Some(1) => Status::Lost,
            Some(2) => Status::Late,
            Some(4) => return Err(Unusable::OtherAlgorithm),
            _ => return Err(Unusable::Format),
        };
        let mut rest = || {
            let (clock, mut turns) = (input.instant()?, vec![None; self.offers.len()]);
            for _ in 0..input.whole()? {
                let position = input.whole()? as usize;
                *turns.get_mut(position)? = Some(input.instant()?);
            }
            Some(Answer { status, clock, turns, record: Record::decode(input.0)? })
        };
        rest().ok_or(Unusable::Format)
    }
}
