//! What goes wrong with a device is an error, for everyone who waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use ps_coordinator::ParameterServer;
use ps_gpu::*;
use ps_worker::Client;

use crate::rig::{join, noise, start};

fn fault<T: std::fmt::Debug>(result: Result<T>) -> DeviceFault {
    match result {
        Err(Error::Device { fault, .. }) => fault,
        other => panic!("{other:?}"),
    }
}

#[test]
fn destroying_the_device_mid_run_fails_every_waiting_worker() {
    for pulls in [false, true] {
        let gpu = gpu!();
        let server =
            start(&gpu, ParameterServer::builder().shards(2).consistency(Consistency::sync(3)));
        server.create(TableSpec::dense("w", noise(0, 70_000), Adam::default())).unwrap();
        let held = Client::reader(server.clone())
            .unwrap()
            .start_pull(Pull::new([Read::dense("w")]).step(Step(1 << 40)));
        let work = |number: usize| -> Result<()> {
            let client = Client::join(server.clone(), number)?;
            for step in 0..100 {
                if (number, step) == (0, 10) {
                    gpu.destroy();
                }
                client.push("w", noise(step, 70_000), Version::new(step))?;
                pulls.then(|| client.pull("w")).transpose()?;
            }
            Ok(())
        };
        thread::scope(|scope| {
            for worker in [0, 1, 2].map(|number| scope.spawn(move || work(number))) {
                assert_eq!(fault(worker.join().unwrap()), DeviceFault::Lost);
            }
        });
        assert_eq!(fault(held.wait()), DeviceFault::Lost);
    }
}

#[test]
fn a_table_that_the_gpu_cannot_hold_is_refused_with_a_remedy_and_the_server_goes_on() {
    let client = join(&start(&gpu!(), ParameterServer::builder()));
    let refused = client.create(TableSpec::dense("w", vec![0.0_f64], Sgd::default()));
    assert!(
        refused
            .as_ref()
            .unwrap_err()
            .to_string()
            .ends_with("convert the table to f32, or use the CPU")
    );
    assert_eq!(fault(refused), DeviceFault::Unsupported);
    assert_eq!(
        fault(client.create(TableSpec::dense(
            "w",
            vec![0.0_f32; 70_000],
            RowwiseAdagrad::default()
        ))),
        DeviceFault::Unsupported
    );
    client.create(TableSpec::buffer("w", vec![0.0_f64])).unwrap();
}

#[test]
fn an_unknown_adapter_is_an_error() {
    assert_eq!(fault(Gpu::open(Some("no such card"))), DeviceFault::Unavailable);
}

#[test]
fn a_validation_error_is_returned_and_the_callers_handler_stays_in_place() {
    let own = gpu!();
    let handled = Arc::new(AtomicBool::new(false));
    let flag = handled.clone();
    own.device().on_uncaptured_error(Arc::new(move |_| flag.store(true, SeqCst)));
    let buffer = |usage| {
        own.device().create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: 16,
            usage,
            mapped_at_creation: false,
        })
    };
    let [unusable, weights, gradient] =
        [wgpu::BufferUsages::VERTEX, wgpu::BufferUsages::STORAGE, wgpu::BufferUsages::STORAGE]
            .map(buffer);

    let mut stepper =
        Stepper::new(&Gpu::from_device(own.device().clone(), own.queue().clone()).unwrap())
            .unwrap();
    let mut step = |weights: &wgpu::Buffer| {
        stepper.step(
            &Sgd::default().into(),
            Rates::default(),
            1,
            Ranges::new(weights.slice(..), gradient.slice(..)),
        )
    };
    assert_eq!(fault(step(&unusable)), DeviceFault::Validation);
    step(&weights).unwrap();
    assert!(!handled.load(SeqCst));
    buffer(wgpu::BufferUsages::empty());
    assert!(handled.load(SeqCst));
}
