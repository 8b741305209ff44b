//! The element types of tensors, as runtime tags and as Rust types.

use std::fmt;

use half::{bf16, f16};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a [`Tensor`](crate::Tensor) can hold.
pub trait Element:
    sealed::Sealed + bytemuck::Pod + Default + PartialOrd + fmt::Debug + Send + Sync
{
    /// The runtime tag of this type.
    const DTYPE: DType;
}

/// A floating-point element type: `f16`, `bf16`, `f32` or `f64`.
pub trait Real: Element {
    /// Rounds `value` to this type. `f16` saturates at its largest finite value; the other types overflow to infinity.
    fn from_f64(value: f64) -> Self;
    /// Converts to `f64` without loss.
    fn to_f64(self) -> f64;
}

/// An element type that optimizers work on: `f32` or `f64`.
pub trait Float: Real + fearless_simd::SimdFloatElement {
    /// The smallest positive value that is not denormal.
    const MIN_POSITIVE: Self;
}

macro_rules! dtypes {
    ($($tag:ident: $type:ident,)+) => {
        /// The type of a tensor's values. Only `f32` and `f64` can be optimized.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($type), "`")] $tag,)+
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[Self] = &[$(Self::$tag,)+];

            /// The size of one value in bytes.
            pub fn size(self) -> usize {
                match self { $(Self::$tag => size_of::<$type>(),)+ }
            }
        }

        impl fmt::Display for DType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$tag => stringify!($type),)+ })
            }
        }

        $(
            impl sealed::Sealed for $type {}
            impl Element for $type {
                const DTYPE: DType = DType::$tag;
            }
        )+
    };
}

dtypes! {
    F16: f16,
    BF16: bf16,
    F32: f32,
    F64: f64,
    U8: u8,
    I8: i8,
    I16: i16,
    I32: i32,
    I64: i64,
}

/// Evaluates an expression with `$T` as the Rust type of `$dtype`. Takes either a single expression for all types, or
/// separate expressions for [`Real`] types and for integers.
macro_rules! with_dtype {
    ($dtype:expr, $T:ident => $any:expr) => { with_dtype!($dtype, $T => $any, integer => $any) };
    ($dtype:expr, $T:ident => $real:expr, integer => $integer:expr) => {
        with_dtype!(@arms $dtype, $T,
            F16: half::f16 => $real, BF16: half::bf16 => $real, F32: f32 => $real, F64: f64 => $real,
            U8: u8 => $integer, I8: i8 => $integer, I16: i16 => $integer, I32: i32 => $integer, I64: i64 => $integer)
    };
    (@arms $dtype:expr, $T:ident, $($tag:ident: $type:ty => $body:expr),+) => {
        match $dtype {
            $($crate::DType::$tag => {
                #[allow(dead_code)]
                type $T = $type;
                $body
            })+
        }
    };
}

pub(crate) use with_dtype;

impl DType {
    /// Whether this is a floating-point type.
    pub fn is_real(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }
}

macro_rules! real {
    ($($type:ty: |$value:ident| $narrow:expr,)+) => {$(
        impl Real for $type {
            #[inline]
            fn from_f64($value: f64) -> Self {
                $narrow
            }
            #[inline]
            fn to_f64(self) -> f64 {
                self.into()
            }
        }
    )+};
}

real! {
    f16: |value| f16::from_f32((value as f32).clamp(f16::MIN.into(), f16::MAX.into())),
    bf16: |value| bf16::from_f32(value as f32),
    f32: |value| value as f32,
    f64: |value| value,
}

impl Float for f32 {
    const MIN_POSITIVE: Self = f32::MIN_POSITIVE;
}

impl Float for f64 {
    const MIN_POSITIVE: Self = f64::MIN_POSITIVE;
}

/// Converts `bytes`, which hold `out.len()` values of the floating-point type `dtype`, into `out`.
pub(crate) fn read_reals<T: Real>(dtype: DType, bytes: &[u8], out: &mut [T]) {
    with_dtype!(dtype, Given => convert::<Given, T>(bytemuck::cast_slice(bytes), out), integer => unreachable!("{dtype} is not real"));
}

/// Converts `values` to the floating-point type `dtype`, and writes their bytes to `out`.
pub(crate) fn write_reals<T: Real>(values: &[T], dtype: DType, out: &mut [u8]) {
    with_dtype!(dtype, Wanted => convert::<T, Wanted>(values, bytemuck::cast_slice_mut(out)), integer => unreachable!("{dtype} is not real"));
}

fn convert<From: Real, To: Real>(values: &[From], out: &mut [To]) {
    assert_eq!(values.len(), out.len());
    if From::DTYPE == To::DTYPE {
        return out.copy_from_slice(bytemuck::cast_slice(values));
    }
    for (out, value) in out.iter_mut().zip(values) {
        *out = To::from_f64(value.to_f64());
    }
}
