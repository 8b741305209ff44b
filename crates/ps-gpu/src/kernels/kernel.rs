//! Binds WGSL to arrays and numbers. The declarations are generated, so host and shader cannot disagree.

use std::fmt::{Display, Write};
use std::num::NonZero;

use bytemuck::cast_slice;
use ps_core::Result;
use wgpu::{BufferBinding, BufferBindingType, BufferUsages};

use super::Array;
use crate::device::{Dispatch, Gpu, layout};

/// Workgroups are laid out in rows of this many, since a dimension holds at most 65,535.
const GROUPS_IN_A_ROW: usize = 1 << 15;

/// A compiled kernel with its arrays, ready to [run](crate::advanced::Queue::run).
#[derive(Debug)]
pub struct Kernel(pub(super) Dispatch);

/// Collects the source, the arguments and the arrays of a [`Kernel`].
///
/// The source can use each array and constant by name, each number as a field of `args`, and
/// `group_number(workgroup_id)`. A few more workgroups may run than were asked for, so the kernel must check bounds.
#[derive(Debug)]
#[must_use]
pub struct KernelBuilder<'a> {
    gpu: &'a Gpu,
    name: &'a str,
    source: String,
    fields: String,
    arguments: Vec<u32>,
    /// The arrays, from binding 1 on. Binding 0 holds the arguments.
    arrays: Vec<(BufferBindingType, BufferBinding<'a>)>,
    window: Option<u32>,
}

impl<'a> KernelBuilder<'a> {
    pub(super) fn new(gpu: &'a Gpu, name: &'a str) -> Self {
        let source = format!(
            "fn group_number(id: vec3u) -> u32 {{ return id.y * {GROUPS_IN_A_ROW}u + id.x; }}\n"
        );
        let (fields, arguments, arrays) = Default::default();
        Self { gpu, name, source, fields, arguments, arrays, window: None }
    }

    /// Appends WGSL source.
    pub fn source(mut self, source: &str) -> Self {
        self.source += source;
        self
    }

    /// Adds a constant. Each distinct value compiles another pipeline, so pass sizes as [numbers](Self::number).
    pub fn constant(self, name: &str, value: impl Display) -> Self {
        self.source(&format!("const {name} = {value};\n"))
    }

    /// Adds a `u32` to `args`.
    pub fn number(self, name: &str, value: usize) -> Self {
        self.argument(name, "u32", value.try_into().expect("arrays have fewer than 2^32 words"))
    }

    /// Adds an `f32` to `args`.
    pub fn float(self, name: &str, value: f32) -> Self {
        self.argument(name, "f32", value.to_bits())
    }

    /// Binds `array` for reading, as the WGSL type `kind`.
    pub fn reads(self, name: &str, kind: &str, array: &'a Array) -> Self {
        self.bind(name, kind, true, array.0.as_entire_buffer_binding())
    }

    /// Binds `array` for reading and writing. The kernel must not bind the same array under another name too.
    pub fn writes(self, name: &str, kind: &str, array: &'a Array) -> Self {
        self.bind(name, kind, false, array.0.as_entire_buffer_binding())
    }

    /// Binds a window of `words` words of `array` for reading, as `array<u32>`. Each run says where the window starts.
    pub fn window(mut self, name: &str, array: &'a Array, words: usize) -> Self {
        self.window = Some(self.arrays.len() as u32 + 1);
        let size = NonZero::new(4 * words as u64);
        self.source("// A window:\n").bind(
            name,
            "array<u32>",
            true,
            BufferBinding { buffer: &array.0, offset: 0, size },
        )
    }

    /// Builds the kernel to run on `groups` workgroups. The source is compiled only once for each GPU.
    pub fn build(self, groups: usize) -> Result<Kernel> {
        let Self { gpu, name, source, fields, arguments, arrays, window } = self;
        let source = format!(
            "struct Arguments {{ {fields} }}\n@group(0) @binding(0) var<uniform> args: Arguments;\n{source}"
        );
        gpu.catch(|| {
            let uniform =
                gpu.buffer(4 * arguments.len(), BufferUsages::UNIFORM | BufferUsages::COPY_DST);
            gpu.queue().write_buffer(&uniform, 0, cast_slice(&arguments));
            let arguments = (BufferBindingType::Uniform, uniform.as_entire_buffer_binding());
            let (kinds, bindings): (Vec<_>, Vec<_>) = [arguments].into_iter().chain(arrays).unzip();
            let layout = layout(gpu.device(), kinds, window);
            Ok(Kernel(Dispatch {
                pipeline: gpu.kernel(name, source, &layout),
                group: gpu.bind_group(&layout, bindings.into_iter()),
                offset: window.map(|_| 0),
                groups: [groups.min(GROUPS_IN_A_ROW), groups.div_ceil(GROUPS_IN_A_ROW)]
                    .map(|count| count as u32),
            }))
        })
    }

    fn argument(mut self, name: &str, kind: &str, bits: u32) -> Self {
        write!(self.fields, "{name}: {kind}, ").expect("a string takes any text");
        self.arguments.push(bits);
        self
    }

    fn bind(mut self, name: &str, kind: &str, read_only: bool, binding: BufferBinding<'a>) -> Self {
        self.arrays.push((BufferBindingType::Storage { read_only }, binding));
        let (number, access) = (self.arrays.len(), if read_only { "read" } else { "read_write" });
        self.source(&format!(
            "@group(0) @binding({number}) var<storage, {access}> {name}: {kind};\n"
        ))
    }
}
