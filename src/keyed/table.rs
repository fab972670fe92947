//! A hash table whose entries lie side by side, so that it wastes little room and is quick to sweep.

use std::hash::{BuildHasher, Hash};

use hashbrown::{DefaultHashBuilder, HashTable};

pub(super) struct Table<K, V> {
    /// The position of each key in `entries`.
    index: HashTable<u32>,
    pub(super) entries: Vec<(K, V)>,
    /// Where the sweep has got to.
    cursor: usize,
}

impl<K, V> Table<K, V> {
    pub(super) fn new() -> Self {
        Self { index: HashTable::new(), entries: Vec::new(), cursor: 0 }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &K> {
        self.entries.iter().map(|entry| &entry.0)
    }

    #[inline(always)]
    pub(super) fn position(&self, hash: u64, is_it: impl Fn(&K) -> bool) -> Option<usize> {
        self.index.find(hash, |&at| is_it(&self.entries[at as usize].0)).map(|&at| at as usize)
    }
}

// Held keys are hashed before anything changes, so a `Hash` that panics leaves the table whole.
impl<K: Hash, V> Table<K, V> {
    /// Does now all the hashing that adding a key will need, so that a key which is moved here
    /// cannot be lost on its way. An empty table needs none.
    pub(super) fn prepare_move(&mut self, hasher: &DefaultHashBuilder) {
        if !self.entries.is_empty() {
            self.index.reserve(1, |&at| hasher.hash_one(&self.entries[at as usize].0));
        }
    }

    /// Adds a key that is not there, if `is_allowed`, and gives its position.
    #[inline]
    pub(super) fn add(
        &mut self,
        hash: u64,
        key: K,
        value: V,
        hasher: &DefaultHashBuilder,
        is_allowed: impl FnOnce() -> bool,
    ) -> Option<usize> {
        self.index.reserve(1, |&at| hasher.hash_one(&self.entries[at as usize].0));
        let at = self.entries.len();
        if !is_allowed() {
            return None;
        }
        // It grows by an eighth, so that little of it is ever unused.
        if at == self.entries.capacity() {
            self.entries.reserve_exact(2.max(at / 8));
        }
        let position = u32::try_from(at).expect("a shard holds fewer than 2^32 keys");
        self.index.insert_unique(hash, position, |_| unreachable!("room was made"));
        self.entries.push((key, value));
        Some(at)
    }

    /// The last entry takes the place of the one that is removed.
    pub(super) fn remove(&mut self, at: usize, hasher: &DefaultHashBuilder) -> (K, V) {
        let last = self.entries.len() - 1;
        let [hash, last_hash] = [at, last].map(|at| hasher.hash_one(&self.entries[at].0));
        if let Ok(entry) = self.index.find_entry(hash, |&other| other as usize == at) {
            entry.remove();
        }
        if let Some(moved) = self.index.find_mut(last_hash, |&other| other as usize == last) {
            *moved = at as u32;
        }
        self.entries.swap_remove(at)
    }

    /// Looks at the next `count` entries, drops those that are idle, and says how many those were.
    #[inline]
    pub(super) fn sweep(
        &mut self,
        count: usize,
        hasher: &DefaultHashBuilder,
        is_idle: impl Fn(&V) -> bool,
    ) -> usize {
        let before = self.entries.len();
        // It goes backwards, so the entry that moves into a gap has been looked at already.
        for _ in 0..count.min(before) {
            let len = self.entries.len();
            self.cursor = if (1..=len).contains(&self.cursor) { self.cursor - 1 } else { len - 1 };
            if is_idle(&self.entries[self.cursor].1) {
                self.remove(self.cursor, hasher);
            }
        }
        let len = self.entries.len();
        if self.entries.capacity() > 4.max(2 * len) {
            self.entries.shrink_to(len + len / 4);
            self.index
                .shrink_to(len + len / 4, |&at| hasher.hash_one(&self.entries[at as usize].0));
        }
        before - len
    }
}
