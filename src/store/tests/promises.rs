//! The promises, in a fleet.

use std::panic::RefUnwindSafe;
use std::time::Duration;

use fastrand::Rng;

use super::fleet::{Event, Fleet, Wish};
use super::network::{TIMEOUT, Weather};
use super::{for_each_seed, ms, secs};
use crate::algorithm::{Algorithm, Bucket, FixedWindow, LeakyBucket, SlidingLog};
use crate::{AcquireError, Priority, Rate};

fn bucket(capacity: u64, per_second: u64) -> Bucket {
    Bucket::new(capacity, Rate::new(per_second, secs(1)).unwrap()).unwrap()
}

fn away(round_trip: u64) -> Weather {
    Weather { round_trip: ms(round_trip), ..Weather::default() }
}

pub(super) fn any_storm(rng: &mut Rng) -> Weather {
    Weather {
        round_trip: ms([0, 2, 20, 100][rng.usize(..4)]),
        jitter: ms([0, 3, 30][rng.usize(..3)]),
        loss: [0.0, 0.01, 0.1][rng.usize(..3)],
        repeats: [0.0, 0.05, 0.5][rng.usize(..3)],
        is_down: false,
    }
}

fn any_wish(rng: &mut Rng, largest: u64) -> Wish {
    let timeouts = [None, Some(ms(0)), Some(ms(0)), Some(ms(rng.u64(1..600)))];
    Wish {
        cost: if rng.bool() { 1 } else { rng.u64(1..=largest) },
        priority: Priority::HIGHEST_FIRST[rng.usize(..3)],
        timeout: timeouts[rng.usize(..4)],
    }
}

/// How late a process may use a turn, and how long news takes, as the manual has it.
fn lateness(weather: Weather) -> Duration {
    ms(50) + 2 * (weather.round_trip + 2 * weather.jitter)
}

/// Looks at every span between two grants. `allowed` gives the most for one of that length.
#[track_caller]
fn assert_never_more<'a>(
    grants: impl Iterator<Item = &'a Event>,
    allowed: impl Fn(Duration) -> f64,
) {
    let mut moments: Vec<(Duration, u64)> = Vec::new();
    for grant in grants {
        match moments.last_mut().filter(|last| last.0 == grant.ended) {
            Some(last) => last.1 += grant.wish.cost,
            None => moments.push((grant.ended, grant.wish.cost)),
        }
    }
    for (at, &(start, _)) in moments.iter().enumerate() {
        let mut sum = 0;
        for &(end, tokens) in moments[at..].iter().take(600) {
            sum += tokens;
            assert!(sum as f64 <= allowed(end - start), "{sum} from {start:?} to {end:?}");
        }
    }
}

/// One caller comes, cancels or is frozen with its process, or none.
pub(super) fn stir<A: Algorithm<Cost = u64> + Clone>(
    fleet: &mut Fleet<A>,
    rng: &mut Rng,
    largest: u64,
) {
    let process = rng.usize(..fleet.nodes.len());
    let tasks = fleet.nodes[process].tasks.len();
    match rng.u32(..1_000) {
        _ if fleet.is_frozen(process) => {}
        0 => fleet.nodes[process].frozen_until = fleet.now() + ms(rng.u64(..1_500)),
        1..40 if tasks > 0 => drop(fleet.nodes[process].tasks.remove(rng.usize(..tasks))),
        40..700 if tasks < 30 => fleet.ask(process, any_wish(rng, largest)),
        _ => {}
    }
}

