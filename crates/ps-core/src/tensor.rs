//! The one form in which values travel: a shaped, dtype-tagged, reference-counted array.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::dtype::read_reals;
use crate::inspect::first_flaw_in;
use crate::{DType, Element, Error, Result, TableName, WorkerId};

/// Whatever owns a tensor's memory.
trait Owner: Any + Send + Sync {
    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> &mut [u8];
    fn resize(&mut self, len: usize);
    fn duplicate(&self) -> Arc<dyn Owner>;
}

impl<T: Element> Owner for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
    fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self)
    }
    fn resize(&mut self, len: usize) {
        Vec::resize(self, len, T::default());
    }
    fn duplicate(&self) -> Arc<dyn Owner> {
        Arc::new(self.clone())
    }
}

/// A shaped array in row-major order.
///
/// Clones share their values, and a write copies them only while they are shared. The server lets
/// go of a pushed tensor before it answers, so a caller that keeps a clone refills the same memory
/// step after step.
///
/// ```
/// use ps_core::Tensor;
///
/// let mut matrix = Tensor::from(vec![1.0_f32, 2.0, 3.0, 4.0]).reshape([2, 2])?;
/// matrix.as_mut_slice::<f32>()?[0] = 0.0;
/// assert_eq!(matrix.as_slice::<f32>()?, [0.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), ps_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Arc<[usize]>,
    owner: Arc<dyn Owner>,
}

impl Tensor {
    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Self {
        let len = shape.iter().product();
        let owner: Arc<dyn Owner> =
            with_dtype!(dtype, T => Arc::new(bytemuck::zeroed_vec::<T>(len)));
        Self { dtype, shape: shape.into(), owner }
    }

    /// A tensor with unspecified values, in the memory of `spare` if nobody else shares it.
    pub fn recycled(spare: Option<Self>, dtype: DType, shape: &[usize]) -> Self {
        if let Some(mut spare) = spare.filter(|spare| spare.dtype == dtype)
            && let Some(owner) = Arc::get_mut(&mut spare.owner)
        {
            if *spare.shape != *shape {
                owner.resize(shape.iter().product());
                spare.shape = shape.into();
            }
            return spare;
        }
        Self::zeros(dtype, shape)
    }

    /// The same values in another shape. The empty shape holds one value.
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        if shape.iter().try_fold(1_usize, |len, &side| len.checked_mul(side)) != Some(self.len()) {
            return Err(Error::invalid(format!(
                "shape {shape:?} does not hold {} values",
                self.len()
            )));
        }
        Ok(Self { shape: shape.into(), ..self })
    }

    /// The nearest values of another real type. Integers are not converted.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        if !(dtype.is_real() && self.dtype.is_real()) {
            return Err(Error::invalid(format!("cannot convert {} to {dtype}", self.dtype)));
        }
        let mut out = Self::zeros(dtype, &self.shape);
        with_dtype!(dtype, T => read_reals::<T>(self.dtype, self.as_bytes(), out.as_mut_slice()?), integer => {});
        Ok(out)
    }

    /// Whether a clone of it is alive, so that a write would first copy the values.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.owner) > 1
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.as_bytes().len() / self.dtype.size()
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.as_bytes().is_empty()
    }

    /// The values, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.check_dtype::<T>()?;
        Ok(bytemuck::cast_slice(self.as_bytes()))
    }

    /// The values for writing, if they are of type `T`. Copies them first if they are shared.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.check_dtype::<T>()?;
        Ok(bytemuck::cast_slice_mut(self.as_mut_bytes()))
    }

    /// The values as a vector, if they are of type `T`. Copies them only if they are shared.
    pub fn into_vec<T: Element>(self) -> Result<Vec<T>> {
        self.check_dtype::<T>()?;
        let owner: Arc<dyn Any + Send + Sync> = self.owner;
        Ok(Arc::unwrap_or_clone(owner.downcast().expect("the tag matches the owner")))
    }

    /// The values as bytes in this machine's order.
    pub fn as_bytes(&self) -> &[u8] {
        self.owner.bytes()
    }

    /// The values as bytes for writing. Copies them first if they are shared.
    pub fn as_mut_bytes(&mut self) -> &mut [u8] {
        if Arc::get_mut(&mut self.owner).is_none() {
            self.owner = self.owner.duplicate();
        }
        Arc::get_mut(&mut self.owner).expect("just made unique").bytes_mut()
    }

    /// Fails, as a server would for this `table` and `worker`, if a value or its square is not finite.
    pub fn check_values(&self, table: &TableName, worker: &WorkerId) -> Result<()> {
        first_flaw_in(self).map_or(Ok(()), |flaw| Err(flaw.at_index(table, worker)))
    }

    /// Fails unless it has `dtype`, and is flat or shaped as `expected`.
    pub(crate) fn check_form(
        &self,
        table: &TableName,
        dtype: DType,
        expected: &[usize],
    ) -> Result<()> {
        if self.dtype != dtype {
            return Err(Error::WrongDType {
                table: table.clone(),
                expected: dtype,
                actual: self.dtype,
            });
        }
        check_shape(table, &self.shape, expected)
    }

    fn check_dtype<T: Element>(&self) -> Result<()> {
        if self.dtype == T::DTYPE {
            return Ok(());
        }
        Err(Error::invalid(format!("the tensor holds {}, not {}", self.dtype, T::DTYPE)))
    }
}

