//! `Keyed` buckets, beside the peers' keyed limiters.

use std::hash::Hash;
use std::sync::{Arc, LazyLock};

use hashbrown::HashMap;
use parking_lot::Mutex;
use penstock::Keyed;

use super::{AMPLE, DRAINING};
use crate::support::peers::Limit;
use crate::support::{Row, ok};

/// Empty after one call.
const ONE_AN_HOUR: Limit = Limit::new(1, 1.0 / 3600.0);

/// Calls go through the keys in this order, which is this long.
const PICKS: usize = 1 << 20;

/// Every key is used once before timing starts.
fn row<K: Clone + Hash + Eq + Send + Sync + 'static>(
    name: String,
    threads: usize,
    limit: Limit,
    keys: u64,
    key: fn(u64) -> K,
    skew: i32,
) -> Row {
    let picks = Arc::new(LazyLock::new(move || {
        let mut random = fastrand::Rng::with_seed(keys);
        (0..PICKS).map(|_| key((random.f64().powi(skew) * keys as f64) as u64)).collect::<Vec<_>>()
    }));
    let (ours, theirs) = (Arc::clone(&picks), Arc::clone(&picks));
    let penstock = move || {
        let keyed = Keyed::<K, _>::from(limit.bucket());
        (0..keys).for_each(|index| assert!(keyed.try_acquire(&key(index), 1).is_ok()));
        (keyed, ours.to_vec())
    };
    let governor = move || {
        let keyed = governor::RateLimiter::keyed(limit.quota());
        (0..keys).for_each(|index| assert!(keyed.check_key(&key(index)).is_ok()));
        (keyed, theirs.to_vec())
    };
    let (for_quota, for_net) = (Arc::clone(&picks), Arc::clone(&picks));
    let quota = move || {
        let policy = quota::QuotaPolicy::new().set_capacity(limit.capacity as f64);
        let pool = quota::QuotaPool::<K>::with_key_type(
            policy.set_refill_rate(quota::RefillRate::per_sec(limit.per_second)),
            limit.capacity,
        );
        (0..keys).for_each(|index| _ = pool.check(&key(index), 1));
        (pool, for_quota.to_vec())
    };
    let throttle_net = move || {
        let (amount, period) = limit.per_period();
        let keyed = throttle_net::PerKey::<K>::builder()
            .rate(amount, period)
            .burst(limit.capacity as u32)
            .build();
        (0..keys).for_each(|index| _ = keyed.try_acquire(&key(index)));
        (keyed, for_net.to_vec())
    };
    let row = Row::new("keyed", name, threads)
        .with("penstock", penstock, |(keyed, picks), n| {
            ok(keyed.try_acquire(&picks[n as usize % PICKS], 1))
        })
        .with("governor", governor, |(keyed, picks), n| {
            ok(keyed.check_key(&picks[n as usize % PICKS]))
        })
        .with("quota", quota, |(pool, picks), n| ok(pool.consume(&picks[n as usize % PICKS], 1)))
        .with("throttle-net", throttle_net, |(keyed, picks), n| {
            keyed.try_acquire(&picks[n as usize % PICKS])
        });
    if threads > 1 {
        return row;
    }
    let locked_map = move || {
        (
            Mutex::new((0..keys).map(|index| (key(index), 0_u64)).collect::<HashMap<_, _>>()),
            picks.to_vec(),
        )
    };
    row.with("locked map, no clock", locked_map, |(map, picks), n| {
        map.lock().get_mut(&picks[n as usize % PICKS]).map(|calls| *calls += 1).is_some()
    })
    .baseline()
}

pub fn rows() -> Vec<Row> {
    let host = |index| format!("host-{index}.example.org");
    let mut rows = Vec::new();
    for (state, limit) in [("part drained", DRAINING), ("empty", ONE_AN_HOUR), ("full", AMPLE)] {
        for (count, keys) in [("1,000", 1_000), ("1M", 1_000_000)] {
            for threads in [1, 2] {
                rows.push(row(
                    format!("{count} u64 keys, {state}"),
                    threads,
                    limit,
                    keys,
                    |index| index,
                    1,
                ));
                rows.push(row(
                    format!("{count} String keys, {state}"),
                    threads,
                    limit,
                    keys,
                    host,
                    1,
                ));
            }
        }
    }
    rows.push(row(
        "1,000 u64 keys, saturated".into(),
        1,
        Limit::new(10, 100.0),
        1_000,
        |index| index,
        1,
    ));
    for threads in [1, 8, 64] {
        rows.push(row(
            "50,000 skewed keys, 100/s".into(),
            threads,
            Limit::new(100, 100.0),
            50_000,
            |index| index,
            8,
        ));
    }
    #[cfg(feature = "tokio")]
    rows.push(
        Row::new("keyed", "acquire_async, 1,000 keys", 1)
            .with(
                "penstock",
                || Keyed::<u64, _>::from(DRAINING.bucket()),
                |keyed, n| ok(super::ready(keyed.acquire_async(&(n % 1_000), 1, None))),
            )
            .with(
                "governor",
                || governor::RateLimiter::keyed(DRAINING.quota()),
                |keyed, n| {
                    super::ready(keyed.until_key_ready(&(n % 1_000)));
                    true
                },
            ),
    );
    rows
}
