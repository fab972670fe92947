//! With one process and no faults, a stored limit decides as a local one does.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;

use super::network::World;
use super::{for_each_seed, ms, secs};
use crate::algorithm::{Algorithm, Bucket, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog};
use crate::cost::Tokens;
use crate::permit::Outcome;
use crate::{Feedback, Keyed, Permit, Rate};

type Waiter<'a, C> = Pin<Box<dyn Future<Output = Outcome<C>> + 'a>>;

/// It is slow enough to have no stock, and its turns fall on whole seconds.
pub(super) fn any_rate(rng: &mut Rng) -> Rate {
    let count = rng.u64(1..12);
    Rate::new(count, secs(count * rng.u64(1..4))).unwrap()
}

pub(super) fn any_bucket(rng: &mut Rng) -> Bucket {
    Bucket::new(rng.u64(1..12), any_rate(rng)).unwrap()
}

/// Makes one call, and says all that it gave.
pub(super) fn call<A: Algorithm>(
    limiter: &Keyed<u8, A>,
    permits: &mut Vec<(u8, Permit<A::Cost>)>,
    rng: &mut Rng,
    any: fn(&mut Rng) -> A,
) -> String {
    let key = rng.u8(..2);
    let cost = A::Cost::from_fn(|_| rng.u64(..5));
    let span = secs(rng.u64(1..8));
    let mut permit =
        |rng: &mut Rng| (!permits.is_empty()).then(|| permits.remove(rng.usize(..permits.len())));
    match rng.u32(..40) {
        0..14 => {
            let outcome = limiter.try_acquire(&key, cost);
            let text =
                format!("try_acquire({key}, {cost:?}) {:?}", outcome.as_ref().map(Permit::cost));
            permits.extend(outcome.map(|permit| (key, permit)));
            text
        }
        14..18 => format!(
            "settle {cost:?} {:?}",
            permit(rng).map(|(key, it)| (key, it.cost(), limiter.settle(&key, it, cost)))
        ),
        18..20 => {
            let feedback = Feedback::accepted().remaining(cost, span);
            format!(
                "remaining {cost:?} {span:?} {:?}",
                permit(rng).map(|(key, it)| (key, limiter.report(&key, it, feedback)))
            )
        }
        20 => format!("pause_for({key}, {span:?}) {:?}", limiter.pause_for(&key, span)),
        21 => format!("resume({key}) {:?}", limiter.resume(&key)),
        22 => format!("lower_to({key}, {cost:?}) {:?}", limiter.lower_to(&key, cost)),
        23 => format!("reset({key}) {:?}", limiter.reset(&key)),
        24 => {
            let rate = any_rate(rng);
            format!("set_rate({key}, {rate}) {:?}", limiter.member::<0>(&key).set_rate(rate))
        }
        25 => {
            let capacity = rng.u64(1..12);
            format!(
                "set_capacity({key}, {capacity}) {:?}",
                limiter.member::<0>(&key).set_capacity(capacity)
            )
        }
        26..28 => {
            limiter.reload(any(rng));
            format!("reload {:?}", limiter.capacity(&9))
        }
        28..32 => format!("time_until({key}, {cost:?}) {:?}", limiter.time_until(&key, cost)),
        32..34 => format!("{:?}", limiter.stats()),
        _ => {
            let status = limiter.status(&key).unwrap();
            let rate = limiter.member::<0>(&key).rate().per_second();
            format!(
                "status({key}) {:?} {rate}",
                (status.available, status.capacity, status.retry_after, status.cause)
            )
        }
    }
}

fn calls_are_alike<A: Algorithm + Clone>(any: fn(&mut Rng) -> A) {
    for_each_seed(0..40, |rng| {
        let world = World::new(0);
        let process = world.process();
        let algorithm = any(rng);
        let local = Keyed::builder(algorithm.clone()).clock(world.clock.clone()).build();
        let stored = Keyed::builder(algorithm).store(&process, "api").build();
        let mut permits = [Vec::new(), Vec::new()];
        let mut history = Vec::new();
        for _ in 0..120 {
            let expected = call(&local, &mut permits[0], &mut rng.clone(), any);
            let found = call(&stored, &mut permits[1], rng, any);
            assert_eq!(
                found,
                expected,
                "after {:#?}",
                &history[history.len().saturating_sub(12)..]
            );
            history.push(format!("{:?}: {expected}", world.clock.elapsed()));
            world.pass(secs([0, 0, 0, 1, 1, 3, 40][rng.usize(..7)]), &[&process]);
        }
    });
}

#[test]
fn bucket_decides_as_a_local_one() {
    calls_are_alike(any_bucket);
}

#[test]
fn leaky_bucket_decides_as_a_local_one() {
    calls_are_alike(|rng| LeakyBucket::new(any_rate(rng)).unwrap());
}

#[test]
fn windows_decide_as_local_ones() {
    calls_are_alike(|rng| FixedWindow::new(any_rate(rng)).unwrap());
    calls_are_alike(|rng| SlidingLog::new(any_rate(rng)).unwrap());
    calls_are_alike(|rng| SlidingCounter::new(any_rate(rng)).unwrap());
}

#[test]
fn tuple_decides_as_a_local_one() {
    calls_are_alike(|rng| (any_bucket(rng), SlidingLog::new(any_rate(rng)).unwrap()));
}

#[test]
fn waiters_end_as_local_ones_do_and_at_the_same_time() {
    for_each_seed(0..20, |rng| {
        let world = World::new(0);
        let process = world.process();
        let bucket = Bucket::new(5, "2/s").unwrap();
        let local = crate::Throttle::builder(bucket.clone())
            .clock(world.clock.clone())
            .max_waiters(6)
            .build();
        let stored = crate::Throttle::builder(bucket).store(&process, "api").max_waiters(6).build();
        let mut waiters: Vec<[Waiter<u64>; 2]> = Vec::new();
        let poll = |waiter: &mut Waiter<u64>| {
            let mut poll = || waiter.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            let first = poll();
            process.work();
            if first.is_ready() { first } else { poll() }.map_ok(|permit| permit.cost())
        };
        for _ in 0..100 {
            let cost = rng.u64(..7);
            // No deadline is within the horizon of a turn, where the store has given that out already.
            let timeout =
                [None, Some(ms(rng.u64(..8) * 500 + 250)), Some(Duration::ZERO)][rng.usize(..3)];
            let fails_fast = rng.u8(..4) == 0 && waiters.is_empty();
            let ask = |limiter| -> Waiter<u64> {
                let request = crate::Throttle::request(limiter, cost).timeout(timeout);
                Box::pin(if fails_fast { request.fail_fast() } else { request }.into_future())
            };
            match rng.u8(..6) {
                0..3 => waiters.push([ask(&local), ask(&stored)]),
                3 if !waiters.is_empty() => drop(waiters.remove(rng.usize(..waiters.len()))),
                _ => world.pass(ms(500), &[&process]),
            }
            process.work();
            waiters.retain_mut(|[local, stored]| {
                let expected = poll(local);
                assert_eq!(poll(stored), expected, "at {:?}", world.clock.elapsed());
                expected == Poll::Pending
            });
            assert_eq!(stored.waiting(), local.waiting());
        }
    });
}
