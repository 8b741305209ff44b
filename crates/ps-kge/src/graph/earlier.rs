//! Relates a graph to the earlier graph of a model that training goes on from.

use foldhash::{HashMap, HashSet};

use super::{Graph, Lookup, Split};
use crate::base::{Labels, Numbers, TripleSample};

impl Graph {
    /// The numbers that the entities and the relations of `earlier` have in this graph.
    pub(crate) fn numbers_of(&self, earlier: &Labels) -> Numbers {
        let lookup = Lookup::new(&self.labels);
        [
            (0..earlier.entities.len() as u32)
                .map(|entity| lookup.counterpart(earlier, entity))
                .collect(),
            earlier.relations.iter().map(|name| lookup.relation_named(name)).collect(),
        ]
    }

    /// Moves each held-out triple that a model of `earlier` was trained on into the training split, and remembers those
    /// that this graph lacks. Also takes over display names and types. Returns the split that each triple had in `earlier`.
    pub(super) fn inherit(&mut self, earlier: &Self) -> HashMap<TripleSample, Split> {
        let numbers = self.numbers_of(&earlier.labels);
        let has_own_names = !self.labels.names.is_empty();
        self.labels.complete_from(&earlier.labels, &numbers[0]);
        let new = self.labels.entities.len().saturating_sub(numbers[0].iter().flatten().count());
        if new > 0 && !has_own_names && !self.labels.names.is_empty() {
            self.reading.warnings.push(format!(
                "the new entities ({new} in all) have no display names; give them with --nodes"
            ));
        }
        // Of a triple's splits, the last one here counts.
        let splits = [
            (earlier.test(), Split::Test),
            (earlier.valid(), Split::Valid),
            (earlier.train(), Split::Train),
            (&earlier.inherited, Split::Train),
        ];
        let mut before = HashMap::default();
        for (triples, split) in splits {
            before.extend(
                triples.iter().filter_map(|triple| Some((triple.renumbered(&numbers)?, split))),
            );
        }
        let was_trained = |triple: &mut TripleSample| before.get(triple) == Some(&Split::Train);
        let moved: Vec<_> = self
            .valid
            .extract_if(.., was_trained)
            .chain(self.test.extract_if(.., was_trained))
            .collect();
        let mut own: HashSet<_> = self.train.iter().copied().collect();
        if !moved.is_empty() {
            self.reading.warnings.push(format!(
                "the earlier model was trained on {} of the validation and test triples, so they are trained on again instead",
                moved.len()
            ));
            self.train = self
                .train
                .iter()
                .copied()
                .chain(moved.into_iter().filter(|triple| own.insert(*triple)))
                .collect();
        }
        let trained =
            before.iter().filter(|(_, split)| **split == Split::Train).map(|(triple, _)| *triple);
        self.inherited = trained.filter(|triple| !own.contains(triple)).collect();
        self.inherited.sort_unstable();
        // A fact that has been retracted is still in the weights, so it can neither calibrate nor test.
        let [unsplit, held_out @ ..] = &mut self.false_triples;
        unsplit.extend(held_out.iter_mut().flat_map(|triples| triples.extract_if(.., was_trained)));
        let retracted =
            unsplit.iter().filter(|triple| before.get(triple) == Some(&Split::Train)).count();
        self.reading.warnings.extend((retracted > 0).then(|| {
            format!("the earlier model was trained on {retracted} triples that are now false, and may still believe them; a new run would not")
        }));
        before
    }
}
