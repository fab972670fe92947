//! The line: one first-in, first-out list for each priority.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::priority::{Priority, Shares};
use super::sum_tree::{Place, Run, SumTree};
use super::waiter::{Ticket, Totals, Waiter};
use crate::notifier::Notifier;
use crate::permit::Outcome;
use crate::time::Instant;
use crate::{AcquireError, Cost};

#[derive(Debug)]
pub(crate) struct WaitQueue<C: Cost> {
    lists: [SumTree<Waiter<C>>; 3],
    pub(crate) shares: Shares,
    last_serial: u64,
    /// Outcomes that their waiters have not yet come to collect.
    finished: BTreeMap<Ticket, Outcome<C>>,
    /// Whom to wake once the lock is released.
    pub(crate) to_notify: Vec<Arc<Notifier>>,
}

/// A run of waiters of one priority, or a single one, as [`WaitQueue::search`] shows it.
pub(crate) struct Group<'a, C> {
    /// Those of any priority who are served before all of the group.
    pub(crate) ahead: Totals<C>,
    /// Those of its own priority among them.
    pub(crate) before: &'a Totals<C>,
    pub(crate) totals: &'a Totals<C>,
    pub(crate) priority: Priority,
    pub(crate) place: Place,
    pub(crate) single: Option<(Ticket, &'a Waiter<C>)>,
}

impl<C: Cost> WaitQueue<C> {
    pub(crate) fn new() -> Self {
        Self {
            lists: std::array::from_fn(|_| SumTree::new()),
            shares: Shares::default(),
            last_serial: 0,
            finished: BTreeMap::new(),
            to_notify: Vec::new(),
        }
    }

    fn list(&self, priority: Priority) -> &SumTree<Waiter<C>> {
        &self.lists[priority as usize]
    }

    pub(crate) fn len(&self) -> usize {
        self.lists.iter().map(SumTree::len).sum()
    }

    pub(crate) fn len_of(&self, priority: Priority) -> usize {
        self.list(priority).len()
    }

    /// Whether nobody waits, and nobody has an outcome to collect.
    pub(crate) fn is_unused(&self) -> bool {
        self.len() == 0 && self.finished.is_empty()
    }

    pub(crate) fn totals(&self) -> Totals<C> {
        self.lists[0].total().and(&self.lists[1].total()).and(&self.lists[2].total())
    }

    pub(crate) fn push(&mut self, priority: Priority, waiter: Waiter<C>) -> Ticket {
        if self.len() == 0 {
            self.shares = Shares::default();
        }
        self.last_serial += 1;
        self.lists[priority as usize].push(self.last_serial, waiter);
        Ticket { serial: self.last_serial, priority }
    }

    pub(crate) fn get(&self, ticket: Ticket) -> Option<&Waiter<C>> {
        self.list(ticket.priority).get(ticket.serial)
    }

