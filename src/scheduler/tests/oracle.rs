//! The promises, stated by brute force over everything that has been granted.

use crate::algorithm::spec::Kind;

/// `count` tokens every `period` nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) kind: Kind,
    pub(super) capacity: u64,
    pub(super) count: u64,
    pub(super) period: u64,
}

impl Settings {
    /// Whether the algorithm's definition admits `cost` at `now`, after `grants` of a time and a cost.
    pub(super) fn admits(&self, grants: &[(u64, u64)], cost: u64, now: u64) -> bool {
        let Self { kind, capacity, count, period } = *self;
        let total = |counts: &dyn Fn(u64) -> bool| {
            grants.iter().filter(|it| counts(it.0)).map(|it| it.1).sum::<u64>()
        };
        let in_window = |ago| total(&|time| time / period + ago == now / period);
        // A waiter's turn is rounded up to a whole nanosecond, and it keeps that sliver of refill.
        let every_span_holds = |room: u64, mut taken: u64| {
            grants.iter().rev().all(|&(start, cost)| {
                taken += cost;
                taken * period < room * period + (now - start + 1) * count
            })
        };
        match kind {
            Kind::Bucket => every_span_holds(capacity, cost),
            Kind::LeakyBucket => every_span_holds(0, 0),
            Kind::FixedWindow => in_window(0) + cost <= count,
            Kind::SlidingLog => total(&|time| time + period > now) + cost <= count,
            Kind::SlidingCounter => {
                in_window(1) * (period - now % period) + (in_window(0) + cost) * period
                    <= count * period
            }
        }
    }
}
