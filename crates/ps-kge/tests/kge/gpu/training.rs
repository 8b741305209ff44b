//! Whole runs, with tables that stay on the GPU and with tables that do not.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use ps_coordinator::{Consistency, ParameterServer, ServerBuilder, Storage};
use ps_kge::ps_gpu::{DeviceFault, wgpu};
use ps_kge::{Device, Event, Gpu, Graph, ModelKind, Negatives, Options, Settings, Trained};

use crate::job::train;

fn graph() -> Graph {
    Graph::family(60, 1)
}

/// An epoch has about 40 steps, and the last is short.
fn options(device: impl Into<Device>, epochs: u64) -> Options {
    let batch_size = graph().train().len() / 20 + 1;
    let options =
        Options::default().dim(18).negatives(Negatives::Sampled(30)).batch_size(batch_size);
    options.epochs(epochs).workers(1).device(device)
}

fn sync() -> ServerBuilder {
    ParameterServer::builder().consistency(Consistency::sync(1))
}

fn streams(events: &[Event]) -> Option<bool> {
    events.iter().find_map(|event| match event {
        Event::Streaming { for_lack_of_room, .. } => Some(*for_lack_of_room),
        _ => None,
    })
}

/// Adagrad's first step of each value is as long for a gradient of rounding noise as for any other, so a few
/// values differ by more than rounding.
fn assert_alike(what: &str, actual: &Trained, expected: &Trained) {
    for (actual, expected) in actual.history.iter().zip(&expected.history) {
        assert!(
            (actual.loss.unwrap() / expected.loss.unwrap() - 1.0).abs() < 1e-3,
            "{what}: {actual:?}, not {expected:?}"
        );
        assert!((actual.valid_mrr.unwrap() - expected.valid_mrr.unwrap()).abs() < 0.01, "{what}");
    }
    let values = |trained: &Trained| {
        [trained.embeddings.entities(), trained.embeddings.relations()].concat()
    };
    let gaps: Vec<f32> =
        values(actual).iter().zip(values(expected)).map(|(a, b)| (a - b).abs()).collect();
    assert!(gaps.iter().sum::<f32>() < 1e-3 * gaps.len() as f32, "{what}");
    assert_eq!(actual.examples, expected.examples);
}

#[test]
fn tables_on_the_gpu_train_as_the_cpus_do() {
    let (gpu, graph) = (gpu!(), graph());
    for kind in [ModelKind::ComplEx, ModelKind::TransE, ModelKind::RotatE] {
        let run = |device| {
            train(sync(), &graph, &options(device, 2).model(kind).relation_weight(0.5)).unwrap()
        };
        let (actual, events) = run(Device::from(gpu.clone()));
        assert_eq!(streams(&events), None);
        assert_alike(kind.name(), &actual, &run(Device::default()).0);
    }
}

#[test]
fn tables_that_are_too_large_and_steps_that_are_means_are_streamed() {
    let (device, graph) = (Device::from(gpu!()), graph());
    for (device, workers) in [(device.clone().table_limit(1000), 1), (device, 2)] {
        let server = ParameterServer::builder().consistency(Consistency::sync(workers));
        let run =
            |device| train(server.clone(), &graph, &options(device, 2).workers(workers)).unwrap();
        let (actual, events) = run(device);
        assert_eq!(streams(&events), Some(workers == 1));
        assert_alike("streamed", &actual, &run(Device::default()).0);
    }
}

#[test]
fn a_step_reads_nothing_back_and_sends_only_row_numbers() {
    let (gpu, graph) = (gpu!(), graph());
    let options = options(gpu.clone(), 2).dim(200);
    let (marks, watched) = (Arc::new(Mutex::new(Vec::new())), gpu.clone());
    let noted = marks.clone();
    let observer = move |event| {
        if matches!(event, Event::Step { .. } | Event::Epoch { .. }) {
            noted.lock().unwrap().push(watched.activity());
        }
    };
    let settings = Settings::choose(&graph, &options).unwrap();
    ps_kge::train(ParameterServer::builder().start().unwrap(), &graph, &settings, observer)
        .unwrap();

    // The second epoch, from the end of the first one's review to the return of its run.
    let [_, before, after, _] = marks.lock().unwrap()[..] else { panic!("each epoch is one run") };
    let steps = (2 * graph.train().len()).div_ceil(settings.batch_size) as u64;
    assert!(steps >= 32);
    assert_eq!(after.downloads - before.downloads, 1);
    assert!(steps >= 16 * (after.submissions - before.submissions - 1));
    // Three numbers for each of a step's rows, and padding. One row's values would be 200.
    let rows = 3 * settings.batch_size as u64 + 30;
    assert!(after.uploaded_bytes - before.uploaded_bytes <= steps * 4 * (3 * rows + 100));
}

