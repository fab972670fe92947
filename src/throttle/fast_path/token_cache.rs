//! Tokens that threads take by compare-and-swap.

use std::sync::OnceLock;

use crossbeam_utils::CachePadded;

use super::thread_slot;
use crate::Clock;
use crate::permit::Serial;
use crate::sync::{AtomicU32, AtomicU64, Ordering};
use crate::time::Instant;

/// Threads share one cache until one of them loses a race for it. From then on there are this
/// many, each on a cache line of its own.
pub(super) const SPREAD: usize = 8;

/// A caller that loses a race stays off the cache line for this many spins, about a microsecond,
/// so that the winner gets a run of takes. A dozen is too few between distant cores.
const BACKOFF_SPINS: u32 = 64;

/// A cache holds at most this many tokens, so that neither half of its word overflows.
pub(super) const MOST_LENT: u64 = u32::MAX as u64;
const ONE_TAKE: u64 = 1 << 32;

#[derive(Default)]
pub(super) struct TokenCaches {
    first: TokenCache,
    spread: OnceLock<Box<[CachePadded<TokenCache>; SPREAD]>>,
}

#[derive(Default)]
pub(super) struct TokenCache {
    /// The lent tokens that are still there in the low half, and the takes so far in the high one.
    word: AtomicU64,
    /// The clock's stamp for the tick in which they may be taken.
    stamp: AtomicU64,
    /// When they were lent, which is the time on their permits.
    lent_at: AtomicU64,
    /// The serial's tokens once the last of them has gone, and its calls and life before the first.
    last_token: AtomicU64,
    calls: AtomicU32,
    life: AtomicU32,
}

impl TokenCaches {
    pub(super) fn new() -> Self {
        let caches = Self::default();
        // Loom cannot see how a `OnceLock` orders memory.
        if cfg!(penstock_loom) {
            caches.spread.get_or_init(Box::default);
        }
        caches
    }

    /// The index of this thread's cache. That of the first one is [`SPREAD`].
    #[inline]
    pub(super) fn own_index(&self) -> usize {
        if self.spread.get().is_some() { thread_slot::get() % SPREAD } else { SPREAD }
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> &TokenCache {
        self.spread.get().and_then(|caches| caches.get(index)).map_or(&self.first, |cache| cache)
    }

    /// Takes `cost` from this thread's cache, and gives the time and the serial of the grant.
    #[inline(always)]
    pub(super) fn take(&self, cost: u64, clock: &Clock) -> Option<(Instant, Serial<u64>)> {
        loop {
            let cache = match self.spread.get() {
                Some(caches) => &caches[thread_slot::get() % SPREAD],
                None => &self.first,
            };
            // Acquire: pairs with `fill`, so the other fields are no older than this loan.
            let word = cache.word.load(Ordering::Acquire);
            let left = word & MOST_LENT;
            // A cost of zero wraps and fails too: only the scheduler knows whether it is closed.
            if cost.wrapping_sub(1) >= left || clock.stamp()? != cache.stamp.load(Ordering::Relaxed)
            {
                return None;
            }
            let lent_at = Instant(cache.lent_at.load(Ordering::Relaxed));
            let taken = word + ONE_TAKE - cost;
            let serial = Serial::new(
                cache.last_token.load(Ordering::Relaxed).wrapping_sub(left - cost),
                cache.calls.load(Ordering::Relaxed).wrapping_add((taken >> 32) as u32),
                cache.life.load(Ordering::Relaxed),
            );
            // Relaxed: takes and `empty` all modify this one word, so each token goes to only one
            // of them. If the same count was lent anew meanwhile, we take from that loan, which was
            // good at some instant of this call.
            if cache
                .word
                .compare_exchange(word, taken, Ordering::Relaxed, Ordering::Relaxed)
                .is_ok()
            {
                return Some((lent_at, serial));
            }
            self.back_off();
        }
    }

    #[cold]
    fn back_off(&self) {
        self.spread.get_or_init(Box::default);
        thread_slot::claim();
        (0..BACKOFF_SPINS).for_each(|_| std::hint::spin_loop());
    }
}

impl TokenCache {
    /// Lends `tokens` whose serials follow `serial`.
    #[inline]
    pub(super) fn fill(&self, tokens: u64, serial: Serial<u64>, stamp: u64, now: Instant) {
        self.stamp.store(stamp, Ordering::Relaxed);
        self.lent_at.store(now.0, Ordering::Relaxed);
        self.last_token.store(serial.tokens.saturating_add(tokens), Ordering::Relaxed);
        self.calls.store(serial.calls(), Ordering::Relaxed);
        self.life.store(serial.life(), Ordering::Relaxed);
        // Release: publishes the stores above.
        self.word.store(tokens, Ordering::Release);
    }

    /// Takes back what is left. Gives that, and how many takes there were.
    #[inline]
    pub(super) fn empty(&self) -> (u64, u32) {
        // Relaxed: a take lands before this exchange and is counted, or after it and fails.
        let word = self.word.swap(0, Ordering::Relaxed);
        (word & MOST_LENT, (word >> 32) as u32)
    }
}
