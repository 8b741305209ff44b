//! The real shaders, on whatever adapter this machine has.
//!
//! Without one these tests say so and pass, unless `PARAMSERVE_REQUIRE_GPU` is set.

/// A device of the test's own, or an early return.
macro_rules! gpu {
    () => {
        match crate::gpu::open() {
            Some(gpu) => gpu,
            None => return,
        }
    };
}

mod ranking;
mod step;
mod training;

use std::io::Write;

use ps_kge::Gpu;

fn open() -> Option<Gpu> {
    let opened = Gpu::open(None).inspect_err(|error| {
        assert!(std::env::var_os("PARAMSERVE_REQUIRE_GPU").is_none(), "{error}");
        // The test harness would swallow `eprintln!`.
        let _ = writeln!(
            std::io::stderr(),
            "SKIPPED {}: {error}",
            std::thread::current().name().unwrap()
        );
    });
    opened.ok()
}

/// Only Vulkan runs here, so this checks that every kernel so far would compile for Metal and DX12 too.
fn assert_portable(gpu: &Gpu) {
    use naga::back::{hlsl, msl};
    use naga::valid::{Capabilities, ValidationFlags, Validator};

    assert!(!gpu.kernel_sources().is_empty());
    for source in gpu.kernel_sources() {
        let module = naga::front::wgsl::parse_str(&source).unwrap();
        let info = Validator::new(ValidationFlags::all(), Capabilities::empty())
            .validate(&module)
            .unwrap();
        msl::write_string(
            &module,
            &info,
            &msl::Options::default(),
            &msl::PipelineOptions::default(),
        )
        .unwrap();
        hlsl::Writer::new(
            &mut String::new(),
            &hlsl::Options::default(),
            &hlsl::PipelineOptions::default(),
        )
        .write(&module, &info, None)
        .unwrap();
    }
}
