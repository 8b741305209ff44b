//! Adds to scored triples what helps to judge them: probabilities, ranks, and how far an ensemble's members agree.

use foldhash::{HashMap, HashSet};

use super::{KnownTriples, List, Prediction, Predictor};
use crate::base::{Embeddings, Result, TripleSample};
use crate::eval::Ranking;

impl Predictor<'_> {
    /// What the model says of each of `triples`. The score is that of the tail, as an answer to the head and the relation.
    pub fn score(&self, triples: &[TripleSample]) -> Vec<Prediction> {
        let known = KnownTriples::of(self.graph, triples.iter().map(|triple| triple.relation));
        let list = triples
            .iter()
            .map(|&triple| (self.model.score(triple.queries()[0].0, triple.tail), triple));
        self.assess(&known, &[list.collect()], |_| false).concat()
    }

    /// The rank of each triple's tail among all entities, and then that of its head. As in an evaluation, the graph's
    /// other answers are left out, and tied entities share the mean of their ranks.
    pub fn ranks(&self, triples: &[TripleSample]) -> Vec<[f64; 2]> {
        let ranking = Ranking::new(triples, self.graph.triples());
        let mut ranks = ranking.ranks(self.model);
        for (rank, (query, answer)) in ranks.iter_mut().zip(&ranking.questions) {
            // An answer that the graph lacks is not filtered, and has tied with itself.
            *rank = (*rank
                - if ranking.known[query].binary_search(answer).is_ok() { 0.0 } else { 0.5 })
            .max(1.0);
        }
        ranks.as_chunks().0.to_vec()
    }

    /// Makes the `lists` of the model, and those of each member to see how far they agree. `asks_for_heads` tells the
    /// direction of a list by its number.
    pub(super) fn predict(
        &self,
        known: &HashMap<u32, KnownTriples>,
        asks_for_heads: impl Fn(usize) -> bool,
        lists: impl Fn(&Embeddings) -> Result<Vec<List>>,
    ) -> Result<Vec<Vec<Prediction>>> {
        let mut predictions = self.assess(known, &lists(self.model)?, asks_for_heads);
        if self.model.members == 1 {
            return Ok(predictions);
        }
        let symmetric: HashSet<_> = known
            .iter()
            .filter(|(_, own)| own.is_symmetric())
            .map(|(relation, _)| *relation)
            .collect();
        let either_way = |triple: TripleSample| {
            let reversed = TripleSample::new(triple.tail, triple.relation, triple.head);
            if symmetric.contains(&triple.relation) { triple.min(reversed) } else { triple }
        };
        for member in 0..self.model.members {
            for (list, own) in predictions.iter_mut().zip(lists(&self.model.member(member))?) {
                let own: HashSet<_> =
                    own.into_iter().map(|(_, triple)| either_way(triple)).collect();
                for prediction in list {
                    *prediction.agreement.get_or_insert(0.0) +=
                        f64::from(own.contains(&either_way(prediction.triple)));
                }
            }
        }
        let counts =
            predictions.iter_mut().flatten().filter_map(|prediction| prediction.agreement.as_mut());
        counts.for_each(|count| *count /= self.model.members as f64);
        Ok(predictions)
    }

    fn assess(
        &self,
        known: &HashMap<u32, KnownTriples>,
        lists: &[List],
        asks_for_heads: impl Fn(usize) -> bool,
    ) -> Vec<Vec<Prediction>> {
        let (triples, questions): (Vec<_>, Vec<_>) = lists
            .iter()
            .enumerate()
            .flat_map(|(number, list)| {
                let side = usize::from(asks_for_heads(number));
                list.iter().map(move |&(_, triple)| (triple, triple.queries()[side]))
            })
            .unzip();
        let probabilities = self
            .calibration
            .map(|calibration| calibration.probabilities(self.model, self.graph, &triples));
        let spreads = self.model.spreads(&questions);
        let mut places = 0..;
        let prediction = |(&(score, triple), place): (&(f32, TripleSample), usize)| Prediction {
            triple,
            score,
            probability: probabilities.as_ref().and_then(|probabilities| probabilities[place]),
            agreement: None,
            spread: spreads.as_ref().map(|spreads| spreads[place]),
            known: known[&triple.relation].splits.get(&triple).copied(),
            is_known_false: known[&triple.relation].false_triples.contains(&triple),
        };
        lists.iter().map(|list| list.iter().zip(&mut places).map(prediction).collect()).collect()
    }
}
