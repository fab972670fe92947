//! A process forks while it has a store open.

#![cfg(unix)]

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use penstock::StoreErrorKind::Setup;

use crate::children::{Taker, alone};
use crate::servers::{Redis, eventually};
use crate::support::{ms, secs};
use crate::{connect, failure, kind, open, with_file};

/// It is killed when dropped.
struct Forked(Option<Pid>);

impl Forked {
    fn run(body: impl FnOnce()) -> Self {
        // The store's thread is to be asleep, with no lock that the child would find held for ever.
        std::thread::sleep(ms(400));
        // SAFETY: the test is alone in its process, and the other threads are asleep.
        match unsafe { fork() }.unwrap() {
            ForkResult::Parent { child } => Self(Some(child)),
            ForkResult::Child => {
                std::process::exit(catch_unwind(AssertUnwindSafe(body)).is_err().into())
            }
        }
    }

    fn assert_passes(mut self) {
        let mut status = WaitStatus::StillAlive;
        eventually("the child has ended", || {
            status = waitpid(self.0, Some(WaitPidFlag::WNOHANG)).unwrap();
            status != WaitStatus::StillAlive
        });
        assert_eq!(status, WaitStatus::Exited(self.0.take().unwrap(), 0));
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        self.0.into_iter().for_each(|child| _ = kill(child, Signal::SIGKILL));
    }
}

macro_rules! check_fork {
    ($open:expr) => {{
        let store = $open;
        let bucket = store.bucket("api", 10, "1/h").unwrap();
        bucket.try_acquire(1).unwrap();
        let mut inherited = Some((store, bucket));
        let child = Forked::run(|| {
            let (store, bucket) = inherited.take().unwrap();
            assert_eq!(kind(bucket.try_acquire(1)), Setup);
            assert_eq!(kind(bucket.acquire(1, None)), Setup);
            assert_eq!(kind(bucket.time_until(1)), Setup);
            bucket.pause_for(secs(3_600));
            assert!(failure(store.flush()).contains("fork"));
            assert!(failure(store.limit("api", None)).contains("fork"));
            assert!(failure(store.limits().next().unwrap()).contains("fork"));
            drop((store, bucket));
        });
        child.assert_passes();
        assert_eq!(inherited.unwrap().1.available(), 9);
    }};
}

#[test]
#[ignore = "needs redis-server"]
fn child_is_told_to_connect_again_and_leaves_its_parent_unharmed() {
    alone(|| {
        let server = Redis::start();
        check_fork!(connect(&server));
    });
}

#[test]
fn child_is_told_to_open_the_file_again_and_leaves_its_parent_unharmed() {
    alone(|| with_file(|path| check_fork!(open(path))));
}

/// As a daemon does. SQLite's locks are not inherited, but its belief that it holds them is.
#[test]
fn child_that_opens_the_file_again_still_shares_it_when_its_parent_has_left() {
    alone(|| {
        with_file(|path| {
            let quota = Taker::quota(&open(path));
            quota.try_acquire(100).unwrap();
            let (mut to_child, mut to_parent) = UnixStream::pair().unwrap();
            to_child.set_read_timeout(Some(secs(30))).unwrap();
            let child = Forked::run(move || {
                let quota = Taker::quota(&open(path));
                quota.try_acquire(100).unwrap();
                to_parent.write_all(b".").unwrap();
                to_parent.read_exact(&mut [0]).unwrap();
                assert_eq!(quota.available(), 300);
                quota.try_acquire(300).unwrap();
            });
            to_child.read_exact(&mut [0]).unwrap();
            drop(quota);
            let mut other = Taker::start(path);
            assert_eq!(other.take(500), 500);
            to_child.write_all(b".").unwrap();
            child.assert_passes();
            assert_eq!(other.take(1), 0);
        });
    });
}
