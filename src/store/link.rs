//! How a limiter is tied to a name in a store.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::any_rule::Specs;
use super::client::Client;
use super::dispatcher::Owner;
use super::session::{Common, Session};
use crate::notifier::Notifier;
use crate::permit::Issuer;
use crate::sync::Mutex;
use crate::time::Instant;
use crate::{Cost, Stats};

/// Stands between a name and a key. A key is text, which never holds its first byte.
const SEPARATOR: &[u8] = b"\xff:key:";

/// A place where processes share limits: `redis::Store` or `sqlite::Store`. This trait is sealed.
pub trait Store: Sealed {}

pub trait Sealed {
    fn owner(&self) -> &Arc<Owner>;
}

/// A builder's options for a store.
#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    store: Option<(Arc<Owner>, Vec<u8>)>,
    pub(crate) fallback: Option<Specs>,
}

impl Placement {
    pub(crate) fn set_store(&mut self, store: &impl Store, name: &[u8]) {
        self.store = Some((Arc::clone(store.owner()), name.into()));
    }

    pub(crate) fn link(self, max_waiters: usize) -> Option<Link> {
        let (owner, name) = self.store?;
        let (timeout, stats) = (owner.0.timeout.into(), Mutex::new(Stats::new()));
        let common = Arc::new(Common { fallback: self.fallback, max_waiters, timeout, stats });
        let stated_at = Arc::new(AtomicU64::new(owner.0.clock.now().0));
        Some(Link { owner, name, common, stated_at })
    }
}

/// What follows a name in the store's key.
pub(crate) enum KeyPart<'a> {
    None,
    Text(&'a str),
    /// The limit that requests without a key share.
    #[cfg(all(feature = "http", feature = "tower"))]
    Missing,
}

/// One limiter's tie to its store.
#[derive(Clone, Debug)]
pub struct Link {
    owner: Arc<Owner>,
    name: Vec<u8>,
    common: Arc<Common>,
    /// When the limiter was built or last reloaded.
    stated_at: Arc<AtomicU64>,
}

impl Link {
    pub(crate) fn client(&self, key: KeyPart<'_>, specs: Specs, issuer: Issuer) -> Arc<Client> {
        // Bytes 0xFD and 0xFE are not text either, so no two of these forms are ever the same.
        let suffix: [&[u8]; 2] = match key {
            KeyPart::None if self.name.windows(SEPARATOR.len()).any(|part| part == SEPARATOR) => {
                [b"\xfe", b""]
            }
            KeyPart::None => [b"", b""],
            KeyPart::Text(text) => [SEPARATOR, text.as_bytes()],
            #[cfg(all(feature = "http", feature = "tower"))]
            KeyPart::Missing => [SEPARATOR, b"\xfd"],
        };
        let key = [&self.owner.0.prefix, &self.name, suffix[0], suffix[1]].concat();
        let stated_at = Instant(self.stated_at.load(Ordering::Relaxed));
        Client::new(
            Arc::clone(&self.owner.0),
            key,
            Session::new(Arc::clone(&self.common), issuer, specs, stated_at),
        )
    }

    /// Has keys that are added from now on override the settings that are stored.
    pub(crate) fn restate(&self) {
        self.stated_at.store(self.owner.0.clock.now().0, Ordering::Relaxed);
    }

    pub(crate) fn send(&self, notifier: &Notifier) {
        self.owner.0.send(notifier);
    }

    pub(crate) fn stats<C: Cost>(&self) -> Stats<C> {
        let Stats { granted, used, throttled, waited, time_waited, timeouts } =
            *self.common.stats.lock();
        let [granted, used] = [granted, used].map(|wide| C::from_fn(|index| wide[index]));
        Stats { granted, used, throttled, waited, time_waited, timeouts }
    }
}