/// Fails unless `actual` is `expected`, or flat and as long.
pub(crate) fn check_shape(table: &TableName, actual: &[usize], expected: &[usize]) -> Result<()> {
    let [len, expected_len] =
        [actual, expected].map(|shape| shape.iter().copied().fold(1, usize::saturating_mul));
    if len != expected_len {
        Err(Error::WrongLength { table: table.clone(), expected: expected_len, actual: len })
    } else if actual.len() > 1 && actual != expected {
        Err(Error::WrongShape {
            table: table.clone(),
            expected: expected.into(),
            actual: actual.into(),
        })
    } else {
        Ok(())
    }
}

impl<T: Element> From<Vec<T>> for Tensor {
    fn from(values: Vec<T>) -> Self {
        Self { dtype: T::DTYPE, shape: [values.len()].into(), owner: Arc::new(values) }
    }
}

impl<T: Element> From<&[T]> for Tensor {
    fn from(values: &[T]) -> Self {
        values.to_vec().into()
    }
}

/// Tensors are equal when their dtypes, shapes and bits are.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, self.shape(), self.as_bytes())
            == (other.dtype, other.shape(), other.as_bytes())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn first_few<T: Element>(bytes: &[u8], f: &mut fmt::Formatter<'_>) -> fmt::Result {
            let values: &[T] = bytemuck::cast_slice(bytes);
            match values.split_at_checked(8) {
                Some((shown, [_, ..])) => f.debug_list().entries(shown).finish_non_exhaustive(),
                _ => f.debug_list().entries(values).finish(),
            }
        }
        write!(f, "{}{:?} ", self.dtype, self.shape)?;
        with_dtype!(self.dtype, T => first_few::<T>(self.as_bytes(), f))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_never_shows_through_a_clone() {
        let original = Tensor::from(vec![1.0_f32, 2.0]);
        let mut copy = original.clone();
        copy.as_mut_slice::<f32>().unwrap()[0] = 9.0;
        assert_eq!(original.into_vec::<f32>().unwrap(), [1.0, 2.0]);
        assert_eq!(copy.into_vec::<f32>().unwrap(), [9.0, 2.0]);
    }

    #[test]
    fn only_unshared_memory_is_recycled() {
        let spare = Tensor::zeros(DType::F32, &[8]);
        let address = spare.as_bytes().as_ptr();
        let other = Tensor::recycled(Some(spare.clone()), DType::F32, &[8]);
        assert_ne!(other.as_bytes().as_ptr(), address);
        let same = Tensor::recycled(Some(spare), DType::F32, &[2, 3]);
        assert_eq!((same.as_bytes().as_ptr(), same.len()), (address, 6));
    }

    #[test]
    fn wrong_shapes_and_dtypes_are_errors() {
        let tensor = Tensor::from(vec![1.0_f64]);
        assert!(tensor.as_slice::<f32>().is_err());
        assert!(tensor.clone().reshape([usize::MAX, 2]).is_err());
        assert_eq!(tensor.reshape([]).unwrap().shape(), [0_usize; 0]);
    }
}
