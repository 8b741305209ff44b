//! A server in this process, with its service if it listens.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use ps_coordinator::gpu::Gpu;
use ps_coordinator::{
    AveragingStrategy, Consistency, DelayCompensation, Limits, Merge, Optimizer, ParameterServer,
    Rounds, ServerBuilder, Storage,
};
use ps_net::{Identity, Service, ServiceBuilder, ServiceLimits, Token};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::error::{Result, from_json};
use crate::link::Link;
use crate::owned::Owned;
use crate::seconds;
use crate::waiting::on_thread;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    mode: Mode,
    max_staleness: Option<u64>,
    delay_compensation: Option<f64>,
    lease: f64,
    shards: Option<usize>,
    /// Part of an adapter's name.
    gpu: Option<String>,
    limits: Limits,
    storage: Option<Folder>,
    service: Option<Port>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Mode {
    Async,
    Bounded(u64),
    Sync { workers: usize, quorum: Option<usize>, grace: Option<f64> },
    Rounds(Box<RoundRules>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RoundRules {
    workers: usize,
    quorum: Option<usize>,
    strategy: AveragingStrategy,
    outer: Option<Optimizer>,
    max_change: Option<f64>,
    deadline: Option<f64>,
    sample: Option<usize>,
    seed: Option<u64>,
    rounds: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Folder {
    dir: PathBuf,
    journal: bool,
    checkpoint_interval: Option<f64>,
    keep: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Port {
    listen: String,
    http: Option<String>,
    token: Option<String>,
    read_token: Option<String>,
    identity: Option<(String, String)>,
    tls_client_ca: Option<String>,
    insecure: bool,
}

impl Mode {
    fn consistency(&self) -> Result<Consistency> {
        Ok(match *self {
            Self::Async => Consistency::Async,
            Self::Bounded(steps) => Consistency::Bounded(steps),
            Self::Sync { workers, quorum: None, .. } => Consistency::sync(workers),
            Self::Sync { workers, quorum: Some(quorum), grace } => {
                Consistency::quorum(workers, quorum, seconds(grace.unwrap_or(0.0))?)
            }
            Self::Rounds(ref rules) => {
                let mut merge = Merge::from(rules.strategy);
                (merge.outer, merge.max_change) = (rules.outer, rules.max_change);
                let mut rounds = Rounds::new(rules.workers, merge);
                rounds = rules
                    .sample
                    .map_or(rounds, |nodes| rounds.sample(nodes, rules.seed.unwrap_or(0)));
                (rounds.deadline, rounds.max_rounds) =
                    (rules.deadline.map(seconds).transpose()?, rules.rounds);
                rounds.quorum(rules.quorum.unwrap_or(rounds.quorum)).into()
            }
        })
    }
}

impl Settings {
    fn builder(&self) -> Result<ServerBuilder> {
        let mut builder = ParameterServer::builder()
            .consistency(self.mode.consistency()?)
            .delay_compensation(
                self.delay_compensation.map(DelayCompensation::Inverse).unwrap_or_default(),
            )
            .lease(seconds(self.lease)?)
            .limits(self.limits);
        builder = self.shards.into_iter().fold(builder, ServerBuilder::shards);
        builder = self.max_staleness.into_iter().fold(builder, ServerBuilder::max_staleness);
        if let Some(Folder { dir, journal, checkpoint_interval, keep }) = &self.storage {
            let storage =
                keep.iter().copied().fold(Storage::new(dir).journal(*journal), Storage::keep);
            let interval = checkpoint_interval.map(seconds).transpose()?;
            builder = builder.storage(interval.into_iter().fold(storage, Storage::interval));
        }
        Ok(builder)
    }
}

impl Port {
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
        self.http.into_iter().fold(builder, ServiceBuilder::http).listen(self.listen)
    }
}

struct Running {
    /// It goes first, and lets the last answers out.
    service: Mutex<Option<Service>>,
    server: Arc<ParameterServer>,
    has_storage: bool,
}

#[pyclass(frozen, module = "paramserve._native")]
pub(crate) struct Server(Owned<Running>);

#[pymethods]
impl Server {
    #[new]
    fn new(py: Python<'_>, settings: &str) -> Result<Self> {
        let settings: Settings = from_json(settings)?;
        let builder = settings.builder()?;
        let running = on_thread(py, move || {
            let gpu = settings.gpu.as_deref().map(|name| Gpu::open(Some(name))).transpose()?;
            let server = Arc::new(gpu.into_iter().fold(builder, ServerBuilder::device).start()?);
            let service = settings
                .service
                .map(|port| port.listen(server.clone(), settings.limits.request_bytes));
            Ok(Running {
                service: service.transpose()?.into(),
                server,
                has_storage: settings.storage.is_some(),
            })
        })?;
        Ok(Self(Owned::new("server", running)))
    }

    /// Those of gRPC and of the page.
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

    /// Raises what has made the server fail, if anything has.
    fn check(&self) -> Result<()> {
        self.0.get()?.server.failure().map_or(Ok(()), |failure| Err(failure.clone().into()))
    }

    /// It fails if the last checkpoint does.
    fn close(&self, py: Python<'_>) -> Result<()> {
        let Some(running) = self.0.take() else { return Ok(()) };
        on_thread(py, move || {
            // One with a folder may come back, so its clients must see a broken link and resend.
            drop(running.service.lock().take_if(|_| running.has_storage));
            running.server.shutdown();
            running.has_storage.then(|| running.server.checkpoint()).transpose().map(drop)
        })
    }
}
