//! One limit for each key.

mod support;

use std::assert_matches;
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use penstock::algorithm::{Algorithm, Bucket, FixedWindow, SlidingCounter, SlidingLog};
use penstock::{AcquireError, AsKey, Feedback, Keyed, KeyedBuilder, ManualClock};
use support::{NANO, hint, ms, secs, spawn};

fn on_manual<K, A: Algorithm>(builder: KeyedBuilder<K, A>) -> (Arc<Keyed<K, A>>, ManualClock) {
    let clock = ManualClock::new();
    (Arc::new(builder.clock(clock.clone()).build()), clock)
}

fn one_a_second<K>() -> KeyedBuilder<K, Bucket> {
    Keyed::builder(Bucket::new(1, "1/s").unwrap())
}

#[test]
fn keys_do_not_touch_each_other() {
    let (keyed, _) = on_manual(Keyed::<String, _>::builder(SlidingLog::default()));
    assert_eq!((0..6).filter(|_| keyed.try_acquire("alice", 1).is_ok()).count(), 5);
    assert_eq!((keyed.available("bob"), keyed.time_until("alice", 1)), (5, Ok(secs(10))));
    assert!(keyed.try_acquire("carol", 6).is_err());
    assert_eq!(keyed.len(), 1, "a look or an impossible request adds no key");
}

#[test]
fn waiting_on_one_key_delays_no_other() {
    let (keyed, clock) = on_manual(one_a_second().max_keys(2).max_waiters(1));
    keyed.try_acquire(&1_u64, 1).unwrap();
    let sleeper = spawn(&keyed, |keyed| keyed.acquire(&1, 1, None));
    clock.wait_for_sleepers(1);
    assert!(keyed.acquire(&2, 1, None).is_ok());
    assert_eq!((keyed.waiting(&1), keyed.acquire(&1, 1, None)), (1, Err(AcquireError::QueueFull)));
    clock.advance(secs(1));
    sleeper.join().unwrap().unwrap();
    assert_eq!((keyed.stats().granted, keyed.stats().time_waited), (3, secs(1)));
}

#[test]
fn memory_follows_the_live_keys() {
    let (keyed, clock) = on_manual(one_a_second());
    (0..50_000_u64).for_each(|key| assert!(keyed.try_acquire(&key, 1).is_ok()));
    for key in 50_000..300_000 {
        clock.advance(ms(1));
        keyed.try_acquire(&key, 1).unwrap();
        assert!(key < 150_000 || keyed.len() < 2_000, "{} keys for 1,000 live ones", keyed.len());
    }
}

#[test]
fn live_key_is_never_forgotten_to_make_room() {
    for max_keys in [1, 3, 100, 500, 100_000] {
        let (keyed, clock) = on_manual(one_a_second().max_keys(max_keys));
        (0..max_keys).for_each(|key| assert!(keyed.try_acquire(&key, 1).is_ok()));
        for key in max_keys..max_keys + 100 {
            assert_eq!(keyed.acquire(&key, 1, None), Err(AcquireError::TooManyKeys));
        }
        assert_eq!((hint(keyed.try_acquire(&0, 1)), keyed.len()), (secs(1), max_keys));
        clock.advance(secs(1));
        (0..max_keys.div_ceil(2)).for_each(|key| assert!(keyed.try_acquire(&!key, 1).is_ok()));
    }
}

#[test]
fn small_limiter_finds_its_only_idle_key() {
    for max_keys in [1, 64, 127, 500, 1_000] {
        let (keyed, clock) = on_manual(one_a_second().max_keys(max_keys));
        for key in 0..3 * max_keys {
            assert!(keyed.try_acquire(&key, 1).is_ok(), "key {key} of {max_keys}");
            clock.advance(secs(1) / max_keys as u32 + NANO);
        }
    }
}

