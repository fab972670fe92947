//! Holds `bucket.lua` to the local bucket, on scripted times.

#[path = "../../tests/support/servers.rs"]
pub(super) mod servers;

use std::time::{Duration, Instant};

use self::servers::Redis;
use super::script::{self, Answer, Micros, Verb};
use super::{Bucket, Store};
use crate::algorithm::rule::Rule;
use crate::algorithm::{self, Algorithm};
use crate::queue::{Ask, Ledger, Options};
use crate::{Permit, Rate};

/// The year 2100, so that the server itself expires nothing.
const START: Micros = 4_102_444_800_000_000;

/// One limit, both in the store and in this process.
struct Pair {
    shared: Bucket,
    store: Store,
    admin: ::redis::Connection,
    local: Ledger<<algorithm::Bucket as Algorithm>::Rule, ()>,
    now: Micros,
}

impl Pair {
    fn new(server: &Redis, capacity: u64, rate: &str) -> Self {
        let scripted = "redis.call('LRANGE', 'time', 0, 1)";
        let source = script::SOURCE.replace("redis.call('TIME')", scripted);
        let store = Store::builder(server.url()).prefix("").timeout(Duration::from_secs(30));
        let store = store.connect_with(&source).unwrap();
        let rule = algorithm::Bucket::new(capacity, rate).unwrap().rule();
        let options = Options { max_waiters: usize::MAX, simulated: true };
        server.say("DEL bucket");
        let mut pair = Self {
            shared: store.bucket("bucket", capacity, rate).unwrap(),
            store,
            admin: ::redis::Client::open(server.url()).unwrap().get_connection().unwrap(),
            local: Ledger::new(rule, rule.fresh(), options),
            now: START,
        };
        pair.move_to(START);
        pair
    }

    /// Sets both clocks, and expires the key as the server would.
    fn move_to(&mut self, now: Micros) {
        self.now = now;
        self.local.advance(now * 1_000);
        let mut commands = ::redis::pipe();
        commands.del("time").ignore().rpush("time", &[now / 1_000_000, now % 1_000_000]).ignore();
        let (expires,): (i64,) =
            commands.cmd("PEXPIRETIME").arg("bucket").query(&mut self.admin).unwrap();
        if expires < (now / 1_000) as i64 {
            ::redis::cmd("DEL").arg("bucket").exec(&mut self.admin).unwrap();
        }
    }

    fn send(&self, verb: Verb) -> Answer {
        let deadline = Instant::now() + self.store.0.timeout;
        self.store.0.round_trip(&self.shared.0.limit, &[verb], deadline).remove(0).unwrap()
    }

    fn take(&self, cost: u64, patience: Duration) -> Answer {
        self.send(Verb::Take { cost, asked: Instant::now(), patience })
    }

    /// The local wait for `cost`, rounded up to the server's microseconds.
    fn wait(&mut self, cost: u64) -> Duration {
        let nanos = self.local.time_until(cost).unwrap().as_nanos();
        Duration::from_micros(nanos.div_ceil(1_000) as u64)
    }

    /// The two differ by design while the balance is below zero.
    fn is_in_credit(&self) -> bool {
        let (rule, state) = self.local.rule_and_state();
        let now = self.local.now();
        self.local.waiting() == 0 && rule.turn(state, 0, now) == now
    }
}

