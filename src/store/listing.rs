//! The limits that a store holds, for tools that bring no configuration of their own.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use super::dispatcher::Owner;
use super::error::StoreError;
use super::key::KeyPart;
use super::link::Placement;
use super::protocol::{AnyRule, Record, Unusable, Wide, journal, members};
use super::session::{Session, View};
use crate::Status;
use crate::algorithm::spec::Kind;
use crate::limit::Change;
use crate::permit::Issuer;
use crate::scheduler::{Control, Options, Schedule};
use crate::store::Link;
use crate::time::Instant;

/// Some of a store's keys, each with the store's clock and its value.
pub(crate) type Page = Vec<(Vec<u8>, Instant, Vec<u8>)>;

/// Reads the next page, if there is one.
pub(crate) type Pages = Box<dyn FnMut() -> Result<Option<Page>, StoreError> + Send>;

/// One limit in a store, as the last process to ask had configured it. From a store's `limits` or
/// `limit`.
///
/// ```
/// # #[cfg(feature = "sqlite")] {
/// # let folder = tempfile::TempDir::new()?;
/// let store = penstock::sqlite::Store::open(folder.path().join("quota.db"))?;
/// store.bucket("search", 10, "10/day")?.try_acquire(4)?;
///
/// let search = store.limit("search", None)?.expect("it is in use");
/// assert_eq!(search.statuses()[0].available, 6);
/// search.reset()?;
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct StoredLimit {
    owner: Arc<Owner>,
    /// Without the store's prefix.
    stored_key: Vec<u8>,
    configured: Box<AnyRule>,
    statuses: Vec<Status>,
}

impl StoredLimit {
    pub(crate) fn find(
        owner: &Arc<Owner>,
        name: &[u8],
        key: Option<&str>,
    ) -> Result<Option<Self>, StoreError> {
        let dispatcher = &owner.dispatcher;
        dispatcher.check_process()?;
        let Some(suffix) = key.map_or(KeyPart::None, KeyPart::Text).suffix(name) else {
            return Ok(None);
        };
        let mut page = dispatcher.backend.read(&[&dispatcher.prefix, name, &suffix].concat())?;
        page.pop().and_then(|entry| Self::read(owner, entry)).transpose()
    }

    fn read(
        owner: &Arc<Owner>,
        (mut key, clock, value): (Vec<u8>, Instant, Vec<u8>),
    ) -> Option<Result<Self, StoreError>> {
        let unusable =
            |why: Unusable| StoreError::unusable(why, owner.dispatcher.backend.place(), None);
        let record = match journal::replay(&value) {
            Ok(replayed) => Some(replayed.record).filter(|record| !record.askers.is_empty())?,
            Err(why) => return Some(Err(unusable(why))),
        };
        key.drain(..owner.dispatcher.prefix.len());
        let configured = Box::new(*record.limit().configured());
        let statuses = statuses(owner, record, clock);
        Some(Ok(Self { owner: Arc::clone(owner), stored_key: key, configured, statuses }))
    }

    /// The name that the limiter was built with.
    pub fn name(&self) -> &[u8] {
        KeyPart::split(&self.stored_key).0
    }

    /// The key's text, if it is a key of a [`Keyed`](crate::Keyed).
    pub fn key(&self) -> Option<&str> {
        match KeyPart::split(&self.stored_key).1 {
            KeyPart::Text(text) => Some(text),
            KeyPart::None | KeyPart::Missing => None,
        }
    }

