//! Format 3's journals, with the records that they come to. Releases that share a format version
//! share running limits, so each has to replay these alike.
//!
//! `PENSTOCK_NEW_GOLDEN=1` writes them anew. That is for a new format version only.

use fastrand::Rng;

use super::alone::{any_bucket, any_rate, call};
use super::fleet::Fleet;
use super::network::World;
use super::promises::{any_storm, stir};
use super::server::Server;
use super::{for_each_seed, ms};
use crate::Keyed;
use crate::algorithm::{Algorithm, Bucket, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog};
use crate::store::protocol::journal;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores/released/journals-3.txt");

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn replayed(value: &[u8]) -> Vec<u8> {
    journal::value_of(&journal::replay(value).unwrap().record)
}

fn longest_value(world: &World) -> Vec<u8> {
    let network = world.network();
    network
        .server
        .unfolded
        .iter()
        .flat_map(|it| it.values())
        .max_by_key(|it| it.len())
        .unwrap()
        .clone()
}

/// Three processes with limits of their own make every call, and the store forgets once.
fn journal_of_calls<A: Algorithm>(rng: &mut Rng, any: fn(&mut Rng) -> A) -> Vec<u8> {
    let world = World::new(rng.u64(..));
    let processes = [(); 3].map(|()| world.process());
    let limiters = processes.each_ref().map(|it| Keyed::builder(any(rng)).store(it, "api").build());
    let mut permits = [(); 3].map(|()| Vec::new());
    for step in 0..130 {
        if step == 40 {
            world.network().server =
                Server { unfolded: Some(Default::default()), ..Server::default() };
        }
        let at = rng.usize(..3);
        call(&limiters[at], &mut permits[at], rng, any);
        world.pass(ms(rng.u64(..300)), &processes.each_ref());
    }
    longest_value(&world)
}

/// Claims, stock, and requests that are lost or come twice.
fn journal_of_storm(rng: &mut Rng) -> Vec<u8> {
    let limit = Bucket::new(rng.u64(5..200), ["50/s", "5000/s"][rng.usize(..2)]).unwrap();
    let mut fleet = Fleet::new(rng.u64(..), limit, 3, any_storm(rng));
    fleet.run(ms(900), |fleet| stir(fleet, rng, 5));
    fleet.world.network().server.unfolded = Some(Default::default());
    fleet.run(ms(300), |fleet| stir(fleet, rng, 5));
    longest_value(&fleet.world)
}

fn write_golden() {
    let rng = &mut Rng::with_seed(3);
    let mut values = vec![
        journal_of_calls(rng, any_bucket),
        journal_of_calls(rng, |rng| LeakyBucket::new(any_rate(rng)).unwrap()),
        journal_of_calls(rng, |rng| FixedWindow::new(any_rate(rng)).unwrap()),
        journal_of_calls(rng, |rng| SlidingLog::new(any_rate(rng)).unwrap()),
        journal_of_calls(rng, |rng| SlidingCounter::new(any_rate(rng)).unwrap()),
        journal_of_calls(rng, |rng| (any_bucket(rng), SlidingLog::new(any_rate(rng)).unwrap())),
    ];
    values.extend((0..6).map(|_| journal_of_storm(rng)));
    let line = |value: &Vec<u8>| format!("{} {}\n", hex(value), fingerprint(value));
    std::fs::write(PATH, values.iter().map(line).collect::<String>()).unwrap();
}

/// The last record in full, after a checksum of the record and its receipts at each entry.
fn fingerprint(value: &[u8]) -> String {
    // An entry ends with its time, and all times have the same top byte.
    let ends = (1..=value.len()).filter(|&len| value.get(len - 1) == value.last());
    let prefixes = ends.filter_map(|len| journal::replay(&value[..len]).ok());
    let records = prefixes
        .filter(|it| !it.record.askers.is_empty())
        .flat_map(|it| journal::value_of(&it.record));
    let checksum =
        records.fold(0_u64, |sum, byte| sum.wrapping_mul(1_000_003).wrapping_add(byte.into()));
    format!("{checksum:x} {}", hex(&replayed(value)))
}

fn golden() -> Vec<(Vec<u8>, String)> {
    let text = std::fs::read_to_string(PATH).unwrap();
    let lines = text.lines().map(|line| line.split_once(' ').unwrap());
    lines.map(|(value, expected)| (bytes(value), expected.into())).collect()
}

#[test]
fn golden_journals_replay_alike() {
    std::env::var_os("PENSTOCK_NEW_GOLDEN").inspect(|_| write_golden());
    let golden = golden();
    assert_eq!(golden.len(), 12);
    for (line, (value, expected)) in golden.iter().enumerate() {
        assert!(fingerprint(value) == *expected, "line {} needs a new format version", line + 1);
    }
}

#[test]
fn record_is_read_back_as_it_was_written() {
    for (value, _) in golden() {
        assert_eq!(replayed(&replayed(&value)), replayed(&value));
    }
}

#[test]
fn damaged_value_is_an_error_or_a_limit_and_never_a_panic() {
    let golden = golden();
    for_each_seed(0..10, |rng| {
        let is_refused = |_: &_| {
            let mut value = golden[rng.usize(..golden.len())].0.clone();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..value.len().min(1_500));
                match rng.u8(..3) {
                    0 => value[at] = rng.u8(..),
                    1 => value[at] ^= 1 << rng.u8(..7),
                    _ => _ = value.splice(at..at, [0xff; 9].into_iter().take(rng.usize(1..=9))),
                }
            }
            journal::replay(&value).is_err()
        };
        assert!((0..100).filter(is_refused).count() > 10);
    });
}
