//! The limits and the line, by brute force: one nanosecond at a time, in exact fractions.

use num_rational::Ratio;

use crate::time::{NEVER, Nanos};
use crate::{AcquireError, Priority};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Bucket,
    FixedWindow,
    SlidingLog,
}

#[derive(Clone, Debug)]
pub(super) struct Waiter {
    pub(super) id: usize,
    pub(super) cost: u64,
    pub(super) priority: Priority,
    pub(super) deadline: Nanos,
    pub(super) key: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Oracle {
    kind: Kind,
    pub(super) capacity: u64,
    count: u64,
    period: Nanos,
    pub(super) now: Nanos,
    pub(super) paused_until: Nanos,
    balance: Ratio<i64>,
    last_full: Nanos,
    /// When each amount that a window still counts was taken.
    used: Vec<(Nanos, u64)>,
    pub(super) line: Vec<Waiter>,
    last_served_key: u64,
    /// For each waiter that has left the line, when it was granted or why it was not.
    pub(super) ended: Vec<(usize, Result<Nanos, AcquireError>)>,
}

fn whole(tokens: u64) -> Ratio<i64> {
    Ratio::from(tokens as i64)
}

impl Oracle {
    pub(super) fn new(kind: Kind, capacity: u64, count: u64, period: Nanos) -> Self {
        let capacity = if kind == Kind::Bucket { capacity } else { count };
        Self {
            kind,
            capacity,
            count,
            period,
            now: 0,
            paused_until: 0,
            balance: whole(capacity),
            last_full: 0,
            used: Vec::new(),
            line: Vec::new(),
            last_served_key: 0,
            ended: Vec::new(),
        }
    }

    fn rate(&self) -> Ratio<i64> {
        whole(self.count) / whole(self.period)
    }

    fn tokens(&self) -> u64 {
        match self.kind {
            Kind::Bucket => self.balance.floor().to_integer().max(0) as u64,
            _ => self.capacity.saturating_sub(self.used.iter().map(|used| used.1).sum()),
        }
    }

    pub(super) fn available(&self) -> u64 {
        if self.line.is_empty() && self.now >= self.paused_until { self.tokens() } else { 0 }
    }

    pub(super) fn take(&mut self, cost: u64) {
        self.balance -= whole(cost);
        let is_full = self.kind == Kind::SlidingLog && self.used.len() as u64 >= self.capacity;
        match self.used.last_mut() {
            _ if cost == 0 || self.kind == Kind::Bucket => {}
            Some(last) if last.0 == self.now || is_full => *last = (self.now, last.1 + cost),
            _ => self.used.push((self.now, cost)),
        }
    }

    fn cap(&mut self) {
        if self.balance >= whole(self.capacity) {
            (self.balance, self.last_full) = (whole(self.capacity), self.now);
        }
    }

    fn expire(&mut self) {
        let (now, period) = (self.now, self.period);
        match self.kind {
            Kind::SlidingLog => self.used.retain(|used| used.0 + period > now),
            _ if now % period == 0 => self.used.clear(),
            _ => {}
        }
    }

    pub(super) fn tick(&mut self) {
        if self.now >= self.paused_until {
            self.balance += self.rate();
        }
        self.now += 1;
        self.expire();
        // The cap comes after: a waiter's true turn lay within this nanosecond.
        self.serve();
        self.cap();
    }

    pub(super) fn serve(&mut self) {
        while let Some(head) = self.line.first().cloned() {
            let late = self.line.iter().filter(|waiter| waiter.deadline <= self.now);
            if self.now >= self.paused_until && head.cost <= self.tokens() {
                if self.balance >= whole(self.capacity) {
                    self.last_full = self.now;
                }
                self.take(head.cost);
                self.last_served_key = head.key;
                self.end(head.id, Ok(self.now));
            } else if let Some(id) = late.map(|waiter| waiter.id).next() {
                self.end(id, Err(AcquireError::TimedOut));
            } else {
                return;
            }
        }
    }

    fn end(&mut self, id: usize, outcome: Result<Nanos, AcquireError>) {
        self.line.retain(|waiter| waiter.id != id);
        self.ended.push((id, outcome));
    }

    pub(super) fn enqueue(&mut self, mut waiter: Waiter) {
        let class = self.line.iter().filter(|other| other.priority == waiter.priority);
        let stride = [100, 10, 1][waiter.priority as usize];
        waiter.key = class.map(|other| other.key).fold(self.last_served_key, u64::max) + stride;
        self.line.push(waiter);
        self.line.sort_by_key(|waiter| waiter.key);
    }

    /// The wait of a newcomer, at the back or by its priority, if nobody else came or went.
    pub(super) fn wait(&self, cost: u64, priority: Option<Priority>) -> Nanos {
        let mut future = self.clone();
        let id = usize::MAX;
        let newcomer =
            Waiter { id, cost, priority: priority.unwrap_or_default(), deadline: NEVER, key: 0 };
        match priority {
            Some(_) => future.enqueue(newcomer),
            None => future.line.push(newcomer),
        }
        future.line.iter_mut().for_each(|waiter| waiter.deadline = NEVER);
        future.serve();
        while cost > 0 && future.line.iter().any(|waiter| waiter.id == id) {
            future.tick();
        }
        future.now - self.now
    }

    pub(super) fn settle(&mut self, cost: u64, granted: Nanos, actual: u64) {
        let refund = cost.saturating_sub(actual);
        self.take(actual.saturating_sub(cost));
        if granted >= self.last_full {
            self.balance += whole(refund);
        }
        for used in self.used.iter_mut().filter(|used| used.0 == granted) {
            used.1 = used.1.saturating_sub(refund);
        }
        self.used.retain(|used| used.1 > 0);
        self.cap();
    }

    pub(super) fn lower_to(&mut self, remaining: u64) {
        match self.kind {
            Kind::Bucket => self.balance = self.balance.min(whole(remaining)),
            _ => self.take(self.tokens().saturating_sub(remaining)),
        }
    }

    pub(super) fn set_rate(&mut self, count: u64, period: Nanos) {
        (self.count, self.period) = (count, period);
        // What is finer than the new rate can tell apart is dropped.
        let grain = Ratio::from(*self.rate().denom());
        self.balance = (self.balance * grain).floor() / grain;
        if self.kind == Kind::SlidingLog {
            self.expire();
        } else {
            // Grants from before the new window's start still count, but can no longer be refunded.
            let start = self.now - self.now % period;
            self.used.iter_mut().filter(|used| used.0 < start).for_each(|used| used.0 = NEVER);
        }
        if self.kind != Kind::Bucket {
            self.set_capacity(count);
        }
    }

    pub(super) fn set_capacity(&mut self, capacity: u64) {
        self.capacity = capacity;
        self.cap();
        for Waiter { id, cost, .. } in self.line.clone() {
            if cost > capacity {
                self.end(id, Err(AcquireError::ExceedsCapacity { cost, capacity }));
            }
        }
    }
}
