//! Clients and a service, on loopback.

mod downloads;
mod guards;
#[path = "../faults/link.rs"]
#[expect(dead_code, reason = "the test of faults uses the rest")]
mod link;
mod links;
mod memory;
mod replicas;
mod shared_memory;
mod sites;
mod suite;

use std::sync::Arc;

use ps_coordinator::{ParameterServer, ServerBuilder};
use ps_net::{Service, ServiceBuilder};
use ps_worker::{Client, Sgd, TableSpec};

/// A server whose table "w" is one weight that starts at 0, and that falls by each gradient.
fn front(builder: ServerBuilder) -> (Arc<ParameterServer>, ServiceBuilder) {
    let server = Arc::new(builder.start().unwrap());
    server.create(TableSpec::dense("w", vec![0.0_f32], Sgd::new(1.0))).unwrap();
    (server.clone(), Service::builder(server))
}

fn listen(builder: ServiceBuilder) -> (Service, String) {
    let service = builder.listen("127.0.0.1:0").unwrap();
    let address = service.address().to_string();
    (service, address)
}

fn weight(client: &Client) -> f32 {
    client.pull("w").unwrap().values.as_slice().unwrap()[0]
}
