//! Holds the Lua script to the Rust step, byte for byte, on a clock that the test sets.

#[path = "../../tests/support/servers.rs"]
mod servers;

use std::time::Duration;

use ::redis::{Client, Connection, Script};
use fastrand::Rng;

use super::server::SCRIPT;
use crate::algorithm::spec::{Kind, Spec};
use crate::feedback::Remaining;
use crate::permit::Grant;
use crate::store::Specs;
use crate::store::message::{Answer, Change, Known, Offer, Request, Statement, Status};
use crate::store::record::Record;
use crate::store::step::step;
use crate::time::{Instant, Span};
use crate::{Priority, Rate};

const KINDS: [Kind; 5] =
    [Kind::Bucket, Kind::LeakyBucket, Kind::FixedWindow, Kind::SlidingLog, Kind::SlidingCounter];

/// The script, with its time as the last argument and with no expiry.
struct Lua(Script, Connection);

impl Lua {
    fn new(server: &servers::Redis) -> Self {
        let source = SCRIPT
            .replace("redis.call('TIME')", "{ 0, ARGV[2] }")
            .replace("record, 'PX', (", "record) assert((");
        Self(Script::new(&source), Client::open(server.url()).unwrap().get_connection().unwrap())
    }

    fn run(&mut self, key: &str, request: &Request, clock: Instant) -> (Answer, Option<Vec<u8>>) {
        let [answer]: [Vec<u8>; 1] =
            self.0.key(key).arg(request.encode()).arg(clock.0).invoke(&mut self.1).unwrap();
        (
            request.decode_answer(&answer).unwrap(),
            ::redis::cmd("GET").arg(key).query(&mut self.1).unwrap(),
        )
    }
}

/// With `scale`, counts and periods are so large that their products overflow a double.
fn random_specs(kinds: &[Kind], scale: u64, random: &mut Rng) -> Specs {
    let mut spec = |&kind: &Kind| {
        let count = random.u64(1..if kind == Kind::SlidingLog { 4_000 } else { 300 } * scale)
            >> random.u32(..7)
            | 1;
        let rate = Rate::new(count, Duration::from_micros(random.u64(20_000..6_000_000))).unwrap();
        match kind {
            Kind::Bucket => Spec::bucket(kind, random.u64(1..40 * scale), rate),
            Kind::LeakyBucket => Spec::bucket(kind, 0, rate),
            Kind::SlidingLog => Spec {
                margin: Span::micros(random.u64(..9_000)),
                ..Spec::window(kind, rate).unwrap()
            },
            _ => Spec::window(kind, rate).unwrap(),
        }
    };
    let specs: Vec<_> = kinds.iter().map(&mut spec).collect();
    Specs::new(specs.len(), |index| specs[index])
}

struct Process {
    request: Request,
    grants: Vec<(usize, Grant<u64>)>,
    last_number: u64,
    /// Whether it leaves the limit alone, so that a log can grow long.
    is_calm: bool,
}

impl Process {
    fn prepare(&mut self, kinds: &[Kind], scale: u64, clock: Instant, random: &mut Rng) {
        let request = &mut self.request;
        request.valid_until = if random.u8(..40) == 0 { clock - Span(1) } else { clock };
        if random.u8(..60) == 0 && !self.is_calm {
            let statement =
                Statement::of(&random_specs(kinds, scale, random), Instant(clock.0 * 1_000));
            request.statement = Statement { is_change: random.bool(), ..statement };
        }
        // Now and then the last changes are sent again.
        request.changes.retain(|_| clock.0.is_multiple_of(7));
        for _ in 0..random.u8(..5).saturating_sub(2) {
            let (member, tokens) = (random.usize(..kinds.len()), random.u64(..12 * scale));
            let recent = self.grants.len().saturating_sub(random.usize(1..12));
            let change = match (
                random.u8(..24),
                (!self.grants.is_empty()).then(|| self.grants.remove(recent)),
            ) {
                (0, _) => Change::Pause(Span(random.u64(..300_000))),
                (1..=2, _) => Change::Resume,
                (3..=4, _) if !self.is_calm => Change::LowerTo { member, remaining: tokens },
                (5..=6, Some((member, grant))) if !self.is_calm => {
                    let speed = f64::from(random.u8(..3)) * 1.3e-5 * scale as f64;
                    Change::Allow {
                        serial: grant.serial,
                        remaining: Remaining {
                            member,
                            tokens,
                            reset: Span(random.u64(..400_000)),
                            speed,
                        },
                    }
                }
                (_, Some((member, grant))) => {
                    Change::Settle { member, grant, actual: random.u64(..=grant.cost + scale) }
                }
                _ => continue,
            };
            self.last_number += 1;
            request.changes.push((self.last_number, change));
        }
        request.offers.clear();
        for priority in Priority::HIGHEST_FIRST {
            let mut arrival = clock - Span(random.u64(..400_000));
            for _ in
                0..random.u8(..12).saturating_sub(if priority == Priority::Normal { 4 } else { 9 })
            {
                arrival = arrival + Span(u64::from(random.bool()) * random.u64(..30_000));
                let mut cost = std::array::from_fn(|index| {
                    if index < kinds.len() { random.u64(..9 * scale) >> random.u32(..4) } else { 0 }
                });
                cost[0] += u64::from(cost == [0; 4]);
                request.offers.push(Offer {
                    priority,
                    waits: random.u8(..5) > 0,
                    arrival,
                    weight: 0.3 + cost[0] as f64,
                    cost,
                });
            }
        }
    }

