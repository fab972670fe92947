//! The grants of a rolling window, oldest first.
//!
//! Tokens are numbered as they are granted, modulo 2^64, so that the entry that holds a given one
//! is found by searching and not by summing. A refund takes numbers out of one entry, and so raises
//! those of all older entries. To do that in O(log N), the raises are kept as a Fenwick tree.

use std::collections::VecDeque;

use crate::time::{Instant, Span};

/// A log holds no more than this, whatever the debts, so that token numbers compare as signed.
const MOST_HELD: u64 = 1 << 62;

#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    /// No two have the same time.
    entries: VecDeque<Entry>,
    /// The number of the last token that was dropped from the log.
    dropped: u64,
    /// How many entries were dropped. Counting those too, an entry's position starts from one.
    offset: usize,
    /// For the entry at position `p`, what is added to the `p.isolate_lowest_one()` entries that end there.
    /// It stops at the last entry that is raised, so a log without refunds has none.
    raises: VecDeque<u64>,
    /// How many entries refunds have emptied since the log was last compacted.
    emptied: usize,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    time: Instant,
    /// The number of its last token, before any raise.
    last_token: u64,
}

#[inline]
fn is_after(token: u64, other: u64) -> bool {
    token.wrapping_sub(other) as i64 > 0
}

impl Log {
    /// An empty log that carries on this one's numbering.
    pub(super) fn continuation(&self) -> Self {
        Self { dropped: self.last_token(), ..Self::default() }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(crate) fn newest(&self) -> Option<Instant> {
        self.entries.back().map(|entry| entry.time)
    }

    /// The newest entry is older than no other, so it is never raised.
    #[inline]
    pub(super) fn last_token(&self) -> u64 {
        self.entries.back().map_or(self.dropped, |entry| entry.last_token)
    }

    /// The number of the last token in the `count` oldest entries.
    #[inline]
    fn last_token_of(&self, count: usize) -> u64 {
        let Some(index) = count.checked_sub(1) else { return self.dropped };
        let mut number = self.entries[index].last_token;
        let mut position = self.offset + count;
        while let Some(&raise) = self.raises.get(position - self.offset - 1) {
            number = number.wrapping_add(raise);
            position += position.isolate_lowest_one();
        }
        number
    }

    fn tokens_in(&self, index: usize) -> u64 {
        self.last_token_of(index + 1).wrapping_sub(self.last_token_of(index))
    }

    /// The greatest count of oldest entries that passes `test`, in O(log) of the answer. A grant
    /// goes on to drop the entries that it searched, which pays for the search.
    #[inline]
    fn count_oldest(&self, test: impl Fn(usize) -> bool) -> usize {
        let passes = |count: usize| count <= self.len() && test(count);
        let mut count = 0;
        let mut step = 1;
        while passes(count + step) {
            count += step;
            step *= 2;
        }
        while step > 1 {
            step /= 2;
            count += if passes(count + step) { step } else { 0 };
        }
        count
    }

    #[inline]
    pub(super) fn has_dropped(&self, token: u64) -> bool {
        !is_after(token, self.dropped)
    }

    /// When the token with this number was granted, if it has been.
    #[inline]
    pub(super) fn time_of(&self, token: u64) -> Option<Instant> {
        let index = self.count_oldest(|count| is_after(token, self.last_token_of(count)));
        self.entries.get(index).map(|entry| entry.time)
    }

    /// The tokens in all entries but the oldest ones, for which `is_old` holds.
    #[inline]
    pub(super) fn tokens_after(&self, is_old: impl Fn(Instant) -> bool) -> u64 {
        let old = self.count_oldest(|count| is_old(self.entries[count - 1].time));
        self.last_token().wrapping_sub(self.last_token_of(old))
    }

    #[inline]
    pub(super) fn drop_oldest(&mut self, is_old: impl Fn(Instant) -> bool) {
        while self.entries.front().is_some_and(|entry| is_old(entry.time)) {
            self.dropped = self.last_token_of(1);
            self.entries.pop_front();
            self.raises.pop_front();
            self.offset += 1;
        }
        if self.entries.capacity() > 32.max(4 * self.len()) {
            self.entries.shrink_to(2 * self.len());
            self.raises.shrink_to_fit();
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, tokens: u64, time: Instant, joins_newest: bool) {
        let held = self.last_token().wrapping_sub(self.dropped);
        let last_token = self.last_token().wrapping_add(tokens.min(MOST_HELD - held));
        match self.entries.back_mut() {
            Some(newest) if joins_newest => {
                newest.time = newest.time.max(time);
                newest.last_token = last_token;
            }
            _ => self.entries.push_back(Entry { time, last_token }),
        }
    }

    /// Takes up to `tokens` out of the entry for `time`, which may be up to `resolution` later.
    pub(super) fn remove(&mut self, tokens: u64, time: Instant, resolution: Span) {
        let index = self.entries.partition_point(|entry| entry.time < time);
        if self.entries.get(index).is_none_or(|entry| entry.time > time + resolution) {
            return;
        }
        let held = self.tokens_in(index);
        // A permit from a store may be made of two turns, and bears the time of the later.
        let before = self.entries.get(index.wrapping_sub(1)).map(|entry| entry.time);
        if let Some(before) =
            before.filter(|&it| tokens > held && it < time && resolution > Span::ZERO)
        {
            self.remove(held, time, resolution);
            return self.remove(tokens - held, before, resolution);
        }
        let tokens = tokens.min(held);
        let mut position = self.offset + index;
        self.dropped = self.dropped.wrapping_add(tokens);
        self.raises.resize(self.raises.len().max(index), 0);
        while position > self.offset {
            let raise = &mut self.raises[position - self.offset - 1];
            *raise = raise.wrapping_add(tokens);
            position -= position.isolate_lowest_one();
        }
        self.emptied += usize::from(tokens == held);
        // A log with a resolution is short, and keeps no empty entry, so that it is easy to store.
        if 2 * self.emptied > self.len() || (self.emptied > 0 && resolution > Span::ZERO) {
            *self = self.grants().collect();
        }
    }

    /// The time and the tokens of each entry that has any.
    pub(crate) fn grants(&self) -> impl Iterator<Item = (Instant, u64)> {
        let grant = |(index, entry): (usize, &Entry)| (entry.time, self.tokens_in(index));
        self.entries.iter().enumerate().map(grant).filter(|&(_, tokens)| tokens > 0)
    }
}

impl FromIterator<(Instant, u64)> for Log {
    fn from_iter<I: IntoIterator<Item = (Instant, u64)>>(grants: I) -> Self {
        let grants = grants.into_iter();
        let entries = VecDeque::with_capacity(grants.size_hint().0);
        let mut log = Self { entries, ..Self::default() };
        grants.for_each(|(time, tokens)| log.add(tokens, time, false));
        log
    }
}
