//! Assembles each kernel's WGSL from shared pieces.

use super::Params;

/// The threads in a workgroup. Must match `GROUP_SIZE` in `prelude.wgsl`.
const GROUP_SIZE: usize = 256;
/// The most workgroups of one dispatch that every device allows.
const MAX_GROUPS: usize = 65_535;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// An element-wise optimizer. The fields are `rule`, `PLANES` and `OPTION` of `optimizer.wgsl`.
    Rule {
        source: &'static str,
        planes: u32,
        option: bool,
    },
    Rowwise,
    Scatter,
    Gather,
}

/// Identifies one variant of a kernel, which compiles to one pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    kind: Kind,
    /// The floats that one thread handles: 4 or 1.
    pub(crate) lanes: usize,
}

impl Program {
    /// Chooses the variant that works on `vec4f`, which is twice as fast, if all of `lengths` are multiples of 4.
    pub(crate) fn new(kind: Kind, lengths: &[usize]) -> Self {
        let fits_vectors =
            kind != Kind::Rowwise && lengths.iter().all(|length| length.is_multiple_of(4));
        Self { kind, lanes: if fits_vectors { 4 } else { 1 } }
    }

    /// The workgroups for `records` records of `width` floats.
    pub(crate) fn groups(self, records: usize, width: usize) -> u32 {
        (if self.kind == Kind::Rowwise {
            records
        } else {
            (records * width / self.lanes).div_ceil(GROUP_SIZE)
        }) as u32
    }

    /// The most records of `width` floats in one dispatch.
    pub(crate) fn max_records(self, width: usize) -> usize {
        if self.kind == Kind::Rowwise {
            MAX_GROUPS
        } else {
            MAX_GROUPS * GROUP_SIZE * self.lanes / width
        }
    }

    pub(crate) fn source(self) -> String {
        let main = match self.kind {
            Kind::Rule { .. } => include_str!("wgsl/step.wgsl"),
            Kind::Rowwise => include_str!("wgsl/rowwise.wgsl"),
            Kind::Scatter => include_str!("wgsl/scatter.wgsl"),
            Kind::Gather => include_str!("wgsl/gather.wgsl"),
        };
        [&self.rule_source(), include_str!("wgsl/prelude.wgsl"), main].concat()
    }

    /// The source without the bindings and the entry point. For an element-wise optimizer, it includes `guarded_step`.
    pub(crate) fn rule_source(self) -> String {
        let (rule, planes, option) = match self.kind {
            Kind::Rule { source, planes, option } => {
                ([source, include_str!("wgsl/guarded.wgsl")].concat(), planes, option)
            }
            Kind::Rowwise | Kind::Scatter | Kind::Gather => (String::new(), 0, false),
        };
        let shared = [Params::WGSL, include_str!("wgsl/optimizer.wgsl")].concat();
        let (lanes, bits, total) = if self.lanes == 4 {
            ("vec4f", "vec4u", "v.x + v.y + v.z + v.w")
        } else {
            ("f32", "u32", "v")
        };
        format!(
            "alias Lanes = {lanes};\nalias Bits = {bits};\nfn total(v: Lanes) -> f32 {{ return {total}; }}\n\
             const PLANES = {planes}u;\nconst OPTION = {option};\n{shared}{rule}"
        )
    }
}

#[cfg(test)]
mod tests {
    use naga::back::{hlsl, msl, spv};
    use naga::valid::{Capabilities, ValidationFlags, Validator};
    use naga::{Module, TypeInner};

    use super::*;

    fn every_program() -> impl Iterator<Item = (Program, Module)> {
        let kind = |(_, optimizer)| {
            crate::shaders::rules::for_step(&optimizer, ps_core::Rates::default(), 1).unwrap().0
        };
        let kinds = crate::shaders::rules::every_kernel()
            .into_iter()
            .map(kind)
            .chain([Kind::Scatter, Kind::Gather]);
        kinds.flat_map(|kind| [1, 4].map(|width| Program::new(kind, &[width]))).map(|program| {
            let source = program.source();
            (
                program,
                naga::front::wgsl::parse_str(&source)
                    .unwrap_or_else(|error| panic!("{}", error.emit_to_string(&source))),
            )
        })
    }

    #[test]
    fn every_shader_is_valid_and_translates_for_vulkan_metal_and_dx12() {
        for (program, module) in every_program() {
            let info = Validator::new(ValidationFlags::all(), Capabilities::empty())
                .validate(&module)
                .unwrap();
            let spirv = spv::write_vec(&module, &info, &spv::Options::default(), None).unwrap();
            let (metal, _) = msl::write_string(
                &module,
                &info,
                &msl::Options::default(),
                &msl::PipelineOptions::default(),
            )
            .unwrap();
            let mut direct = String::new();
            hlsl::Writer::new(
                &mut direct,
                &hlsl::Options::default(),
                &hlsl::PipelineOptions::default(),
            )
            .write(&module, &info, None)
            .unwrap();
            assert!(
                spirv[0] == 0x0723_0203
                    && metal.contains("kernel void")
                    && direct.contains("[numthreads("),
                "{program:?}"
            );
        }
    }

    #[test]
    fn the_parameters_are_laid_out_as_the_shaders_expect() {
        let (_, module) = every_program().next().unwrap();
        let (_, params) =
            module.types.iter().find(|(_, ty)| ty.name.as_deref() == Some("Params")).unwrap();
        let TypeInner::Struct { members, span } = &params.inner else { panic!() };
        let fields = members.iter().map(|member| {
            let is_float = module.types[member.ty].inner == TypeInner::Scalar(naga::Scalar::F32);
            (
                member.name.as_deref().unwrap(),
                if is_float { "f32" } else { "u32" },
                member.offset as usize,
            )
        });
        assert_eq!(
            (fields.collect::<Vec<_>>().as_slice(), *span as usize),
            (super::super::params::FIELDS, size_of::<Params>())
        );
    }
}
