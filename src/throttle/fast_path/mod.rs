//! The lock-free fast path: atomics that answer most calls without the lock.
//!
//! It only repeats or hands out what the scheduler has decided. Without this module, and the four
//! calls to it, a throttle is slower and still correct.
//!
//! Only the holder of the lock sets it up, and only while nobody waits:
//!
//! | After | Token caches | Cached refusals |
//! | --- | --- | --- |
//! | a grant | whole tokens, good for one tick of the coarse clock | none |
//! | a refusal | empty | when that cost will fit |
//! | anything else | empty | none |
//!
//! The two are never in use together, since a take from a cache would make a hint too short.

mod lending;
mod refusals;
mod thread_slot;
mod token_cache;

pub(super) use self::lending::{FastPath, Loans};
#[cfg(penstock_loom)]
pub use self::thread_slot::set_thread_slot;
