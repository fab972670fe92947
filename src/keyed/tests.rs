//! `Keyed` against a map of throttles that never drops a key.
//!
//! This is not among the tests from outside because only the crate can reload a `Throttle`.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;

use crate::algorithm::{Algorithm, Bucket, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog};
use crate::cost::Tokens;
use crate::permit::Outcome;
use crate::{Feedback, Keyed, ManualClock, Permit, Throttle};

const KEYS: [u8; 12] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11];

/// The limits that reloads go round: a count, and its period in seconds.
const LIMITS: [(u64, u64); 4] = [(3, 1), (5, 2), (20, 1), (2, 5)];

/// What `per_key` says after so many reloads, as one of the limits.
fn own_limit(key: u8, reloads: usize) -> Option<usize> {
    (usize::from(key) + reloads).is_multiple_of(3).then_some((reloads + 1) % LIMITS.len())
}

/// One grant, as the `Keyed` and the map each made it.
struct Call<C> {
    key: u8,
    ours: Permit<C>,
    theirs: Permit<C>,
    /// Later grants were forgotten with the key, so a count in its answer cannot be charged them.
    has_lost_successors: bool,
}

type Waiting<'a, C> = Pin<Box<dyn Future<Output = Outcome<C>> + 'a>>;

struct Waiter<'a, C> {
    key: u8,
    ours: Waiting<'a, C>,
    theirs: Waiting<'a, C>,
}

struct Script<'a, A: Algorithm> {
    random: Rng,
    clock: ManualClock,
    limits: &'a [A; LIMITS.len()],
    reloads: Arc<AtomicUsize>,
    keyed: &'a Keyed<u8, A>,
    map: &'a [Throttle<A>; KEYS.len()],
    calls: Vec<Call<A::Cost>>,
    waiters: Vec<Waiter<'a, A::Cost>>,
    /// How many permits were settled or reported after their key had been dropped.
    late_answers: usize,
}

impl<'a, A: Algorithm + Clone> Script<'a, A> {
    fn cost(&mut self) -> A::Cost {
        Tokens::from_fn(|_| self.random.u64(..5))
    }

    fn span(&mut self) -> Duration {
        Duration::from_millis(self.random.u64(..8_000) >> self.random.u32(..6))
    }

    fn is_held(&self, key: u8) -> bool {
        self.keyed.shard(0).keys().any(|&held| held == key)
    }

    fn compare(&mut self, key: u8, ours: Outcome<A::Cost>, theirs: Outcome<A::Cost>) {
        match (ours, theirs) {
            (Ok(ours), Ok(theirs)) => {
                assert_eq!(ours.grant.time, theirs.grant.time, "key {key}");
                self.calls.push(Call { key, ours, theirs, has_lost_successors: false });
            }
            (ours, theirs) => assert_eq!(ours, theirs, "key {key}"),
        }
    }

    fn ask(&mut self, key: u8) {
        let keyed = self.keyed;
        let alone = &self.map[usize::from(key)];
        let cost = self.cost();
        match self.random.u8(..8) {
            0 => {
                let ours = keyed.decide(&key, cost);
                let theirs = alone.decide(cost);
                assert_eq!(ours.1, theirs.1);
                self.compare(key, ours.0, theirs.0);
            }
            1 => {
                let ours = keyed.acquire(&key, cost, Duration::ZERO);
                self.compare(key, ours, alone.acquire(cost, Duration::ZERO));
            }
            #[cfg(feature = "_async")]
            2 => {
                let timeout = self.span();
                let ours = Box::pin(keyed.acquire_async(&KEYS[usize::from(key)], cost, timeout));
                let theirs = Box::pin(alone.acquire_async(cost, timeout));
                self.poll(Waiter { key, ours, theirs });
            }
            _ => self.compare(key, keyed.try_acquire(&key, cost), alone.try_acquire(cost)),
        }
    }

