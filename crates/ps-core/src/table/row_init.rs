//! Generates the initial value of a row, which the row has until it is first pushed.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::base::{Error, Result, seed};

/// The initializer of a row table. A row's initial value is a function of the seed, the table's name and the key.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum RowInit {
    /// All zeros.
    #[default]
    Zeros,
    /// Uniform between `-bound` and `bound`.
    Uniform {
        /// The largest magnitude.
        bound: f32,
        /// The random seed.
        seed: u64,
    },
    /// Normally distributed with mean 0.
    Normal {
        /// The standard deviation.
        deviation: f32,
        /// The random seed.
        seed: u64,
    },
}

impl RowInit {
    /// Writes the initial value of row `key`. `table_seed` is derived from the table's name.
    pub(crate) fn fill(self, table_seed: u64, key: u64, row: &mut [f32]) {
        let generator = |seed| {
            Xoshiro256PlusPlus::seed_from_u64(seed::derive(seed::derive(seed, table_seed), key))
        };
        match self {
            Self::Zeros => row.fill(0.0),
            Self::Uniform { bound, seed } => {
                let mut random = generator(seed);
                row.fill_with(|| bound * (2.0 * random.random::<f32>() - 1.0));
            }
            Self::Normal { deviation, seed } => {
                let mut random = generator(seed);
                row.fill_with(|| deviation * random.sample::<f32, _>(StandardNormal));
            }
        }
    }

    pub(crate) fn check(self) -> Result<()> {
        let (Self::Uniform { bound: spread, .. } | Self::Normal { deviation: spread, .. }) = self
        else {
            return Ok(());
        };
        if spread >= 0.0 && (spread * spread).is_finite() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the spread of first values must be at least 0 and have a finite square, got {spread:?}"
        )))
    }
}
