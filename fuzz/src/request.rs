//! The input is the body of one gRPC stream, which a fresh server with two tables gets over loopback.
#![no_main]

use std::future::poll_fn;
use std::sync::{Arc, LazyLock, RwLock};
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Full};
use ps_coordinator::{Adam, Call, Connection, Limits, ParameterServer, Reply, RowInit, TableSpec};
use ps_net::{Service, ServiceLimits};
use tokio::runtime::{Builder, Runtime};
use tonic::body::Body;
use tonic::codegen::{Bytes, Service as _, http};
use tonic::transport::Channel;

const MOST_BYTES: u64 = 1 << 20;

static SERVER: RwLock<Option<Arc<ParameterServer>>> = RwLock::new(None);

/// Hands calls to the current server, and lets none of them wait for long.
struct Current;

impl Connection for Current {
    fn submit(&self, mut call: Call, reply: Reply) {
        call.timeout = call.timeout.min(Duration::from_millis(1));
        SERVER.read().unwrap().clone().unwrap().submit(call, reply);
    }
}

static LINK: LazyLock<(Service, Runtime, Channel)> = LazyLock::new(|| {
    let mut limits = ServiceLimits::default();
    (limits.request_bytes, limits.patience) = (MOST_BYTES, Duration::from_mins(1));
    let service = Service::builder(Current).limits(limits).listen("127.0.0.1:0").unwrap();
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let endpoint = Channel::from_shared(format!("http://{}", service.address())).unwrap();
    let channel = runtime.block_on(async { endpoint.connect_lazy() });
    (service, runtime, channel)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let limits = Limits::default().workers(8).held_pulls(8).queue_requests(8);
    let limits = limits.request_bytes(MOST_BYTES).memory_bytes(16 * MOST_BYTES);
    let server = Arc::new(ParameterServer::builder().shards(1).limits(limits).start().unwrap());
    // With tables a server has its place, so half of the inputs get none.
    if input.len().is_multiple_of(2) {
        server.create(TableSpec::dense("w", vec![0.0_f32; 2], Adam::default())).unwrap();
        server.create(TableSpec::rows("r", 1, RowInit::Zeros, Adam::default())).unwrap();
    }
    *SERVER.write().unwrap() = Some(server.clone());

    let ((_, runtime, channel), start) = (&*LINK, Instant::now());
    let (mut channel, body) =
        (channel.clone(), Body::new(Full::new(Bytes::copy_from_slice(input))));
    let request =
        http::Request::post("/paramserve.v1.ParameterServer/Exchange").body(body).unwrap();
    runtime.block_on(async {
        poll_fn(|context| channel.poll_ready(context)).await.unwrap();
        if let Ok(mut response) = channel.call(request).await {
            while let Some(Ok(_)) = response.body_mut().frame().await {}
        }
    });
    assert!(server.stats().is_ok() && start.elapsed() < Duration::from_secs(10));
});
