//! Joins several models into one with wider rows, and takes such a model apart again.

use std::ops::Range;

use super::Metric;
use crate::base::{Embeddings, Error, Query, Result};

impl Embeddings {
    /// The ensemble of `members`, which are single models of one kind and size on one graph.
    ///
    /// It is a model of the same kind whose rows hold those of all members. Its score is the mean of the members'
    /// scores, or for a Euclidean distance their root mean square.
    pub fn ensemble(members: &[Self]) -> Result<Self> {
        let shape = |model: &Self| {
            (model.kind, model.dim, model.entities.len(), model.relations.len(), model.members)
        };
        let first = members.first().filter(|first| {
            first.members == 1 && members.iter().all(|model| shape(model) == shape(first))
        });
        let first = first.ok_or_else(|| {
            Error::setting("an ensemble needs single models of one kind and size")
        })?;
        if members.len() == 1 {
            return Ok(first.clone());
        }
        let mut whole =
            Self { dim: first.dim * members.len(), members: members.len(), ..first.clone() };
        let [entities, relations] = [0, 1].map(|table| {
            let (mut values, scale) =
                (vec![0.0; first.table(table).len() * members.len()], whole.member_scales()[table]);
            for (number, member) in members.iter().enumerate() {
                let mut own = member.table(table).iter();
                for range in whole.member_ranges(number, values.len()) {
                    values[range]
                        .iter_mut()
                        .zip(&mut own)
                        .for_each(|(value, own)| *value = own * scale);
                }
            }
            values
        });
        (whole.entities, whole.relations) = (entities.into(), relations.into());
        Ok(whole)
    }

    /// One member of an ensemble, counted from 0.
    #[must_use]
    pub fn member(&self, number: usize) -> Self {
        assert!(number < self.members, "the model has {} members", self.members);
        if self.members == 1 {
            return self.clone();
        }
        let [entities, relations] = [0, 1].map(|table| {
            let (values, scale) = (self.table(table), self.member_scales()[table]);
            let ranges = self.member_ranges(number, values.len());
            ranges
                .flat_map(|range| &values[range])
                .map(|value| value / scale)
                .collect::<Vec<_>>()
                .into()
        });
        Self { kind: self.kind, dim: self.dim / self.members, members: 1, entities, relations }
    }

    /// The standard deviation of the members' scores of each answer to its query. A single model has none.
    pub(crate) fn spreads(&self, questions: &[(Query, u32)]) -> Option<Vec<f32>> {
        if self.members == 1 {
            return None;
        }
        // Taking a member apart copies its rows, so only those of these questions are kept.
        let mut entities: Vec<_> =
            questions.iter().flat_map(|&(query, answer)| [query.entity, answer]).collect();
        entities.sort_unstable();
        entities.dedup();
        let rows: Vec<_> =
            entities.iter().flat_map(|&entity| self.entity(entity)).copied().collect();
        let few = Self { entities: rows.into(), ..self.clone() };
        let members: Vec<_> = (0..self.members).map(|number| few.member(number)).collect();
        let place = |entity| entities.partition_point(|&other| other < entity) as u32;
        let spread = |&(query, answer): &(Query, u32)| {
            let query = Query { entity: place(query.entity), ..query };
            let scores: Vec<_> =
                members.iter().map(|member| member.score(query, place(answer))).collect();
            let count = scores.len() as f32;
            let mean = scores.iter().sum::<f32>() / count;
            (scores.iter().map(|score| (score - mean).powi(2)).sum::<f32>() / (count - 1.0)).sqrt()
        };
        Some(questions.iter().map(spread).collect())
    }

    fn table(&self, table: usize) -> &[f32] {
        [self.entities(), self.relations()][table]
    }

    /// The factors on a member's entity rows and on its relation rows.
    fn member_scales(&self) -> [f32; 2] {
        let (scoring, share) = (self.kind.scoring(), 1.0 / self.members as f32);
        match scoring.metric() {
            Metric::Dot => [1.0, share],
            Metric::L1 => [share; 2],
            Metric::L2 => [share.sqrt(), if scoring.has_phases() { 1.0 } else { share.sqrt() }],
        }
    }

    /// Where a member's values are in a table of `len` values. The real parts of all members precede the imaginary ones.
    fn member_ranges(
        &self,
        number: usize,
        len: usize,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let width = if self.kind.scoring().is_complex() { self.dim / 2 } else { self.dim };
        let own = width / self.members;
        (number * own..len).step_by(width).map(move |start| start..start + own)
    }
}