#[test]
fn storm_never_lets_too_many_through_and_leaves_no_harm() {
    for_each_seed(0..12, |rng| {
        let capacity = [1, 10, 500][rng.usize(..3)];
        let rate = [40, 300, 2_000][rng.usize(..3)];
        let weather = any_storm(rng);
        let mut fleet = Fleet::new(rng.u64(..), bucket(capacity, rate), rng.usize(1..5), weather);
        // A store that forgets, or whose clock jumps ahead, may fill the bucket once.
        let mut fills = 1;
        fleet.run(secs(4), |fleet| {
            stir(fleet, rng, capacity.min(5));
            let process = rng.usize(..fleet.nodes.len());
            let is_down = fleet.world.network().weather.is_down;
            match rng.u32(..5_000) {
                0 => fleet.nodes[process] = fleet.node(),
                1 => fleet.world.network().weather.is_down = true,
                2 => fleet.world.network().clock_step -= rng.f64() * 5e5,
                3 => {
                    fleet.world.network().clock_step += rng.f64() * 5e6;
                    fills += 1;
                }
                4 => {
                    fleet.world.network().server.values.clear();
                    fills += 1;
                }
                5..30 if is_down => fleet.world.network().weather.is_down = false,
                _ => {}
            }
        });
        let ahead = lateness(weather) * fills;
        let allowed = |span: Duration| {
            (capacity * u64::from(fills)) as f64 + rate as f64 * (span + ahead).as_secs_f64()
        };
        assert_never_more(fleet.grants(), allowed);

        fleet.world.network().weather = away(2);
        fleet.run(secs(3), |_| {});
        let start = fleet.now();
        fleet.run(secs(1), |fleet| {
            (0..fleet.nodes.len()).for_each(|it| fleet.keep_waiting(it, 30, Wish::WAITS))
        });
        assert!(
            fleet.granted_since(start) * 10 >= rate * 9,
            "{} of {rate}",
            fleet.granted_since(start)
        );
    });
}

/// None of it comes back within a test.
const QUOTA: u64 = 1_000_000;

fn check_each_counts_once<A: Algorithm<Cost = u64> + Clone + RefUnwindSafe>(limit: A) {
    for_each_seed(0..8, |rng| {
        let weather = any_storm(rng);
        let mut fleet = Fleet::new(rng.u64(..), limit.clone(), 3, weather);
        let mut corrections = 0_i64;
        fleet.run(secs(3), |fleet| {
            stir(fleet, rng, 20);
            let process = rng.usize(..fleet.nodes.len());
            if rng.u32(..20) == 0 && !fleet.is_frozen(process) {
                let node = &mut fleet.nodes[process];
                let Some(permit) = node.permits.pop() else { return };
                let actual = rng.u64(..30);
                corrections += actual.cast_signed() - permit.cost().cast_signed();
                node.throttle.settle(permit, actual);
            }
        });
        let available = fleet.available_at_last();
        assert_eq!(
            QUOTA - available,
            fleet.granted_since(ms(0)).saturating_add_signed(corrections)
        );
    });
}

#[test]
fn storm_charges_each_request_debt_and_refund_exactly_once() {
    check_each_counts_once(Bucket::new(QUOTA, "1/day").unwrap());
}

#[test]
fn stock_in_a_storm_is_charged_and_given_back_exactly_once() {
    check_each_counts_once(FixedWindow::new(Rate::new(QUOTA, secs(60)).unwrap()).unwrap());
}

#[test]
fn no_caller_waits_past_its_timeout() {
    for_each_seed(0..6, |rng| {
        let weather = Weather { loss: 0.3, ..any_storm(rng) };
        let mut fleet = Fleet::new(rng.u64(..), bucket(5, 100), 2, weather);
        fleet.run(secs(4), |fleet| {
            let wish = Wish { timeout: Some(ms(rng.u64(..3) * 400)), ..any_wish(rng, 5) };
            fleet.keep_waiting(rng.usize(..2), 10, wish);
        });
        for event in &fleet.events {
            // A round trip that was under way when it came may end just short of the timeout.
            let most = event.wish.timeout.filter(|it| !it.is_zero()).unwrap_or(2 * TIMEOUT);
            assert!(event.ended - event.asked <= most.max(lateness(weather)), "{event:?}");
        }
        assert!(fleet.events.len() > 30);
    });
}

