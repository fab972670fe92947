//! Numbers as they are sent and stored: little-endian doubles, which is what Lua has.

use crate::time::{Instant, Span};

/// A double holds every whole number up to here.
pub(super) const LARGEST: u64 = 1 << 53;

#[derive(Default)]
pub(super) struct Writer(pub(super) Vec<u8>);

impl Writer {
    pub(super) fn float(&mut self, number: f64) {
        self.0.extend(number.to_le_bytes());
    }

    pub(super) fn wholes(&mut self, numbers: impl IntoIterator<Item = u64>) {
        numbers.into_iter().for_each(|number| self.float(number as f64));
    }
}

/// Each call gives `None` at the end of the bytes, or for a number that makes no sense.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl Reader<'_> {
    pub(super) fn float(&mut self) -> Option<f64> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(f64::from_le_bytes(*bytes)).filter(|number| number.is_finite())
    }

    pub(super) fn whole(&mut self) -> Option<u64> {
        self.float().filter(|&number| number >= 0.0).map(|number| number as u64)
    }

    pub(super) fn instant(&mut self) -> Option<Instant> {
        self.whole().map(Instant)
    }

    pub(super) fn span(&mut self) -> Option<Span> {
        self.whole().map(Span)
    }

    /// `count` items, each read by `read`.
    pub(super) fn list<T>(
        &mut self,
        count: u64,
        mut read: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut items = Vec::with_capacity(count.min(self.0.len() as u64 / 8) as usize);
        for _ in 0..count {
            items.push(read(self)?);
        }
        Some(items)
    }
}
