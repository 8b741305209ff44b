//! Sizes the default model to a GPU, so that its run ends within 10 minutes.

use super::Options;
use crate::eval::GpuCapacity;
use crate::model::{KgeModel, Negatives};

/// The budget for the estimated time of all epochs. The rest of the 10 minutes covers steps that run slower than a bare
/// matrix product, and reading, testing and saving.
const SECONDS: f64 = 400.0;
/// A size is chosen only if there is time for this many epochs, and for as many as were requested.
const MIN_EPOCHS: u64 = 40;
/// The dimension and the most negative samples of each model size, from the largest down.
const SIZES: [(usize, usize); 5] =
    [(2000, 50_000), (2000, 16_000), (1000, 16_000), (1000, 4000), (400, 4000)];
/// Tables of up to this size, including their optimizer state, fit any GPU.
const MAX_TABLE_BYTES: u64 = 1 << 30;
/// The overhead of a training step besides its matrix products.
const SECONDS_PER_STEP: f64 = 2e-4;
/// The time per byte of the tables to return and validate them after an epoch.
const SECONDS_PER_BYTE: f64 = 2e-9;

impl GpuCapacity {
    /// The largest version of `model` that this GPU trains in time and that `options` allow, with the number of epochs
    /// that it has time for. An epoch has `examples` examples.
    pub(super) fn size(
        self,
        model: &KgeModel,
        options: &Options,
        examples: usize,
        batch_size: usize,
    ) -> Option<(KgeModel, u64)> {
        // Round down to a power of two, so that noise in the measurement rarely changes the choice.
        let rate = self.rate.log2().floor().exp2();
        SIZES.into_iter().find_map(|(dim, most)| {
            let mut sized = model.clone();
            sized.dim = dim;
            sized.negatives =
                if model.entities <= most { Negatives::All } else { Negatives::Sampled(most) };
            let sized = options.apply(sized);
            let seconds = sized.flops(examples) / rate
                + SECONDS_PER_STEP * examples.div_ceil(batch_size) as f64
                + SECONDS_PER_BYTE * sized.table_bytes() as f64;
            let (epochs, rows) = (
                (SECONDS / seconds) as u64,
                sized.negatives.count(sized.entities) + 2 * batch_size,
            );
            let fits = sized.table_bytes() <= MAX_TABLE_BYTES.min(self.table_bytes)
                && rows.saturating_mul(sized.dim.max(batch_size)) <= self.largest_array / 2;
            (fits && epochs >= MIN_EPOCHS.max(options.epochs.unwrap_or(0)))
                .then_some((sized, epochs))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ModelKind;

    /// The size chosen for as many triples as FB15k-237 has, on a GPU of `tflops` TFLOP/s.
    fn size(tflops: f64, entities: usize, options: &Options) -> Option<(usize, Negatives, u64)> {
        let gpu =
            GpuCapacity { rate: tflops * 1e12, largest_array: 1 << 29, table_bytes: u64::MAX };
        let (model, epochs) =
            gpu.size(&KgeModel::new(ModelKind::ComplEx, entities), options, 544_230, 1000)?;
        Some((model.dim, model.negatives, epochs))
    }

    #[test]
    fn a_faster_gpu_gets_a_larger_model_and_a_slow_one_the_cpu_default() {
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
