//! Sizes the default model to a card, so that its run ends within 10 minutes.

use super::Options;
use crate::model::{KgeModel, Negatives};

/// The estimated seconds of all epochs. The rest of the 10 minutes is for a step that runs below the rate of
/// a bare product, and for reading, testing and saving.
const SECONDS: f64 = 400.0;
/// A size is taken only if it gets this many epochs, and as many as were asked for.
const LEAST_EPOCHS: u64 = 40;
/// The floats in a row and the most negative samples, from the best size down.
const SIZES: [(usize, usize); 5] =
    [(2000, 50_000), (2000, 16_000), (1000, 16_000), (1000, 4000), (400, 4000)];
/// Tables of up to this size, with their optimizer state, stay on any card.
const MOST_TABLE_BYTES: u64 = 1 << 30;
/// What a step takes besides its products, and what an epoch takes to return and validate each byte of the tables.
const SECONDS_A_STEP: f64 = 2e-4;
const SECONDS_A_BYTE: f64 = 2e-9;

/// What a real card can do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Card {
    /// Floating-point operations a second, in large matrix products.
    pub(crate) rate: f64,
    /// The most floats in one array.
    pub(crate) largest_array: usize,
    /// The most that the user lets it keep of tables and their optimizer state.
    pub(crate) table_bytes: u64,
}

impl Card {
    /// The largest form of `model` that this card trains in time and that `options` allow, and how many epochs
    /// of so many `examples` it has time for.
    pub(super) fn size(
        self,
        model: &KgeModel,
        options: &Options,
        examples: usize,
        batch_size: usize,
    ) -> Option<(KgeModel, u64)> {
        // Rounded down to a power of two, so that noise in the measurement rarely changes a choice.
        let rate = self.rate.log2().floor().exp2();
        SIZES.into_iter().find_map(|(dim, most)| {
            let mut sized = model.clone();
            sized.dim = dim;
            sized.negatives =
                if model.entities <= most { Negatives::All } else { Negatives::Sampled(most) };
            let sized = options.apply(sized);
            let seconds = sized.flops(examples) / rate
                + SECONDS_A_STEP * examples.div_ceil(batch_size) as f64
                + SECONDS_A_BYTE * sized.table_bytes() as f64;
            let (epochs, rows) = (
                (SECONDS / seconds) as u64,
                sized.negatives.count(sized.entities) + 2 * batch_size,
            );
            let fits = sized.table_bytes() <= MOST_TABLE_BYTES.min(self.table_bytes)
                && rows.saturating_mul(sized.dim.max(batch_size)) <= self.largest_array / 2;
            (fits && epochs >= LEAST_EPOCHS.max(options.epochs.unwrap_or(0)))
                .then_some((sized, epochs))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ModelKind;

    /// For a graph of FB15k-237's size, on a card of so many TFLOP/s.
    fn size(tflops: f64, entities: usize, options: &Options) -> Option<(usize, Negatives, u64)> {
        let card = Card { rate: tflops * 1e12, largest_array: 1 << 29, table_bytes: u64::MAX };
        let (model, epochs) =
            card.size(&KgeModel::new(ModelKind::ComplEx, entities), options, 544_230, 1000)?;
        Some((model.dim, model.negatives, epochs))
    }

    #[test]
    fn a_faster_card_gets_a_larger_model_and_a_slow_one_the_cpus() {
        let size = |tflops| size(tflops, 14_541, &Options::default());
        // An epoch is 95 TFLOP, which takes 5.4 s at 2^44 a second, and 0.6 s more.
        assert_eq!(size(28.0), Some((2000, Negatives::All, 66)));
        assert_eq!(size(20.0), size(28.0));
        assert!(matches!(size(5.0), Some((1000, Negatives::Sampled(4000), 40..))));
        assert_eq!(size(0.2), None);
    }

    #[test]
    fn what_was_asked_for_stays_and_large_tables_stay_narrow() {
        assert!(matches!(
            size(28.0, 14_541, &Options::default().dim(64)),
            Some((64, Negatives::All, _))
        ));
        assert!(matches!(size(28.0, 300_000, &Options::default()), Some((400, ..))));
        assert_eq!(size(28.0, 5_000_000, &Options::default()), None);
    }
}
