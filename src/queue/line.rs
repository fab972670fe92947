//! The order in which waiters are served.

use std::collections::{BTreeMap, BTreeSet};

use crate::time::{NEVER, Nanos};

/// How urgent a request is.
///
/// Requests of one priority are served first come, first served. While two neighbouring
/// priorities both have a backlog, the higher gets ten grants for each one of the lower, whatever
/// their costs. So no priority starves.
///
/// ```
/// use penstock::{Priority, TokenBucket};
///
/// let bucket = TokenBucket::new(5, "2/s")?;
/// bucket.request(1).priority(Priority::High).wait()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// Background work.
    Low,
    /// What `acquire` uses.
    #[default]
    Normal,
    /// Urgent calls.
    High,
}

impl Priority {
    fn stride(self) -> u64 {
        match self {
            Self::Low => 100,
            Self::Normal => 10,
            Self::High => 1,
        }
    }
}

/// A place in line. The lowest is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    key: u64,
    serial: u64,
    priority: Priority,
}

#[derive(Debug)]
pub(super) struct Waiter<C, H> {
    pub(super) cost: C,
    pub(super) joined: Nanos,
    pub(super) deadline: Nanos,
    /// When the plan expects it to be served.
    pub(super) turn: Nanos,
    /// When it will look again without being woken.
    pub(super) alarm: Nanos,
    /// What wakes it.
    pub(super) handle: H,
}

/// One line ordered by ticket, as in self-clocked fair queueing. Every change is O(log n).
#[derive(Debug)]
pub(super) struct Line<C, H> {
    /// Kept apart by priority only so that each priority's last ticket is at hand.
    classes: [BTreeMap<Ticket, Waiter<C, H>>; 3],
    deadlines: BTreeSet<(Nanos, Ticket)>,
    len: usize,
    last_served_key: u64,
    serial: u64,
}

impl<C, H> Line<C, H> {
    pub(super) fn new() -> Self {
        Self {
            classes: Default::default(),
            deadlines: BTreeSet::new(),
            len: 0,
            last_served_key: 0,
            serial: 0,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The place that a newcomer gets.
    pub(super) fn ticket(&mut self, priority: Priority) -> Ticket {
        let last = self.classes[priority as usize].last_key_value().map_or(0, |(last, _)| last.key);
        self.serial += 1;
        Ticket {
            key: last.max(self.last_served_key) + priority.stride(),
            serial: self.serial,
            priority,
        }
    }

    pub(super) fn insert(&mut self, ticket: Ticket, waiter: Waiter<C, H>) {
        if waiter.deadline != NEVER {
            self.deadlines.insert((waiter.deadline, ticket));
        }
        self.classes[ticket.priority as usize].insert(ticket, waiter);
        self.len += 1;
    }

    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<Waiter<C, H>> {
        let waiter = self.classes[ticket.priority as usize].remove(&ticket)?;
        if waiter.deadline != NEVER {
            self.deadlines.remove(&(waiter.deadline, ticket));
        }
        self.len -= 1;
        Some(waiter)
    }

    pub(super) fn note_served(&mut self, ticket: Ticket) {
        self.last_served_key = ticket.key;
    }

    pub(super) fn get_mut(&mut self, ticket: Ticket) -> Option<&mut Waiter<C, H>> {
        self.classes[ticket.priority as usize].get_mut(&ticket)
    }

    pub(super) fn head(&self) -> Option<(Ticket, &Waiter<C, H>)> {
        let heads = self.classes.iter().filter_map(BTreeMap::first_key_value);
        heads.map(|(&ticket, waiter)| (ticket, waiter)).min_by_key(|&(ticket, _)| ticket)
    }

    /// The first waiter behind the place `ticket`.
    pub(super) fn behind(&self, ticket: Ticket) -> Option<&Waiter<C, H>> {
        let nexts = self.classes.iter().filter_map(|class| class.range(ticket..).next());
        nexts.min_by_key(|&(ticket, _)| ticket).map(|(_, waiter)| waiter)
    }

    pub(super) fn first_deadline(&self) -> Option<(Nanos, Ticket)> {
        self.deadlines.first().copied()
    }

    /// Everyone, in the order of service.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (Ticket, &mut Waiter<C, H>)> {
        let mut classes = self.classes.each_mut().map(|class| class.iter_mut().peekable());
        std::iter::from_fn(move || {
            let nexts = classes.iter_mut().filter_map(|class| Some((*class.peek()?.0, class)));
            let (ticket, class) = nexts.min_by_key(|&(ticket, _)| ticket)?;
            Some((ticket, class.next()?.1))
        })
    }
}
