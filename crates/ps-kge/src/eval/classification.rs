//! Measures how well probabilities tell true triples from false ones.

const BINS: usize = 10;

/// How well a model's probabilities fit triples that are known to be true or false.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Classification {
    /// The share of triples that are on the right side of a probability of one half.
    pub accuracy: f64,
    /// The chance that a true triple has a higher probability than a false one. Ties count half.
    pub auc: f64,
    /// The expected calibration error: the gap between probability and share of true triples, averaged over the bins by
    /// their sizes (Naeini, Cooper and Hauskrecht 2015).
    pub calibration_error: f64,
    /// The number of true triples.
    pub true_triples: usize,
    /// The number of false triples.
    pub false_triples: usize,
    /// The calibration curve: those of ten equally wide ranges of probability that have a triple.
    pub bins: Vec<Bin>,
}

/// The triples in one range of probability.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Bin {
    /// Their mean probability.
    pub probability: f64,
    /// The share of them that is true.
    pub true_share: f64,
    /// Their number.
    pub triples: usize,
}

impl Classification {
    /// Measures the probabilities of true and of false triples, where each false one counts `false_weight` times.
    /// Returns `None` unless there are both.
    pub(crate) fn of(of_true: &[f64], of_false: &[f64], false_weight: f64) -> Option<Self> {
        if of_true.is_empty() || of_false.is_empty() {
            return None;
        }
        let (mut sums, mut right) = ([(Bin::default(), 0.0); BINS], 0.0);
        for (probabilities, is_true, weight) in
            [(of_true, true, 1.0), (of_false, false, false_weight)]
        {
            for &probability in probabilities {
                let (bin, total) = &mut sums[((probability * BINS as f64) as usize).min(BINS - 1)];
                (bin.probability, bin.true_share) =
                    (bin.probability + weight * probability, bin.true_share + f64::from(is_true));
                (bin.triples, *total) = (bin.triples + 1, *total + weight);
                right += weight * f64::from((probability >= 0.5) == is_true);
            }
        }
        let total: f64 = sums.iter().map(|(_, total)| total).sum();
        let mut sorted = of_false.to_vec();
        sorted.sort_by(f64::total_cmp);
        let half_wins = |own: &f64| {
            sorted.partition_point(|other| other < own)
                + sorted.partition_point(|other| other <= own)
        };
        let mean = |(bin, total): &(Bin, f64)| Bin {
            probability: bin.probability / total,
            true_share: bin.true_share / total,
            ..*bin
        };
        Some(Self {
            accuracy: right / total,
            auc: of_true.iter().map(half_wins).sum::<usize>() as f64
                / (2 * of_true.len() * of_false.len()) as f64,
            calibration_error: sums
                .iter()
                .map(|(bin, _)| (bin.probability - bin.true_share).abs())
                .sum::<f64>()
                / total,
            true_triples: of_true.len(),
            false_triples: of_false.len(),
            bins: sums.iter().filter(|(bin, _)| bin.triples > 0).map(mean).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_of_a_small_case_are_those_worked_out_on_paper() {
        let Classification { accuracy, auc, calibration_error, bins, .. } =
            Classification::of(&[1.0, 0.75, 0.25], &[0.25, 0.0], 1.0).unwrap();
        // Only the two at 0.25 are not ordered, and the gaps are 0, 0.25, 2 × 0.25 and 0.
        assert_eq!((accuracy, auc, calibration_error), (4.0 / 5.0, 5.5 / 6.0, 0.75 / 5.0));
        assert_eq!(bins[1], Bin { probability: 0.25, true_share: 0.5, triples: 2 });
        assert_eq!(Classification::of(&[0.25], &[0.25], 3.0).unwrap().calibration_error, 0.0);
    }
}
