//! [`Throttled`] for tokio's `AsyncRead` and `AsyncWrite`.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use ::tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::stream::{Direction, Throttled};
use crate::Permit;
use crate::algorithm::Algorithm;
use crate::wait::handle;

impl<T, A: Algorithm<Cost = u64>> Throttled<T, A> {
    /// Pays for a piece of `len` bytes. If the wait began with a longer buffer, it pays for more.
    #[inline(always)]
    fn poll_pay(
        &mut self,
        cx: &mut Context<'_>,
        direction: Direction,
        len: usize,
    ) -> Poll<io::Result<Permit>> {
        if !self.waits[direction as usize].is_in_line()
            && let Some(permit) = self.pay_at_once(len)
        {
            return Poll::Ready(Ok(permit));
        }
        handle::aside(|| {
            loop {
                let cost = self.piece_to_wait_for(len, direction) as u64;
                let outcome = ready!(self.waits[direction as usize].poll(cx, &self.throttle, cost));
                if let Some(result) = self.granted(outcome) {
                    return Poll::Ready(result);
                }
            }
        })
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
        let permit = ready!(this.poll_pay(cx, Direction::Write, buf.len()))?;
        let piece = this.paid_part(buf, &permit);
        let poll = Pin::new(&mut this.inner).poll_write(cx, piece);
        // A stream that is not ready holds no tokens.
        let result = if let Poll::Ready(result) = &poll { Some(result) } else { None };
        this.settle_write(permit, piece.len(), result);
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
            let piece = this.piece_to_wait_for(buf.remaining(), Direction::Read);
            let mut part = ReadBuf::new(buf.initialize_unfilled_to(piece));
            ready!(Pin::new(&mut this.inner).poll_read(cx, &mut part))?;
            let read = part.filled().len();
            let is_paid = |permit| matches!(permit, Some(Ok(_)));
            if read == 0 || is_paid(handle::try_quickly(&*this.throttle, read as u64)) {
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