#[test]
fn far_store_gives_the_whole_rate_and_no_more() {
    for round_trip in [0, 30, 60, 100, 200] {
        for (capacity, processes, callers) in
            [(1, 1, 8), (1, 1, 100), (100, 1, 8), (1, 4, 30), (100, 4, 30)]
        {
            let weather = Weather { jitter: ms(round_trip / 20), ..away(round_trip) };
            let mut fleet = Fleet::new(round_trip, bucket(capacity, 100), processes, weather);
            fleet.run(secs(8), |fleet| {
                (0..processes).for_each(|it| fleet.keep_waiting(it, callers, Wish::WAITS))
            });
            let granted = fleet.granted_since(secs(3));
            assert!(
                granted >= 475,
                "{granted} of 500 at {round_trip} ms, capacity {capacity}, {processes} x {callers}"
            );
            let late = lateness(weather);
            assert_never_more(fleet.grants(), |span| {
                capacity as f64 + 100.0 * (span + late).as_secs_f64()
            });
        }
    }
}

#[test]
fn waiters_are_served_in_order_and_woken_once() {
    for_each_seed(0..6, |rng| {
        let weather = away(rng.u64(..3) * 2);
        let mut fleet = Fleet::new(0, bucket(3, 50), 4, weather);
        fleet.run(secs(5), |fleet| {
            // One process has most of the callers.
            let process = rng.usize(..10).saturating_sub(6);
            (rng.u32(..14) == 0).then(|| fleet.ask(process, Wish::WAITS));
        });
        let grants: Vec<_> = fleet.grants().collect();
        for (at, first) in grants.iter().enumerate() {
            assert!(first.polls <= 2, "{first:?}");
            for passed in
                grants[at..].iter().filter(|it| it.number < first.number && it.ended > first.ended)
            {
                assert_ne!(passed.process, first.process);
                let is_close = first.asked - passed.asked <= ms(25)
                    || passed.ended - first.ended <= lateness(weather);
                assert!(is_close, "{first:?} has passed {passed:?}");
            }
        }
        assert!(grants.len() > 200);
    });
}

#[test]
fn large_request_is_not_starved_by_another_processs_small_ones() {
    let mut fleet = Fleet::new(0, bucket(100, 200), 2, away(2));
    let flood = |fleet: &mut Fleet<_>| fleet.keep_waiting(0, 5, Wish::TRIES);
    fleet.run(secs(1), flood);
    fleet.ask(1, Wish { cost: 100, ..Wish::WAITS });
    fleet.run(ms(600), flood);
    assert!(fleet.grants().any(|grant| grant.process == 1));
}

#[test]
fn priorities_share_ten_to_one_across_processes() {
    let mut fleet = Fleet::new(0, bucket(1, 200), 2, away(2));
    fleet.run(secs(10), |fleet| {
        fleet.keep_waiting(0, 20, Wish { priority: Priority::High, ..Wish::WAITS });
        fleet.keep_waiting(1, 20, Wish::WAITS);
    });
    let normal = fleet.grants().filter(|it| it.process == 1).count();
    assert!((130..=240).contains(&normal) && fleet.grants().count() >= 1_900, "{normal}");
}

#[test]
fn urgent_caller_does_not_wait_for_its_processs_next_poll() {
    let mut fleet = Fleet::new(0, bucket(1, 20), 2, away(2));
    let backlog = |fleet: &mut Fleet<_>| fleet.keep_waiting(0, 50, Wish::WAITS);
    fleet.run(secs(1), backlog);
    fleet.ask(1, Wish { priority: Priority::Low, ..Wish::WAITS });
    fleet.run(ms(10), backlog);
    fleet.ask(1, Wish { priority: Priority::High, ..Wish::WAITS });
    fleet.run(ms(90), backlog);
    assert!(fleet.grants().any(|it| it.wish.priority == Priority::High));
}

