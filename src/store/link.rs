//! How a limiter is tied to a name in a store.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::client::Client;
use super::dispatcher::{Dispatcher, NODES, Owner};
use super::health::Health;
use super::key::KeyPart;
use super::protocol::{AnyRule, any_rule};
use crate::algorithm::rule::Rule;
use crate::notifier::Notifier;
use crate::permit::Issuer;
use crate::scheduler::Options;
use crate::sync::Mutex;
use crate::time::Instant;
use crate::{Clock, Cost, Stats};

/// A place where processes share limits: `redis::Store` or `sqlite::Store`. This trait is sealed.
#[expect(private_bounds, reason = "that seals it")]
pub trait Store: Sealed {}

pub(crate) trait Sealed {
    fn owner(&self) -> &Arc<Owner>;
}

/// A builder's options for a store.
#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    store: Option<(Arc<Owner>, Vec<u8>)>,
    fallback: Option<Box<AnyRule>>,
}

impl Placement {
    pub(crate) fn set_store(&mut self, owner: &Arc<Owner>, name: &[u8]) {
        self.store = Some((Arc::clone(owner), name.into()));
    }

    pub(crate) fn set_fallback(&mut self, rule: &impl Rule) {
        self.fallback = Some(any_rule(rule).into());
    }

    /// Chooses between a stored limit and a local one.
    pub(crate) fn link<C: Cost>(self, options: Options) -> Option<Link<C>> {
        let (owner, name) = self.store?;
        let dispatcher = Arc::clone(&owner.dispatcher);
        let tie = Tie {
            options: Options { is_simulated: dispatcher.clock.is_simulated(), ..options },
            id: dispatcher.next_id.fetch_add(1 << 32, Ordering::Relaxed),
            dispatcher,
            name,
            fallback: self.fallback,
            last_number: AtomicU64::new(0),
            stats: Mutex::new(Stats::new()),
        };
        Some(Link { tie: Arc::new(tie), _owner: owner })
    }
}

/// What the clients of one limiter have in common.
#[derive(Debug)]
pub(crate) struct Tie<C> {
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) name: Vec<u8>,
    pub(super) fallback: Option<Box<AnyRule>>,
    pub(super) options: Options,
    /// Tells this limiter from all others in the fleet.
    pub(super) id: u64,
    last_number: AtomicU64,
    /// A client's lock may be held when this is taken.
    pub(super) stats: Mutex<Stats<C>>,
}

impl<C> Tie<C> {
    #[inline]
    pub(super) fn health(&self, node: usize) -> &Health {
        &self.dispatcher.health[node % NODES]
    }

    /// The parts of the key that ends in `suffix`.
    pub(super) fn key<'a>(&'a self, suffix: Option<&'a [u8]>) -> [&'a [u8]; 3] {
        [&self.dispatcher.prefix, &self.name, suffix.unwrap_or_default()]
    }

    /// A number for a request or a change. It goes on counting when a key is dropped and comes back.
    pub(super) fn next_number(&self) -> u64 {
        // Relaxed: each client takes its numbers under its own lock.
        self.last_number.fetch_add(1, Ordering::Relaxed) + 1
    }
}

/// One limiter's way to its store, which it keeps open.
#[derive(Clone, Debug)]
pub(crate) struct Link<C> {
    pub(super) tie: Arc<Tie<C>>,
    _owner: Arc<Owner>,
}

impl<C: Cost> Link<C> {
    pub(crate) fn client(&self, key: KeyPart<'_>, rule: &impl Rule, issuer: Issuer) -> Client<C> {
        Client::new(&self.tie, key.suffix(&self.tie.name), any_rule(rule), issuer)
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.tie.dispatcher.clock
    }

    /// For a thread that has joined a line, and is about to sleep until `alarm`.
    pub(crate) fn send(&self, notifier: &Notifier, alarm: Instant) {
        self.tie.dispatcher.send(notifier, alarm);
    }

    pub(crate) fn stats(&self) -> Stats<C> {
        *self.tie.stats.lock()
    }
}
