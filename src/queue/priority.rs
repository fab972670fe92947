//! Priorities, and how the tokens are shared among them.

/// How urgent a request is.
///
/// Requests of one priority are served first come, first served. While two neighbouring
/// priorities both have a backlog, the higher gets ten times the tokens of the lower, whoever times
/// out or cancels. So no priority starves.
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
    pub(crate) const HIGHEST_FIRST: [Self; 3] = [Self::High, Self::Normal, Self::Low];
}

/// Self-clocked fair queueing over the three priorities.
///
/// Each priority has a virtual time, which only its real grants advance: by their weight for High,
/// by ten times that for Normal, and by a hundred times for Low. The request that would end first
/// in virtual time is served first. The times are counted from that of the last grant.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Shares(pub(crate) [f64; 3]);

/// A place in the order of service. The lowest is first, and a tie goes to the higher priority.
pub(crate) type Rank = (f64, std::cmp::Reverse<Priority>);

impl Shares {
    /// The rank of a request that, with all of its priority who are ahead of it, weighs `weight`.
    #[inline]
    pub(crate) fn rank(&self, priority: Priority, weight: f64) -> Rank {
        let stride = [100.0, 10.0, 1.0][priority as usize];
        (self.0[priority as usize] + weight * stride, std::cmp::Reverse(priority))
    }

    /// Which of the priorities' first waiters is next. `first` gives the weight of each.
    #[inline]
    pub(crate) fn next(&self, first: impl Fn(Priority) -> Option<f64>) -> Option<Priority> {
        let ranks =
            Priority::HIGHEST_FIRST.into_iter().filter_map(|it| Some(self.rank(it, first(it)?)));
        ranks.reduce(|best, rank| if rank < best { rank } else { best }).map(|rank| rank.1.0)
    }

    /// Counts a grant. A priority moves closer to its turn only while it `is_waiting`.
    pub(crate) fn charge(
        &mut self,
        priority: Priority,
        weight: f64,
        is_waiting: impl Fn(Priority) -> bool,
    ) {
        self.0[priority as usize] = self.rank(priority, weight).0;
        let passed = self.0[priority as usize].max(0.0);
        for other in Priority::HIGHEST_FIRST {
            if other == priority || is_waiting(other) {
                self.0[other as usize] -= passed;
            }
        }
    }
}