    fn receive(&mut self, Answer { status, turns, record, .. }: &Answer) {
        let Record { born, revision, expires, .. } = *record;
        self.request.known = if *status == Status::Lost {
            Known::default()
        } else {
            Known { born, revision, expires }
        };
        for (offer, time) in self
            .request
            .offers
            .iter()
            .zip(turns)
            .filter_map(|(offer, turn)| Some((offer, (*turn)?)))
        {
            let charged = (0..4).filter(|&member| offer.cost[member] > 0);
            self.grants.extend(charged.map(|member| {
                (
                    member,
                    Grant { cost: offer.cost[member], time, serial: record.limit.granted[member] },
                )
            }));
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn script_does_what_the_step_does_for_every_algorithm() {
    let server = servers::Redis::start();
    let (mut lua, mut seen) = (Lua::new(&server), [0; 5]);
    for seed in 0..90 {
        let (mut random, key) = (Rng::with_seed(seed), seed.to_string());
        let kinds: Vec<_> = match seed % 6 {
            5 => (0..random.usize(2..=4)).map(|_| random.choice(KINDS).unwrap()).collect(),
            kind => vec![KINDS[kind as usize]],
        };
        let (scale, mut clock) =
            (if seed % 5 == 0 { 1 << 33 } else { 1 }, Instant(1_800_000_000_000_000));
        let is_calm = seed % 12 == 3;
        let long_log =
            Specs::new(1, |_| Spec::window(Kind::SlidingLog, "9k/3s".parse().unwrap()).unwrap());
        let specs = if is_calm { long_log } else { random_specs(&kinds, scale, &mut random) };
        let statement = Statement::of(&specs, Instant::ORIGIN);
        let new_process = |client: u64| {
            let (client, known) = (client * 1_234_567_891_234 + 77, Known::default());
            let request = Request {
                client,
                valid_until: clock,
                known,
                statement,
                changes: Vec::new(),
                offers: Vec::new(),
            };
            Process { request, grants: Vec::new(), last_number: 0, is_calm }
        };
        let (mut processes, mut stored): (Vec<_>, Option<Vec<u8>>) =
            ((1..=1 + seed % 4).map(new_process).collect(), None);
        for round in 0..400 {
            match random.u8(..200) {
                0 => clock = clock - Span(random.u64(..200_000)),
                1 => clock = clock + Span(random.u64(..9_000_000)),
                2 => (stored, ()) = (None, ::redis::cmd("DEL").arg(&key).exec(&mut lua.1).unwrap()),
                _ => clock = clock + Span(random.u64(..60_000) >> random.u32(..4)),
            }
            let index = random.usize(..processes.len());
            let process = &mut processes[index];
            process.prepare(&kinds, scale, clock, &mut random);

            let record = stored.as_deref().map(|bytes| Record::decode(bytes).unwrap());
            let (ours, has_changed) = step(record, &process.request, clock).unwrap();
            let (theirs, their_bytes) = lua.run(&key, &process.request, clock);
            let context = || {
                format!("seed {seed}, round {round}: {:?}\n{ours:?}\n{theirs:?}", process.request)
            };
            assert!((ours.status, &ours.turns) == (theirs.status, &theirs.turns), "{}", context());
            assert!(ours.record.encode() == theirs.record.encode(), "{}", context());
            stored = if has_changed { Some(ours.record.encode()) } else { stored };
            assert!(stored == their_bytes, "{}", context());

            seen[ours.status as usize] += 1;
            seen[3] += ours.turns.iter().flatten().count();
            seen[4] += usize::from(stored.as_ref().is_some_and(|bytes| bytes.len() > 1_400));
            process.receive(&ours);
        }
    }
    assert!(
        seen.iter().all(|&count| count > 50),
        "answers done, lost and late, turns and long records: {seen:?}"
    );
}
