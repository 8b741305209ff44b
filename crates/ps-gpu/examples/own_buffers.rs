//! Steps weights that live in the program's own wgpu buffers, with no server.

use std::error::Error;

use ps_gpu::wgpu::util::{BufferInitDescriptor, DeviceExt};
use ps_gpu::wgpu::{BufferDescriptor, BufferUsages, CommandEncoderDescriptor, MapMode};
use ps_gpu::{Adam, Gpu, Optimizer, Ranges, Rates, Stepper};

fn main() -> Result<(), Box<dyn Error>> {
    // A program that has a device already calls `Gpu::from_device`.
    let gpu = Gpu::open(None)?;
    let device = gpu.device();
    let storage = |values: &[f32]| {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
        device.create_buffer_init(&BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(values),
            usage,
        })
    };

    let adam = Optimizer::from(Adam::new(0.1));
    let (weights, gradient) = (storage(&[1.0; 8]), storage(&[0.5, -0.5, 2.0, 0.0]));
    let state = storage(&adam.initial_state(4));

    // ANCHOR: step
    // Ten steps of the last four weights.
    let ranges = Ranges::new(weights.slice(16..), gradient.slice(..)).state(state.slice(..));
    let mut stepper = Stepper::new(&gpu)?;
    for step in 1..=10 {
        stepper.step(&adam, Rates::default(), step, ranges)?;
    }
    // ANCHOR_END: step

    let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
    let download = device.create_buffer(&BufferDescriptor {
        label: None,
        size: weights.size(),
        usage,
        mapped_at_creation: false,
    });
    let mut encoder = device.create_command_encoder(&CommandEncoderDescriptor::default());
    encoder.copy_buffer_to_buffer(&weights, 0, &download, 0, None);
    encoder.map_buffer_on_submit(&download, MapMode::Read, .., drop);
    gpu.queue().submit([encoder.finish()]);
    gpu.finish()?;
    let values = download.get_mapped_range(..)?;
    println!("{:.3?} on {}", bytemuck::cast_slice::<u8, f32>(&values), gpu.info().name);
    Ok(())
}
