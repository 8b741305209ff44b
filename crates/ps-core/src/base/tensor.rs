//! Defines the tensor in which all values travel: a shaped, dtype-tagged, reference-counted array.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{DType, Element, Error, Result, TableName, read_reals, with_dtype};

/// The owner of a tensor's values: a vector, or another library's array.
///
/// `bytes` and `bytes_mut` must return the same memory for as long as the owner lives.
pub trait TensorMemory: Any + Send + Sync {
    /// The values, in this machine's byte order.
    fn bytes(&self) -> &[u8];

    /// The values for writing, or `None` if the memory is read-only.
    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        None
    }

    /// Whether the lender of this memory wants it back, so that every tensor over the memory must
    /// [take a copy](Tensor::copy_if_recalled). Part of the advanced layer.
    fn is_recalled(&self) -> bool {
        false
    }
}

impl<T: Element> TensorMemory for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Some(bytemuck::cast_slice_mut(self))
    }
}

/// A range of another tensor's bytes.
struct Slice(Tensor, Range<usize>);

impl TensorMemory for Slice {
    fn bytes(&self) -> &[u8] {
        &self.0.as_bytes()[self.1.clone()]
    }

    fn is_recalled(&self) -> bool {
        self.0.is_recalled()
    }
}

/// A shaped array in row-major order.
///
/// Clones share their values, and a write copies the values only while they are shared. The server drops a pushed
/// tensor before it answers, so a caller that keeps a clone can refill the same memory in every training step.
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
    owner: Arc<dyn TensorMemory>,
}

impl Tensor {
    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Self {
        Self::try_zeros(dtype, shape).unwrap_or_else(|error| panic!("{error}"))
    }

    fn try_zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let len: usize = shape.iter().product();
        let failed = |()| Error::System {
            action: format!("allocate {len} values of {dtype}"),
            cause: "the process is out of memory".into(),
        };
        let owner: Arc<dyn TensorMemory> =
            with_dtype!(dtype, T => Arc::new(bytemuck::try_zeroed_vec::<T>(len).map_err(failed)?));
        Ok(Self { dtype, shape: shape.into(), owner })
    }

    /// Wraps `memory` without a copy. Fails unless the size and alignment of `memory` suit `dtype` and `shape`.
    pub fn over(memory: impl TensorMemory, dtype: DType, shape: &[usize]) -> Result<Self> {
        let (bytes, size) = (memory.bytes(), dtype.size());
        if bytes.is_empty() {
            return Self::zeros(dtype, &[0]).reshape(shape);
        }
        if !(bytes.len().is_multiple_of(size) && bytes.as_ptr().addr().is_multiple_of(size)) {
            return Err(Error::invalid(format!("the memory is not aligned for {dtype}")));
        }
        Self { dtype, shape: Arc::default(), owner: Arc::new(memory) }.reshape(shape)
    }

    /// A tensor with unspecified values. Reuses the memory of `spare` if no other tensor shares that memory.
    /// Part of the advanced layer.
    pub fn recycled(spare: Option<Self>, dtype: DType, shape: &[usize]) -> Result<Self> {
        let len = shape.iter().product();
        let Some(mut spare) = spare.filter(|spare| spare.dtype == dtype) else {
            return Self::try_zeros(dtype, shape);
        };
        if let Some(owner) = Arc::get_mut(&mut spare.owner) {
            let owner: &mut dyn Any = owner;
            with_dtype!(dtype, T => owner.downcast_mut::<Vec<T>>().into_iter().for_each(|values| refit(values, len)));
        }
        if spare.len() != len || !spare.is_writable() {
            drop(spare);
            return Self::try_zeros(dtype, shape);
        }
        if *spare.shape != *shape {
            spare.shape = shape.into();
        }
        Ok(spare)
    }

    /// The values in `range`, as a flat tensor that shares this tensor's memory.
    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        let bytes = range.start * self.dtype.size()..range.end * self.dtype.size();
        Self::over(Slice(self.clone(), bytes), self.dtype, &[range.len()]).expect("whole values")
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

    /// Converts to another floating-point dtype, rounding to the nearest value. Fails for a conversion to or from
    /// integers.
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

    /// Whether a clone of this tensor is alive, so that a write would first copy the values.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.owner) > 1
    }

    /// Whether the values lie in [external memory](Self::over), which other code may also access.
    /// Part of the advanced layer.
    pub fn is_foreign(&self) -> bool {
        with_dtype!(self.dtype, T => self.memory::<Vec<T>>().is_none())
    }

    /// The owner of the values, if its type is `M`. Part of the advanced layer.
    pub fn memory<M: TensorMemory>(&self) -> Option<&M> {
        <dyn Any>::downcast_ref(&*self.owner)
    }

    /// Whether the lender of this tensor's memory [wants the memory back](TensorMemory::is_recalled).
    /// Part of the advanced layer.
    pub fn is_recalled(&self) -> bool {
        self.owner.is_recalled()
    }

    /// If the memory is recalled, copies the values, releases the memory and returns `true`.
    /// Part of the advanced layer.
    pub fn copy_if_recalled(&mut self) -> bool {
        self.is_recalled().then(|| self.copy_values()).is_some()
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
        if self.is_foreign() {
            return Ok(self.as_slice()?.into());
        }
        let owner: Arc<dyn Any + Send + Sync> = self.owner;
        Ok(Arc::unwrap_or_clone(owner.downcast().expect("just checked")))
    }

    /// The values as bytes in this machine's order.
    pub fn as_bytes(&self) -> &[u8] {
        self.owner.bytes()
    }

    /// The values as bytes for writing. Copies them first if they are shared.
    pub fn as_mut_bytes(&mut self) -> &mut [u8] {
        if !self.is_writable() {
            self.copy_values();
        }
        self.bytes_in_place().expect("just made writable")
    }

    /// The values as bytes for writing, unless that would take a copy. Part of the advanced layer.
    pub fn bytes_in_place(&mut self) -> Option<&mut [u8]> {
        let len = self.as_bytes().len();
        Arc::get_mut(&mut self.owner)
            .and_then(TensorMemory::bytes_mut)
            .filter(|bytes| bytes.len() == len)
    }

    fn is_writable(&mut self) -> bool {
        self.bytes_in_place().is_some()
    }

    pub(crate) fn copy_values(&mut self) {
        self.owner = with_dtype!(self.dtype, T => Arc::new(bytemuck::cast_slice::<_, T>(self.as_bytes()).to_vec()));
    }

    /// Fails unless the tensor has `dtype`, and either the shape `expected` or a flat shape of equal length.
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

