//! [`Throttled`] for tokio's `AsyncRead` and `AsyncWrite`.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use ::tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Throttled;
use crate::Permit;
use crate::adapter::waiting::Waiting;
use crate::algorithm::Algorithm;

/// One for each direction, since a stream may be split between two tasks.
#[derive(Debug)]
pub(super) struct Waits([Waiting<u64>; 2]);

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Read,
    Write,
}

impl Waits {
    pub(super) fn new() -> Self {
        Self([Waiting::new(), Waiting::new()])
    }
}

impl<T, A: Algorithm<Cost = u64>> Throttled<T, A> {
    /// Pays for a write of `len` bytes if that needs no wait. This keeps the permit in registers.
    #[inline(always)]
    fn pay_at_once(&mut self, len: usize) -> Option<Permit> {
        if self.waits.0[Direction::Write as usize].is_in_line() {
            return None;
        }
        let cost = self.piece(len, self.last_write_was_short);
        self.throttle.try_acquire(cost as u64).ok()
    }

    /// Pays for a piece of `len` bytes. If the wait began with a longer buffer, it pays for more.
    fn poll_pay(
        &mut self,
        cx: &mut Context<'_>,
        direction: Direction,
        len: usize,
    ) -> Poll<io::Result<Permit>> {
        loop {
            let cost = self.piece(len, direction == Direction::Write && self.last_write_was_short);
            let outcome =
                ready!(self.waits.0[direction as usize].poll(cx, &self.throttle, cost as u64));
            if let Some(result) = self.granted(outcome) {
                return Poll::Ready(result);
            }
        }
    }
}

impl<T: AsyncWrite + Unpin, A: Algorithm<Cost = u64>> AsyncWrite for Throttled<T, A> {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let permit = match this.pay_at_once(buf.len()) {
            Some(permit) => permit,
            None => ready!(this.poll_pay(cx, Direction::Write, buf.len()))?,
        };
        let piece = &buf[..buf.len().min(permit.cost() as usize)];
        let poll = Pin::new(&mut this.inner).poll_write(cx, piece);
        match &poll {
            Poll::Ready(result) => this.settle_write(permit, result),
            // A stream that is not ready holds no tokens.
            Poll::Pending => this.throttle.settle(permit, 0),
        }
        poll
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().inner).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().inner).poll_shutdown(cx)
    }
}

impl<T: AsyncRead + Unpin, A: Algorithm<Cost = u64>> AsyncRead for Throttled<T, A> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.unpaid.is_empty() {
            let piece = this.piece(buf.remaining(), false);
            let mut part = ReadBuf::new(buf.initialize_unfilled_to(piece));
            ready!(Pin::new(&mut this.inner).poll_read(cx, &mut part))?;
            let read = part.filled().len();
            if read == 0 || this.throttle.try_acquire(read as u64).is_ok() {
                buf.advance(read);
                return Poll::Ready(Ok(()));
            }
            this.unpaid.extend_from_slice(part.filled());
        }
        let len = this.unpaid.len().min(buf.remaining());
        let permit = ready!(this.poll_pay(cx, Direction::Read, len))?;
        let len = len.min(permit.cost() as usize);
        this.throttle.settle(permit, len as u64);
        buf.put_slice(this.unpaid.drain(..len).as_slice());
        Poll::Ready(Ok(()))
    }
}
