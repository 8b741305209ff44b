//! Converts between tensors and `ndarray`'s arrays.

use ndarray::{Array, ArrayBase, ArrayD, ArrayViewD, Data, Dimension};

use crate::base::{Element, Error, Result, Tensor};

/// Copies the values in their logical order, whatever the array's strides.
impl<T: Element, S: Data<Elem = T>, D: Dimension> From<&ArrayBase<S, D>> for Tensor {
    fn from(array: &ArrayBase<S, D>) -> Self {
        let values: Vec<T> =
            array.as_slice().map_or_else(|| array.iter().copied().collect(), Vec::from);
        Self::from(values).reshape(array.shape()).expect("one value for each element")
    }
}

impl<T: Element, D: Dimension> From<Array<T, D>> for Tensor {
    fn from(array: Array<T, D>) -> Self {
        (&array).into()
    }
}

impl<T: Element> TryFrom<Tensor> for ArrayD<T> {
    type Error = Error;

    fn try_from(tensor: Tensor) -> Result<Self> {
        let shape = tensor.shape().to_vec();
        Self::from_shape_vec(shape, tensor.into_vec()?)
            .map_err(|error| Error::invalid(error.to_string()))
    }
}

impl Tensor {
    /// The values as an array, if they are of type `T`. Needs the `ndarray` feature.
    pub fn as_array<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        ArrayViewD::from_shape(self.shape(), self.as_slice()?)
            .map_err(|error| Error::invalid(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{arr0, array};

    use super::*;

    #[test]
    fn strided_and_zero_dimensional_arrays_keep_their_shapes_and_order() {
        let matrix = array![[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]].reversed_axes();
        let tensor = Tensor::from(&matrix);
        assert_eq!(tensor.as_slice::<f32>().unwrap(), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
        assert_eq!(tensor.as_array::<f32>().unwrap(), matrix.into_dyn());
        assert_eq!(ArrayD::<i64>::try_from(Tensor::from(arr0(7_i64))).unwrap(), arr0(7).into_dyn());
    }
}
