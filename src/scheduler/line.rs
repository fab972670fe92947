//! Those who wait on one limit.

use std::collections::BTreeMap;

use super::forecast::SilentTimeout;
use crate::permit::Outcome;
use crate::queue::{Ticket, WaitQueue};
use crate::time::Instant;
use crate::{Cost, Stats};

#[derive(Debug)]
pub(crate) struct Line<C: Cost> {
    pub(crate) queue: WaitQueue<C>,
    /// Those in the queue of whom only a store can tell whether they have to wait at all. Until it
    /// has, they do not count as waiting.
    pub(crate) newcomers: BTreeMap<Ticket, Patience>,
    pub(super) silent_timeout: Option<SilentTimeout>,
    /// Whether turns may have moved up since the alarms were last checked.
    pub(super) has_changed: bool,
}

/// How long a request is prepared to wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    pub(crate) waits: bool,
    pub(super) deadline: Instant,
    pub(super) fail_fast: bool,
}

impl<C: Cost> Line<C> {
    pub(super) fn new() -> Box<Self> {
        Box::new(Self {
            queue: WaitQueue::new(),
            newcomers: BTreeMap::new(),
            silent_timeout: None,
            has_changed: false,
        })
    }

    pub(crate) fn waiting(&self) -> usize {
        self.queue.len() - self.newcomers.len()
    }

    /// Takes a request out of line with its outcome, and has it woken.
    pub(super) fn end(
        &mut self,
        ticket: Ticket,
        outcome: Outcome<C>,
        stats: &mut Stats<C>,
        now: Instant,
    ) {
        let joined = self.queue.finish(ticket, outcome);
        self.note_leaving(ticket, joined, stats, now);
    }

    pub(super) fn note_leaving(
        &mut self,
        ticket: Ticket,
        joined: Instant,
        stats: &mut Stats<C>,
        now: Instant,
    ) {
        if self.newcomers.remove(&ticket).is_none() {
            stats.leave_line(now - joined);
        }
    }
}
