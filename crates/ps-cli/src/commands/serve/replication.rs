//! The flags that make a server a replica, and its connections to other servers and to etcd.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use ps_coordinator::ServerBuilder;
use ps_net::{Remote, RemoteBuilder};

use super::{Secrets, Serve};
use crate::flags::{WrongUsage, read};

#[derive(Debug, Args)]
#[command(next_help_heading = "Replicas")]
#[group(skip)]
pub(super) struct Replication {
    /// Be a read replica of this server. With `|` between addresses, follow whichever leads
    #[arg(long, value_name = "HOST:PORT", group = "upstream")]
    follow: Option<String>,
    /// Be a standby: the primary acknowledges nothing until this server has it
    #[arg(long, requires = "follow")]
    standby: bool,
    /// Let etcd decide which server of --group is the primary, and which are its standbys
    #[arg(long, value_name = "URL[,...]", group = "upstream", requires = "group")]
    etcd: Option<String>,
    /// The name under which etcd stores the roles of a primary and its standbys
    #[arg(long, value_name = "NAME", requires = "etcd")]
    group: Option<String>,
    /// How long a primary may be gone before a standby takes over, and a standby before the primary goes on [default: 3]
    #[arg(long, value_name = "SECONDS", requires = "etcd")]
    etcd_lease: Option<u64>,
    /// The certificate authority of etcd's `https` URLs
    #[arg(long, value_name = "PEM", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// The client certificate for etcd
    #[arg(long, value_name = "PEM", requires_all = ["etcd_key", "etcd_ca"])]
    etcd_cert: Option<PathBuf>,
    /// The private key for --etcd-cert
    #[arg(long, value_name = "PEM", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// The address at which others reach this replica [default: --listen, with the host's name in place of 0.0.0.0]
    #[arg(long, value_name = "HOST:PORT", requires = "upstream")]
    pub(super) advertise: Option<String>,
    /// The certificate authority of the other servers [default: --tls-cert, if that is given]
    #[arg(long, value_name = "PEM", requires = "upstream")]
    tls_ca: Option<PathBuf>,
}

impl Serve {
    /// Makes the server a replica, if the flags say so.
    pub(super) fn with_replication(
        &self,
        builder: ServerBuilder,
        secrets: &Secrets,
    ) -> Result<ServerBuilder> {
        let Replication { follow, standby, etcd, .. } = &self.replication;
        if follow.is_none() && etcd.is_none() {
            return Ok(builder);
        }
        let settings = self.link_settings(secrets)?;
        let connect = move |address| settings.clone().address(address).connect();
        match follow {
            Some(primary) => Ok(builder.follow(primary, connect).standby(*standby)),
            None => self.replication.under_etcd(builder, connect),
        }
    }

    /// A server presents its own token and certificate to other servers. A read replica needs only the read-only token.
    fn link_settings(
        &self,
        Secrets { token, read_token, identity }: &Secrets,
    ) -> Result<RemoteBuilder> {
        let is_reader = self.replication.follow.is_some() && !self.replication.standby;
        let token = read_token.as_ref().filter(|_| is_reader).or(token.as_ref());
        if token.is_none() && read_token.is_some() {
            bail!(WrongUsage("a standby needs the full token, in --token-file".into()));
        }
        let mut settings = Remote::builder("").insecure(self.insecure);
        settings = token.cloned().into_iter().fold(settings, RemoteBuilder::token);
        if let Some(path) = self.replication.tls_ca.as_ref().or(self.tls_cert.as_ref()) {
            settings = identity
                .iter()
                .cloned()
                .fold(settings.tls_ca(read(path)?), RemoteBuilder::identity);
        }
        Ok(settings)
    }
}

impl Replication {
    #[cfg(feature = "etcd")]
    fn under_etcd(
        &self,
        builder: ServerBuilder,
        connect: impl Fn(String) -> ps_net::Result<Remote> + Send + Sync + 'static,
    ) -> Result<ServerBuilder> {
        use ps_net::{Etcd, EtcdBuilder};

        use crate::flags::credentials;

        let (urls, group) =
            self.etcd.as_ref().zip(self.group.as_ref()).expect("clap requires both");
        let lease = self.etcd_lease.map_or(Etcd::DEFAULT_LEASE, std::time::Duration::from_secs);
        let authority = self.etcd_ca.as_deref().map(read).transpose()?;
        let identity = credentials::identity(self.etcd_cert.as_deref(), self.etcd_key.as_deref())?;
        let etcd = authority
            .into_iter()
            .fold(Etcd::builder(urls, group).lease(lease), EtcdBuilder::tls_ca);
        let etcd = identity.into_iter().fold(etcd, EtcdBuilder::identity).build();
        Ok(builder.failover(etcd.map_err(|error| WrongUsage(error.to_string()))?, connect))
    }

    #[cfg(not(feature = "etcd"))]
    #[expect(clippy::unused_self, reason = "it stands in for a method that needs the flags")]
    fn under_etcd<C>(&self, _: ServerBuilder, _: C) -> Result<ServerBuilder> {
        bail!("this program was built without the feature `etcd`")
    }
}
