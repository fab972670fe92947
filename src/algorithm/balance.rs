//! A bucket's state, exact to the last part of a token, in 16 bytes.

use std::num::NonZero;

use crate::time::Nanos;

#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    /// What was there at `last_refill`, less all that has been taken since. It is a whole number,
    /// and often below zero.
    pub(super) tokens: f64,
    pub(super) last_refill: Nanos,
    /// What `tokens` cannot hold: the fraction left by a pause, a change or a waiter's sliver.
    pub(super) parts: i128,
}

/// An [`Anchor`], packed. Most have no `parts`, and a million idle keys should not pay for them.
#[derive(Clone, Debug)]
pub enum Balance {
    /// The time is kept plus one, which leaves zero to tell the variants apart.
    Whole(f64, NonZero<Nanos>),
    Fractional(Box<Anchor>),
}

const _: () = assert!(size_of::<Balance>() == 16);

impl Balance {
    #[inline]
    pub(super) fn new(anchor: Anchor) -> Self {
        match anchor.parts {
            0 => {
                Self::Whole(anchor.tokens, NonZero::<Nanos>::MIN.saturating_add(anchor.last_refill))
            }
            _ => Self::Fractional(Box::new(anchor)),
        }
    }

    #[inline]
    pub(super) fn anchor(&self) -> Anchor {
        match *self {
            Self::Whole(tokens, time) => Anchor { tokens, last_refill: time.get() - 1, parts: 0 },
            Self::Fractional(ref anchor) => {
                std::hint::cold_path();
                **anchor
            }
        }
    }

    #[inline]
    pub(super) fn last_refill(&self) -> Nanos {
        self.anchor().last_refill
    }

    #[inline]
    pub(super) fn tokens_mut(&mut self) -> &mut f64 {
        match self {
            Self::Whole(tokens, _) => tokens,
            Self::Fractional(anchor) => &mut anchor.tokens,
        }
    }
}
