//! Settings that differ between processes, and stores that fail or forget.

use std::assert_matches;
use std::time::Duration;

use super::fleet::{Fleet, Wish};
use super::network::{Process, Weather, World};
use super::{ms, secs};
use crate::algorithm::{Bucket, SlidingLog};
use crate::{
    AcquireError, Cause, Feedback, Keyed, StoredLimit, StoredLimits, Throttle, TokenBucket,
};

const DAY: Duration = Duration::from_secs(86_400);

fn bucket(process: &Process, capacity: u64, rate: &str) -> TokenBucket {
    Throttle::builder(Bucket::new(capacity, rate).unwrap()).store(process, "api").build()
}

fn tenants(process: &Process, capacity: u64, rate: &str) -> Keyed<u32, Bucket> {
    let builder = Keyed::builder(Bucket::new(capacity, rate).unwrap()).store(process, "tenants");
    builder.fallback(Bucket::new(2, "1/day").unwrap()).build()
}

fn two() -> (World, Process, Process) {
    let world = World::new(0);
    let processes = (world.process(), world.process());
    (world, processes.0, processes.1)
}

fn take_all(bucket: &TokenBucket) -> usize {
    std::iter::from_fn(|| bucket.try_acquire(1).ok()).count()
}

#[test]
fn looking_writes_nothing() {
    let (world, service, tool) = two();
    let tenant = bucket(&service, 1_000, "1/day");
    tenant.try_acquire(100).unwrap();
    let writes = world.network().server.writes;
    let small = bucket(&tool, 5, "1/day");
    assert!(small.available() == 0 && small.status().is_ok() && small.time_until(1).is_ok());
    assert_eq!(tenants(&tool, 5, "1/day").status(&7).unwrap().available, 5);
    assert_eq!(StoredLimits::new(&tool.owner).count(), 1);
    world.pass(secs(1), &[&service, &tool]);
    assert_eq!((tenant.available(), world.network().server.writes), (900, writes));
}

#[test]
fn visitors_limit_does_not_stay() {
    let (world, here, there) = two();
    let service = bucket(&here, 10, "10/s");
    service.try_acquire(1).unwrap();
    bucket(&there, 200, "200/s").try_acquire(1).unwrap();
    let mut granted = 0;
    for _ in 0..30 {
        world.pass(ms(100), &[&here, &there]);
        granted += take_all(&service);
    }
    assert!((30..=40).contains(&granted), "{granted}");
}

#[test]
fn faster_process_does_not_erase_what_was_used() {
    let (world, here, there) = two();
    let daily = |process, rate| {
        Throttle::builder(SlidingLog::new(rate).unwrap()).store(process, "api").build()
    };
    daily(&here, "1000/day").try_acquire(1_000).unwrap();
    let fast = daily(&there, "1000/s");
    assert!(fast.try_acquire(1).is_err());
    for _ in 0..3 {
        world.pass(secs(3_600), &[&here, &there]);
        fast.try_acquire(1).unwrap();
    }
    assert_eq!(daily(&here, "1000/day").available(), 0);
}

#[test]
fn capacity_that_another_process_raised_is_granted() {
    let (world, here, there) = two();
    let limit = bucket(&here, 5, "100/s");
    assert_matches!(limit.try_acquire(8), Err(AcquireError::ExceedsCapacity { capacity: 5, .. }));
    bucket(&there, 5, "100/s").set_capacity(10).unwrap();
    world.pass(secs(1), &[&here, &there]);
    assert!(limit.try_acquire(8).is_ok());
}

#[test]
fn changes_hold_side_by_side_until_they_are_set_back() {
    let (world, here, there) = two();
    let [one, other] = [&here, &there].map(|process| bucket(process, 5, "1/s"));
    one.set_rate("2/s").unwrap();
    other.set_capacity(7).unwrap();
    let settings = || {
        world.pass(30 * DAY, &[&here, &there]);
        let status = bucket(&world.process(), 5, "1/s").status().unwrap();
        (status.rate.per_second(), status.capacity)
    };
    assert_eq!(settings(), (2.0, 7));
    world.network().clock_step -= 3e9;
    other.set_rate("1/s").unwrap();
    assert_eq!(settings(), (1.0, 7));
    one.set_capacity(5).unwrap();
    assert_eq!(settings(), (1.0, 5));
    assert_eq!(StoredLimits::new(&here.owner).count(), 0);
}