    /// The name of its [algorithm](crate::algorithm), or of each in a tuple.
    pub fn algorithms(&self) -> impl Iterator<Item = &'static str> {
        members(&self.configured).map(|spec| match spec.kind {
            Kind::Bucket => "Bucket",
            Kind::LeakyBucket => "LeakyBucket",
            Kind::FixedWindow => "FixedWindow",
            Kind::SlidingLog => "SlidingLog",
            Kind::SlidingCounter => "SlidingCounter",
        })
    }

    /// Its status when it was read. A tuple has one for each member, with the wait and the cause of
    /// the whole. `waiting` is how many calls the store holds a place in line for.
    pub fn statuses(&self) -> &[Status] {
        &self.statuses
    }

    /// [`Throttle::pause_for`](crate::Throttle::pause_for). It returns when the store has it.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub fn pause_for(&self, span: Duration) -> Result<(), StoreError> {
        self.change(Change::Pause(span.into()))
    }

    /// [`Throttle::resume`](crate::Throttle::resume). It returns when the store has it.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub fn resume(&self) -> Result<(), StoreError> {
        self.change(Change::Resume)
    }

    /// [`Throttle::reset`](crate::Throttle::reset). It returns when the store has it.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub fn reset(&self) -> Result<(), StoreError> {
        self.change(Change::Reset)
    }

    fn change(&self, change: Change<Wide>) -> Result<(), StoreError> {
        let (name, key) = KeyPart::split(&self.stored_key);
        let client = link(&self.owner, name).client(key, &*self.configured, Issuer::random());
        client.with(|limit| limit.control(&Control::Change(change)));
        self.owner.flush()
    }
}

fn link(owner: &Arc<Owner>, name: &[u8]) -> Link<Wide> {
    let mut placement = Placement::default();
    placement.set_store(owner, name);
    placement.link(Options::default()).expect("it has a store")
}

/// What a process would be told that had just received `record`.
fn statuses(owner: &Arc<Owner>, mut record: Record, clock: Instant) -> Vec<Status> {
    record.drop_lapsed_claims(clock);
    let waiting = record.claims.iter().map(|claim| claim.demand.calls as usize).sum();
    let members = members(&record.limit().rule).count();
    let view = View::new(record, clock, Some(Instant::ORIGIN));
    let session = Session::start(&link(owner, b"").tie, Issuer(0), view, true);
    let whole = session.status().expect("one token is within any capacity");
    let of_member = |member: usize| Status {
        available: whole.available[member],
        retry_after: whole.retry_after,
        cause: whole.cause,
        capacity: whole.capacity[member],
        configured_rate: whole.configured_rate[member],
        rate: whole.rate[member],
        waiting,
        is_fallback: false,
    };
    (0..members).map(of_member).collect()
}

/// The iterator of a store's `limits`.
///
/// A limit that is damaged gives an error, and the others follow. If the store fails, that error is
/// the last item.
#[must_use = "iterators do nothing unless they are consumed"]
pub struct StoredLimits {
    owner: Arc<Owner>,
    page: Page,
    /// There are none after the last, or after a failure.
    pages: Option<Pages>,
    /// Redis may give a key twice.
    seen: HashSet<u64>,
    hasher: RandomState,
}

impl StoredLimits {
    pub(crate) fn new(owner: &Arc<Owner>) -> Self {
        let pages = Some(Arc::clone(&owner.dispatcher.backend).scan(&owner.dispatcher.prefix));
        Self {
            owner: Arc::clone(owner),
            page: Page::new(),
            pages,
            seen: HashSet::new(),
            hasher: RandomState::new(),
        }
    }
}

impl Iterator for StoredLimits {
    type Item = Result<StoredLimit, StoreError>;

    fn next(&mut self) -> Option<Self::Item> {
        let dispatcher = &self.owner.dispatcher;
        loop {
            while let Some(entry) = self.page.pop() {
                if self.seen.insert(self.hasher.hash_one(&entry.0))
                    && let Some(limit) = StoredLimit::read(&self.owner, entry)
                {
                    return Some(limit);
                }
            }
            let mut pages = self.pages.take()?;
            match dispatcher.check_process().and_then(|()| pages()).transpose()? {
                Ok(page) => self.page = page,
                Err(error) => return Some(Err(error)),
            }
            self.pages = Some(pages);
        }
    }
}

impl std::fmt::Debug for StoredLimits {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StoredLimits").finish_non_exhaustive()
    }
}
