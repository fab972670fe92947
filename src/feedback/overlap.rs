//! Putting right the counts of calls that overlap.
//!
//! A limit takes it that the upstream saw calls in the order of their grants. If a call overtakes an
//! older one, its count is one too high, and at the end of a quota that call too many is refused.
//! Only a caller that sees every call end can allow for this, as middleware does: what remains is
//! the lowest count that was heard, less the calls that may not be in it yet.

use super::answer::Feedback;
use super::quota::{Counted, Quota, Refill};
use crate::Cost;
use crate::limit::MAX_COUNTS;
use crate::permit::Serial;

/// The calls of one limit that are under way, and what has been heard meanwhile.
pub(crate) struct Overlap<C> {
    unanswered: Vec<Serial<C>>,
    /// The newest call whose answer had a count.
    newest: Option<Serial<C>>,
    lowest: Vec<Heard>,
    /// How many answers have had a count. It orders sending and hearing.
    answers: u64,
}

struct Heard {
    quota: Quota,
    answers: u64,
}

/// One call that is under way.
pub(crate) struct Sent<C> {
    serial: Serial<C>,
    answers: u64,
}

/// Counts to report once more, as if for the call with this serial. An older call's answer cannot
/// raise a count, and so could not give back what was set aside for that call.
pub(crate) struct Correction<C> {
    pub(crate) serial: Serial<C>,
    pub(crate) feedback: Feedback<C>,
}

impl<C: Cost> Overlap<C> {
    pub(crate) fn new() -> Self {
        Self { unanswered: Vec::new(), newest: None, lowest: Vec::new(), answers: 0 }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.unanswered.is_empty()
    }

    pub(crate) fn send(&mut self, serial: Serial<C>) -> Sent<C> {
        self.unanswered.push(serial);
        Sent { serial, answers: self.answers }
    }

    /// Ends a call, and lowers the counts in its `feedback` to what is sure to remain.
    pub(crate) fn end(
        &mut self,
        call: Sent<C>,
        feedback: &mut Feedback<C>,
    ) -> Option<Correction<C>> {
        if let Some(at) = self.unanswered.iter().position(|&serial| serial == call.serial) {
            self.unanswered.swap_remove(at);
        }
        calls_per_window(feedback).next()?;
        self.answers += 1;
        let newer = self.newest.filter(|newest| newest.is_after(&call.serial));
        let newest = *self.newest.insert(newer.unwrap_or(call.serial));
        // The limit itself takes off the calls that are newer still.
        let older = self.unanswered.iter().filter(|serial| newest.is_after(serial)).count();

        let mut counts = Feedback::accepted().max_pause(feedback.max_pause);
        for quota in calls_per_window(feedback) {
            *quota = self.lowest(*quota, &call);
            quota.remaining = quota.remaining.saturating_sub(older as u64);
            counts.add(*quota);
        }
        newer.map(|serial| Correction { serial, feedback: counts })
    }

    /// The count that `call` was told, or a lower one that was heard while it was under way. The
    /// lower one keeps its own reset, since it may be from a window that is ending.
    fn lowest(&mut self, told: Quota, call: &Sent<C>) -> Quota {
        if let Some(at) = self.lowest.iter().position(|heard| heard.quota.name == told.name) {
            let Heard { quota, answers } = self.lowest[at];
            if answers > call.answers && quota.remaining < told.remaining {
                return quota;
            }
            self.lowest.remove(at);
        } else if self.lowest.len() == MAX_COUNTS {
            self.lowest.remove(0);
        }
        self.lowest.push(Heard { quota: told, answers: self.answers });
        told
    }
}

/// Other counts are left alone: one that refills soon makes up for a call too many, and one of tokens
/// would lose the estimates of all slow calls twice.
fn calls_per_window<C>(feedback: &mut Feedback<C>) -> impl Iterator<Item = &mut Quota> {
    let quotas = feedback.quotas.iter_mut().flatten();
    quotas.filter(|quota| {
        quota.counted == Counted::Calls && !matches!(quota.refill, Refill::Steadily(_))
    })
}
