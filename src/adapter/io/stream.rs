//! [`Throttled`], and its blocking reads and writes.

use std::io::{self, Read, Write};
use std::sync::Arc;

#[cfg(feature = "tokio")]
use crate::adapter::waiting::Waiting;
use crate::algorithm::rule::Rule;
use crate::algorithm::{Algorithm, Bucket, HasRule};
use crate::wait::handle;
use crate::{AcquireError, Permit, Throttle};

/// A window is waited for in pieces of this share of its count, so that little of it goes unused.
const PIECES_PER_WINDOW: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Read,
    Write,
}

/// A reader or a writer that pays one token for each byte that it really moves.
///
/// A buffer larger than the capacity is split: the call moves part of it, as `read` and `write`
/// always may. A write pays first and is refunded what it did not write. A read pays for what it
/// got before it returns, so a silent source holds no tokens and the end of a file is free.
///
/// An [`AcquireError`] comes wrapped in an [`io::Error`]. With feature `tokio` this is also an
/// `AsyncRead` and an `AsyncWrite`.
///
/// ```
/// use penstock::TokenBucket;
/// use penstock::io::Throttled;
/// use std::io::Write;
/// use std::sync::Arc;
///
/// let bandwidth = Arc::new(TokenBucket::new(50_000, "5MB/s")?);
/// let mut writer = Throttled::new(Vec::new(), Arc::clone(&bandwidth));
/// writer.write_all(&[0; 100_000])?; // takes 10 ms
/// assert_eq!(writer.into_inner().len(), 100_000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Throttled<T, A: Algorithm<Cost = u64> = Bucket> {
    pub(super) inner: T,
    pub(super) throttle: Arc<Throttle<A>>,
    /// The capacity when last seen. Asking for it on each call would take the throttle's lock.
    capacity: usize,
    last_write_was_short: bool,
    /// The length of a write that has to be tried again. OpenSSL refuses a shorter retry.
    retry_len: usize,
    /// Bytes that were read but could not be handed over yet. They are not paid for.
    pub(super) unpaid: Vec<u8>,
    /// One for each [`Direction`], since a stream may be split between two tasks.
    #[cfg(feature = "tokio")]
    pub(super) waits: [Waiting<u64>; 2],
}

impl<T, A: Algorithm<Cost = u64>> Throttled<T, A> {
    /// Wraps `inner`. Streams that share a throttle share its rate fairly.
    pub fn new(inner: T, throttle: Arc<Throttle<A>>) -> Self {
        Self {
            inner,
            throttle,
            capacity: 0,
            last_write_was_short: false,
            retry_len: 0,
            unpaid: Vec::new(),
            #[cfg(feature = "tokio")]
            waits: [Waiting::new(), Waiting::new()],
        }
    }

    /// The wrapped stream.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// The wrapped stream. What moves through this reference is not charged.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.inner
    }

    /// The wrapped stream. After a read that failed or was cancelled, take
    /// [`buffered`](Self::buffered) first.
    pub fn into_inner(self) -> T {
        self.inner
    }

    /// Bytes that were read from the stream but not yet handed over, because a read was cancelled
    /// or refused while it paid for them. The next read starts with them.
    pub fn buffered(&self) -> &[u8] {
        &self.unpaid
    }

    /// The most of `len` bytes that one permit can pay for.
    #[inline]
    fn whole_piece(&mut self, len: usize) -> usize {
        if len > self.capacity {
            self.capacity = usize::try_from(self.throttle.capacity()).unwrap_or(usize::MAX);
        }
        len.min(self.capacity)
    }

    /// Pays for as much of `len` bytes as one permit can, if that needs no wait.
    #[inline(always)]
    pub(super) fn pay_at_once(&mut self, len: usize) -> Option<Permit> {
        let cost = self.whole_piece(len) as u64;
        handle::try_quickly(&*self.throttle, cost)?.ok()
    }

    /// How much of `len` bytes to wait for.
    ///
    /// A bucket that has to fill up for each piece loses its refill while the caller wakes, and a
    /// window loses whatever the last piece does not fit in. So where a buffer is split anyway, by
    /// us or by the stream, we wait for less than the capacity.
    #[inline]
    pub(super) fn piece_to_wait_for(&mut self, len: usize, direction: Direction) -> usize {
        let whole = self.whole_piece(len);
        let is_write = direction == Direction::Write;
        if whole == len && !(is_write && self.last_write_was_short) {
            return whole;
        }
        let pieces =
            if <A as HasRule<u64>>::Rule::REFILLS_STEADILY { 2 } else { PIECES_PER_WINDOW };
        whole.min(self.capacity.div_ceil(pieces).max(if is_write { self.retry_len } else { 0 }))
    }

    /// Passes on a grant or an error. `None` means that the capacity shrank: ask again for less.
    #[inline(always)]
    pub(super) fn granted(
        &mut self,
        outcome: Result<Permit, AcquireError>,
    ) -> Option<io::Result<Permit>> {
        if let Err(AcquireError::ExceedsCapacity { .. }) = outcome {
            self.capacity = 0;
            return None;
        }
        Some(outcome.map_err(io::Error::other))
    }

    /// Blocks until it has paid for a piece of `len` bytes.
    #[inline(always)]
    fn pay(&mut self, len: usize, direction: Direction) -> io::Result<Permit> {
        loop {
            if let Some(permit) = self.pay_at_once(len) {
                return Ok(permit);
            }
            let cost = self.piece_to_wait_for(len, direction) as u64;
            if let Some(result) = self.granted(self.throttle.acquire(cost, None)) {
                return result;
            }
        }
    }

    /// What of `buf` to write with `permit`. If the capacity has shrunk below a write that is being
    /// tried again, the rest becomes a debt.
    #[inline(always)]
    pub(super) fn paid_part<'a>(&self, buf: &'a [u8], permit: &Permit) -> &'a [u8] {
        &buf[..buf.len().min(self.retry_len.max(permit.cost() as usize))]
    }

    /// Settles a write of `piece` bytes. It has no `result` if it is pending.
    #[inline(always)]
    pub(super) fn settle_write(
        &mut self,
        permit: Permit,
        piece: usize,
        result: Option<&io::Result<usize>>,
    ) {
        let written = match result {
            Some(&Ok(written)) => {
                self.last_write_was_short = written < piece;
                self.retry_len = 0;
                written
            }
            _ => {
                self.retry_len = piece;
                0
            }
        };
        self.throttle.settle(permit, written as u64);
    }
}

impl<T: Write, A: Algorithm<Cost = u64>> Write for Throttled<T, A> {
    #[inline]
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        let permit = self.pay(buf.len(), Direction::Write)?;
        let piece = self.paid_part(buf, &permit);
        let result = self.inner.write(piece);
        self.settle_write(permit, piece.len(), Some(&result));
        result
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<T: Read, A: Algorithm<Cost = u64>> Read for Throttled<T, A> {
    #[inline]
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if !self.unpaid.is_empty() {
            let paid = self.pay(self.unpaid.len().min(buf.len()), Direction::Read)?.cost() as usize;
            buf[..paid].copy_from_slice(self.unpaid.drain(..paid).as_slice());
            return Ok(paid);
        }
        let piece = self.piece_to_wait_for(buf.len(), Direction::Read);
        let read = self.inner.read(&mut buf[..piece])?;
        if read == 0 {
            return Ok(0);
        }
        let paid = self.pay(read, Direction::Read).map(|permit| permit.cost() as usize);
        self.unpaid.extend_from_slice(&buf[*paid.as_ref().unwrap_or(&0)..read]);
        paid
    }
}
