//! The requests of one limit that are not decided yet, in this layer or in one further in.
//!
//! A permit comes back if a layer further in refuses its request. Until that is known the limit
//! only looks empty, so a refusal does not stand while such a request is *deciding*. The refused
//! request is *parked*, and asks again if a permit has come back.
//!
//! Nobody is parked for good. A request parks only while another is deciding or released, and each
//! one that leaves releases more.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use crate::notifier::{Notifier, unlock_and_notify};
use crate::sync::{AtomicUsize, Mutex, Ordering};

/// With one, a line that has formed would never drain faster than it does at first. With all, each
/// refund would have the whole line ask its store again.
const RELEASED_PER_LEAVER: usize = 2;

/// A key's hash. Keys that share one only wait for each other's decisions.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LineId(u64);

/// A layer's lines. A limit has one only while a request has a [`Place`] in it.
#[derive(Default)]
pub(super) struct Lines {
    hasher: RandomState,
    lines: Mutex<HashMap<LineId, Line>>,
    /// How many there are. It is written under the lock and publishes nothing, so it is relaxed.
    len: AtomicUsize,
}

/// Requests are numbered in their order of arrival. Each is in exactly one of the collections.
#[derive(Default)]
struct Line {
    arrivals: u64,
    refunds: u64,
    /// Those that are asking this limit, or hold its permit and are undecided further in.
    deciding: BTreeSet<u64>,
    parked: BTreeMap<u64, Arc<Notifier>>,
    /// Those that were parked, and have been told to look again.
    released: BTreeSet<u64>,
}

/// One request in a line. It leaves when it is dropped.
pub(super) struct Place {
    lines: Arc<Lines>,
    id: LineId,
    number: u64,
    /// The line's refunds when it last asked.
    refunds: u64,
    /// The line's arrivals when it was last refused. No later one can have caused that.
    rivals: u64,
    pub(super) notifier: Arc<Notifier>,
}

/// What a request does next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    Ask,
    Wait,
    /// Its refusal stands.
    GiveUp,
}

impl Lines {
    pub(super) fn id_of(&self, key: &impl Hash) -> LineId {
        LineId(self.hasher.hash_one(key))
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len.load(Ordering::Relaxed) == 0
    }

    pub(super) fn contains(&self, id: LineId) -> bool {
        self.lines.lock().contains_key(&id)
    }

    /// A place for a request that has its permit.
    pub(super) fn hold(self: &Arc<Self>, id: LineId) -> Place {
        self.join(id, |_| Turn::Ask).0
    }

    /// A place for a request that has yet to ask. It leaves refunds to those who wait for them.
    pub(super) fn arrive(self: &Arc<Self>, id: LineId) -> (Place, Turn) {
        self.join(id, |line| {
            let has_waiters = !line.parked.is_empty() || !line.released.is_empty();
            if has_waiters && line.refunds > 0 { Turn::Wait } else { Turn::Ask }
        })
    }

    fn join(self: &Arc<Self>, id: LineId, turn: impl FnOnce(&Line) -> Turn) -> (Place, Turn) {
        let notifier = Arc::default();
        let mut lines = self.lines.lock();
        let line = lines.entry(id).or_default();
        let turn = turn(line);
        let number = line.arrivals;
        let mut place =
            Place { lines: Arc::clone(self), id, number, refunds: 0, rivals: 0, notifier };
        line.arrivals += 1;
        place.enter(line, turn);
        self.len.store(lines.len(), Ordering::Relaxed);
        (place, turn)
    }
}

impl Line {
    fn remove(&mut self, number: u64) {
        self.deciding.remove(&number);
        self.parked.remove(&number);
        self.released.remove(&number);
    }
}

impl Place {
    /// What follows a refusal by this layer's limit.
    pub(super) fn after_refusal(&mut self) -> Turn {
        self.step(|place, line| {
            place.rivals = line.arrivals;
            if line.deciding.len() > 1 {
                Turn::Wait
            } else if line.refunds > place.refunds {
                Turn::Ask
            } else {
                Turn::GiveUp
            }
        })
    }

    /// What follows a wait.
    pub(super) fn after_wait(&mut self) -> Turn {
        self.step(|place, line| {
            if !line.released.contains(&place.number) {
                Turn::Wait
            } else if line.refunds > place.refunds {
                Turn::Ask
            } else if line.deciding.range(..place.rivals).next().is_some() {
                Turn::Wait
            } else {
                Turn::GiveUp
            }
        })
    }

    /// Ends a wait out of turn.
    pub(super) fn stop_waiting(&mut self) -> Turn {
        self.step(|_, _| Turn::Ask)
    }

    /// Leaves the line after the request's permit has been given back.
    pub(super) fn leave_refunded(mut self) {
        self.step(|_, line| {
            line.refunds += 1;
            Turn::GiveUp
        });
    }

    fn step(&mut self, turn: impl FnOnce(&mut Self, &mut Line) -> Turn) -> Turn {
        let lines = Arc::clone(&self.lines);
        let mut lines = lines.lines.lock();
        let line = lines.get_mut(&self.id).expect("a line lasts as long as its places");
        let turn = turn(self, line);
        self.enter(line, turn);
        turn
    }

    fn enter(&mut self, line: &mut Line, turn: Turn) {
        match turn {
            Turn::Ask => {
                line.remove(self.number);
                line.deciding.insert(self.number);
                self.refunds = line.refunds;
            }
            Turn::Wait => {
                line.remove(self.number);
                line.parked.insert(self.number, Arc::clone(&self.notifier));
            }
            Turn::GiveUp => {}
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut lines = self.lines.lines.lock();
        let line = lines.get_mut(&self.id).expect("a line lasts as long as its places");
        line.remove(self.number);
        let mut waiters = Vec::new();
        while waiters.len() < RELEASED_PER_LEAVER
            && let Some((number, notifier)) = line.parked.pop_first()
        {
            line.released.insert(number);
            waiters.push(notifier);
        }
        if line.deciding.is_empty() && line.released.is_empty() {
            lines.remove(&self.id);
            self.lines.len.store(lines.len(), Ordering::Relaxed);
        }
        unlock_and_notify(lines, waiters);
    }
}
