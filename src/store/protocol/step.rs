//! What a store does with one request: a pure function of the record, the request and the time.

use super::any_rule::{AnyRule, Wide, members};
use super::askers::charge;
use super::record::{Receipt, Record};
use super::request::{Known, Reply, Request, Unusable};
use crate::cost::Tokens;
use crate::limit::{Change, Limit};
use crate::time::{Instant, Span};

/// A receipt is kept while its request may still come again, and after that if it is one of the
/// last few. Keeping more would make every answer longer.
const RECEIPT_STAYS: Span = Span::secs(3);
const OLD_RECEIPTS: usize = 8;

/// The most by which a request's way to the store is taken to make its changes look younger.
const LONGEST_WAY: Span = Span::secs(1);

/// A process restores a lost record's overrides for this long after it last used them.
const OVERRIDES_REMEMBERED: Span = Span::secs(86_400);

/// What has been restored is remembered for so many lost records.
const MAX_RESTORED: usize = 4;

impl Record {
    /// Whether `rule` has the algorithms that the record was made for.
    pub(super) fn suits(&self, rule: &AnyRule) -> bool {
        let kinds = |rule| members(rule).map(|spec| spec.kind);
        self.askers.first().is_none_or(|asker| kinds(&asker.limit.rule).eq(kinds(rule)))
    }

    pub(crate) fn step(&mut self, request: &Request, clock: Instant) -> Result<Reply, Unusable> {
        let earlier = request.reloads.iter().map(|(rule, _)| rule);
        if !earlier.chain([&request.rule]).all(|rule| self.suits(rule)) {
            return Err(Unusable::OtherAlgorithm);
        }
        if self.askers.is_empty() {
            self.born = clock;
        }
        self.turn_to(&request.reloads, &request.rule, clock);

        let receipt = self.receipts.iter().find(|receipt| receipt.client == request.client);
        let is_late = request.valid_until.is_some_and(|end| clock > end);
        match receipt {
            Some(receipt) if receipt.number == request.number => {
                Ok(Reply { turns: receipt.turns.clone(), ..Reply::default() })
            }
            _ if is_late || receipt.is_some_and(|receipt| receipt.number > request.number) => {
                Ok(Reply { is_void: true, ..Reply::default() })
            }
            _ => Ok(self.carry_out(request, clock)),
        }
    }

    /// Moves on to `clock`, and to the configuration `rule` that has replaced the `earlier` ones.
    pub(crate) fn turn_to(&mut self, earlier: &[(AnyRule, Span)], rule: &AnyRule, clock: Instant) {
        let later = earlier.iter().map(|(rule, _)| rule).skip(1).chain([rule]);
        for ((old, age), new) in earlier.iter().zip(later) {
            self.cursor = self.cursor.max(clock - *age);
            self.reload(old, new, self.cursor);
        }
        self.seen = self.seen.max(clock);
        self.cursor = self.cursor.max(self.seen);
        self.select(rule);
    }

    fn carry_out(&mut self, request: &Request, clock: Instant) -> Reply {
        let has_overrides = !self.overrides.is_empty();
        let at = self.receipts.iter().position(|receipt| receipt.client == request.client);
        let last = at.map(|at| self.receipts.remove(at));
        let has_changed = request.known.as_ref().is_some_and(|known| self.restore(known));
        let mut reply = Reply { has_changed, ..Reply::default() };

        let is_lost = |last: &&Receipt| request.lost_from.is_some_and(|lost| last.number >= lost);
        for &(_, grant) in last.iter().filter(is_lost).flat_map(|last| &last.turns) {
            self.apply(Change::Settle { grant, actual: Wide::zero() });
        }
        for numbered in &request.changes {
            let is_done = match &last {
                Some(last) => numbered.number < last.number,
                // Its receipt may have been dropped, and it must not count twice.
                None => clock - numbered.age - LONGEST_WAY < self.forgotten,
            };
            if !is_done {
                self.apply(numbered.aged());
            }
        }
        self.serve(request, clock, &mut reply);

        let counts =
            !request.changes.is_empty() || !reply.turns.is_empty() || request.lost_from.is_some();
        reply.has_changed |= counts || !request.reloads.is_empty();
        if counts || last.is_some() {
            let Request { client, number, .. } = *request;
            self.keep(Receipt { client, number, time: self.seen, turns: reply.turns.clone() });
        }
        if has_overrides || !self.overrides.is_empty() {
            self.expires = self.expires.max(self.seen + OVERRIDES_REMEMBERED);
        }
        self.extend_life();
        reply
    }

    fn keep(&mut self, receipt: Receipt) {
        self.receipts.push(receipt);
        let old = self.receipts.partition_point(|receipt| receipt.time + RECEIPT_STAYS < self.seen);
        if let Some(dropped) = self.receipts.drain(..old.saturating_sub(OLD_RECEIPTS)).next_back() {
            self.forgotten = dropped.time;
        }
    }

    /// Notes that so much of a lost record's use is now counted, and gives how much was before.
    fn note_restored(&mut self, born: Instant, used: Wide) -> Wide {
        let at = self.restored.iter().position(|lost| lost.0 == born);
        let done = at.map_or(Wide::zero(), |at| self.restored.remove(at).1);
        self.restored.insert(0, (born, done.greatest(used)));
        self.restored.truncate(MAX_RESTORED);
        done
    }

    /// Adds the use that a process knows of and this record does not, because the store has lost
    /// it or gone back to an older copy. Says whether there was any.
    fn restore(&mut self, known: &Known) -> bool {
        if known.expires <= self.seen || known.seen < self.last_reset {
            return false;
        }
        let granted = self.limit().granted;
        let mut is_first = false;
        let missing = if known.born != self.born {
            is_first = self.restored.iter().all(|lost| lost.0 != known.born);
            let earlier = known
                .restored
                .iter()
                .map(|&(born, used)| self.note_restored(born, used).least(used));
            // Each of those had the ones before it restored, so they do not add up.
            let shared = earlier.fold(Wide::zero(), Tokens::greatest);
            known.used.minus(self.note_restored(known.born, known.used).greatest(shared))
        } else if known.granted.life() == granted.life() {
            known.granted.tokens.minus(granted.tokens).least(known.used)
        } else {
            Wide::zero()
        };
        if missing.is_zero() && !is_first {
            return false;
        }
        if is_first && self.overrides.is_empty() {
            // The limit is to start out under them, and not to grow into them.
            self.overrides.clone_from(&known.overrides);
            self.follow_overrides(self.cursor, Limit::reload_rule);
        }
        for asker in &mut self.askers {
            charge(&mut asker.limit, missing, self.cursor);
            asker.limit.pause(known.paused_until, self.cursor);
            if known.born == self.born {
                asker.limit.granted.tokens = granted.tokens.greatest(known.granted.tokens);
            }
        }
        true
    }
}