#[test]
fn reset_serves_another_processs_waiters_and_voids_old_permits() {
    let mut fleet = Fleet::new(0, Bucket::new(5, "1/day").unwrap(), 2, Weather::default());
    let permit = fleet.nodes[0].throttle.try_acquire(5).unwrap();
    fleet.ask(0, Wish { cost: 3, ..Wish::WAITS });
    fleet.run(ms(10), |_| {});
    let listed = StoredLimit::find(&fleet.nodes[1].process.owner, b"api", None).unwrap().unwrap();
    assert_eq!((listed.statuses()[0].waiting, listed.statuses()[0].cause), (1, Some(Cause::Limit)));
    listed.reset().unwrap();
    fleet.run(ms(200), |_| {});
    assert_eq!(fleet.granted_since(ms(0)), 3);
    fleet.nodes[0].throttle.settle(permit, 0);
    assert_eq!(fleet.available_at_last(), 2);
}

#[test]
fn every_key_is_back_on_the_store_within_a_second() {
    let (world, here, _) = two();
    let tenants = tenants(&here, 10, "1/day");
    world.network().weather.is_down = true;
    for key in 0..50 {
        assert!(tenants.try_acquire(&key, 2).is_ok() && tenants.try_acquire(&key, 1).is_err());
        assert_matches!(tenants.try_acquire(&key, 3), Err(AcquireError::Store { .. }));
    }
    world.pass(secs(100), &[&here]);
    assert!(tenants.try_acquire(&7, 1).is_err());
    assert!(tenants.status(&7).unwrap().is_fallback && tenants.capacity(&7) == 2);
    assert!(here.owner.last_error().is_some());

    world.network().weather.is_down = false;
    world.pass(secs(1), &[&here]);
    assert_eq!((here.owner.last_error(), tenants.capacity(&7)), (None, 10));
    assert!((0..50).all(|key| tenants.try_acquire(&key, 10).is_ok()));
    assert!((0..50).all(|key| tenants.try_acquire(&key, 1).is_err()));
}

#[test]
fn waiter_on_the_fallback_is_served_by_the_store_when_that_returns() {
    let (world, here, _) = two();
    let tenants = tenants(&here, 10, "1/day");
    world.network().weather.is_down = true;
    (0..2).for_each(|key| _ = tenants.try_acquire(&key, 2).unwrap());
    let mut waiter = tenants.acquire_async(&1, 1, None);
    let mut poll = || futures_lite::future::block_on(futures_lite::future::poll_once(&mut waiter));
    assert!(poll().is_none());
    world.pass(secs(5), &[&here]);
    world.network().weather.is_down = false;
    world.pass(secs(1), &[&here]);
    assert!(poll().unwrap().is_ok());
}

#[test]
fn waiter_keeps_its_own_timeout_while_the_stores_thread_is_stuck() {
    let (world, here, _) = two();
    let tenants = tenants(&here, 10, "1/day");
    let mut waiter = tenants.acquire_async(&1, 1, ms(500));
    let mut poll = || futures_lite::future::block_on(futures_lite::future::poll_once(&mut waiter));
    assert!(poll().is_none());
    assert_eq!(world.clock.alarms(), [ms(500)]);
    world.clock.advance(ms(500));
    assert_eq!(poll(), Some(Err(AcquireError::TimedOut)));
}

#[test]
fn fallback_grants_nothing_before_the_known_turn() {
    let (world, here, _) = two();
    let tenants = tenants(&here, 10, "1/h");
    tenants.try_acquire(&1, 10).unwrap();
    world.pass(secs(600), &[&here]);
    world.network().weather.is_down = true;
    assert_eq!(tenants.try_acquire(&1, 1).unwrap_err().retry_after(), Some(secs(3_000)));
}

#[test]
fn changes_outlast_an_outage_and_do_not_pile_up() {
    let (world, here, there) = two();
    let limit = bucket(&here, 1_000_000, "1/day");
    let permit = limit.try_acquire(10).unwrap();
    world.network().weather.is_down = true;
    limit.settle(permit, 20);
    for left in (990_000..1_000_000).rev() {
        limit.lower_to(left);
        limit.pause_for(secs(1));
        limit.resume();
        world.pass(ms(1), &[&here]);
    }
    world.network().weather.is_down = false;
    world.pass(secs(1), &[&here]);
    assert!(world.network().server.values.values().all(|(value, _)| value.len() < 600));
    assert_eq!(bucket(&there, 1_000_000, "1/day").available(), 990_000);
}

#[test]
fn lost_use_is_restored_once() {
    let (world, here, there) = two();
    let newcomer = world.process();
    let [one, other] = [&here, &there].map(|process| bucket(process, 1_000, "1/day"));
    one.try_acquire(300).unwrap();
    other.try_acquire(200).unwrap();
    one.try_acquire(100).unwrap();
    world.pass(secs(60), &[&here, &there]);
    world.network().server.values.clear();
    let new = bucket(&newcomer, 1_000, "1/day");
    new.try_acquire(300).unwrap();
    assert_eq!(
        [other.available(), one.available(), other.available(), new.available()],
        [200, 100, 100, 100]
    );
}

