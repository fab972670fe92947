//! What an upstream has said about one member of a limit. It is kept apart from the configured
//! limit, so that it can only slow that down, and it expires.

use crate::feedback::Remaining;
use crate::time::{Instant, Span};

/// At most so many more tokens until a reset.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Allowance {
    /// The serial of the permit whose answer this is.
    pub(crate) serial: u64,
    /// The serial up to which tokens may be granted.
    pub(crate) ceiling: u64,
    pub(crate) since: Instant,
    pub(crate) until: Instant,
    /// By how many tokens the ceiling rises with each tick.
    pub(crate) speed: f64,
}

impl Allowance {
    /// Takes the word of the permit with this serial, unless a newer permit's is known.
    pub(super) fn update(&mut self, serial: u64, remaining: Remaining, now: Instant) {
        if serial >= self.serial {
            let (ceiling, until) = (serial.saturating_add(remaining.tokens), now + remaining.reset);
            *self = Self { serial, ceiling, since: now, until, speed: remaining.speed };
        }
    }

    /// The instant from which the serial may be as high as `serial`.
    pub(super) fn turn(&self, serial: u64) -> Instant {
        match serial.saturating_sub(self.ceiling) {
            0 => Instant::ORIGIN,
            short => self.until.min(self.since + Span((short as f64 / self.speed).ceil() as u64)),
        }
    }

    pub(super) fn available(&self, granted: u64, now: Instant) -> u64 {
        if now >= self.until {
            return u64::MAX;
        }
        let refill = ((now - self.since).0 as f64 * self.speed) as u64;
        self.ceiling.saturating_add(refill).saturating_sub(granted)
    }

    /// A later grant was counted at its estimate. The upstream had counted earlier ones itself.
    pub(super) fn settle(&mut self, serial: u64, refund: u64, debt: u64) {
        if serial > self.serial && self.until > Instant::ORIGIN {
            self.ceiling = self.ceiling.saturating_add(refund).saturating_sub(debt);
        }
    }
}

/// Keeps refunds from undoing `lower_to`. The upstream's figure has replaced ours, so refunds for
/// the grants before it may not raise the balance above that figure.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RefundCap {
    /// Grants up to this serial get no refund, because the balance was cut after them.
    pub(crate) void_up_to: u64,
    /// Grants up to this serial get at most `room` together.
    pub(crate) capped_up_to: u64,
    pub(crate) room: u64,
}

impl RefundCap {
    /// Notes that the upstream's figure left `room` above the balance when the serial was this.
    pub(super) fn lower(&mut self, serial: u64, room: u64) {
        if room == 0 {
            self.void_up_to = serial;
        } else {
            let is_same_moment = serial == self.capped_up_to;
            self.room = if is_same_moment { self.room.min(room) } else { room };
            self.capped_up_to = serial;
        }
    }

    /// How many of `tokens` the grant with this serial may get back.
    pub(super) fn allow(&mut self, serial: u64, mut tokens: u64) -> u64 {
        if serial <= self.void_up_to {
            tokens = 0;
        } else if serial <= self.capped_up_to {
            tokens = tokens.min(self.room);
            self.room -= tokens;
        }
        tokens
    }
}
