//! Runs a server in this process, with a network service if it has a listen address.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use ps_coordinator::gpu::Gpu;
use ps_coordinator::{Limits, ParameterServer, ServerBuilder};
use ps_net::{Etcd, Identity, Service, ServiceBuilder, ServiceLimits, Token};
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use crate::arbiter::PythonArbiter;
use crate::error::{Result, from_json, invalid};
use crate::link::{Link, LinkSettings};
use crate::owned::ProcessOwned;
use crate::seconds;
use crate::waiting::on_thread;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The values given for [`ServerBuilder::settings`], by setting name.
    settings: BTreeMap<String, Value>,
    /// Part of the name of the GPU adapter to use, or `None` for the CPU.
    gpu: Option<String>,
    limits: Limits,
    service: Option<ServiceArguments>,
    replica: Option<ReplicaArguments>,
}

/// How a replica finds and reaches its primary. With neither `follow` nor `etcd`, Python passes an arbiter.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReplicaArguments {
    follow: Option<String>,
    standby: bool,
    /// The URLs and the group.
    etcd: Option<(String, String)>,
    advertise: Option<String>,
    link: LinkSettings,
}

impl ReplicaArguments {
    fn apply(
        &self,
        builder: ServerBuilder,
        arbiter: Option<PythonArbiter>,
    ) -> Result<ServerBuilder> {
        let settings = self.link.builder()?;
        let connect = move |address| settings.clone().address(address).connect();
        Ok(match (&self.follow, &self.etcd, arbiter) {
            (Some(primary), ..) => builder.follow(primary, connect).standby(self.standby),
            (_, Some((urls, group)), _) => {
                builder.failover(Etcd::builder(urls, group).build()?, connect)
            }
            (.., arbiter) => builder
                .failover(arbiter.ok_or_else(|| invalid("a replica needs a primary"))?, connect),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ServiceArguments {
    listen: String,
    http: Option<String>,
    token: Option<String>,
    read_token: Option<String>,
    identity: Option<(String, String)>,
    tls_client_ca: Option<String>,
    revoked_sites: Option<String>,
    insecure: bool,
}

impl Arguments {
    fn builder(&self) -> Result<ServerBuilder> {
        let text =
            |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into).into();
        let given = self.settings.iter().map(|(name, value)| (name.clone(), text(value))).collect();
        let keyword = |setting: &str| {
            setting
                .split_once('=')
                .map_or(setting.into(), |(name, value)| format!("{name}='{value}'"))
        };
        Ok(ServerBuilder::from_settings(&given, keyword).map_err(invalid)?.limits(self.limits))
    }
}

impl ServiceArguments {
    fn listen(self, server: Arc<ParameterServer>, request_bytes: u64) -> ps_net::Result<Service> {
        let mut limits = ServiceLimits::default();
        limits.request_bytes = request_bytes;
        limits.upload_bytes = limits.upload_bytes.max(request_bytes);
        let token = |text: Option<String>| text.as_deref().map(Token::new).transpose();
        let identity = self.identity.map(|(certificate, key)| Identity::from_pem(certificate, key));
        let mut builder = Service::builder(server).insecure(self.insecure).limits(limits);
        builder = token(self.token)?.into_iter().fold(builder, ServiceBuilder::token);
        builder = token(self.read_token)?.into_iter().fold(builder, ServiceBuilder::read_token);
        builder = identity.into_iter().fold(builder, ServiceBuilder::tls);
        builder = self.tls_client_ca.into_iter().fold(builder, ServiceBuilder::tls_client_ca);
        builder = self.revoked_sites.into_iter().fold(builder, ServiceBuilder::revoked_sites);
        self.http.into_iter().fold(builder, ServiceBuilder::http).listen(self.listen)
    }
}

struct Running {
    /// Declared before `server` so that it is dropped first, which lets the last responses go out.
    service: Mutex<Option<Service>>,
    server: Arc<ParameterServer>,
}

#[pyclass(frozen, module = "paramserve._native")]
pub(crate) struct Server(ProcessOwned<Running>);

#[pymethods]
impl Server {
    #[new]
    fn new(py: Python<'_>, arguments: &str, arbiter: Option<PythonArbiter>) -> Result<Self> {
        let arguments: Arguments = from_json(arguments)?;
        let builder = match &arguments.replica {
            Some(replica) => replica.apply(arguments.builder()?, arbiter)?,
            None => arguments.builder()?,
        };
        let running = on_thread(py, move || {
            let gpu = arguments.gpu.as_deref().map(|name| Gpu::open(Some(name))).transpose()?;
            let server = Arc::new(gpu.into_iter().fold(builder, ServerBuilder::device).start()?);
            let service = arguments
                .service
                .map(|service| service.listen(server.clone(), arguments.limits.request_bytes));
            let (service, given) =
                (service.transpose()?, arguments.replica.and_then(|replica| replica.advertise));
            given
                .as_deref()
                .or(service.as_ref().map(Service::name))
                .inspect(|name| server.advertise(name));
            Ok(Running { service: service.into(), server })
        })?;
        Ok(Self(ProcessOwned::new("server", running)))
    }

    /// Returns the gRPC address and the HTTP address.
    fn addresses(&self) -> Result<[Option<String>; 2]> {
        let running = self.0.get()?;
        let service = running.service.lock();
        let service = service.as_ref();
        Ok([service.map(Service::address), service.and_then(Service::http_address)]
            .map(|address| address.map(|address| address.to_string())))
    }

    fn link(&self) -> Result<Link> {
        Ok(Link::local(self.0.get()?.server.clone()))
    }

    fn promote(&self, py: Python<'_>, force: bool) -> Result<()> {
        let server = self.0.get()?.server.clone();
        on_thread(py, move || server.promote(force).map(drop))
    }

    fn wait_until_current(&self, py: Python<'_>, timeout: f64) -> Result<()> {
        let (server, timeout) = (self.0.get()?.server.clone(), seconds(timeout)?);
        on_thread(py, move || server.wait_until_current(timeout))
    }

    /// Raises the error that made the server fail, if it has failed.
    fn check(&self) -> Result<()> {
        self.0.get()?.server.failure().map_or(Ok(()), |failure| Err(failure.clone().into()))
    }

    /// Shuts the server down. Fails if the final checkpoint cannot be written.
    fn close(&self, py: Python<'_>) -> Result<()> {
        let Some(running) = self.0.take() else { return Ok(()) };
        on_thread(py, move || {
            let has_storage = running.server.recovery().is_some();
            // A server with storage may be restarted, so its clients must see a broken connection and resend.
            drop(running.service.lock().take_if(|_| has_storage));
            running.server.shutdown();
            has_storage.then(|| running.server.checkpoint()).transpose().map(drop)
        })
    }
}
