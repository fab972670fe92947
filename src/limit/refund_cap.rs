//! The bound that `lower_to` puts on later refunds.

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
    pub(super) fn allow(&self, serial: u64, tokens: u64) -> u64 {
        if serial <= self.void_up_to {
            0
        } else if serial <= self.capped_up_to {
            tokens.min(self.room)
        } else {
            tokens
        }
    }

    /// Notes by how much its refund raised the balance. What time had given back takes no room.
    pub(super) fn note_refund(&mut self, serial: u64, tokens: u64) {
        if serial <= self.capped_up_to {
            self.room = self.room.saturating_sub(tokens);
        }
    }
}