    fn poll(&mut self, mut waiter: Waiter<'a, A::Cost>) {
        let mut context = Context::from_waker(Waker::noop());
        match (waiter.ours.as_mut().poll(&mut context), waiter.theirs.as_mut().poll(&mut context)) {
            (Poll::Ready(ours), Poll::Ready(theirs)) => self.compare(waiter.key, ours, theirs),
            (Poll::Pending, Poll::Pending) => self.waiters.insert(0, waiter),
            (ours, theirs) => panic!("key {}: {ours:?} and not {theirs:?}", waiter.key),
        }
    }

    fn feedback(&mut self, may_count: bool) -> Feedback<A::Cost> {
        let mut feedback = match self.random.u8(..3) {
            0 => Feedback::throttled(),
            _ => Feedback::accepted(),
        };
        if self.random.bool() {
            feedback = feedback.cost(self.cost());
        }
        if self.random.u8(..6) == 0 {
            feedback = feedback.retry_after(self.span());
        }
        if may_count && self.random.bool() {
            feedback = feedback.remaining(self.cost(), 8 * self.span());
        }
        feedback
    }

    /// Settles or reports one of the last few calls.
    fn answer(&mut self) {
        let back = self.random.usize(1..20);
        let Some(at) = self.calls.len().checked_sub(back) else { return };
        let Call { key, ours, theirs, has_lost_successors } = self.calls.remove(at);
        let alone = &self.map[usize::from(key)];
        self.late_answers += usize::from(!self.is_held(key));
        if self.random.bool() {
            let actual = self.cost();
            self.keyed.settle(&key, ours, actual);
            alone.settle(theirs, actual);
        } else {
            let feedback = self.feedback(!has_lost_successors && !ours.cost().is_zero());
            self.keyed.report(&key, ours, feedback);
            alone.report(theirs, feedback);
        }
    }

    /// A run of 429s, which sets a pace.
    fn refuse_all(&mut self, key: u8) {
        for Call { ours, theirs, .. } in self.calls.extract_if(.., |call| call.key == key) {
            self.keyed.report(&key, ours, Feedback::throttled());
            self.map[usize::from(key)].report(theirs, Feedback::throttled());
        }
    }

    fn change(&mut self, key: u8) {
        let keyed = self.keyed;
        let alone = &self.map[usize::from(key)];
        let cost = self.cost();
        let span = self.span();
        let number = self.random.u64(..5);
        match self.random.u8(..6) {
            0 => {
                keyed.pause_for(&key, span);
                alone.pause_for(span);
            }
            1 => {
                keyed.resume(&key);
                alone.resume();
            }
            2 => {
                keyed.lower_to(&key, cost);
                alone.lower_to(cost);
            }
            3 if key < 3 => assert_eq!(
                keyed.member::<0>(&key).set_rate(number as f64),
                alone.member::<0>().set_rate(number as f64)
            ),
            4 if key < 3 => assert_eq!(
                keyed.member::<0>(&key).set_capacity(number),
                alone.member::<0>().set_capacity(number)
            ),
            _ => {
                keyed.reset(&key);
                alone.reset();
            }
        }
    }

    fn reload(&mut self) {
        let reloads = self.reloads.fetch_add(1, Ordering::Relaxed) + 1;
        let common = self.random.usize(..LIMITS.len());
        self.keyed.reload(self.limits[common].clone());
        for (key, alone) in KEYS.into_iter().zip(self.map) {
            alone.reload(self.limits[own_limit(key, reloads).unwrap_or(common)].rule());
        }
    }

    fn look(&mut self, key: u8) {
        let alone = &self.map[usize::from(key)];
        let cost = self.cost();
        assert_eq!(self.keyed.status(&key), alone.status(), "key {key}");
        assert_eq!(self.keyed.available(&key), alone.available());
        assert_eq!(self.keyed.time_until(&key, cost), alone.time_until(cost));
        assert_eq!(self.keyed.capacity(&key), alone.capacity());
        assert_eq!(self.keyed.waiting(&key), alone.waiting());
    }

