//! Alarms on real time, where waiters wake late, and the sleeps that threads really take.

use std::assert_matches;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::algorithm::rule::Rule;
use crate::algorithm::{Algorithm, Bucket, FixedWindow, SlidingCounter, SlidingLog};
use crate::limit::{Change, Limit};
use crate::notifier::Notifier;
use crate::queue::Ticket;
use crate::scheduler::{Ask, Control, Local, Options, Schedule, Scheduler, Step};
use crate::time::{Instant, Span};
use crate::{Keyed, ManualClock, Throttle};

/// A scheduler on real time that has just granted all it can, with waiters for one token each.
struct Line<R: Rule<Cost = u64>> {
    scheduler: Local<R>,
    waiters: Vec<(Ticket, Instant, Arc<Notifier>)>,
}

fn line<A: Algorithm<Cost = u64>>(algorithm: A, count: usize) -> Line<A::Rule> {
    let options = Options::default();
    let mut scheduler = Scheduler::new(Limit::new(algorithm.rule(), 0), options);
    scheduler.take_now(scheduler.capacity()).unwrap();
    let join = |_| {
        let notifier = Arc::default();
        let Step::Sleep { ticket, alarm } = scheduler.join(Ask::new(1), &notifier) else {
            panic!()
        };
        assert!(scheduler.finish().is_empty(), "joining at the back wakes nobody");
        (ticket, alarm, notifier)
    };
    let waiters = (0..count).map(join).collect();
    Line { scheduler, waiters }
}

impl<R: Rule<Cost = u64>> Line<R> {
    fn at(&mut self, now: Instant) -> &mut Local<R> {
        self.scheduler.advance(now);
        &mut self.scheduler
    }

    fn woken(&mut self) -> Vec<usize> {
        let position =
            |woken| self.waiters.iter().position(|waiter| Arc::ptr_eq(&waiter.2, &woken));
        self.scheduler.finish().into_iter().filter_map(position).collect()
    }
}

#[test]
fn steady_line_has_exact_alarms_and_one_wake_up_per_grant() {
    fn check<A: Algorithm<Cost = u64>>(algorithm: A, turn: impl Fn(u64) -> Span, lateness: Span) {
        let mut line = line(algorithm, 1_000);
        for id in 0..1_000 {
            let (ticket, alarm, _) = line.waiters[id];
            assert_eq!(alarm, Instant::ORIGIN + turn(id as u64 + 1), "waiter {id}");
            assert_matches!(line.at(alarm + lateness).poll(ticket), Step::Done(Ok(_)));
            assert!(line.woken().iter().all(|&woken| line.waiters[woken].1 == alarm));
        }
    }
    check(Bucket::new(1, "5000/s").unwrap(), |n| Span::micros(200 * n), Span::micros(150));
    check(FixedWindow::new("7/s").unwrap(), |n| Span::secs(n.div_ceil(7)), Span::micros(150));
    check(SlidingLog::new("7/s").unwrap(), |n| Span::secs(n.div_ceil(7)), Span::ZERO);
}

#[test]
fn long_stall_is_not_followed_by_a_flood() {
    let mut line = line(Bucket::new(1, "1000/s").unwrap(), 100);
    assert_eq!(
        line.at(Instant::ORIGIN + Span::secs(1)).waiting(),
        100 - 3,
        "the capacity and 2 ms of refill"
    );
}

#[test]
fn hint_counts_what_a_stall_has_cost() {
    let mut line = line(Bucket::new(1, "1/s").unwrap(), 1_000);
    let refusal = line.at(Instant::ORIGIN + Span::secs(100)).try_take(1).unwrap().unwrap_err();
    assert_eq!(refusal.retry_after(), Some(Duration::from_millis(999_998)));
}

#[test]
fn window_charges_a_late_waiter_at_the_real_time() {
    let mut line = line(SlidingLog::new("1/s").unwrap(), 2);
    let ticket = line.waiters[1].0;
    let step = line.at(Instant::ORIGIN + Span::millis(1_001)).poll(ticket);
    assert_eq!(step, Step::Sleep { ticket, alarm: Instant::ORIGIN + Span::millis(2_001) });
}

#[test]
fn change_wakes_only_those_whom_it_moves_up_by_much() {
    for count in [100, 10_000] {
        let mut line = line(Bucket::new(1, "1/s").unwrap(), count);
        line.scheduler.cancel(line.waiters[50].0);
        line.scheduler.control(&Control::Change(Change::Pause(Span::secs(1))));
        line.scheduler.control(&Control::Change(Change::Resume));
        assert!(line.woken().is_empty());
        line.scheduler.cancel(line.waiters[0].0);
        let woken = line.woken();
        assert!(woken.starts_with(&[1, 2, 3, 4, 5, 6, 7, 8]) && woken.len() < 20, "{woken:?}");
    }
}

