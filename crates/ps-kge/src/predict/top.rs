//! Keeps the best few of many scored candidates.

use foldhash::HashMap;

use super::known::KnownTriples;
use crate::base::{Query, TripleSample};
use crate::eval::Shortlist;

/// The best triples for a block of queries.
pub(super) struct Answers<'a> {
    pub(super) queries: &'a [Query],
    /// One list for each query, or a single list that all queries share.
    pub(super) best: Vec<TopK<TripleSample>>,
    /// If the triples must be new, the known ones by relation.
    pub(super) known: Option<&'a HashMap<u32, KnownTriples>>,
}

impl Shortlist for Answers<'_> {
    fn threshold(&self, query: usize) -> f32 {
        self.best[query.min(self.best.len() - 1)].threshold
    }

    fn offer(&mut self, query: usize, candidate: u32, score: f32) {
        let (own, triple) =
            (query.min(self.best.len() - 1), self.queries[query].with_answer(candidate));
        let is_wanted = || self.known.is_none_or(|known| known[&triple.relation].is_new(triple));
        self.best[own].offer(score, || is_wanted().then_some(triple));
    }
}

/// Keeps the `top` items with the highest scores. Of items with equal scores, the earlier ones win.
#[derive(Clone)]
pub(super) struct TopK<T> {
    top: usize,
    items: Vec<(f32, T)>,
    /// The score that an item must exceed to enter.
    threshold: f32,
}

impl<T> TopK<T> {
    pub(super) fn new(top: usize) -> Self {
        Self { top, items: Vec::new(), threshold: f32::NEG_INFINITY }
    }

    #[inline]
    pub(super) fn offer(&mut self, score: f32, item: impl FnOnce() -> Option<T>) {
        if score > self.threshold
            && let Some(item) = item()
        {
            self.items.push((score, item));
            if self.items.len() / 2 >= self.top {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        self.items.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        self.items.truncate(self.top);
        self.threshold = self.items.last().map_or(f32::INFINITY, |(score, _)| *score);
    }

    pub(super) fn into_sorted(mut self) -> impl Iterator<Item = (f32, T)> {
        self.trim();
        self.items.into_iter()
    }
}
