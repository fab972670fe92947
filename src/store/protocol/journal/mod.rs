//! A stored value: a record, and then a journal of the requests that have come since.
//!
//! Redis only appends to the journal. Each process replays it, and the last reply is its own. With
//! its next request it sends the record that resulted, and Redis *folds* the journal up to that
//! point into it. SQLite runs the step itself, so its values have no journal.
//!
//! | Bytes | Part |
//! | --- | --- |
//! | 1 | the version, 3 |
//! | 4 | each member's algorithm, or zero |
//! | 8 | when the value expires |
//! | 1 | the record's version, or zero if there is none yet |
//! | | the record |
//! | | for each entry: the request, and a mark of 8 bytes of nonce and 8 of time |
//!
//! The times here are the only numbers that the script handles: microseconds, as doubles.

#[cfg(any(test, feature = "redis"))]
mod script;

#[cfg(any(test, feature = "redis"))]
pub(crate) use self::script::{answer, entry, split_reply};
use super::any_rule::{AnyRule, members};
use super::record::{LONGEST, Record};
use super::released;
use super::request::{Reply, Request, Unusable};
use super::wire::Wire;
use crate::cost::MAX_MEMBERS;
use crate::time::{Instant, Span};

const VERSION: u8 = 3;
const TAG_LEN: usize = 1 + MAX_MEMBERS;
const MARK_LEN: usize = 16;

/// A value is kept this long after its expiry. The script has the same number.
pub(crate) const LINGER: Span = Span::secs(1);

/// What the script may replace, and by what.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "redis"), allow(dead_code, reason = "only Redis has a journal"))]
pub(crate) struct Fold {
    /// The mark of the last entry that is in the record. For a value of an earlier format it is how
    /// that begins, and the value itself becomes the record.
    pub(crate) mark: Vec<u8>,
    /// The record's expiry, and then its bytes.
    pub(crate) record: Vec<u8>,
}

/// A request as it goes to a store.
#[derive(Debug)]
pub(crate) struct Errand {
    pub(crate) request: Request,
    /// A *look* has none. It is run on a copy of the record, and nothing is written.
    pub(crate) write: Option<Fold>,
}

/// How a request went.
#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) clock: Instant,
    pub(crate) reply: Reply,
    pub(crate) record: Record,
    pub(crate) fold: Fold,
    /// Whether the fold cannot wait for the next request.
    pub(crate) must_fold: bool,
}

/// A value, replayed to its end.
#[derive(Debug, Default)]
pub(crate) struct Replayed {
    pub(crate) record: Record,
    expires: Instant,
    entries: usize,
    last: Option<(Reply, [u8; MARK_LEN])>,
}

fn put_micros(nanos: u64, out: &mut Vec<u8>) {
    out.extend((nanos.div_ceil(1_000) as f64).to_le_bytes());
}

fn get_instant(input: &mut &[u8]) -> Option<Instant> {
    let micros = f64::from_le_bytes(input.split_off(..8)?.try_into().ok()?);
    Some(Instant::ORIGIN + Span(micros as u64).times(1_000).min(Span::FOREVER - LONGEST.times(2)))
}

fn put_tag(rule: &AnyRule, out: &mut Vec<u8>) {
    out.push(VERSION);
    out.extend(members(rule).map(|spec| spec.kind as u8).chain([0; MAX_MEMBERS]).take(MAX_MEMBERS));
}

fn put_record(record: &Record, out: &mut Vec<u8>) {
    put_micros(record.keep_until().0, out);
    out.push(VERSION);
    record.put(out);
}

/// A value that holds `record` and no journal.
#[cfg(any(test, feature = "sqlite-unbundled"))]
pub(crate) fn value_of(record: &Record) -> Vec<u8> {
    let mut value = Vec::with_capacity(256);
    put_tag(&record.limit().rule, &mut value);
    put_record(record, &mut value);
    value
}

/// Reads a value of any format. A key that is not there has an empty one.
pub(crate) fn replay(mut value: &[u8]) -> Result<Replayed, Unusable> {
    let input = &mut value;
    let mut read = || {
        let mut replayed = Replayed::default();
        let is_ours = input.first() == Some(&VERSION);
        if is_ours {
            input.split_off(..TAG_LEN)?;
            replayed.expires = get_instant(input)?;
        }
        replayed.record = match input.split_off_first() {
            None if !is_ours => return Some(replayed),
            Some(0) if is_ours && !input.is_empty() => Record::default(),
            Some(1) => released::version_1(input)?,
            Some(2) => released::version_2(input)?,
            Some(&VERSION) => Record::get(input).filter(Record::is_sound)?,
            _ => return None,
        };
        while is_ours && !input.is_empty() {
            let request = Request::get(input)?;
            let mark: [u8; MARK_LEN] = input.split_off(..MARK_LEN)?.try_into().ok()?;
            let clock = get_instant(&mut &mark[8..])?;
            replayed.last = Some((replayed.record.step(&request, clock).ok()?, mark));
            replayed.entries += 1;
        }
        input.is_empty().then_some(replayed)
    };
    read().ok_or(Unusable::Format)
}
