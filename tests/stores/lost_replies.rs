//! The connection breaks in the middle of a round trip.

use std::thread;

use penstock::redis::Store;
use penstock::{AcquireError, Permit, TokenBucket};

use crate::relay::{Cut, Relay, Way};
use crate::servers::{Redis, eventually};
use crate::{connect, patient};

/// Is given a bucket of 100 and a permit for 40 of it, and says how much is then to be left.
type Action = fn(&TokenBucket, Permit) -> u64;

fn request(bucket: &TokenBucket, _: Permit) -> u64 {
    match bucket.try_acquire(7) {
        Ok(_) => 53,
        Err(AcquireError::Store { .. }) => 60,
        Err(other) => panic!("{other}"),
    }
}

fn debt(bucket: &TokenBucket, permit: Permit) -> u64 {
    bucket.settle(permit, 47);
    53
}

fn refund(bucket: &TokenBucket, permit: Permit) -> u64 {
    bucket.settle(permit, 33);
    67
}

/// A cut that lasts takes several times as long, and differs only in what follows it.
const LASTING_STRIDE: usize = 16;

/// So many relays share the bytes between them, since each case is mostly waiting.
const LANES: usize = 8;

struct Lane<'a> {
    relay: &'a Relay,
    store: &'a Store,
    /// It goes straight to the server.
    observer: &'a Store,
}

impl Lane<'_> {
    /// Says whether there were enough bytes to come to the cut.
    fn check_cut(&self, action: Action, cut: Cut) -> bool {
        let name = fastrand::u64(..).to_be_bytes();
        let bucket = self.store.bucket(name, 100, "1/day").unwrap();
        let permit = bucket.try_acquire(40).unwrap();
        self.relay.arm(cut);
        let left = action(&bucket, permit);
        _ = self.store.flush();
        let was_cut = self.relay.mend();
        eventually("the store has heard all", || self.store.flush().is_ok());
        let stored = self.observer.bucket(name, 100, "1/day").unwrap();
        assert_eq!(stored.available(), left, "{cut:?}");
        was_cut
    }

    /// Moves the cut on from byte `first`, until it lies beyond all that is sent.
    fn check_cuts(&self, action: Action, lasts: bool, first: usize, stride: usize) {
        for way in [Way::ToServer, Way::ToClient] {
            let mut places = (first..).step_by(stride);
            let end = places.find(|&after| !self.check_cut(action, Cut { way, after, lasts }));
            assert!(end > Some(100), "the relay was passed by");
        }
    }
}

fn check_every_byte(action: Action) {
    let server = Redis::start();
    let run_lane = |first| {
        let relay = Relay::to(server.port);
        let store = patient(Store::builder(relay.url()));
        let lane = Lane { relay: &relay, store: &store, observer: &connect(&server) };
        lane.check_cuts(action, false, first, LANES);
        lane.check_cuts(action, true, first * LASTING_STRIDE, LANES * LASTING_STRIDE);
    };
    thread::scope(|scope| (0..LANES).for_each(|first| _ = scope.spawn(move || run_lane(first))));
}

#[test]
#[ignore = "needs redis-server"]
fn request_cut_at_any_byte_counts_once_if_granted_and_not_at_all_otherwise() {
    check_every_byte(request);
}

#[test]
#[ignore = "needs redis-server"]
fn debt_cut_at_any_byte_counts_once() {
    check_every_byte(debt);
}

#[test]
#[ignore = "needs redis-server"]
fn refund_cut_at_any_byte_counts_once() {
    check_every_byte(refund);
}

#[test]
#[ignore = "needs redis-server"]
fn what_a_clusters_client_sends_again_counts_once() {
    let mut node = Redis::start();
    let relay = Relay::to(node.port);
    node.become_cluster_behind(relay.port);
    eventually("it is up", || node.say("CLUSTER INFO").contains("cluster_state:ok"));
    let store = patient(Store::cluster([relay.url()]));
    let lane = Lane { relay: &relay, store: &store, observer: &connect(&node) };
    for action in [request, debt, refund] {
        lane.check_cuts(action, false, 0, 97);
        lane.check_cuts(action, true, 0, 197);
    }
}
