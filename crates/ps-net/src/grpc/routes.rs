//! Lists the services of the gRPC port: the parameter server, health checks and reflection.

use std::sync::Arc;

use tokio::runtime::Runtime;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_reflection::server::{Builder, Error};

use super::exchange::GrpcService;
use crate::codec::{DESCRIPTORS, framing};
use crate::session::admission::{ServiceState, TICK};

/// The routes of the gRPC port. Health checks and reflection need no token, since they reveal nothing of the model.
pub(crate) fn routes(state: &Arc<ServiceState>, runtime: &Runtime) -> Result<Routes, Error> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let watched = state.clone();
    runtime.spawn(async move {
        reporter.set_serving::<GrpcService>().await;
        while !watched.has_stopped() {
            tokio::time::sleep(TICK).await;
        }
        // In gRPC's health protocol, the empty name stands for the whole server.
        for service in ["", framing::SERVICE] {
            reporter.set_service_status(service, ServingStatus::NotServing).await;
        }
    });
    let reflection = || Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
    Ok(Routes::new(GrpcService(state.clone()))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}