#[test]
fn store_that_goes_back_to_an_older_copy_is_told_what_it_missed() {
    let (world, here, there) = two();
    let limit = bucket(&here, 1_000, "1/day");
    limit.try_acquire(100).unwrap();
    let replica = world.network().server.clone();
    limit.try_acquire(500).unwrap();
    world.network().server = replica;
    limit.try_acquire(1).unwrap();
    assert_eq!(bucket(&there, 1_000, "1/day").available(), 399);
}

#[test]
fn pause_and_new_rate_are_restored_too() {
    let (world, here, there) = two();
    let limit = bucket(&here, 10, "1/s");
    limit.set_rate("1/min").unwrap();
    limit.pause_for(secs(100));
    world.pass(secs(10), &[&here]);
    world.network().server.values.clear();
    assert!(limit.try_acquire(1).is_err());
    let status = bucket(&there, 10, "1/s").status().unwrap();
    assert_eq!((status.retry_after, status.rate), (secs(90), "1/min".parse().unwrap()));
}

#[test]
fn clock_that_steps_back_adds_nothing_and_hints_stay_enough() {
    let (world, here, _) = two();
    let limit = bucket(&here, 5, "1/s");
    limit.try_acquire(3).unwrap();
    world.network().clock_step -= 100e6;
    world.pass(secs(10), &[&here]);
    assert_eq!(take_all(&limit), 2);
    world.pass(limit.try_acquire(1).unwrap_err().retry_after().unwrap(), &[&here]);
    assert_eq!(take_all(&limit), 1);
}

#[test]
fn debt_is_kept_for_as_long_as_it_lasts() {
    let (world, here, there) = two();
    let limit = bucket(&here, 10, "10/s");
    let permits = [(); 5].map(|()| limit.try_acquire(1).unwrap());
    for permit in permits {
        limit.settle(permit, 1_001);
        world.pass(ms(1), &[&here]);
    }
    world.pass(secs(490), &[&here]);
    assert_eq!(bucket(&there, 10, "10/s").available(), 0);
}

#[test]
fn journal_stays_short() {
    let world = World::new(0);
    for _ in 0..100 {
        let process = world.process();
        bucket(&process, 1_000, "1/day").try_acquire(1).unwrap();
        world.pass(secs(10), &[&process]);
        assert!(world.network().server.values.values().all(|(value, _)| value.len() < 1_200));
    }
}

#[test]
fn idle_keys_go_and_live_ones_are_kept_for_a_minute_at_least() {
    let (world, here, _) = two();
    let builder = |rate| Keyed::<u32, _>::builder(Bucket::new(1, rate).unwrap()).store(&here, rate);
    for (rate, rest) in [("1/s", secs(2)), ("1/day", secs(61))] {
        let tenants = builder(rate).max_keys(1).build();
        tenants.try_acquire(&1, 1).unwrap();
        world.pass(ms(900), &[&here]);
        assert_eq!(tenants.try_acquire(&2, 1), Err(AcquireError::TooManyKeys));
        world.pass(rest, &[&here]);
        assert!(tenants.try_acquire(&2, 1).is_ok() && tenants.len() == 1);
    }
}

#[test]
fn idle_key_takes_at_most_300_bytes() {
    const KEYS: i64 = 2_000;
    let (world, here, _) = two();
    let tenants = Keyed::<String, _>::builder(SlidingLog::new("100/h").unwrap())
        .store(&here, "tenants")
        .build();
    let held = allocation_counter::measure(|| {
        for _ in 0..3 {
            (0..KEYS).for_each(|key| _ = tenants.try_acquire(&format!("tenant {key}"), 1).unwrap());
            world.pass(secs(2), &[&here]);
        }
        world.network().server.values.clear();
    });
    assert!(held.bytes_current <= 300 * KEYS, "{} bytes a key", held.bytes_current / KEYS);
}

#[test]
fn huge_key_is_refused_and_not_held() {
    let (world, here, _) = two();
    let tenants =
        Keyed::<String, _>::builder(SlidingLog::default()).store(&here, "tenants").build();
    let huge = "k".repeat(1_025);
    tenants.pause_for(&huge, secs(1));
    assert_eq!(tenants.try_acquire(&huge, 1), Err(AcquireError::KeyTooLong));
    world.pass(secs(1), &[&here]);
    assert_eq!((tenants.len(), world.network().server.runs), (0, 0));
    assert!(tenants.try_acquire(&huge[1..], 1).is_ok());
}

