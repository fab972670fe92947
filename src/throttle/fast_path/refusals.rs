//! Refusals that later callers repeat without the lock.

use crate::Clock;
use crate::sync::{AtomicU32, AtomicU64, Ordering};
use crate::time::{Instant, Span};

/// How far the coarse clock is assumed to lag at worst. Two ticks are usual, which is 2 to 20 ms.
/// The rest is for a kernel whose timekeeping processor was held up.
pub(super) const COARSE_LAG: Span = Span::millis(50);

/// A cost has the slot at its remainder by this, so that callers of mixed costs each keep theirs.
const SLOTS: usize = 16;

/// Marks a turn that was over [`COARSE_LAG`] off when it was cached. Others need a precise clock.
const FAR: u32 = 1 << 31;

/// When each of a few costs will fit. A slot is read as one, in the manner of a seqlock.
#[derive(Default)]
pub(super) struct CachedRefusals {
    /// It changes whenever a turn is written.
    version: AtomicU32,
    /// The cost, and [`FAR`]. It is zero while the slot is not in use.
    labels: [AtomicU32; SLOTS],
    turns: [AtomicU64; SLOTS],
}

impl CachedRefusals {
    /// How long `cost` has to wait, if that is cached and `is_current` at the time. By the coarse
    /// clock, a hint may be two ticks too long.
    #[inline(always)]
    pub(super) fn wait(
        &self,
        cost: u64,
        clock: &Clock,
        is_current: impl Fn(Instant) -> bool,
    ) -> Option<Span> {
        let slot = cost as usize % SLOTS;
        // Acquire, three times: each pairs with a store in `insert`. If the turn is from a later
        // refusal than the label, we then see that the version has changed.
        let version = self.version.load(Ordering::Acquire);
        let label = self.labels[slot].load(Ordering::Acquire);
        if label == 0 || u64::from(label & !FAR) != cost {
            return None;
        }
        let turn = Instant(self.turns[slot].load(Ordering::Acquire));
        if self.version.load(Ordering::Relaxed) != version {
            return None;
        }
        if label & FAR != 0
            && let Some(coarse) = clock.coarse()
            && coarse.0 < turn.0 - COARSE_LAG.0
        {
            return is_current(coarse).then_some(Span(turn.0 - coarse.0));
        }
        let (now, lag) = clock.quick();
        (now < turn && is_current(now)).then(|| Span(turn.0 - now.0 + lag.0))
    }

    /// Caches a refusal, and gives its slot as a bit. Only the holder of the lock calls this.
    #[inline]
    pub(super) fn insert(&self, cost: u64, turn: Instant, now: Instant) -> u16 {
        if cost >= FAR.into() || turn + COARSE_LAG == Instant::NEVER {
            return 0;
        }
        let slot = cost as usize % SLOTS;
        let far = if turn - now > COARSE_LAG { FAR } else { 0 };
        self.labels[slot].store(0, Ordering::Relaxed);
        self.version.store(self.version.load(Ordering::Relaxed).wrapping_add(1), Ordering::Release);
        self.turns[slot].store(turn.0, Ordering::Release);
        self.labels[slot].store(cost as u32 | far, Ordering::Release);
        1 << slot
    }

    #[inline]
    pub(super) fn remove(&self, slot: usize) {
        // Relaxed: whoever learns of our change in any other way also sees this store.
        self.labels[slot].store(0, Ordering::Relaxed);
    }
}
