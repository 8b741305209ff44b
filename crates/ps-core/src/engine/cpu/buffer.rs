//! One shard's range of a buffer.

use bytemuck::cast_slice_mut;

use crate::engine::Term;
use crate::{DType, Float, Tensor};

#[derive(Debug)]
pub(super) struct BufferStore {
    values: Tensor,
    kept: Tensor,
}

impl BufferStore {
    pub(super) fn new(dtype: DType, bytes: &[u8]) -> Self {
        let zeros = |len| Tensor::zeros(dtype, &[len]);
        let mut store = Self { values: zeros(bytes.len() / dtype.size()), kept: zeros(0) };
        store.assign(bytes);
        store
    }

    pub(super) fn merge(&mut self, terms: &[Term], shard: usize) {
        match self.values.dtype() {
            DType::F32 => mean::<f32>(cast_slice_mut(self.values.as_mut_bytes()), terms, shard),
            DType::F64 => mean::<f64>(cast_slice_mut(self.values.as_mut_bytes()), terms, shard),
            DType::I64 => {
                let counters: &mut [i64] = cast_slice_mut(self.values.as_mut_bytes());
                for term in terms {
                    for (counter, &pushed) in
                        counters.iter_mut().zip(term.gradient.dense::<i64>(shard))
                    {
                        *counter = pushed.max(*counter);
                    }
                }
            }
        }
    }

    pub(super) fn assign(&mut self, bytes: &[u8]) {
        self.values.as_mut_bytes().copy_from_slice(bytes);
    }

    pub(super) fn read(&self, kept: bool, out: &mut [u8]) {
        out.copy_from_slice(if kept { &self.kept } else { &self.values }.as_bytes());
    }

    /// The values are copied when they next change.
    pub(super) fn keep(&mut self) {
        self.kept = self.values.clone();
    }
}

/// The scales add up to 1. Summing offsets from the first push leaves a value on which all agree as it is.
fn mean<T: Float>(out: &mut [T], terms: &[Term], shard: usize) {
    let terms: Vec<(f64, &[T])> =
        terms.iter().map(|term| (term.scale, term.gradient.dense(shard))).collect();
    for (index, out) in out.iter_mut().enumerate() {
        let first = terms[0].1[index].to_f64();
        let offsets =
            terms[1..].iter().map(|(scale, values)| scale * (values[index].to_f64() - first));
        *out = T::from_f64(first + offsets.sum::<f64>());
    }
}
