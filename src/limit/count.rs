//! An upstream's remaining count. It is kept apart from the configured limit, so that it can only
//! slow that down, and it expires.

use crate::cost::Tokens;
use crate::feedback::{Name, Remaining, Unit};
use crate::permit::{Grant, Serial};
use crate::time::{Instant, Span};

/// A limit follows so many counts side by side. The most that any known upstream sends is six.
pub(crate) const MAX_COUNTS: usize = 8;

/// At most so many more calls or tokens until a reset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Count<C> {
    pub(crate) name: Name,
    pub(crate) unit: Unit,
    /// The serial of the newest permit whose answer has been heard.
    pub(crate) heard: Serial<C>,
    /// What is left, apart from the refill. It is below zero if calls under way have overdrawn it.
    pub(crate) left: i64,
    pub(crate) since: Instant,
    pub(crate) until: Instant,
    /// How much each tick from `since` on adds.
    pub(crate) speed: f64,
}

impl Unit {
    /// What `calls` grants of `tokens` in all come to.
    fn of(self, tokens: impl Tokens, calls: u32) -> u64 {
        match self {
            Self::Calls { .. } => calls.into(),
            Self::Tokens { member } => tokens.member(member),
        }
    }
}

impl<C: Tokens> Count<C> {
    /// So much remained after the grant with the serial `heard`, and the limit has got to `granted`.
    pub(crate) fn new(said: Remaining, heard: Serial<C>, granted: Serial<C>, now: Instant) -> Self {
        let Remaining { name, unit, count, reset, speed, .. } = said;
        let left = 0_i64.saturating_add_unsigned(count);
        let mut count = Self { name, unit, heard, left, since: now, until: now + reset, speed };
        if granted.is_after(&heard) {
            count.take(
                granted.tokens.minus(heard.tokens),
                granted.calls().wrapping_sub(heard.calls()),
            );
        }
        count
    }

    /// Takes in the answer for the grant with this serial. An older answer may lower what is left,
    /// since the upstream may have seen that call last. Only a newer one raises it.
    pub(super) fn update(
        &mut self,
        said: Remaining,
        serial: Serial<C>,
        granted: Serial<C>,
        now: Instant,
    ) {
        let is_older = self.heard.is_after(&serial);
        let mut new = Self::new(said, if is_older { self.heard } else { serial }, granted, now);
        let has_risen = serial.is_after(&self.heard) && new.left > self.left;
        if said.is_window && !has_risen {
            // It is the same window, and that had begun when it was first heard of.
            new.until = new.until.min(self.until);
        }
        if !is_older || new.left_at(now) < self.left_at(now) {
            *self = new;
        }
    }

    pub(crate) fn left_at(&self, now: Instant) -> i64 {
        if now >= self.until {
            return i64::MAX;
        }
        self.left.saturating_add(((now - self.since).0 as f64 * self.speed) as i64)
    }

    /// Cuts `tokens` down to what it allows at `now`.
    pub(super) fn cut(&self, tokens: C, now: Instant) -> C {
        let left = self.left_at(now).max(0).cast_unsigned();
        let (member, allowed) = match self.unit {
            _ if now >= self.until => return tokens,
            Unit::Calls { .. } if left == 0 => return C::zero(),
            Unit::Calls { member, each } => (member, left.saturating_mul(each)),
            Unit::Tokens { member } => (member, left),
        };
        tokens.least(C::only(member, allowed, u64::MAX))
    }

    /// The instant from which it allows `calls` more grants of `tokens` in all.
    pub(super) fn turn(&self, tokens: C, calls: u32) -> Instant {
        let needed = self.unit.of(tokens, calls);
        let short = i128::from(needed) - i128::from(self.left);
        if needed == 0 || short <= 0 {
            return Instant::ORIGIN;
        }
        self.until.min(self.since + Span((short as f64 / self.speed).ceil() as u64))
    }

    pub(super) fn take(&mut self, tokens: C, calls: u32) {
        self.left = self.left.saturating_sub_unsigned(self.unit.of(tokens, calls));
    }

    /// A later grant was counted at its estimate. The upstream had counted earlier ones itself. A
    /// grant that is settled at nothing was no call.
    pub(super) fn settle(&mut self, grant: &Grant<C>, actual: C) {
        if grant.serial.is_after(&self.heard) {
            self.left = self.left.saturating_add_unsigned(self.unit.of(grant.cost, 1));
            self.take(actual, (!actual.is_zero()).into());
        }
    }
}
