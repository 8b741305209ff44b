//! Bounds how many departed workers or clients the server remembers.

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

    /// Adds a departed worker. If that exceeds the limit, returns the oldest, which must be forgotten.
    pub(super) fn add(&mut self, key: K) -> Option<K> {
        self.oldest_first.push_back(key);
        (self.oldest_first.len() > self.limit).then(|| self.oldest_first.pop_front()).flatten()
    }

    /// The departed workers, oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = &K> {
        self.oldest_first.iter()
    }

    /// Removes a worker that has rejoined.
    pub(super) fn remove(&mut self, key: &K) {
        self.oldest_first.retain(|other| other != key);
    }
}