fn run_script(server: &Redis, capacity: u64, rate: &str, seed: u64) {
    let (mut pair, mut random) =
        (Pair::new(server, capacity, rate), fastrand::Rng::with_seed(seed));
    let to_fill = (1e6 * capacity as f64 / rate.parse::<Rate>().unwrap().per_second()) as u64 + 2;
    let mut permits: Vec<(Permit, Micros)> = Vec::new();
    for step in 0..300 {
        let at = format!("{capacity} at {rate}, seed {seed}, step {step}");
        let cost = [1, capacity, random.u64(1..=capacity)][random.usize(..3)];
        let wait = pair.wait(cost);
        assert_eq!(pair.send(Verb::Peek { cost }).wait, wait, "{at}");
        match random.u8(..12) {
            0..4 => {
                let answer = pair.take(cost, Duration::ZERO);
                assert_eq!((answer.is_refusal, answer.wait), (!wait.is_zero(), wait), "{at}");
                permits.extend(pair.local.try_take(cost).map(|permit| (permit, answer.turn)));
            }
            4 => {
                let answer = pair.take(cost, Duration::MAX);
                assert_eq!((answer.is_refusal, answer.wait), (false, wait), "{at}");
                pair.local.join(Ask::new(cost), &());
            }
            5 | 6 if pair.is_in_credit() && !permits.is_empty() => {
                let (permit, granted) = permits.remove(random.usize(..permits.len()));
                let actual = random.u64(..=2 * permit.cost);
                pair.send(match actual.checked_sub(permit.cost) {
                    Some(tokens) => Verb::Owe { tokens },
                    None => Verb::Refund { tokens: permit.cost - actual, granted },
                });
                pair.local.settle(&permit, actual);
            }
            7 if pair.local.waiting() == 0 => {
                let span = random.u64(..to_fill);
                pair.send(Verb::Pause { span: Duration::from_micros(span) });
                pair.local.pause_for(span * 1_000);
            }
            // To the instant at which the cost falls due, or just short of it.
            8 | 9 => {
                pair.move_to(pair.now + (wait.as_micros() as u64).saturating_sub(random.u64(..2)));
            }
            _ => pair.move_to(pair.now + (random.u64(..2 * to_fill) >> random.u8(..6))),
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn script_decides_as_the_local_bucket_does() {
    let server = Redis::start();
    let limits = [
        (20, "1500/s"),
        (1_000, "1000/60s"),
        (3, "1/day"),
        (1_000_000, "300M/s"),
        (1, "3/s"),
        (7, "0.7692307692307693/s"),
        (90_000, "90k/min"),
        (1 << 40, "1.25G/s"),
    ];
    for (capacity, rate) in limits {
        (0..8).for_each(|seed| run_script(&server, capacity, rate, seed));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn server_clock_that_steps_back_adds_no_tokens() {
    let server = Redis::start();
    let mut pair = Pair::new(&server, 10, "1/s");
    assert!(!pair.take(9, Duration::ZERO).is_refusal);
    for (seconds, is_granted) in [(-7, false), (0, true), (-3, false), (0, false), (1, true)] {
        pair.move_to(START.saturating_add_signed(seconds * 1_000_000));
        assert_eq!(!pair.take(1, Duration::ZERO).is_refusal, is_granted, "at {seconds} s");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn hosts_that_disagree_on_the_limit_mint_no_token() {
    let server = Redis::start();
    let mut pair = Pair::new(&server, 10, "1/s");
    let (slow, fast) = (pair.shared.clone(), pair.store.bucket("bucket", 1_000, "100/s").unwrap());
    assert!(!pair.take(10, Duration::ZERO).is_refusal);
    // Five seconds at 1/s, then 10 ms at 100/s. Switching back and forth adds nothing.
    for (now, tokens) in [(START + 5_000_000, 5), (START + 5_010_000, 6)] {
        pair.move_to(now);
        for bucket in [&fast, &slow, &fast, &slow, &fast] {
            pair.shared = bucket.clone();
            assert!(pair.send(Verb::Peek { cost: tokens }).wait.is_zero());
            assert!(!pair.send(Verb::Peek { cost: tokens + 1 }).wait.is_zero());
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn new_rate_keeps_reserved_turns_and_reprices_a_debt() {
    let server = Redis::start();
    let cases = [
        ("1000/s", "1/s", 0, 1_001_000),
        ("1000/s", "1/s", 10, 1_001_010),
        ("1/s", "1000/s", 0, 1_001),
        ("1/s", "1000/s", 10, 11_001),
    ];
    for (old, new, reserved, millis) in cases {
        let mut pair = Pair::new(&server, 10, old);
        pair.take(10, Duration::ZERO);
        pair.take(reserved, Duration::MAX);
        pair.send(Verb::Owe { tokens: 1_000 });
        pair.shared = pair.store.bucket("bucket", 10, new).unwrap();
        assert_eq!(pair.take(1, Duration::MAX).wait.as_millis(), millis, "{old} to {new}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn refund_is_dropped_while_a_turn_is_reserved() {
    let server = Redis::start();
    let pair = Pair::new(&server, 10, "1/s");
    let granted = pair.take(8, Duration::ZERO).turn;
    assert_eq!(pair.take(5, Duration::MAX).wait, Duration::from_secs(3));
    pair.send(Verb::Refund { tokens: 8, granted });
    assert_eq!(pair.take(1, Duration::MAX).wait, Duration::from_secs(4));
}

#[test]
#[ignore = "needs redis-server"]
fn state_of_format_1_opens_whole() {
    let server = Redis::start();
    let mut pair = Pair::new(&server, 20, "10/s");
    // Three tokens at the start, and a pause of two seconds.
    let (resumes, expires) = (START + 2_000_000, 4_102_444_803_701);
    let fields = [20, 1, 100_000, 3, resumes, resumes, START, START - 1_000_000, expires];
    let state = [&[1], fields.map(|field| (field as f64).to_le_bytes()).as_flattened()].concat();
    ::redis::cmd("SET").arg(("bucket", state, "PXAT", expires)).exec(&mut pair.admin).unwrap();
    assert_eq!(pair.send(Verb::Peek { cost: 4 }).wait, Duration::from_millis(2_100));
    pair.send(Verb::Refund { tokens: 5, granted: START - 1_000_001 });
    pair.send(Verb::Refund { tokens: 2, granted: START - 1_000_000 });
    pair.move_to(START + 2_000_000);
    assert_eq!(pair.take(6, Duration::ZERO).wait, Duration::from_millis(100));
}
