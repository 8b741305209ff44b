//! A device, with what all of its users share: the pipelines, and the way that errors are caught.

use std::collections::HashMap;
use std::fmt::Display;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use pollster::block_on;
use ps_core::{DeviceFault, Error, Result, panic_message};
use wgpu::{
    AdapterInfo, BindGroup, BindGroupLayout, BindingResource, BindingType, Buffer, BufferBinding,
    BufferBindingType, BufferUsages, CommandEncoder, ComputePipeline, Device, ErrorFilter,
    PollError, PollType, Queue, SubmissionIndex,
};

use crate::params::Params;
use crate::program::Program;

/// The longest wait for the device.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);

/// A wgpu device and its queue. Clones share them, and their compiled kernels.
#[derive(Clone, Debug)]
pub struct Gpu(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    device: Device,
    queue: Queue,
    layout: BindGroupLayout,
    pipelines: Mutex<HashMap<Program, ComputePipeline>>,
    /// Read while a buffer is mapped into a view.
    viewing: RwLock<()>,
    buffers: AtomicU64,
    submissions: AtomicU64,
    downloads: AtomicU64,
}

/// What this crate has asked of a [`Gpu`] so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Activity {
    /// The buffers created.
    pub buffers: u64,
    /// The submissions to the queue.
    pub submissions: u64,
    /// The submissions whose results were read back.
    pub downloads: u64,
}

impl Gpu {
    /// Uses a device of your own. Its error handler and its lost callback are left alone.
    ///
    /// Its limits must allow 5 storage buffers in a shader, as wgpu's defaults do.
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
        let entries: Vec<_> = (0..)
            .zip(kinds)
            .map(|(binding, ty)| wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: BindingType::Buffer {
                    ty,
                    has_dynamic_offset: binding == 0,
                    min_binding_size: None,
                },
                count: None,
            })
            .collect();
        let descriptor =
            wgpu::BindGroupLayoutDescriptor { label: Some("paramserve"), entries: &entries };
        let layout = catch(&device, || Ok(device.create_bind_group_layout(&descriptor)))?;
        let [buffers, submissions, downloads] = Default::default();
        Ok(Self(Arc::new(Shared {
            device,
            queue,
            layout,
            pipelines: Mutex::default(),
            viewing: RwLock::default(),
            buffers,
            submissions,
            downloads,
        })))
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Its queue.
    pub fn queue(&self) -> &Queue {
        &self.0.queue
    }

    /// Its adapter's name, kind and driver.
    pub fn info(&self) -> AdapterInfo {
        self.device().adapter_info()
    }

    /// What has been asked of it so far.
    #[doc(hidden)]
    pub fn activity(&self) -> Activity {
        let [buffers, submissions, downloads] =
            [&self.0.buffers, &self.0.submissions, &self.0.downloads]
                .map(|count| count.load(Relaxed));
        Activity { buffers, submissions, downloads }
    }

    /// Waits until the device has finished all that has been submitted, for at most 30 s.
    pub fn finish(&self) -> Result<()> {
        self.catch(|| self.wait_for(None))
    }

    /// Destroys the device, which stops every server on it. Use this while one runs, since
    /// [`Device::destroy`] panics if another thread is just then copying to or from a buffer.
    pub fn destroy(&self) {
        let _alone = self.0.viewing.write();
        self.device().destroy();
    }

    /// Keeps [`destroy`](Self::destroy) waiting for as long as the result lives.
    pub(crate) fn viewing(&self) -> impl Drop {
        self.0.viewing.read()
    }

    /// Runs `work`, and turns what wgpu reports meanwhile on this thread into its error.
    pub(crate) fn catch<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        catch(self.device(), work)
    }

    /// The most bytes that one binding of one buffer can hold.
    pub(crate) fn binding_bytes(&self) -> usize {
        let limits = self.device().limits();
        limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(128 << 20) as usize
    }

    /// A buffer of zeros. It is never empty, since an empty binding is an error.
    pub(crate) fn buffer(&self, bytes: usize, usage: BufferUsages) -> Buffer {
        self.0.buffers.fetch_add(1, Relaxed);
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

    /// Binds `input` for the parameters and the words, and then the gradient, weights, state and counter.
    pub(crate) fn bind(&self, input: &Buffer, rest: [BufferBinding<'_>; 4]) -> BindGroup {
        let params = BufferBinding {
            buffer: input,
            offset: 0,
            size: NonZero::new(size_of::<Params>() as u64),
        };
        let bindings =
            (0..).zip([params, input.as_entire_buffer_binding()].into_iter().chain(rest));
        let entries: Vec<_> = bindings
            .map(|(binding, range)| wgpu::BindGroupEntry {
                binding,
                resource: BindingResource::Buffer(range),
            })
            .collect();
        self.device().create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.0.layout,
            entries: &entries,
        })
    }

    pub(crate) fn pipeline(&self, program: Program) -> ComputePipeline {
        let compile = || {
            let source = wgpu::ShaderSource::Wgsl(program.source().into());
            let module = self
                .device()
                .create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
            let layout = wgpu::PipelineLayoutDescriptor {
                label: None,
                bind_group_layouts: &[Some(&self.0.layout)],
                immediate_size: 0,
            };
            self.device().create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(&format!("{program:?}")),
                layout: Some(&self.device().create_pipeline_layout(&layout)),
                module: &module,
                entry_point: Some("main"),
                compilation_options: wgpu::PipelineCompilationOptions::default(),
                cache: None,
            })
        };
        self.0.pipelines.lock().entry(program).or_insert_with(compile).clone()
    }

    pub(crate) fn encoder(&self) -> CommandEncoder {
        self.device().create_command_encoder(&wgpu::CommandEncoderDescriptor::default())
    }

    pub(crate) fn submit(&self, encoder: CommandEncoder) -> Result<SubmissionIndex> {
        self.0.submissions.fetch_add(1, Relaxed);
        self.queue().submit([encoder.finish()]).ok_or_else(|| lost("it took no more work"))
    }

    pub(crate) fn count_download(&self) {
        self.0.downloads.fetch_add(1, Relaxed);
    }

    pub(crate) fn wait_for(&self, submission_index: Option<SubmissionIndex>) -> Result<()> {
        let poll =
            || self.device().poll(PollType::Wait { submission_index, timeout: Some(TIMEOUT) });
        // wgpu panics if it is in a wait that the driver reports the loss of the device.
        match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(PollError::Timeout)) => {
                // Dropping the last handle would wait for the queue to be idle, with no limit.
                std::mem::forget(self.clone());
                Err(lost("it has not finished its work in 30 s"))
            }
            Ok(Err(error)) => Err(lost(error)),
            Err(panic) => Err(lost(panic_message(&*panic))),
        }
    }
}

/// A lost device raises no error of its own. It shows in that submitting and mapping fail.
pub(crate) fn lost(sign: impl Display) -> Error {
    let cause = format!(
        "it was reset, removed or destroyed, or it hangs ({}); restart the server, or use the CPU",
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

    // A failed allocation makes all that follows invalid, so it comes first as the likely cause.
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
