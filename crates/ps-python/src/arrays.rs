//! Passes NumPy arrays to the server, and the server's tensors to NumPy, without copying.
//!
//! Copying a large tensor would cost as much as its whole optimizer step.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use numpy::ndarray::ArrayView1;
use numpy::npyffi::{NPY_ARRAY_WRITEABLE, PyArrayObject_fields};
use numpy::{
    PyArray1, PyArrayDescrMethods, PyReadonlyArray1, PyUntypedArray, PyUntypedArrayMethods,
};
use ps_worker::{DType, Tensor, TensorMemory};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::{Failure, Result, invalid};

/// A borrowed NumPy array that is only read.
pub(crate) struct Input(Tensor);

/// A borrowed NumPy array that pulled weights are written into.
pub(crate) struct Target(pub(crate) Tensor);

/// Row keys. They are small, so they are copied instead of borrowed.
pub(crate) struct Keys(pub(crate) Arc<[u64]>);

/// A tensor returned to Python as `(bytes, dtype name, shape)`, from which the package builds an array.
pub(crate) struct Output(pub(crate) Tensor);

struct Lent {
    /// Keeps the memory alive. Dropping a `Py` never waits for the GIL, so any thread may drop it.
    _array: Py<PyUntypedArray>,
    bytes: NonNull<[u8]>,
    is_target: bool,
}

// SAFETY: the array's memory is not tied to any thread.
unsafe impl Send for Lent {}
// SAFETY: a shared reference permits only reads.
unsafe impl Sync for Lent {}

impl TensorMemory for Lent {
    fn bytes(&self) -> &[u8] {
        // SAFETY: these are the bytes of a contiguous array that `_array` keeps alive. As with any NumPy function that
        // releases the GIL, the caller must not modify or resize the array during the call.
        unsafe { self.bytes.as_ref() }
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        if !self.is_target {
            return None;
        }
        // SAFETY: as in `bytes`. In addition, `lend` checked that a target is writable, and a target overlaps no other
        // array of its call: a request checks that with `are_apart`, and pooling writes only to new arrays.
        Some(unsafe { self.bytes.as_mut() })
    }
}

fn lend(object: Borrowed<'_, '_, PyAny>, is_target: bool) -> Result<Tensor> {
    let array = object.cast::<PyUntypedArray>().map_err(PyErr::from)?;
    let dtype = dtype_of(&array)?;
    // SAFETY: the pointer is that of a live array object, and the interpreter is attached.
    let PyArrayObject_fields { data, flags, .. } = *unsafe { &(*array.as_array_ptr()).fields };
    if !array.is_c_contiguous() || (is_target && flags & NPY_ARRAY_WRITEABLE == 0) {
        return Err(invalid("an array that is written to must be writable and C-contiguous"));
    }
    let start = NonNull::new(data.cast()).unwrap_or(NonNull::dangling());
    let bytes = NonNull::slice_from_raw_parts(start, array.len() * dtype.size());
    let memory = Lent { _array: array.to_owned().unbind(), bytes, is_target };
    Ok(Tensor::over(memory, dtype, array.shape())?)
}

/// Whether no target shares memory with another target or with an input. Inputs may overlap each other.
pub(crate) fn are_apart<'a>(
    targets: impl Iterator<Item = &'a Target>,
    inputs: impl Iterator<Item = &'a Input>,
) -> bool {
    let arrays =
        targets.map(|target| (&target.0, true)).chain(inputs.map(|input| (&input.0, false)));
    let mut spans: Vec<_> = arrays
        .filter(|(tensor, _)| !tensor.is_empty())
        .map(|(tensor, is_target)| (tensor.as_bytes().as_ptr_range(), is_target))
        .collect();
    spans.sort_unstable_by_key(|(span, _)| span.start);
    let (mut any_end, mut target_end) = (std::ptr::null(), std::ptr::null());
    spans.into_iter().all(|(span, is_target)| {
        let is_clear = span.start >= if is_target { any_end } else { target_end };
        any_end = any_end.max(span.end);
        target_end = if is_target { span.end } else { target_end };
        is_clear
    })
}

fn dtype_of(array: &Bound<'_, PyUntypedArray>) -> Result<DType> {
    let dtype = array.dtype();
    Ok(match (dtype.kind(), dtype.itemsize()) {
        _ if dtype.is_native_byteorder() == Some(false) => {
            return Err(invalid("the array has another byte order"));
        }
        (b'f', 2) => DType::F16,
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        (b'u', 1) => DType::U8,
        (b'i', 1) => DType::I8,
        (b'i', 2) => DType::I16,
        (b'i', 4) => DType::I32,
        (b'i', 8) => DType::I64,
        (_, 2) if dtype.to_string() == "bfloat16" => DType::BF16,
        _ => {
            return Err(invalid(format_args!(
                "{dtype} is not supported; use a float type, a signed integer or uint8"
            )));
        }
    })
}

impl FromPyObject<'_, '_> for Input {
    type Error = Failure;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> Result<Self> {
        lend(object, false).map(Self)
    }
}

impl From<Input> for Tensor {
    fn from(Input(tensor): Input) -> Self {
        tensor
    }
}

impl FromPyObject<'_, '_> for Target {
    type Error = Failure;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> Result<Self> {
        lend(object, true).map(Self)
    }
}

impl FromPyObject<'_, '_> for Keys {
    type Error = Failure;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> Result<Self> {
        let keys: PyReadonlyArray1<'_, u64> = object.extract()?;
        Ok(Self(keys.as_slice().map_err(invalid)?.into()))
    }
}

/// The NumPy base object that keeps a tensor alive while an array views its memory.
#[pyclass(frozen, module = "paramserve._native")]
struct Memory {
    _tensor: Tensor,
}

impl<'py> IntoPyObject<'py> for Output {
    type Target = PyTuple;
    type Output = Bound<'py, PyTuple>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let mut tensor = self.0;
        let (dtype, shape) = (tensor.dtype().to_string(), tensor.shape().to_vec());
        let (len, start) = (tensor.as_bytes().len(), tensor.as_mut_bytes().as_mut_ptr());
        let base = Bound::new(py, Memory { _tensor: tensor })?.into_any();
        // SAFETY: `as_mut_bytes` made the tensor the sole owner of these bytes, which stay in place when the tensor
        // moves. The tensor lives on as the array's base object, where no other code can access it.
        let bytes = unsafe {
            PyArray1::borrow_from_array(&ArrayView1::from(slice::from_raw_parts(start, len)), base)
        };
        (bytes, dtype, shape).into_pyobject(py)
    }
}