#[test]
fn overload_with_timeouts_wastes_no_turn() {
    let mut fleet = Fleet::new(0, bucket(1, 100), 3, away(4));
    let wish = Wish { timeout: Some(ms(200)), ..Wish::WAITS };
    fleet.run(secs(5), |fleet| fleet.ask(fleet.now().as_millis() as usize % 3, wish));
    assert!(fleet.granted_since(secs(1)) >= 380, "{}", fleet.granted_since(secs(1)));
}

#[test]
fn process_that_dies_in_line_holds_the_others_up_for_a_second() {
    let mut fleet = Fleet::new(0, bucket(100, 100), 2, away(2));
    fleet.ask(0, Wish { cost: 100, ..Wish::WAITS });
    fleet.ask(0, Wish { cost: 100, ..Wish::WAITS });
    fleet.run(ms(100), |_| {});
    fleet.nodes[0] = fleet.node();
    fleet.run(secs(3), |fleet| fleet.keep_waiting(1, 1, Wish::TRIES));
    assert!(fleet.granted_since(secs(2)) >= 100);
}

#[test]
fn leaky_bucket_lets_no_two_calls_share_a_turn() {
    let mut fleet = Fleet::new(0, LeakyBucket::new("100/s").unwrap(), 1, away(4));
    fleet.ask(0, Wish { cost: 10, ..Wish::WAITS });
    (0..5).for_each(|_| fleet.ask(0, Wish::WAITS));
    fleet.run(ms(1), |_| {});
    fleet.nodes[0].tasks.remove(0);
    fleet.run(secs(1), |_| {});
    let times: Vec<_> = fleet.grants().map(|it| it.ended).collect();
    assert!(times.len() == 5 && times.array_windows().all(|[one, next]| one < next), "{times:?}");
}

/// A fleet whose first process makes `calls` calls a millisecond, on a limit of 100 a millisecond.
fn busy(calls: usize, round_trip: u64) -> (Fleet<Bucket>, impl Fn(&mut Fleet<Bucket>)) {
    let mut fleet = Fleet::new(0, bucket(100_000, 100_000), 2, away(round_trip));
    let flood = move |fleet: &mut Fleet<_>| fleet.keep_waiting(0, calls, Wish::TRIES);
    fleet.run(ms(400), flood);
    (fleet, flood)
}

#[test]
fn busy_process_is_served_from_stock() {
    let (mut fleet, flood) = busy(10, 2);
    let runs = fleet.world.network().server.runs;
    let start = fleet.now();
    fleet.run(ms(500), flood);
    assert_eq!(fleet.granted_since(start), 5_000);
    assert!(fleet.world.network().server.runs - runs <= 50);
}

#[test]
fn pause_and_lower_limit_reach_a_process_that_has_stock() {
    let changes: [fn(&crate::TokenBucket); 3] = [
        |it| it.pause_for(secs(60)),
        |it| it.set_rate("1/h").and(it.set_capacity(1)).map(|()| it.lower_to(0)).unwrap(),
        |it| it.set_rate("1/h").map(|()| it.lower_to(0)).unwrap(),
    ];
    for (change, round_trip, changer) in
        changes.iter().flat_map(|it| [(it, 2, 1), (it, 40, 1), (it, 2, 0), (it, 40, 0)])
    {
        let (mut fleet, flood) = busy(10, round_trip);
        change(&fleet.nodes[changer].throttle);
        let changed = fleet.now();
        // The callers slow down, so that the stock would last.
        fleet.run(ms(100), |fleet| fleet.keep_waiting(0, 1, Wish::TRIES));
        fleet.run(ms(300), flood);
        let is_late = |it: &&Event| match changer {
            0 => it.asked >= changed,
            _ => it.ended > changed + lateness(away(round_trip)),
        };
        assert_eq!(fleet.grants().filter(is_late).count(), 0, "{round_trip} ms, by {changer}");
    }
}

