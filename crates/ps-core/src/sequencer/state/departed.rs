//! Bounds how many of those who have gone are remembered.

use std::collections::VecDeque;

#[derive(Debug)]
pub(super) struct DepartedWorkers<K> {
    oldest_first: VecDeque<K>,
    limit: usize,
}

impl<K: PartialEq> DepartedWorkers<K> {
    pub(super) fn new(limit: usize) -> Self {
        Self { oldest_first: VecDeque::new(), limit }
    }

    /// Adds one who has gone, and returns whoever must be forgotten to make room.
    pub(super) fn add(&mut self, key: K) -> Option<K> {
        self.oldest_first.push_back(key);
        (self.oldest_first.len() > self.limit).then(|| self.oldest_first.pop_front()).flatten()
    }

    /// Oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = &K> {
        self.oldest_first.iter()
    }

    /// Removes one who has come back.
    pub(super) fn remove(&mut self, key: &K) {
        self.oldest_first.retain(|other| other != key);
    }
}