#[test]
fn upstreams_count_holds_back_turns_that_were_given_already() {
    let mut fleet = Fleet::new(0, Bucket::new(1, "1000/s").unwrap(), 1, Weather::default());
    fleet.run(ms(100), |fleet| fleet.keep_waiting(0, 100, Wish::WAITS));
    let node = &mut fleet.nodes[0];
    node.throttle.report(node.permits.pop().unwrap(), Feedback::accepted().remaining(3, secs(60)));
    let start = fleet.now();
    fleet.run(secs(1), |_| {});
    assert!((1..=4).contains(&fleet.granted_since(start)), "{}", fleet.granted_since(start));
}

/// Eight callers on an upstream that takes a tenth of their limit. Gives how many calls it accepted
/// and refused.
fn paced_calls(fleet: &mut Fleet<Bucket>) -> [u32; 2] {
    let mut upstream = Bucket::new(10, "100/s").unwrap();
    let mut calls = [0; 2];
    fleet.run(secs(40), |fleet| {
        fleet.keep_waiting(0, 8, Wish::WAITS);
        let now = fleet.now();
        let node = &mut fleet.nodes[0];
        for permit in std::mem::take(&mut node.permits) {
            let is_refused = !crate::Limiter::allow(&mut upstream, now).is_allowed();
            calls[usize::from(is_refused)] += 1;
            is_refused.then(|| node.throttle.report(permit, Feedback::throttled()));
        }
    });
    calls
}

#[test]
fn pace_is_learned_as_well_as_by_a_local_limit() {
    let limit = Bucket::new(20, "1000/s").unwrap();
    let [mut stored, mut local] =
        [(); 2].map(|()| Fleet::new(0, limit.clone(), 1, Weather::default()));
    local.nodes[0].throttle =
        Throttle::builder(limit).clock(local.world.clock.clone()).build().into();
    let [accepted, refused] = paced_calls(&mut stored);
    let [accepted_locally, refused_locally] = paced_calls(&mut local);
    assert!(
        accepted * 10 >= accepted_locally * 9 && refused <= refused_locally * 3 / 2,
        "{accepted} {refused} {refused_locally}"
    );
    assert!(stored.world.network().server.runs < 5_000);
}

#[test]
fn reload_of_very_many_keys_sends_nothing_and_keeps_their_use() {
    let (world, here, _) = two();
    let tenants = tenants(&here, 10, "10/s");
    (0..10_001).for_each(|key| _ = tenants.try_acquire(&key, 4).unwrap());
    let runs = world.network().server.runs;
    tenants.reload(Bucket::new(1_000, "1/day").unwrap());
    world.pass(secs(60), &[&here]);
    assert_eq!(world.network().server.runs, runs);
    assert_eq!(
        tenants.try_acquire(&7, 997).unwrap_err().retry_after().map(|it| it > DAY / 2),
        Some(true)
    );
    assert_eq!([tenants.available(&7), tenants.available(&8)], [996, 996]);
}

/// A log on which this process holds stock.
fn stocked_log(process: &Process) -> Throttle<SlidingLog> {
    let log =
        Throttle::builder(SlidingLog::new("100000/min").unwrap()).store(process, "api").build();
    (0..20).for_each(|_| _ = log.try_acquire(1).unwrap());
    process.work();
    log
}

#[test]
fn process_is_not_refused_because_of_its_own_stock() {
    let (_, here, _) = two();
    let log = stocked_log(&here);
    assert_eq!((log.available(), log.time_until(99_980)), (99_980, Ok(Duration::ZERO)));
    assert!(log.try_acquire(99_980).is_ok() && log.try_acquire(1).is_err());
}

#[test]
fn permits_from_stock_are_refunded_whole() {
    let (world, here, _) = two();
    let log = stocked_log(&here);
    let take = |cost| {
        world.pass(ms(1), &[&here]);
        log.try_acquire(cost).unwrap()
    };
    let permits: Vec<_> = (1..20).chain([5_000]).map(take).collect();
    permits.into_iter().for_each(|permit| log.settle(permit, 0));
    world.pass(secs(1), &[&here]);
    assert_eq!(log.available(), 99_980);
}

#[test]
fn own_debt_stops_the_stock_at_once() {
    let (_, here, _) = two();
    let limit = bucket(&here, 10_000, "10000/s");
    let mut permits: Vec<_> = (0..100).map(|_| limit.try_acquire(1).unwrap()).collect();
    here.work();
    limit.settle(permits.remove(0), 1_000_000);
    assert!(limit.try_acquire(1).is_err());
}
