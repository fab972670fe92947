//! `io::Throttled`.

mod support;

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::thread;

use penstock::AcquireError;
use penstock::algorithm::{Algorithm, Bucket, FixedWindow, SlidingCounter, SlidingLog};
use penstock::io::Throttled;
use support::{full, manual, ms, secs};

#[test]
fn short_or_failed_write_spends_only_what_was_written() {
    struct Broken;
    impl Write for Broken {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(io::ErrorKind::BrokenPipe.into())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (bucket, _) = full(65 << 10, "1/s");
    let mut room = [0; 1 << 10];
    assert_eq!(
        Throttled::new(&mut room[..], Arc::clone(&bucket)).write(&[7; 64 << 10]).unwrap(),
        1 << 10
    );
    assert!(Throttled::new(Broken, Arc::clone(&bucket)).write(&[7; 100]).is_err());
    assert_eq!((bucket.available(), room), (64 << 10, [7; 1 << 10]));
}

#[test]
fn buffer_larger_than_the_capacity_is_split_and_paced() {
    let data: Vec<u8> = (0..=249).collect();
    for reads in [false, true] {
        let (bucket, clock) = full(100, "100/s");
        let mut copy = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| match reads {
                true => {
                    Throttled::new(&data[..], Arc::clone(&bucket)).read_to_end(&mut copy).map(drop)
                }
                false => Throttled::new(&mut copy, Arc::clone(&bucket)).write_all(&data),
            });
            while bucket.stats().granted < 250 {
                if bucket.waiting() > 0 {
                    clock.advance(ms(10));
                }
            }
        });
        assert_eq!((copy, clock.elapsed()), (data.clone(), ms(1_500)));
    }
}

#[test]
fn follows_a_capacity_that_shrinks() {
    let (bucket, _) = full(100, "1/s");
    let mut writer = Throttled::new(io::sink(), Arc::clone(&bucket));
    assert_eq!(writer.write(&[0; 50]).unwrap(), 50);
    bucket.set_capacity(10).unwrap();
    assert_eq!(writer.write(&[0; 50]).unwrap(), 10);
}

#[test]
fn refused_read_loses_no_bytes() {
    let (bucket, clock) = full(4, "4/s");
    let mut reader = Throttled::new(&b"abcdefgh"[..], Arc::clone(&bucket));
    reader.read_exact(&mut [0; 4]).unwrap();
    clock.advance(secs(1));
    bucket.close();
    let error = reader.read(&mut [0; 4]).unwrap_err();
    assert_eq!(error.downcast::<AcquireError>().unwrap(), AcquireError::Closed);
    assert_eq!(reader.buffered(), b"efgh");
}

/// Takes 16 KiB at a time, and is not ready for every `busy`th call. It notes what it is offered.
struct Socket {
    offered: Vec<usize>,
    busy: usize,
}

impl Write for Socket {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.offered.push(buf.len());
        if self.offered.len().is_multiple_of(self.busy) {
            Err(io::ErrorKind::WouldBlock.into())
        } else {
            Ok(buf.len().min(16 << 10))
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn short_writes_fill_a_window_and_a_retry_is_never_shorter() {
    fn check<A: Algorithm<Cost = u64>>(algorithm: A, busy: usize) {
        let ((limit, clock), buf) = (manual(algorithm), vec![0; 8 << 20]);
        let (mut writer, mut written) =
            (Throttled::new(Socket { offered: Vec::new(), busy }, Arc::clone(&limit)), 0);
        thread::scope(|scope| {
            let writing = scope.spawn(|| {
                while written < 5_000_000 {
                    written += writer.write(&buf).unwrap_or(0)
                }
            });
            while !writing.is_finished() {
                if limit.waiting() > 0 {
                    clock.advance(ms(1));
                }
            }
        });
        let offered = &writer.get_ref().offered;
        assert!(offered.windows(2).skip(busy - 1).step_by(busy).all(|retry| retry[1] >= retry[0]));
        assert!(busy < 10 || clock.elapsed() <= ms(5_100), "{:?}", clock.elapsed());
    }
    for busy in [3, usize::MAX] {
        check(Bucket::new(10_000, "1MB/s").unwrap(), busy);
    }
    check(FixedWindow::new("100kB/100ms").unwrap(), usize::MAX);
    check(SlidingLog::new("100kB/100ms").unwrap(), usize::MAX);
    check(SlidingCounter::new("100kB/100ms").unwrap(), usize::MAX);
}

#[cfg(feature = "tokio")]
mod tokio_streams {
    use penstock::algorithm::Bucket;
    use penstock::{Throttle, TokenBucket, TokioClock};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::{Instant, timeout};

    use super::{Arc, Throttled, ms};

    fn bucket() -> Arc<TokenBucket> {
        Arc::new(
            Throttle::builder(Bucket::new(100, "100/s").unwrap()).clock(TokioClock::new()).build(),
        )
    }

    #[tokio::test(start_paused = true)]
    async fn writer_pays_only_for_what_a_slow_pipe_takes() {
        let (near, mut far) = tokio::io::duplex(7);
        let (bucket, start) = (bucket(), Instant::now());
        let mut writer = Throttled::new(near, Arc::clone(&bucket));
        let data: Vec<u8> = (0..=249).collect();
        let mut copy = [0; 250];
        let (written, read) = tokio::join!(writer.write_all(&data), far.read_exact(&mut copy));
        assert!(written.is_ok() && read.is_ok() && copy[..] == data);
        assert_eq!(100 + start.elapsed().as_millis() as u64 / 10 - bucket.available(), 250);
    }

    #[tokio::test(start_paused = true)]
    async fn cancelled_writes_move_nothing_in_a_later_pause() {
        let bucket = bucket();
        bucket.lower_to(0);
        let mut writers: Vec<_> =
            (0..20).map(|_| Throttled::new(Vec::new(), Arc::clone(&bucket))).collect();
        for wait in [ms(60_000), ms(0)] {
            for writer in &mut writers {
                assert!(timeout(ms(1), AsyncWriteExt::write(writer, &[0; 100])).await.is_err());
            }
            tokio::time::sleep(wait).await;
            assert!(bucket.stats().granted > 0, "nothing was granted unseen");
            bucket.pause_for(ms(9_000));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn cancelled_reads_lose_nothing_and_keep_the_pace() {
        let data: Vec<u8> = (0..=249).collect();
        let (mut reader, start) = (Throttled::new(&data[..], bucket()), Instant::now());
        let mut copy = Vec::new();
        for size in [400, 3, 60].into_iter().cycle() {
            let mut buf = vec![0; size];
            match timeout(ms(70), reader.read(&mut buf)).await {
                Ok(Ok(0)) => break,
                Ok(read) => copy.extend(&buf[..read.unwrap()]),
                Err(_) => {}
            }
        }
        assert_eq!((copy, start.elapsed()), (data, ms(1_500)));
    }
}