/// Any of them might never be polled again, so each has to look now and then by itself.
#[test]
fn tasks_in_an_overloaded_line_look_only_a_few_times_each() {
    const TASKS: u64 = 3_000;
    let mut scheduler = line(Bucket::new(1, "500/s").unwrap(), 0).scheduler;
    let ask = Ask { timeout: Span::secs(1), is_task: true, ..Ask::new(1) };
    let notifiers: Vec<Arc<Notifier>> = (0..TASKS).map(|_| Arc::default()).collect();
    let ids: HashMap<_, _> = notifiers.iter().map(Arc::as_ptr).zip(0..).collect();
    let mut alarms: Vec<_> = (0..TASKS).map(|id| Instant::ORIGIN + Span::millis(id)).collect();
    let mut agenda: BTreeSet<(Instant, usize)> = alarms.iter().copied().zip(0..).collect();
    let mut tickets = HashMap::new();
    let mut looks = 0;
    while let Some((now, id)) = agenda.pop_first() {
        scheduler.advance(now);
        let step = match tickets.remove(&id) {
            Some(ticket) => scheduler.poll(ticket),
            None => scheduler.join(ask, &notifiers[id]),
        };
        if let Step::Sleep { ticket, alarm } = step {
            tickets.insert(id, ticket);
            alarms[id] = alarm;
            agenda.insert((alarm, id));
            looks += 1;
        }
        for woken in scheduler.finish().iter().map(|notifier| ids[&Arc::as_ptr(notifier)]) {
            if agenda.remove(&(alarms[woken], woken)) {
                alarms[woken] = now;
                agenda.insert((now, woken));
            }
        }
    }
    assert!(scheduler.stats.timeouts > TASKS / 4);
    assert!(looks <= 4 * TASKS, "{looks} looks");
}

#[test]
fn thread_sleeps_for_exactly_the_deficit() {
    let clock = ManualClock::new();
    let bucket = Throttle::builder(Bucket::new(5, "2/s").unwrap()).clock(clock.clone()).build();
    bucket.try_acquire(4).unwrap();
    thread::scope(|scope| {
        for (sleepers, cost, timeout) in
            [(1, 3, None), (2, 1, None), (3, 5, Some(Duration::from_millis(1_700)))]
        {
            let bucket = &bucket;
            scope.spawn(move || bucket.acquire(cost, timeout));
            clock.wait_for_sleepers(sleepers);
        }
        let alarms = clock.alarms();
        bucket.close();
        assert_eq!(alarms, [1_000, 1_500, 1_700].map(Duration::from_millis));
    });
}

#[test]
fn fixed_window_follows_the_calendar_and_never_gives_one_window_two_quotas() {
    let hours = 3_600;
    // The calendar jumps 10 s into a minute. The quota is new only if that lands in a later minute.
    for (jump, is_new, seconds_left) in
        [(8 * hours + 25, true, 25), (25, false, 25), (-5, false, 55), (-8 * hours - 25, false, 15)]
    {
        let (clock, window) = (ManualClock::new(), FixedWindow::new("2/min").unwrap());
        clock.advance(Duration::from_secs(10 * 3_600 + 10));
        let throttle = Throttle::builder(window.clone()).clock(clock.clone()).build();
        let keyed = Keyed::<u8, _>::builder(window).clock(clock.clone()).build();
        let take = || {
            [throttle.try_acquire(2), keyed.try_acquire(&0, 2)]
                .map(|it| it.err().and_then(|it| it.retry_after()))
        };
        assert_eq!([take(), take()], [[None; 2], [Some(Duration::from_secs(50)); 2]]);

        clock.set_calendar(jump * 1_000_000_000);
        if is_new {
            assert_eq!(take(), [None; 2], "{jump}");
        }
        assert_eq!(take(), [Some(Duration::from_secs(seconds_left)); 2], "{jump}");
        clock.advance(Duration::from_secs(seconds_left));
        assert_eq!([take(), take()], [[None; 2], [Some(Duration::from_secs(60)); 2]], "{jump}");
    }
}

#[test]
fn sliding_counter_keeps_its_count_when_the_calendar_jumps() {
    let clock = ManualClock::new();
    let counter =
        Throttle::builder(SlidingCounter::new("10/min").unwrap()).clock(clock.clone()).build();
    counter.try_acquire(7).unwrap();
    clock.set_calendar(3_625_000_000_000);
    assert_eq!(counter.available(), 3);
}
