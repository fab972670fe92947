//! What the script in Redis is sent, and what follows from its reply.

use super::{Answer, Errand, Fold, LINGER, Replayed, VERSION};
use super::{get_instant, put_micros, put_record, put_tag, replay};
use crate::algorithm::rule::Rule;
use crate::algorithm::spec::{Kind, Spec};
use crate::cost::Tokens;
use crate::limit::Change;
use crate::store::protocol::record::LONGEST;
use crate::store::protocol::wire::Wire;
use crate::store::protocol::{Numbered, Request, Unusable, members};
use crate::time::{Instant, Span};

/// A journal of so many entries is folded at once. Fewer would take more round trips, and more a
/// longer replay.
const LONGEST_JOURNAL: usize = 8;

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