#[test]
fn request_that_can_take_nothing_needs_no_room() {
    let large = |key: &u8| (*key == 9).then(|| Bucket::new(5, "1/s").unwrap());
    let (keyed, _) = on_manual(one_a_second().per_key(large).max_keys(1));
    keyed.try_acquire(&0, 1).unwrap();
    assert!(keyed.try_acquire(&1, 0).is_ok() && keyed.acquire(&1, 0, None).is_ok());
    assert_matches!(keyed.acquire(&1, 2, None), Err(AcquireError::ExceedsCapacity { .. }));
    assert_eq!((keyed.try_acquire(&9, 2), keyed.len()), (Err(AcquireError::TooManyKeys), 1));
}

#[test]
fn debt_is_owed_even_by_a_key_that_was_dropped() {
    let (keyed, clock) = on_manual(one_a_second::<String>().max_keys(1));
    let permit = keyed.try_acquire("debtor", 1).unwrap();
    clock.advance(secs(1));
    keyed.try_acquire("other", 1).unwrap();
    assert_eq!(keyed.len(), 1);
    keyed.settle("debtor", permit, 5);
    assert_eq!(hint(keyed.try_acquire("debtor", 1)), secs(4));
}

#[test]
fn tuple_member_changes_for_one_key() {
    let bucket = Bucket::new(9, "1/s").unwrap();
    let (keyed, _) = on_manual(Keyed::<String, _>::builder((bucket.clone(), bucket)));
    keyed.member::<1>("a").set_capacity(4).unwrap();
    assert_eq!((keyed.available("a"), keyed.available("b")), ([9, 4], [9, 9]));
}

#[test]
fn close_reaches_every_key() {
    let (keyed, clock) = on_manual(one_a_second::<String>().max_keys(2));
    assert!(keyed.try_acquire("waited on", 1).is_ok() && keyed.try_acquire("idle", 1).is_ok());
    let sleeper = spawn(&keyed, |keyed| keyed.acquire("waited on", 1, None));
    clock.wait_for_sleepers(1);
    keyed.close();
    for outcome in
        [sleeper.join().unwrap(), keyed.try_acquire("idle", 1), keyed.acquire("new", 1, None)]
    {
        assert_eq!(outcome, Err(AcquireError::Closed));
    }
}

/// Leaves the limiter with `key` dropped. It holds one key, which is idle after a second.
fn drop_key(keyed: &Keyed<u8, Bucket>, clock: &ManualClock, key: u8) {
    clock.advance(secs(1));
    keyed.try_acquire(&!key, 1).expect("the key makes room");
    clock.advance(secs(1));
}

#[test]
fn late_count_is_charged_what_was_granted_since_its_key_came_back() {
    let (keyed, clock) = on_manual(Keyed::builder(Bucket::new(20, "20/s").unwrap()).max_keys(1));
    let in_flight = keyed.try_acquire(&0, 1).unwrap();
    drop_key(&keyed, &clock, 0);
    (0..5).for_each(|_| assert!(keyed.try_acquire(&0, 1).is_ok()));
    keyed.report(&0, in_flight, Feedback::accepted().remaining(5, secs(60)));
    assert_eq!(hint(keyed.try_acquire(&0, 1)), secs(60));
}

#[test]
fn older_answer_raises_no_count_after_its_key_was_dropped() {
    let (keyed, clock) = on_manual(Keyed::builder(Bucket::new(20, "20/s").unwrap()).max_keys(1));
    let older = keyed.try_acquire(&0, 1).unwrap();
    let newer = keyed.try_acquire(&0, 1).unwrap();
    drop_key(&keyed, &clock, 0);
    keyed.report(&0, newer, Feedback::accepted().remaining(0, secs(60)));
    keyed.report(&0, older, Feedback::accepted().remaining(1, secs(60)));
    assert_eq!(keyed.available(&0), 0);
}

