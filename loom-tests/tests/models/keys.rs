//! Keys that come and go.

use std::sync::Arc;

use penstock_loom::algorithm::Bucket;
use penstock_loom::{AcquireError, Keyed, ManualClock};

use crate::{SECOND, model, spawn};

/// One shard, in which key 1 has just been drained.
fn keyed(max_keys: usize) -> (Arc<Keyed<u8, Bucket>>, ManualClock) {
    let clock = ManualClock::new();
    let builder = Keyed::builder(Bucket::new(1, "1/s").unwrap()).per_key(|_| None);
    let keyed = builder.max_keys(max_keys).clock(clock.clone()).build();
    keyed.try_acquire(&1, 1).unwrap();
    (Arc::new(keyed), clock)
}

#[test]
fn eviction_racing_an_acquire_forgives_nothing() {
    model(|| {
        let (keyed, clock) = keyed(2);
        clock.advance(SECOND);
        // Adding key 2 drops key 1 if that is still idle.
        let other = spawn(&keyed, |keyed| {
            (keyed.try_acquire(&2, 1).is_ok(), keyed.try_acquire(&1, 1).is_ok())
        });
        let ours = keyed.try_acquire(&1, 1).is_ok();
        assert_eq!(other.join().unwrap(), (true, !ours));
        assert_eq!(keyed.len(), 2);
    });
}

#[test]
fn last_free_place_goes_to_one_key() {
    model(|| {
        let (keyed, clock) = keyed(1);
        clock.advance(SECOND);
        let other = spawn(&keyed, |keyed| keyed.try_acquire(&2, 1).err());
        let errors = [keyed.try_acquire(&1, 1).err(), other.join().unwrap()];
        assert!(errors.contains(&None) && errors.contains(&Some(AcquireError::TooManyKeys)));
    });
}

#[test]
fn sweep_never_drops_a_key_with_a_waiter() {
    model(|| {
        let (keyed, clock) = keyed(2);
        let waiter = spawn(&keyed, |keyed| keyed.acquire(&1, 1, None));
        clock.advance(SECOND);
        keyed.try_acquire(&2, 1).unwrap();
        waiter.join().unwrap().unwrap();
        assert_eq!(keyed.available(&1), 0);
    });
}

#[test]
fn close_wakes_the_waiters_of_every_key() {
    model(|| {
        let (keyed, _) = keyed(1);
        let waiter = spawn(&keyed, |keyed| keyed.acquire(&1, 1, None));
        keyed.close();
        assert_eq!(waiter.join().unwrap(), Err(AcquireError::Closed));
    });
}