#[test]
fn change_overtakes_stock_that_is_on_its_way() {
    let (mut fleet, flood) = busy(10, 40);
    fleet.nodes[0].throttle.pause_for(secs(60));
    let changed = fleet.now();
    fleet.run(ms(200), flood);
    assert_eq!(fleet.grants().filter(|it| it.ended >= changed).count(), 0);
}

#[test]
fn unused_stock_goes_back_and_a_killed_process_loses_little() {
    for is_killed in [false, true] {
        // It is never full, since that would hide a loss.
        let mut fleet = Fleet::new(0, bucket(10_000_000, 10_000), 1, away(0));
        fleet.ask(0, Wish { cost: 5_000_000, ..Wish::TRIES });
        fleet.run(ms(100), |_| {});
        fleet.run(ms(300), |fleet| fleet.keep_waiting(0, 30, Wish::TRIES));
        if is_killed {
            fleet.nodes[0] = fleet.node();
        }
        let available = fleet.available_at_last();
        let refill = fleet.now().as_millis() as u64 * 10;
        let lost = 10_000_000 + refill - fleet.granted_since(ms(0)) - available;
        assert!(if is_killed { (1..=250).contains(&lost) } else { lost == 0 }, "{lost}");
    }
}

#[test]
fn slow_quota_has_no_stock_and_is_given_out_exactly() {
    let mut fleet = Fleet::new(0, SlidingLog::new("1000/day").unwrap(), 1, away(0));
    for _ in 0..30 {
        fleet.run(ms(10), |fleet| fleet.keep_waiting(0, 5, Wish::TRIES));
        fleet.nodes[0] = fleet.node();
    }
    assert_eq!(fleet.granted_since(ms(0)), 1_000);
}

#[test]
fn quiet_process_is_not_refused_because_others_hold_stock() {
    let mut fleet = Fleet::new(0, bucket(40, 10_000), 5, away(0));
    fleet.run(secs(1), |fleet| {
        (0..4).for_each(|process| fleet.keep_waiting(process, 2, Wish::TRIES));
        (fleet.now().as_millis() % 20 == 0).then(|| fleet.ask(4, Wish::TRIES));
    });
    assert_eq!(fleet.events.iter().filter(|it| it.error.is_some()).count(), 0);
}

#[test]
fn stock_refuses_nobody_behind_a_call_that_is_too_large_for_it() {
    let (mut fleet, flood) = busy(10, 2);
    fleet.ask(0, Wish { cost: 5_000, ..Wish::TRIES });
    fleet.run(ms(20), flood);
    assert_eq!(fleet.events.iter().filter(|it| it.error.is_some()).count(), 0);
}

#[test]
fn caller_whose_turn_goes_to_an_urgent_one_is_not_refused() {
    let mut fleet = Fleet::new(0, bucket(100, 1), 1, away(10));
    fleet.ask(0, Wish::TRIES);
    fleet.run(ms(2), |_| {});
    fleet.ask(0, Wish { priority: Priority::High, ..Wish::WAITS });
    fleet.run(ms(50), |_| {});
    assert_eq!(fleet.grants().count(), 2);
}

#[test]
fn saturated_limit_repeats_its_refusal_without_asking() {
    let mut fleet = Fleet::new(0, bucket(1, 1), 1, away(2));
    fleet.run(ms(900), |fleet| fleet.keep_waiting(0, 5, Wish::TRIES));
    assert!(fleet.world.network().server.runs <= 25);
    let is_refusal = |it: &&Event| matches!(it.error, Some(AcquireError::Unavailable { .. }));
    for refusal in fleet.events.iter().filter(is_refusal) {
        assert!(
            refusal.ended + refusal.error.unwrap().retry_after().unwrap() >= secs(1),
            "{refusal:?}"
        );
    }
}
