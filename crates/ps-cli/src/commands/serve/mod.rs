//! `paramserve serve`: runs a server for remote workers until it is stopped or fails.

mod arguments;
mod config;
mod replication;
mod settings;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Result, bail};
use ps_coordinator::{Error, Limits, ServerBuilder};
use ps_net::{Identity, Service, ServiceBuilder, ServiceLimits, Token};
use tracing::field::display;
use tracing::info;

pub(crate) use self::arguments::Serve;
pub(crate) use self::config::with_config_flags;
use self::settings::flag;
use crate::flags::{TOKEN_VARIABLE, WrongUsage, credentials, device_name};
use crate::output::print;
use crate::signals;

const READ_TOKEN_VARIABLE: &str = "PARAMSERVE_READ_TOKEN";
/// How often to check whether the server has failed, which ends the process.
const HEALTH_INTERVAL: Duration = Duration::from_millis(100);
/// How long a replica may take to catch up before it says that it listens. So a small model is ready by then, and a replica that
/// is refused ends the process.
const CATCH_UP_TIME: Duration = Duration::from_secs(3);

/// What the server authenticates its clients with, and itself to other servers.
struct Secrets {
    token: Option<Token>,
    read_token: Option<Token>,
    identity: Option<Identity>,
}

pub(crate) fn run(arguments: &Serve) -> Result<()> {
    let device = arguments.device.open::<ps_coordinator::Device>()?;
    let name = device_name(&device);
    let (builder, secrets) = (arguments.server()?.device(device), arguments.secrets()?);
    let server = Arc::new(arguments.with_replication(builder, &secrets)?.start()?);
    let (stop, stopped) = mpsc::sync_channel(1);
    signals::forward_to(stop);
    let service =
        arguments.service(Service::builder(server.clone()), secrets)?.listen(&arguments.listen)?;
    server.advertise(arguments.replication.advertise.as_deref().unwrap_or(service.name()));
    match server.wait_until_current(CATCH_UP_TIME) {
        Err(Error::Behind { cause, .. }) => info!("the replica {cause}"),
        outcome => outcome?,
    }

    let stats = server.stats()?;
    if let Some(recovery) =
        server.recovery().filter(|recovery| recovery.checkpoint.is_some() || recovery.replayed > 0)
    {
        info!(
            step = stats.version,
            tables = stats.tables.len(),
            checkpoint = recovery.checkpoint,
            journal_records = recovery.replayed,
            "recovered"
        );
    }
    let role = stats.replication.as_ref().map(|replication| display(replication.role));
    info!(mode = %stats.consistency, shards = stats.shards, device = name, role, "serving");
    if let Some(path) = service.token_file() {
        info!(file = %path.display(), "other clients than paramserve's need the token in this file");
    }
    print(format_args!("listening on {}", service.address()))?;
    if let Some(address) = service.http_address() {
        print(format_args!(
            "page and metrics on {}://{address}/",
            if arguments.tls_cert.is_some() { "https" } else { "http" }
        ))?;
    }

    let status = loop {
        if let Some(failure) = server.failure() {
            bail!("{failure}");
        }
        if let Ok(status) = stopped.recv_timeout(HEALTH_INTERVAL) {
            break status;
        }
    };
    info!("stopping");
    // A server with storage may be restarted, so its service closes first: clients see a broken connection and resend.
    // Without storage, the service stays up during shutdown to tell clients that the server has stopped.
    let service = server.recovery().is_none().then_some(service);
    server.shutdown();
    if server.recovery().is_some() {
        let checkpoint = server.checkpoint()?;
        info!(number = checkpoint.number, step = checkpoint.step.0, "checkpoint written");
    }
    drop((service, server));
    signals::exit_unless_asked_to_stop(status);
    Ok(())
}

impl Serve {
    fn server(&self) -> Result<ServerBuilder> {
        let mut limits = Limits::default()
            .request_bytes(self.max_request_mib << 20)
            .workers(self.max_workers)
            .tables(self.max_tables);
        limits.memory_bytes = self.max_memory_mib.map_or(limits.memory_bytes, |mib| mib << 20);
        limits.backlog_bytes = self.max_backlog_mib.map_or(limits.backlog_bytes, |mib| mib << 20);
        Ok(ServerBuilder::from_settings(&self.settings.0, flag).map_err(WrongUsage)?.limits(limits))
    }

    fn secrets(&self) -> Result<Secrets> {
        Ok(Secrets {
            token: credentials::token(self.token_file.as_deref(), TOKEN_VARIABLE)?,
            read_token: credentials::token(self.read_token_file.as_deref(), READ_TOKEN_VARIABLE)?,
            identity: credentials::identity(self.tls_cert.as_deref(), self.tls_key.as_deref())?,
        })
    }

    fn service(&self, mut builder: ServiceBuilder, secrets: Secrets) -> Result<ServiceBuilder> {
        let mut limits = ServiceLimits::default();
        (limits.request_bytes, limits.connections) =
            (self.max_request_mib << 20, self.max_connections);
        limits.upload_bytes = 2 * limits.request_bytes;
        builder = secrets.token.into_iter().fold(builder, ServiceBuilder::token);
        builder = secrets.read_token.into_iter().fold(builder, ServiceBuilder::read_token);
        builder = secrets.identity.into_iter().fold(builder, ServiceBuilder::tls);
        builder = self.revoked_sites.iter().fold(builder, ServiceBuilder::revoked_sites);
        if let Some(path) = &self.tls_client_ca {
            builder = builder.tls_client_ca(credentials::read(path)?);
        }
        if let Some(address) = &self.http {
            builder = builder.http(address);
        }
        Ok(builder.insecure(self.insecure).limits(limits))
    }
}
