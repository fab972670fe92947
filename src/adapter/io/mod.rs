//! Limits on streams of bytes.

#[cfg(feature = "tokio")]
mod tokio;

use std::io::{self, Read, Write};
use std::sync::Arc;

use crate::algorithm::{Algorithm, Bucket};
use crate::{AcquireError, Permit, Throttle};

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
    inner: T,
    throttle: Arc<Throttle<A>>,
    /// The capacity when last seen. Asking for it on each call would take the throttle's lock.
    capacity: usize,
    last_write_was_short: bool,
    /// Bytes that were read but could not be handed over yet. They are not paid for.
    unpaid: Vec<u8>,
    #[cfg(feature = "tokio")]
    waits: tokio::Waits,
}

impl<T, A: Algorithm<Cost = u64>> Throttled<T, A> {
    /// Wraps `inner`. Streams that share a throttle share its rate fairly.
    pub fn new(inner: T, throttle: Arc<Throttle<A>>) -> Self {
        Self {
            inner,
            throttle,
            capacity: 0,
            last_write_was_short: false,
            unpaid: Vec::new(),
            #[cfg(feature = "tokio")]
            waits: tokio::Waits::new(),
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

    /// How much of `len` bytes to move at once.
    ///
    /// A bucket that has to fill up for each piece loses its refill while the caller wakes, and
    /// cannot hold a refund. So where a buffer is split anyway, we wait for half the capacity only.
    #[inline]
    fn piece(&mut self, len: usize, expect_short: bool) -> usize {
        let mut halve = expect_short;
        if len > self.capacity {
            let capacity = self.throttle.capacity();
            self.capacity = usize::try_from(capacity).unwrap_or(usize::MAX);
            halve |= len > self.capacity && self.throttle.available() < capacity;
        }
        len.min(if halve && A::REFILLS_STEADILY {
            self.capacity.div_ceil(2)
        } else {
            self.capacity
        })
    }

    /// Passes on a grant or an error. `None` means that the capacity shrank: ask again for less.
    #[inline(always)]
    fn granted(&mut self, outcome: Result<Permit, AcquireError>) -> Option<io::Result<Permit>> {
        if let Err(AcquireError::ExceedsCapacity { .. }) = outcome {
            self.capacity = 0;
            return None;
        }
        Some(outcome.map_err(io::Error::other))
    }

    /// Blocks until it has paid for a piece of `len` bytes.
    #[inline(always)]
    fn pay(&mut self, len: usize, expect_short: bool) -> io::Result<Permit> {
        loop {
            let cost = self.piece(len, expect_short) as u64;
            if let Some(result) = self.granted(self.throttle.acquire(cost, None)) {
                return result;
            }
        }
    }

    #[inline(always)]
    fn settle_write(&mut self, permit: Permit, result: &io::Result<usize>) {
        let written = *result.as_ref().unwrap_or(&0) as u64;
        self.last_write_was_short = written < permit.cost();
        self.throttle.settle(permit, written);
    }
}

impl<T: Write, A: Algorithm<Cost = u64>> Write for Throttled<T, A> {
    #[inline]
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        let permit = self.pay(buf.len(), self.last_write_was_short)?;
        let result = self.inner.write(&buf[..permit.cost() as usize]);
        self.settle_write(permit, &result);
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
            let paid = self.pay(self.unpaid.len().min(buf.len()), false)?.cost() as usize;
            buf[..paid].copy_from_slice(self.unpaid.drain(..paid).as_slice());
            return Ok(paid);
        }
        let piece = self.piece(buf.len(), false);
        let read = self.inner.read(&mut buf[..piece])?;
        if read == 0 {
            return Ok(0);
        }
        let paid = self.pay(read, false).map(|permit| permit.cost() as usize);
        self.unpaid.extend_from_slice(&buf[*paid.as_ref().unwrap_or(&0)..read]);
        paid
    }
}