#[test]
fn reload_keeps_what_a_key_has_used_in_both_directions() {
    fn check<A: Algorithm<Cost = u64> + Clone + 'static>(per_hour: fn(u64) -> A) {
        let count = Arc::new(AtomicU64::new(10));
        let own_count = Arc::clone(&count);
        // Odd keys have a limit of their own, of twice the count.
        let per_key =
            move |key: &u8| (key % 2 == 1).then(|| per_hour(2 * own_count.load(Ordering::Relaxed)));
        let (keyed, clock) = on_manual(Keyed::builder(per_hour(10)).per_key(per_key));
        // Keys 0 and 1 are in use, 2 and 3 are idle but held, and 4 and 5 are not held.
        (0..4).for_each(|key| assert!(keyed.try_acquire(&key, 1).is_ok()));
        clock.advance(secs(7_200));
        (0..2).for_each(|key| assert!(keyed.try_acquire(&key, 1).is_ok()));
        assert_eq!(keyed.len(), 4);
        for new in [1_000, 3] {
            count.store(new, Ordering::Relaxed);
            keyed.reload(per_hour(new));
            let available = [0, 1, 2, 3, 4, 5].map(|key| keyed.available(&key));
            assert_eq!(available, [new - 1, 2 * new - 1, new, 2 * new, new, 2 * new]);
        }
    }
    check(|count| Bucket::new(count, format!("{count}/h").as_str()).unwrap());
    check(|count| FixedWindow::new(format!("{count}/h").as_str()).unwrap());
    check(|count| SlidingLog::new(format!("{count}/h").as_str()).unwrap());
    check(|count| SlidingCounter::new(format!("{count}/h").as_str()).unwrap());
}

#[test]
fn key_is_borrowed_as_a_map_borrows_it() {
    fn check<K: AsKey<K>>(borrowed: &(impl AsKey<K> + ?Sized), owned: K) {
        let (keyed, _) = on_manual(one_a_second::<K>());
        keyed.try_acquire(borrowed, 1).unwrap();
        assert_eq!(hint(keyed.try_acquire(&owned, 1)), secs(1));
    }
    check("a", String::from("a"));
    check("a", Arc::<str>::from("a"));
    check("a", Rc::<str>::from("a"));
    check("a", Box::<str>::from("a"));
    check(&b"a"[..], b"a".to_vec());
    check(&b"a"[..], Arc::<[u8]>::from(*b"a"));
    check(Path::new("a"), PathBuf::from("a"));

    let (keyed, _) = on_manual(one_a_second::<Arc<str>>());
    assert!(keyed.try_acquire("a", 1).is_ok());
}

#[test]
fn panic_in_the_users_code_leaves_it_usable() {
    static FAILING: AtomicU8 = AtomicU8::new(0);
    fn step(number: u8, key: &Key) {
        assert!(key.0 != 0 || FAILING.load(Ordering::Relaxed) != number, "a panic on purpose");
    }
    #[derive(Clone, Eq)]
    struct Key(u8);
    impl Hash for Key {
        fn hash<H: Hasher>(&self, state: &mut H) {
            step(1, self);
            self.0.hash(state);
        }
    }
    impl PartialEq for Key {
        fn eq(&self, other: &Self) -> bool {
            step(2, self);
            self.0 == other.0
        }
    }

    let per_key = |key: &Key| {
        step(3, key);
        None
    };
    let (keyed, _) = on_manual(one_a_second().per_key(per_key).max_keys(60));
    let panics = |failing, keys: std::ops::Range<u8>| {
        FAILING.store(failing, Ordering::Relaxed);
        let result = catch_unwind(AssertUnwindSafe(|| {
            keys.for_each(|key| _ = keyed.try_acquire(&Key(key), 1))
        }));
        FAILING.store(0, Ordering::Relaxed);
        result.is_err()
    };
    assert!(panics(3, 0..1) && panics(1, 0..1));
    keyed.try_acquire(&Key(0), 1).unwrap();
    // The second hashes key 0 again as the table grows.
    assert!(panics(2, 0..1) && panics(1, 1..50));

    assert!(!panics(0, 1..50));
    assert_eq!((keyed.len(), keyed.stats().granted), (50, 50));
    assert_eq!(keyed.acquire(&Key(0), 1, Duration::ZERO), Err(AcquireError::TimedOut));
}
