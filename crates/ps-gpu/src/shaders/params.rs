//! The uniform parameters of one dispatch: record offsets and the optimizer's coefficients.

use bytemuck::{Pod, Zeroable};

macro_rules! params {
    ($($field:ident: $type:ty,)+) => {
        /// `for_step` sets the coefficients, and the rules in `rules.rs` read them. In a shader, lengths and offsets
        /// count `Lanes`, except those into `words`.
        #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
        #[repr(C)]
        pub(crate) struct Params {
            $(pub(crate) $field: $type,)+
        }

        impl Params {
            /// The declaration of this struct in WGSL.
            pub(crate) const WGSL: &str =
                concat!("struct Params {\n", $(stringify!($field: $type), ",\n",)+ "}\n");

            /// These parameters as a WGSL expression.
            pub(crate) fn literal(&self) -> String {
                format!("Params({})", [$(format!("{:?}", self.$field)),+].join(", "))
            }
        }

        /// The name, the type and the offset of each field.
        #[cfg(test)]
        pub(crate) const FIELDS: &[(&str, &str, usize)] =
            &[$((stringify!($field), stringify!($type), std::mem::offset_of!(Params, $field)),)+];
    };
}

params! {
    records: u32,
    width: u32,
    state_width: u32,
    weights_at: u32,
    state_at: u32,
    gradient_at: u32,
    items_at: u32,
    sources_at: u32,
    rate: f32,
    decay: f32,
    shrink: f32,
    momentum: f32,
    gain1: f32,
    keep2: f32,
    gain2: f32,
    unbias2: f32,
    epsilon: f32,
    threshold: f32,
    initial_state: f32,
    unused: f32,
}