    /// Drops every key that can be dropped, or leaves that to the calls.
    fn evict(&mut self) {
        if self.random.bool() {
            self.keyed.sweep_for_room(0);
        }
        let is_held = KEYS.map(|key| self.is_held(key));
        for call in self.calls.iter_mut().filter(|call| !is_held[usize::from(call.key)]) {
            let free = self.map[usize::from(call.key)].try_acquire(Tokens::zero()).unwrap();
            call.has_lost_successors |= free.grant.serial != call.theirs.grant.serial;
        }
    }

    fn step(&mut self) {
        let key = self.random.u8(..KEYS.len() as u8) >> self.random.u8(..3);
        match self.random.u8(..100) {
            0..15 => {
                let span = self.span();
                self.clock.advance(span);
            }
            // A pace is forgotten after minutes.
            15 => self.clock.advance(Duration::from_secs(self.random.u64(..900))),
            16..18 => self.reload(),
            18 => self.refuse_all(key),
            19..25 => self.change(key),
            25..45 => self.answer(),
            45..55 => self.look(key),
            55..58 => {
                let waiter = self.waiters.pop().filter(|_| self.random.u8(..4) > 0);
                waiter.into_iter().for_each(|waiter| self.poll(waiter));
            }
            _ => self.ask(key),
        }
        self.evict();
    }
}

fn decides_as_a_map_that_never_evicts<A: Algorithm + Clone>(make: impl Fn(u64, &str) -> A) {
    let limits = LIMITS.map(|(count, period)| make(count, &format!("{count}/{period}s")));
    let mut late_answers = 0;
    for seed in 0..20 {
        // It is shown only if the test fails.
        println!("seed {seed}");
        let clock = ManualClock::new();
        let reloads = Arc::new(AtomicUsize::new(0));
        let per_key = {
            let limits = limits.clone();
            let reloads = Arc::clone(&reloads);
            move |&key: &u8| Some(limits[own_limit(key, reloads.load(Ordering::Relaxed))?].clone())
        };
        let map = KEYS.map(|key| {
            let limit = per_key(&key).unwrap_or(limits[0].clone());
            Throttle::builder(limit).clock(clock.clone()).build()
        });
        // So few keys have one shard.
        let builder = Keyed::builder(limits[0].clone()).per_key(per_key).max_keys(KEYS.len());
        let keyed = builder.clock(clock.clone()).build();
        let mut script = Script {
            random: Rng::with_seed(seed),
            clock,
            limits: &limits,
            reloads,
            keyed: &keyed,
            map: &map,
            calls: Vec::new(),
            waiters: Vec::new(),
            late_answers: 0,
        };
        (0..2_000).for_each(|_| script.step());
        for (key, status) in keyed.statuses().map(Result::unwrap) {
            assert_eq!(Ok(status), map[usize::from(key)].status());
        }
        keyed.close();
        map.iter().for_each(Throttle::close);
        KEYS.into_iter().for_each(|key| script.ask(key));
        late_answers += script.late_answers;
    }
    assert!(late_answers > 200, "too few answers came after an eviction to test anything");
}

#[test]
fn dropping_a_bucket_changes_no_decision() {
    decides_as_a_map_that_never_evicts(|count, rate| Bucket::new(count, rate).unwrap());
}

#[test]
fn dropping_a_leaky_bucket_changes_no_decision() {
    decides_as_a_map_that_never_evicts(|_, rate| LeakyBucket::new(rate).unwrap());
}

#[test]
fn dropping_a_fixed_window_changes_no_decision() {
    decides_as_a_map_that_never_evicts(|_, rate| FixedWindow::new(rate).unwrap());
}

#[test]
fn dropping_a_sliding_log_changes_no_decision() {
    decides_as_a_map_that_never_evicts(|_, rate| SlidingLog::new(rate).unwrap());
}

#[test]
fn dropping_a_sliding_counter_changes_no_decision() {
    decides_as_a_map_that_never_evicts(|_, rate| SlidingCounter::new(rate).unwrap());
}

#[test]
fn dropping_a_tuple_changes_no_decision() {
    decides_as_a_map_that_never_evicts(|count, rate| {
        (SlidingLog::new(rate).unwrap(), Bucket::new(count + 2, "3/s").unwrap())
    });
}
