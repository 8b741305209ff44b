//! Wraps a wgpu device with what all of its users share: the cache of compiled pipelines, and error handling.

use std::collections::HashMap;
use std::fmt::Display;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use pollster::block_on;
use ps_core::advanced::panic_message;
use ps_core::{DeviceFault, Error, Result};
use wgpu::{
    AdapterInfo, BindGroup, BindGroupLayout, BindingResource, BindingType, Buffer, BufferBinding,
    BufferBindingType, BufferUsages, CommandEncoder, ComputePipeline, Device, ErrorFilter,
    PollError, PollType, Queue, SubmissionIndex,
};

use crate::shaders::{Params, Program};

/// The longest wait for a GPU, so that every wait ends even if the GPU hangs.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);
/// A software adapter can need minutes for one large training step without having hung.
const SOFTWARE_TIMEOUT: Duration = Duration::from_mins(10);

/// A wgpu device and its queue. Clones share the device, the queue and the compiled kernels, and compare equal.
#[derive(Clone, Debug)]
pub struct Gpu(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    device: Device,
    queue: Queue,
    is_software: bool,
    layout: BindGroupLayout,
    pipelines: Mutex<HashMap<Program, ComputePipeline>>,
    /// The pipelines that `KernelBuilder` has compiled, by their WGSL source.
    kernels: Mutex<HashMap<String, ComputePipeline>>,
    /// Locked for reading while a view of a mapped buffer exists, so that `destroy` can wait for the view.
    viewing: RwLock<()>,
    activity: Mutex<Activity>,
}

/// Counters of the work that this crate has given a [`Gpu`] so far. Part of the advanced layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// The buffers created.
    pub buffers: u64,
    /// The submissions to the queue.
    pub submissions: u64,
    /// The submissions whose results were read back.
    pub downloads: u64,
    /// The bytes staged for the device.
    pub uploaded_bytes: u64,
    /// The most compute passes in one submission.
    pub most_passes: usize,
}

impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Gpu {
    /// Wraps a device of your own. The device's error handler and device-lost callback are left alone.
    ///
    /// The device's limits must allow 5 storage buffers in a shader, or 7 for training, as wgpu's defaults do.
    pub fn from_device(device: Device, queue: Queue) -> Result<Self> {
        let storage = |read_only| BufferBindingType::Storage { read_only };
        let kinds = [
            BufferBindingType::Uniform,
            storage(true),
            storage(true),
            storage(false),
            storage(false),
            storage(false),
        ];
        let layout = catch(&device, || Ok(layout(&device, kinds, Some(0))))?;
        Ok(Self(Arc::new(Shared {
            is_software: device.adapter_info().device_type == wgpu::DeviceType::Cpu,
            device,
            queue,
            layout,
            pipelines: Mutex::default(),
            viewing: RwLock::default(),
            kernels: Mutex::default(),
            activity: Mutex::default(),
        })))
    }

    /// The wgpu device.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The device's queue.
    pub fn queue(&self) -> &Queue {
        &self.0.queue
    }

    /// The adapter's name, kind and driver.
    pub fn info(&self) -> AdapterInfo {
        self.device().adapter_info()
    }

    /// Whether the shaders run on the CPU, which is several times slower than the CPU backend.
    pub fn is_software(&self) -> bool {
        self.0.is_software
    }

    /// Counters of the work that this GPU has been given so far. Part of the advanced layer.
    pub fn activity(&self) -> Activity {
        *self.0.activity.lock()
    }

    /// The WGSL source of each [`Kernel`](crate::advanced::Kernel) that has been compiled for this GPU.
    /// Part of the advanced layer.
    pub fn kernel_sources(&self) -> Vec<String> {
        self.0.kernels.lock().keys().cloned().collect()
    }

    /// Waits until the GPU has finished all submitted work, for at most 30 s, or 10 minutes on a software adapter.
    pub fn finish(&self) -> Result<()> {
        self.catch(|| self.wait_for(None))
    }

    /// Destroys the device, which stops every server on it. While a server is running, use this instead of
    /// [`Device::destroy`], which panics if another thread is copying to or from a buffer at that moment.
    pub fn destroy(&self) {
        let _alone = self.0.viewing.write();
        self.device().destroy();
    }

    /// Keeps [`destroy`](Self::destroy) waiting for as long as the result lives.
    pub(crate) fn viewing(&self) -> impl Drop {
        self.0.viewing.read()
    }

    /// Runs `work`, and returns as an error anything that wgpu reports on this thread meanwhile.
    pub(crate) fn catch<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        catch(self.device(), work)
    }

    /// The most bytes that the device lets one binding of one buffer hold.
    pub(crate) fn largest_binding(&self) -> usize {
        let limits = self.device().limits();
        limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(u32::MAX.into())
            as usize
    }

    /// The most bytes that the server's kernels bind of one buffer.
    pub(crate) fn binding_bytes(&self) -> usize {
        self.largest_binding().min(128 << 20)
    }

    /// Creates a buffer of zeros. The buffer is never empty, since an empty binding is an error.
    pub(crate) fn buffer(&self, bytes: usize, usage: BufferUsages) -> Buffer {
        self.count(|activity| activity.buffers += 1);
        self.device().create_buffer(&wgpu::BufferDescriptor {
            label: Some("paramserve"),
            size: bytes.max(1).next_multiple_of(16) as u64,
            usage,
            mapped_at_creation: usage.contains(BufferUsages::MAP_WRITE),
        })
    }

    pub(crate) fn storage(&self, floats: usize) -> Buffer {
        self.buffer(
            4 * floats,
            BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
        )
    }

    /// Creates the bind group of `prelude.wgsl`: `input` holds the parameters and the words, and `rest` is the
    /// gradient, the weights, the optimizer state and the divergence buffer.
    pub(crate) fn bind(&self, input: &Buffer, rest: [BufferBinding<'_>; 4]) -> BindGroup {
        let params = BufferBinding {
            buffer: input,
            offset: 0,
            size: NonZero::new(size_of::<Params>() as u64),
        };
        self.bind_group(
            &self.0.layout,
            [params, input.as_entire_buffer_binding()].into_iter().chain(rest),
        )
    }

    pub(crate) fn bind_group<'a>(
        &self,
        layout: &BindGroupLayout,
        bindings: impl Iterator<Item = BufferBinding<'a>>,
    ) -> BindGroup {
        let entry = |(binding, range)| wgpu::BindGroupEntry {
            binding,
            resource: BindingResource::Buffer(range),
        };
        let entries: Vec<_> = (0..).zip(bindings).map(entry).collect();
        self.device().create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout,
            entries: &entries,
        })
    }

    pub(crate) fn pipeline(&self, program: Program) -> ComputePipeline {
        let compile = || self.compile(&format!("{program:?}"), &program.source(), &self.0.layout);
        self.0.pipelines.lock().entry(program).or_insert_with(compile).clone()
    }

    /// The pipeline for `source`, compiled on first use. The cache's key is `source`, which must determine `layout`.
    pub(crate) fn kernel(
        &self,
        name: &str,
        source: String,
        layout: &BindGroupLayout,
    ) -> ComputePipeline {
        let mut kernels = self.0.kernels.lock();
        kernels
            .entry(source)
            .or_insert_with_key(|source| self.compile(name, source, layout))
            .clone()
    }

    fn compile(&self, name: &str, source: &str, layout: &BindGroupLayout) -> ComputePipeline {
        let source = wgpu::ShaderSource::Wgsl(source.into());
        let module = self
            .device()
            .create_shader_module(wgpu::ShaderModuleDescriptor { label: Some(name), source });
        let layout = wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(layout)],
            immediate_size: 0,
        };
        self.device().create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(name),
            layout: Some(&self.device().create_pipeline_layout(&layout)),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                // Every kernel writes its workgroup memory before it reads it.
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        })
    }

    pub(crate) fn encoder(&self) -> CommandEncoder {
        self.device().create_command_encoder(&wgpu::CommandEncoderDescriptor::default())
    }

    pub(crate) fn submit(&self, encoder: CommandEncoder) -> Result<SubmissionIndex> {
        self.count(|activity| activity.submissions += 1);
        self.queue().submit([encoder.finish()]).ok_or_else(|| lost("it took no more work"))
    }

    pub(crate) fn count(&self, change: impl FnOnce(&mut Activity)) {
        change(&mut self.0.activity.lock());
    }

    pub(crate) fn wait_for(&self, submission_index: Option<SubmissionIndex>) -> Result<()> {
        let timeout = if self.is_software() { SOFTWARE_TIMEOUT } else { TIMEOUT };
        let poll =
            || self.device().poll(PollType::Wait { submission_index, timeout: Some(timeout) });
        // wgpu panics if the driver reports the loss of the device during a wait.
        match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(PollError::Timeout)) => {
                // Dropping the last handle would wait for the queue to be idle, with no limit.
                std::mem::forget(self.clone());
                Err(lost(format_args!("it has not finished its work in {} s", timeout.as_secs())))
            }
            Ok(Err(error)) => Err(lost(error)),
            Err(panic) => Err(lost(panic_message(&*panic))),
        }
    }
}

