//! Following what an upstream says.

mod support;

use penstock::algorithm::{Bucket, FixedWindow};
use penstock::{Feedback, Keyed, ManualClock};
use support::{full, hint, manual, secs};

#[test]
fn newest_permits_count_holds_until_its_reset() {
    let clock = ManualClock::new();
    let keyed =
        Keyed::<u8, _>::builder(Bucket::new(100, "100/s").unwrap()).clock(clock.clone()).build();
    let [old, new, later] = [1, 1, 3].map(|cost| keyed.try_acquire(&0, cost).unwrap());
    keyed.report(&0, new, Feedback::accepted().remaining(12, secs(30)));
    keyed.report(&0, old, Feedback::accepted().remaining(13, secs(30)));
    assert_eq!(keyed.available(&0), 9);
    keyed.settle(&0, later, 1);
    assert_eq!(
        (keyed.available(&0), hint(keyed.try_acquire(&0, 12)), keyed.available(&1)),
        (11, secs(30), 100)
    );
    clock.advance(secs(30));
    assert_eq!((keyed.available(&0), keyed.stats().granted, keyed.stats().used), (100, 5, 3));
}

#[test]
fn count_from_the_last_window_changes_nothing() {
    let (window, clock) = manual(FixedWindow::new("100/min").unwrap());
    clock.advance(secs(59));
    let permit = window.try_acquire(1).unwrap();
    clock.advance(secs(2));
    window.report(permit, Feedback::accepted().remaining(0, secs(1)));
    assert_eq!(window.available(), 100);
}

#[test]
fn max_pause_bounds_every_wait() {
    for feedback in
        [Feedback::accepted().retry_after(secs(99)), Feedback::accepted().remaining(0, secs(99))]
    {
        let (bucket, _) = full(10, "10/s");
        bucket.report(bucket.try_acquire(1).unwrap(), feedback.max_pause(secs(5)));
        assert_eq!(hint(bucket.try_acquire(1)), secs(5));
    }
}

#[test]
fn reload_reaches_busy_keys_and_keeps_their_use() {
    use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
    static FAVOURITE: AtomicU8 = AtomicU8::new(0);
    let own =
        |key: &u8| (*key == FAVOURITE.load(Relaxed)).then(|| Bucket::new(50, "50/s").unwrap());
    let keyed = Keyed::builder(Bucket::new(100, "100/s").unwrap())
        .per_key(own)
        .clock(ManualClock::new())
        .build();
    (0..4).for_each(|key| assert!(keyed.try_acquire(&key, 3).is_ok()));
    keyed.set_capacity(&3, 20).unwrap();
    FAVOURITE.store(1, Relaxed);
    keyed.reload(Bucket::new(5, "5/s").unwrap());
    assert_eq!([0, 1, 2, 3, 4].map(|key| keyed.available(&key)), [2, 47, 2, 20, 5]);
    assert_eq!([0, 1, 2].map(|key| keyed.rate(&key).per_second()), [5.0, 50.0, 5.0]);
}
