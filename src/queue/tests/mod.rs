//! What cannot be seen from outside: late wake-ups on a real clock, and who is woken.

mod oracle;
mod scripts;

use std::time::Duration;

use super::{Ask, Ledger, Options, Step, Ticket};
use crate::algorithm::rule::Rule;
use crate::algorithm::{Algorithm, Bucket, SlidingLog};
use crate::time::{MILLISECOND, Nanos, SECOND};

type Alarms = Vec<(Ticket, Nanos)>;

/// A ledger on real time that has just granted all it can, with `count` waiters for one token.
fn line_on<A: Algorithm<Cost = u64>>(
    algorithm: A,
    count: usize,
) -> (Ledger<A::Rule, usize>, Alarms) {
    let rule = algorithm.rule();
    let mut ledger =
        Ledger::new(rule, rule.fresh(), Options { max_waiters: usize::MAX, simulated: false });
    ledger.try_take(rule.capacity()).unwrap();
    let join = |id| match ledger.join(Ask::new(1), &id) {
        Step::Sleep { ticket, alarm } => (ticket, alarm),
        done => panic!("{done:?}"),
    };
    let waiters = (0..count).map(join).collect();
    (ledger, waiters)
}

#[test]
fn late_waiters_lose_no_refill_and_each_is_woken_once() {
    let (mut ledger, waiters) = line_on(Bucket::new(1, "5000/s").unwrap(), 1_000);
    for (id, &(ticket, alarm)) in waiters.iter().enumerate() {
        assert_eq!(alarm, (id as u64 + 1) * 200_000);
        ledger.advance(alarm + 150_000);
        assert!(matches!(ledger.poll(ticket), Step::Done(Ok(_))));
        assert_eq!(std::mem::take(&mut ledger.to_wake), [id]);
    }
}

#[test]
fn long_stall_is_not_followed_by_a_flood() {
    let (mut ledger, _) = line_on(Bucket::new(1, "1000/s").unwrap(), 100);
    ledger.advance(SECOND);
    assert_eq!(ledger.waiting(), 100 - 3, "the capacity and 2 ms of refill");
}

#[test]
fn hint_counts_what_a_stall_has_cost() {
    let (mut ledger, _) = line_on(Bucket::new(1, "1/s").unwrap(), 1_000);
    ledger.advance(100 * SECOND);
    let hint = ledger.try_take(1).unwrap_err().retry_after();
    assert_eq!(hint, Some(Duration::from_millis(999_998)));
}

#[test]
fn window_charges_a_late_waiter_at_the_real_time() {
    let (mut ledger, waiters) = line_on(SlidingLog::new("1/s").unwrap(), 2);
    ledger.advance(SECOND + MILLISECOND);
    let (ticket, _) = waiters[1];
    assert_eq!(ledger.poll(ticket), Step::Sleep { ticket, alarm: 2 * SECOND + MILLISECOND });
}

#[test]
fn cancel_wakes_only_the_head_and_a_pause_wakes_nobody() {
    let (mut ledger, waiters) = line_on(Bucket::new(1, "1/s").unwrap(), 100);
    ledger.cancel(waiters[50].0);
    ledger.cancel(waiters[0].0);
    ledger.pause_for(SECOND);
    assert_eq!(ledger.to_wake, [1]);
}
