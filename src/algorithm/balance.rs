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
    Whole(Packed),
    Fractional(Box<(Packed, i128)>),
}

#[derive(Clone, Debug)]
pub struct Packed {
    tokens: f64,
    /// `last_refill` plus one, which leaves zero to tell the variants of [`Balance`] apart.
    time: NonZero<Nanos>,
}

const _: () = assert!(size_of::<Balance>() == 16);

impl Balance {
    #[inline]
    pub(super) fn new(Anchor { tokens, last_refill, parts }: Anchor) -> Self {
        let packed = Packed { tokens, time: NonZero::<Nanos>::MIN.saturating_add(last_refill) };
        if parts == 0 { Self::Whole(packed) } else { Self::Fractional(Box::new((packed, parts))) }
    }

    #[inline]
    pub(super) fn anchor(&self) -> Anchor {
        // Choosing between references takes no branch, so a decision unpacks its anchor only once.
        let (packed, &parts) = match self {
            Self::Whole(packed) => (packed, &0),
            Self::Fractional(boxed) => (&boxed.0, &boxed.1),
        };
        Anchor { tokens: packed.tokens, last_refill: packed.time.get() - 1, parts }
    }

    #[inline]
    pub(super) fn last_refill(&self) -> Nanos {
        self.anchor().last_refill
    }

    #[inline]
    pub(super) fn tokens_mut(&mut self) -> &mut f64 {
        match self {
            Self::Whole(packed) => &mut packed.tokens,
            Self::Fractional(boxed) => &mut boxed.0.tokens,
        }
    }
}
