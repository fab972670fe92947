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

use super::any_rule::{AnyRule, members};
use super::record::{LONGEST, Record};
use super::released;
use super::request::{Numbered, Reply, Request, Unusable};
use super::wire::Wire;
use crate::algorithm::rule::Rule;
use crate::algorithm::spec::{Kind, Spec};
use crate::cost::{MAX_MEMBERS, Tokens};
use crate::limit::Change;
use crate::time::{Instant, Span};

const VERSION: u8 = 3;
const TAG_LEN: usize = 1 + MAX_MEMBERS;
const MARK_LEN: usize = 16;

/// A journal of so many entries is folded at once. Fewer would take more round trips, and more a
/// longer replay.
const LONGEST_JOURNAL: usize = 8;

/// A value is kept this long after its expiry. The script has the same number.
pub(crate) const LINGER: Span = Span::secs(1);

/// What the script may replace, and by what.
#[derive(Clone, Debug, Default)]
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

/// Splits what the script returns into the store's clock and the value.
pub(crate) fn split_reply(mut reply: &[u8]) -> Result<(Instant, &[u8]), Unusable> {
    Ok((get_instant(&mut reply).ok_or(Unusable::Format)?, reply))
}

/// The script's argument for a request: the tag, two bounds for the value's life, and the entry.
pub(crate) fn entry(request: &Request) -> Vec<u8> {
    let mut entry = Vec::with_capacity(192);
    put_tag(&request.rule, &mut entry);
    let (adds, most) = life(request);
    put_micros(adds.0, &mut entry);
    put_micros(most.0, &mut entry);
    request.put(&mut entry);
    entry.extend(nonce(request));
    entry
}

fn nonce(request: &Request) -> [u8; 8] {
    (request.client ^ request.number.wrapping_mul(0x9e37_79b9_7f4a_7c15)).to_le_bytes()
}

/// By how much a request can lengthen a record's life, and beyond what life it cannot. Where that
/// proves too short, as when debts pile up, the answer has the journal folded at once.
fn life(request: &Request) -> (Span, Span) {
    let mut granted = request.known.as_ref().map_or(Tokens::zero(), |known| known.used);
    granted = request.offers.iter().fold(granted, |sum, offer| sum.plus(offer.cost));
    let spare = request.spare.map(|it| it.cost.map(|tokens| tokens.saturating_mul(it.calls)));
    granted = spare.into_iter().fold(granted, Tokens::plus);
    let mut debts = Tokens::zero();
    let mut wait = Span::ZERO;
    for numbered in &request.changes {
        match numbered.aged() {
            Change::Settle { grant, actual } => debts = actual.minus(grant.cost).plus(debts),
            Change::LowerTo(_) => granted = request.rule.capacity(),
            Change::Pause(span) => wait = wait.max(span),
            Change::Count { said, .. } => wait = wait.max(said.reset),
            Change::Set { .. } => wait = LONGEST,
            Change::Resume | Change::Reset => {}
        }
    }
    let refill = |tokens: fn(Spec, u64) -> u64| {
        let of_member = |(index, spec): (usize, Spec)| match spec.kind {
            _ if granted[index] == 0 && debts[index] == 0 => Span::ZERO,
            Kind::FixedWindow | Kind::SlidingLog => spec.period + spec.margin,
            Kind::SlidingCounter => spec.period.times(2),
            _ => {
                let tokens = tokens(spec, granted[index]).saturating_add(debts[index]);
                Span((tokens as f64 / spec.speed()) as u64)
            }
        };
        let longest = members(&request.rule).enumerate().map(of_member).max();
        (longest.unwrap_or_default() + wait).min(LONGEST)
    };
    let from_empty =
        refill(|spec, granted| if spec.capacity > 0 { spec.capacity } else { granted });
    (refill(|_, granted| granted), from_empty)
}

/// Works out how an errand went, from what the script has returned.
pub(crate) fn answer(reply: &[u8], errand: &Errand) -> Result<Answer, Unusable> {
    let request = &errand.request;
    let is_look = errand.write.is_none();
    let (clock, value) = split_reply(reply)?;
    let Replayed { mut record, expires, entries, last } = replay(value)?;
    let Some((reply, mark)) = last.filter(|last| !is_look && last.1[..8] == nonce(request)) else {
        let mut reply = record.step(request, clock)?;
        let mut fold = Fold::default();
        if !is_look {
            // The script leaves a value of an earlier format alone until it is told that it is one.
            reply.is_void = true;
            fold.mark =
                value.get(..9).filter(|_| value[0] < VERSION).ok_or(Unusable::Format)?.into();
            put_micros(record.keep_until().0, &mut fold.record);
        }
        return Ok(Answer { clock, reply, record, fold, must_fold: false });
    };
    // The turns have been heard, so nobody will ask for them again.
    let own = record.receipts.iter_mut().find(|receipt| receipt.client == request.client);
    own.into_iter().filter(|own| own.number == request.number).for_each(|own| own.turns.clear());
    let mut fold = Fold { mark: mark.into(), record: Vec::with_capacity(256) };
    put_record(&record, &mut fold.record);

    let is_for_good = (expires - clock).times(2) > LONGEST;
    let ends_too_soon = !is_for_good && (record.keep_until() - expires).times(2) > LINGER;
    // A setting keeps the value for good, and only the record shows whether it was set back.
    let is_setting = |it: &Numbered| matches!(it.change, Change::Set { .. } | Change::Reset);
    let must_fold =
        entries >= LONGEST_JOURNAL || ends_too_soon || request.changes.iter().any(is_setting);
    Ok(Answer { clock, reply, record, fold, must_fold })
}
