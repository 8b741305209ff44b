//! The kernels on a caller's own buffers.

use ps_gpu::advanced::Workbench;
use ps_gpu::wgpu::util::{BufferInitDescriptor, DeviceExt, DownloadBuffer};
use ps_gpu::wgpu::{Buffer, BufferUsages};
use ps_gpu::*;

use crate::rig::{assert_close, noise};

fn upload(gpu: &Gpu, values: &[f32]) -> Buffer {
    let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
    gpu.device().create_buffer_init(&BufferInitDescriptor {
        label: None,
        contents: bytemuck::cast_slice(values),
        usage,
    })
}

fn download(gpu: &Gpu, buffer: &Buffer) -> Vec<f32> {
    let (sender, values) = std::sync::mpsc::channel();
    DownloadBuffer::read_buffer(gpu.device(), gpu.queue(), &buffer.slice(..), move |bytes| {
        sender.send(bytemuck::pod_collect_to_vec(&bytes.unwrap())).unwrap();
    });
    gpu.finish().unwrap();
    values.recv().unwrap()
}

#[test]
fn it_steps_its_range_as_the_cpu_does_and_nothing_around_it() {
    let gpu = gpu!();
    let mut stepper = Stepper::new(&gpu).unwrap();
    for ((name, optimizer), (start, len)) in Workbench::kernels()
        .into_iter()
        .flat_map(|kernel| [(kernel, (3, 4101)), (kernel, (68, 8200))])
    {
        let (mut weights, gradient) = (noise(0, start + len + 5), noise(1, len));
        let mut state = optimizer.initial_state(len);
        let buffers = [&weights, &gradient, &[&[0.0], &state[..]].concat()]
            .map(|values| upload(&gpu, values));
        let mut ranges = Ranges::new(
            buffers[0].slice(4 * start as u64..4 * (start + len) as u64),
            buffers[1].slice(..),
        );
        ranges.state = (!state.is_empty()).then(|| buffers[2].slice(4..));
        ranges.row_len = matches!(optimizer, Optimizer::RowwiseAdagrad(_)).then_some(len);
        ranges.scale = 0.5;
        for step in 1..=5 {
            stepper.step(&optimizer, Rates::default(), step, ranges).unwrap();
            Kernel::new(&optimizer, step).unwrap().scale(0.5).apply(
                &mut weights[start..][..len],
                &mut state,
                &gradient,
            );
        }
        assert_close(name, &download(&gpu, &buffers[0]), &weights);
    }
    assert_eq!(stepper.take_diverged().unwrap(), 0);
}

#[test]
fn a_gradient_that_is_not_finite_is_counted_and_ranges_that_do_not_fit_are_refused() {
    let gpu = gpu!();
    let mut stepper = Stepper::new(&gpu).unwrap();
    let (weights, gradient) = (upload(&gpu, &[1.0, 1.0]), upload(&gpu, &[f32::NAN, 1.0]));
    let mut step = |optimizer: Optimizer, gradient| {
        stepper.step(&optimizer, Rates::default(), 1, Ranges::new(weights.slice(..), gradient))
    };
    for refused in [
        step(Adam::default().into(), gradient.slice(..)),
        step(Sgd::default().into(), gradient.slice(4..)),
        step(Sgd::default().into(), weights.slice(..)),
    ] {
        assert!(matches!(refused, Err(Error::Invalid { .. })));
    }
    step(Sgd::new(0.5).into(), gradient.slice(..)).unwrap();
    assert_eq!((download(&gpu, &weights), stepper.take_diverged().unwrap()), (vec![1.0, 0.5], 1));
}

#[test]
fn weights_that_overlap_their_state_are_refused() {
    let gpu = gpu!();
    let descriptor = wgpu::BufferDescriptor {
        label: None,
        size: 32,
        usage: wgpu::BufferUsages::STORAGE,
        mapped_at_creation: false,
    };
    let [both, gradient] = [(); 2].map(|()| gpu.device().create_buffer(&descriptor));
    let mut stepper = Stepper::new(&gpu).unwrap();
    let mut step = |state: u64| {
        let ranges = Ranges::new(both.slice(..16), gradient.slice(..16))
            .state(both.slice(state..state + 16));
        stepper.step(&Adagrad::default().into(), Rates::default(), 1, ranges)
    };
    assert!(step(12).unwrap_err().to_string().contains("overlap"));
    step(16).unwrap();
}