/// Resizes `values` to `len`, unless allocation fails or most of a large allocation would be left unused.
fn refit<T: Element>(values: &mut Vec<T>, len: usize) {
    if values.capacity() <= 2 * len + (1 << 16)
        && values.try_reserve_exact(len.saturating_sub(values.len())).is_ok()
    {
        values.resize(len, T::default());
    }
}

/// Fails unless `actual` equals `expected`, or is a flat shape with the same number of values.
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
        let other = Tensor::recycled(Some(spare.clone()), DType::F32, &[8]).unwrap();
        assert_ne!(other.as_bytes().as_ptr(), address);
        let same = Tensor::recycled(Some(spare), DType::F32, &[2, 3]).unwrap();
        assert_eq!((same.as_bytes().as_ptr(), same.len()), (address, 6));
    }

    #[test]
    fn read_only_memory_is_copied_before_a_write_and_never_recycled() {
        let whole = Tensor::from(vec![1.0_f32, 2.0, 3.0]);
        let mut slice = whole.slice(1..3);
        assert_eq!(slice.as_bytes().as_ptr(), whole.as_bytes()[4..].as_ptr());
        slice.as_mut_slice::<f32>().unwrap()[0] = 9.0;
        assert_eq!(slice.into_vec::<f32>().unwrap(), [9.0, 3.0]);
        assert_eq!(
            Tensor::recycled(Some(whole.slice(1..3)), DType::F32, &[2]).unwrap(),
            vec![0.0_f32; 2].into()
        );
        assert_eq!(whole.slice(0..2).into_vec::<f32>().unwrap(), [1.0, 2.0]);
    }

    #[test]
    fn an_allocation_that_fails_is_an_error() {
        assert!(matches!(Tensor::recycled(None, DType::U8, &[1 << 60]), Err(Error::System { .. })));
    }

    #[test]
    fn wrong_shapes_and_dtypes_are_errors() {
        let tensor = Tensor::from(vec![1.0_f64]);
        assert!(tensor.as_slice::<f32>().is_err());
        assert!(tensor.clone().reshape([usize::MAX, 2]).is_err());
        assert_eq!(tensor.reshape([]).unwrap().shape(), [0_usize; 0]);
    }
}