#[test]
fn neither_the_mode_nor_the_threads_nor_early_returns_change_a_bit() {
    let (device, graph) = (Device::from(gpu!()), graph());
    let expected = train(sync(), &graph, &options(device.clone(), 3)).unwrap().0.embeddings;
    let is_done = AtomicBool::new(false);
    let (actual, events) = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                assert!(device.flush(Duration::from_mins(1)));
            }
        });
        // Its tables come back to a server on the GPU, too.
        let server = ParameterServer::builder().device(super::open().unwrap());
        let outcome = train(server, &graph, &options(device.clone(), 3).workers(3));
        is_done.store(true, SeqCst);
        outcome.unwrap()
    });
    assert!(events.iter().filter(|event| matches!(event, Event::Step { .. })).count() > 3);
    assert!(actual.embeddings == expected);
}

#[test]
fn tables_that_span_several_arrays_give_the_same_bits() {
    let (gpu, graph) = (gpu!(), Graph::family(1500, 1));
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    let adapter = adapters.iter().find(|adapter| adapter.get_info() == gpu.info()).unwrap();
    let required_limits =
        wgpu::Limits { max_storage_buffer_binding_size: 1 << 16, ..Default::default() };
    let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();

    let [small, large] = [Gpu::from_device(device, queue).unwrap(), gpu].map(|gpu| {
        let (trained, events) =
            train(sync(), &graph, &options(gpu, 1).dim(12).batch_size(300)).unwrap();
        assert_eq!(streams(&events), None);
        trained.embeddings
    });
    assert!(8 * small.entities().len() > 2 << 16 && small == large);
}

#[test]
fn a_lost_device_is_an_error_and_the_journal_resumes_to_the_same_bits() {
    let (gpu, graph, folder) = (gpu!(), graph(), tempfile::tempdir().unwrap());
    let expected = train(sync(), &graph, &options(gpu.clone(), 4)).unwrap().0.embeddings;
    let server = |name| {
        Arc::new(
            sync().storage(Storage::new(folder.path().join(name)).journal(true)).start().unwrap(),
        )
    };
    let settings = |gpu: &Gpu| Settings::choose(&graph, &options(gpu.clone(), 4)).unwrap();

    let (doomed, first) = (gpu.clone(), server("first"));
    let observer = move |event| {
        if matches!(event, Event::Epoch { epoch: 2, .. }) {
            doomed.destroy();
        }
    };
    let error = ps_kge::train(first.clone(), &graph, &settings(&gpu), observer).unwrap_err();
    assert_eq!(error.device_fault(), Some(DeviceFault::Lost), "{error}");
    let steps = first.stats().unwrap().version;
    // As after a crash, there is no checkpoint, so the server must replay the returned tables.
    let [from, to] = ["first", "second"].map(|name| folder.path().join(name).join("journal"));
    fs::create_dir_all(&to).unwrap();
    for name in fs::read_dir(&from).unwrap().map(|entry| entry.unwrap().file_name()) {
        fs::copy(from.join(&name), to.join(&name)).unwrap();
    }
    let second = server("second");
    assert_eq!(second.stats().unwrap().version, steps);
    let resumed = ps_kge::resume(second, &graph, &settings(&gpu!()), |_| {}).unwrap();
    assert_eq!(resumed.examples, 2 * 2 * graph.train().len() as u64);
    assert!(resumed.embeddings == expected);
}

#[test]
fn a_rate_that_is_too_high_stops_training_and_says_why() {
    let error = train(sync(), &graph(), &options(gpu!(), 5).learning_rate(1e20)).unwrap_err();
    assert!(matches!(error, ps_kge::Error::Diverged { .. }), "{error}");
}
