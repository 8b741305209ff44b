//! Connects to one or more servers. Clients are created on top of the resulting link.

use std::sync::Arc;

use ps_net::{Identity, Remote, RemoteBuilder, Token};
use ps_worker::{Connection, Router};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::error::{Result, from_json, invalid};
use crate::owned::ProcessOwned;
use crate::seconds;
use crate::waiting::on_thread;

/// How to connect to a server.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LinkSettings {
    token: Option<String>,
    tls_ca: Option<String>,
    identity: Option<(String, String)>,
    server_name: Option<String>,
    insecure: bool,
    wait: f64,
}

impl LinkSettings {
    /// A builder with these settings, and no address yet.
    pub(crate) fn builder(&self) -> Result<RemoteBuilder> {
        let mut builder = Remote::builder("").insecure(self.insecure).wait(seconds(self.wait)?);
        builder = self
            .token
            .as_deref()
            .map(Token::new)
            .transpose()?
            .into_iter()
            .fold(builder, RemoteBuilder::token);
        builder = self.tls_ca.iter().fold(builder, RemoteBuilder::tls_ca);
        builder = self.server_name.iter().fold(builder, RemoteBuilder::server_name);
        let identity =
            self.identity.iter().map(|(certificate, key)| Identity::from_pem(certificate, key));
        Ok(identity.fold(builder, RemoteBuilder::identity))
    }
}

pub(crate) struct Servers {
    pub(crate) connection: Arc<dyn Connection>,
    remotes: Vec<Arc<Remote>>,
}

#[pyclass(frozen, module = "paramserve._native")]
pub(crate) struct Link(pub(crate) ProcessOwned<Servers>);

impl Link {
    pub(crate) fn local(connection: Arc<dyn Connection>) -> Self {
        Self(ProcessOwned::new("client", Servers { connection, remotes: Vec::new() }))
    }
}

#[pymethods]
impl Link {
    #[new]
    fn new(py: Python<'_>, addresses: Vec<String>, settings: &str) -> Result<Self> {
        let settings = from_json::<LinkSettings>(settings)?.builder()?;
        let connect =
            move |address: String| settings.clone().address(address).connect().map(Arc::new);
        let servers = on_thread(py, move || {
            let remotes: Vec<_> =
                addresses.into_iter().map(connect).collect::<ps_worker::Result<_>>()?;
            Ok(Servers { connection: Arc::new(Router::new(remotes.iter().cloned())?), remotes })
        })?;
        Ok(Self(ProcessOwned::new("client", servers)))
    }

    /// Returns, for each remote server, whether it is connected and how many restarts have been detected.
    fn states(&self) -> Result<Vec<(bool, u64)>> {
        let state = |remote: &Arc<Remote>| (remote.is_connected(), remote.server_restarts());
        Ok(self.0.get()?.remotes.iter().map(state).collect())
    }

    /// Whether every remote server's tensors travel through shared memory.
    fn uses_shared_memory(&self) -> Result<bool> {
        let remotes = &self.0.get()?.remotes;
        Ok(!remotes.is_empty() && remotes.iter().all(|remote| remote.uses_shared_memory()))
    }

    fn redirect(&self, server: usize, address: String) -> Result<()> {
        let servers = self.0.get()?;
        let remote =
            servers.remotes.get(server).ok_or_else(|| invalid("there is no such server"))?;
        Ok(remote.redirect(address)?)
    }

    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}