    pub(crate) fn update(&mut self, ticket: Ticket, change: impl FnOnce(&mut Waiter<C>)) {
        self.lists[ticket.priority as usize].update(ticket.serial, change);
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<Waiter<C>> {
        self.lists[ticket.priority as usize].remove(ticket.serial)
    }

    /// Takes a waiter out of line, keeps its outcome for it, and has it woken. Says when it joined.
    pub(crate) fn finish(&mut self, ticket: Ticket, outcome: Outcome<C>) -> Instant {
        let waiter = self.remove(ticket).expect("only someone in line is finished");
        if outcome.is_ok() {
            let lists = &self.lists;
            self.shares
                .charge(ticket.priority, waiter.weight, |other| lists[other as usize].len() > 0);
        }
        self.finished.insert(ticket, outcome);
        self.to_notify.push(waiter.notifier);
        waiter.joined
    }

    /// A waiter whose cost fails `check`, as any greater cost must too.
    pub(crate) fn find_refused(
        &self,
        check: impl Fn(C) -> Result<(), AcquireError>,
    ) -> Option<(Ticket, AcquireError)> {
        let ticket =
            self.find(|totals| !totals.largest.is_zero() && check(totals.largest).is_err())?;
        Some((ticket, check(self.get(ticket)?.cost).err()?))
    }

    pub(crate) fn collect(&mut self, ticket: Ticket) -> Option<Outcome<C>> {
        self.finished.remove(&ticket)
    }

    /// Has a waiter woken to set a new alarm.
    pub(crate) fn notify(&mut self, ticket: Ticket) {
        let notifier = self.lists[ticket.priority as usize].update(ticket.serial, |waiter| {
            waiter.alarm = Instant::ORIGIN;
            Arc::clone(&waiter.notifier)
        });
        self.to_notify.extend(notifier);
    }

    /// The waiters of one priority, first to last.
    pub(crate) fn iter(&self, priority: Priority) -> impl Iterator<Item = (Ticket, &Waiter<C>)> {
        self.list(priority)
            .iter()
            .map(move |(serial, waiter)| (Ticket { serial, priority }, waiter))
    }

    /// All waiters in the order in which they are served, if nobody joins or leaves.
    #[cfg(feature = "_store")]
    pub(crate) fn in_order(&self) -> impl Iterator<Item = (Ticket, &Waiter<C>)> {
        let mut shares = self.shares;
        let mut lists = [Priority::Low, Priority::Normal, Priority::High].map(|it| self.iter(it));
        let mut heads = lists.each_mut().map(Iterator::next);
        std::iter::from_fn(move || {
            let priority = shares.next(|it| Some(heads[it as usize]?.1.weight))?;
            let head =
                std::mem::replace(&mut heads[priority as usize], lists[priority as usize].next())?;
            shares.charge(priority, head.1.weight, |other| heads[other as usize].is_some());
            Some(head)
        })
    }

    /// Who is served next.
    pub(crate) fn head(&self) -> Option<(Ticket, &Waiter<C>)> {
        let first = |priority| self.iter(priority).next();
        first(self.shares.next(|priority| Some(first(priority)?.1.weight))?)
    }

    /// The first deadline and whose it is, if that is no later than `by`.
    pub(crate) fn deadline_by(&self, by: Instant) -> Option<(Instant, Ticket)> {
        let deadline = Some(self.totals().first_deadline).filter(|&deadline| deadline <= by)?;
        self.find(|totals| totals.first_deadline == deadline).map(|ticket| (deadline, ticket))
    }

    /// Someone for whose totals `test` holds. It must hold for any run that includes such a waiter.
    fn find(&self, test: impl Fn(&Totals<C>) -> bool) -> Option<Ticket> {
        Priority::HIGHEST_FIRST.into_iter().find_map(|priority| {
            self.list(priority).search(&mut |run| match (test(run.sum), run.single) {
                (true, Some((serial, _))) => ControlFlow::Break(Ticket { serial, priority }),
                (passes, _) => ControlFlow::Continue(passes),
            })
        })
    }

    /// Everyone who is served before the waiter, as the line stands.
    pub(crate) fn ahead_of(&self, ticket: Ticket, weight: f64) -> Totals<C> {
        let before = self.list(ticket.priority).sum_before(self.place_of(ticket), |_| true);
        self.ahead(ticket.priority, &before, weight)
    }

    pub(crate) fn place_of(&self, ticket: Ticket) -> Place {
        self.list(ticket.priority).place_of(ticket.serial)
    }

    /// Those of one priority just ahead of `place`, back to a task that times out before `time`.
    pub(crate) fn staying(&self, priority: Priority, place: Place, time: Instant) -> Totals<C> {
        self.list(priority).sum_before(place, |totals| totals.first_task_deadline >= time)
    }

    /// Everyone who is served before a request of `weight` that stands behind `before`.
    pub(crate) fn ahead(&self, priority: Priority, before: &Totals<C>, weight: f64) -> Totals<C> {
        let rank = self.shares.rank(priority, before.demand.weight + weight);
        let others =
            Priority::HIGHEST_FIRST.into_iter().filter(|&it| it != priority && self.len_of(it) > 0);
        others.fold(*before, |ahead, other| {
            ahead.and(
                &self
                    .list(other)
                    .sum_while(|totals| self.shares.rank(other, totals.demand.weight) < rank),
            )
        })
    }

    /// Shows `visit` all waiters of one priority, and then the halves of each group for which it
    /// returns true.
    pub(crate) fn search<B>(
        &self,
        priority: Priority,
        mut visit: impl FnMut(Group<'_, C>) -> ControlFlow<B, bool>,
    ) -> Option<B> {
        self.list(priority).search(&mut |Run { before, sum, place, single }| {
            let single = single.map(|(serial, waiter)| (Ticket { serial, priority }, waiter));
            let ahead =
                self.ahead(priority, before, single.map_or(0.0, |(_, waiter)| waiter.weight));
            visit(Group { ahead, before, totals: sum, priority, place, single })
        })
    }
}
