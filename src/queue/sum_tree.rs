//! A first-in, first-out list that knows the sum of any of its beginnings: a segment tree.

use std::fmt::Debug;
use std::ops::ControlFlow;

/// An item that can be summed up with its neighbours.
pub(crate) trait Summed {
    type Sum: Copy + Debug;

    fn zero() -> Self::Sum;
    fn sum(&self) -> Self::Sum;
    fn add(left: &Self::Sum, right: &Self::Sum) -> Self::Sum;
}

/// Items in the order of their keys. Every call is amortised O(log n), but for the two walks.
#[derive(Debug)]
pub(crate) struct SumTree<T: Summed> {
    /// An item that is removed leaves a gap here until the tree is next rebuilt.
    slots: Vec<(u64, Option<T>)>,
    /// Node `n` is the sum of nodes `2n` and `2n + 1`. The second half are the slots' own sums.
    nodes: Vec<T::Sum>,
    /// The first slot that is no gap.
    first: usize,
    len: usize,
}

/// Where a run or an item begins. It is good until the tree is next changed.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    node: usize,
}

/// One step of [`SumTree::search`]: a run of items, or a single one.
pub(crate) struct Run<'a, T: Summed> {
    /// The sum of all items before the run.
    pub(crate) before: &'a T::Sum,
    pub(crate) sum: &'a T::Sum,
    pub(crate) place: Place,
    pub(crate) single: Option<(u64, &'a T)>,
}

impl<T: Summed> SumTree<T> {
    pub(super) fn new() -> Self {
        Self { slots: Vec::new(), nodes: Vec::new(), first: 0, len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    fn width(&self) -> usize {
        self.nodes.len() / 2
    }

    pub(super) fn total(&self) -> T::Sum {
        self.nodes.get(1).copied().unwrap_or_else(T::zero)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.slots[self.first..].iter().filter_map(|(key, item)| Some((*key, item.as_ref()?)))
    }

    /// `key` is greater than all before it.
    pub(super) fn push(&mut self, key: u64, item: T) {
        if self.slots.len() == self.width() {
            self.rebuild();
        }
        self.slots.push((key, Some(item)));
        self.len += 1;
        self.refresh(self.slots.len() - 1);
    }

    fn position(&self, key: u64) -> Option<usize> {
        // Most calls are for the first or the last item.
        let ends = [self.first, self.slots.len().wrapping_sub(1)];
        let end =
            ends.into_iter().find(|&index| self.slots.get(index).is_some_and(|slot| slot.0 == key));
        end.or_else(|| self.slots.binary_search_by_key(&key, |slot| slot.0).ok())
    }

    pub(super) fn get(&self, key: u64) -> Option<&T> {
        self.slots[self.position(key)?].1.as_ref()
    }

    pub(super) fn update<U>(&mut self, key: u64, change: impl FnOnce(&mut T) -> U) -> Option<U> {
        let index = self.position(key)?;
        let result = change(self.slots[index].1.as_mut()?);
        self.refresh(index);
        Some(result)
    }

    pub(super) fn remove(&mut self, key: u64) -> Option<T> {
        let index = self.position(key)?;
        let item = self.slots[index].1.take()?;
        self.len -= 1;
        self.refresh(index);
        while self.slots.get(self.first).is_some_and(|slot| slot.1.is_none()) {
            self.first += 1;
        }
        if self.width() > 16.max(8 * self.len) {
            self.rebuild();
        }
        Some(item)
    }

    /// Sums again from the slot at `index` up to the root.
    fn refresh(&mut self, index: usize) {
        let mut node = self.width() + index;
        let mut sum = self.slots[index].1.as_ref().map_or_else(T::zero, T::sum);
        while node > 1 {
            self.nodes[node] = sum;
            sum = T::add(&sum, &self.nodes[node ^ 1]);
            node /= 2;
        }
        self.nodes[1] = sum;
    }

    /// Closes the gaps, and leaves room for half as many items again.
    fn rebuild(&mut self) {
        let width = (self.len + self.len / 2 + 2).next_power_of_two();
        self.slots.retain(|slot| slot.1.is_some());
        self.slots.shrink_to(width);
        self.first = 0;
        self.nodes = vec![T::zero(); 2 * width];
        for (node, (_, item)) in self.nodes[width..].iter_mut().zip(&self.slots) {
            *node = item.as_ref().map_or_else(T::zero, T::sum);
        }
        for node in (1..width).rev() {
            self.nodes[node] = T::add(&self.nodes[2 * node], &self.nodes[2 * node + 1]);
        }
    }

    pub(super) fn place_of(&self, key: u64) -> Place {
        Place { node: self.position(key).map_or(0, |index| self.width() + index) }
    }

    /// The sum of the longest run that ends just before `place` and passes `test`. Shorter ones
    /// must pass it too.
    pub(super) fn sum_before(&self, place: Place, test: impl Fn(&T::Sum) -> bool) -> T::Sum {
        let mut sum = T::zero();
        let mut try_to_add = |node: usize| {
            let longer = T::add(&self.nodes[node], &sum);
            let passes = test(&longer);
            if passes {
                sum = longer;
            }
            passes
        };
        let mut node = place.node;
        while node > 1 && (node.is_multiple_of(2) || try_to_add(node - 1)) {
            node /= 2;
        }
        if node > 1 {
            // The run begins within the left neighbour.
            node -= 1;
            while node < self.width() {
                node = if try_to_add(2 * node + 1) { 2 * node } else { 2 * node + 1 };
            }
        }
        sum
    }

    /// The sum of the longest beginning that passes `test`. Shorter ones must pass it too.
    pub(super) fn sum_while(&self, test: impl Fn(&T::Sum) -> bool) -> T::Sum {
        if self.len == 0 || test(&self.total()) {
            return self.total();
        }
        let mut node = 1;
        let mut sum = T::zero();
        while node < self.width() {
            let with_left = T::add(&sum, &self.nodes[2 * node]);
            (node, sum) =
                if test(&with_left) { (2 * node + 1, with_left) } else { (2 * node, sum) };
        }
        sum
    }

    /// Shows `visit` the whole list, and then the two halves of each run for which it returns true.
    /// Single items always come in pairs. It goes from first to last, until `visit` breaks.
    pub(super) fn search<B>(
        &self,
        visit: &mut impl FnMut(Run<'_, T>) -> ControlFlow<B, bool>,
    ) -> Option<B> {
        (self.len > 0).then(|| self.search_from(1, &T::zero(), visit).break_value())?
    }

    fn search_from<B>(
        &self,
        node: usize,
        before: &T::Sum,
        visit: &mut impl FnMut(Run<'_, T>) -> ControlFlow<B, bool>,
    ) -> ControlFlow<B> {
        let sum = &self.nodes[node];
        let place = Place { node };
        if let Some(index) = node.checked_sub(self.width()) {
            if let Some((key, Some(item))) = self.slots.get(index) {
                visit(Run { before, sum, place, single: Some((*key, item)) })?;
            }
        } else if visit(Run { before, sum, place, single: None })? {
            self.search_from(2 * node, before, visit)?;
            self.search_from(2 * node + 1, &T::add(before, &self.nodes[2 * node]), visit)?;
        }
        ControlFlow::Continue(())
    }
}