/// A bind group layout for buffers of these kinds. Binding number `dynamic` takes its offset at each dispatch.
pub(crate) fn layout(
    device: &Device,
    kinds: impl IntoIterator<Item = BufferBindingType>,
    dynamic: Option<u32>,
) -> BindGroupLayout {
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: BindingType::Buffer {
            ty,
            has_dynamic_offset: Some(binding) == dynamic,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = (0..).zip(kinds).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: Some("paramserve"),
        entries: &entries,
    })
}

/// The error for a lost device. wgpu does not report the loss itself: `sign` is the submission, mapping or wait that
/// failed.
pub(crate) fn lost(sign: impl Display) -> Error {
    let cause = format!(
        "it was reset, removed or destroyed, or it hangs ({}); start again, or use the CPU",
        one_line(sign)
    );
    Error::Device { fault: DeviceFault::Lost, cause }
}

fn one_line(message: impl Display) -> String {
    message.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn catch<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let kinds = [
        (ErrorFilter::Validation, DeviceFault::Validation),
        (ErrorFilter::Internal, DeviceFault::Lost),
        (ErrorFilter::OutOfMemory, DeviceFault::OutOfMemory),
    ];
    // The scopes must close in the reverse order of their opening, even in a panic.
    let scopes = kinds.map(|(filter, fault)| (device.push_error_scope(filter), fault));
    let result = catch_unwind(AssertUnwindSafe(work));
    let caught: Vec<_> = scopes
        .into_iter()
        .rev()
        .filter_map(|(scope, fault)| Some((fault, block_on(scope.pop())?)))
        .collect();
    let result = result.unwrap_or_else(|panic| resume_unwind(panic));

    // A failed allocation makes every later operation invalid, so it is reported first, as the likely cause.
    match (caught.into_iter().next(), result) {
        (Some((DeviceFault::Validation, error)), Err(lost))
            if error.to_string().contains("destroyed") =>
        {
            Err(lost)
        }
        (Some((fault @ DeviceFault::OutOfMemory, _)), _) => Err(Error::Device {
            fault,
            cause: "it cannot hold the tables and their staging; use smaller ones, or the CPU"
                .into(),
        }),
        (Some((fault, error)), _) => Err(Error::Device { fault, cause: one_line(error) }),
        (None, result) => result,
    }
}
