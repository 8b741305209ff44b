//! Stores the roles of a primary and its standbys in etcd.
//!
//! Under `/paramserve/GROUP/`, the key `roles` changes only by compare-and-swap. Each server also keeps a key under `alive/`,
//! which ends with its lease.

use std::fmt;
use std::pin::pin;
use std::time::{Duration, Instant};

use etcdrs::client::{TransactionCheck, TransactionCheckOp};
use etcdrs::{Client, LeaseId, Revision};
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use ps_core::advanced::{Arbiter, Candidate, Poll, Roles};
use ps_core::{Error, Result};
use tokio::runtime::{self, Runtime};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::codec::with_causes;
use crate::transport::{Identity, unusable_tls};

/// The limit on each poll and swap. After a failure, the next member of the cluster is tried.
const TIMEOUT: Duration = Duration::from_secs(1);
/// The lease is renewed this many times within its length.
const RENEWALS: u32 = 6;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// An etcd cluster, as the arbiter of one primary and its standbys. Give it to `ServerBuilder::failover`. Requires the `etcd`
/// feature.
pub struct Etcd {
    urls: Vec<String>,
    prefix: String,
    lease: Duration,
    endpoints: Vec<Endpoint>,
    session: Mutex<Session>,
    runtime: Runtime,
}

/// The settings of an [`Etcd`].
#[derive(Clone, Debug)]
#[must_use]
pub struct EtcdBuilder {
    urls: String,
    group: String,
    lease: Duration,
    authority: Option<Certificate>,
    identity: Option<Identity>,
}

#[derive(Default)]
struct Session {
    /// The index of the member in use, and the client of that member.
    member: usize,
    client: Option<Client>,
    presence: Option<Presence>,
}

struct Presence {
    lease: LeaseId,
    renewed_at: Instant,
    /// What the server's key holds, once that is stored.
    stored: Option<Candidate>,
}

impl Etcd {
    /// The default length of a server's lease.
    pub const DEFAULT_LEASE: Duration = Duration::from_secs(3);

    /// Returns a builder for the cluster whose members have the comma-separated `urls`. `group` names the primary and its
    /// standbys, and must differ for each server of a model that several share.
    pub fn builder(urls: impl Into<String>, group: impl Into<String>) -> EtcdBuilder {
        EtcdBuilder {
            urls: urls.into(),
            group: group.into(),
            lease: Self::DEFAULT_LEASE,
            authority: None,
            identity: None,
        }
    }

    /// Runs `work` on the member in use.
    fn call<T>(
        &self,
        work: impl AsyncFnOnce(&Client, &mut Option<Presence>) -> Result<T, Failure>,
    ) -> Result<T> {
        let Session { member, client, presence } = &mut *self.session.lock();
        let outcome = self.runtime.block_on(async {
            let connect = || {
                Client::builder()
                    .add_endpoint(self.endpoints[*member].clone())
                    .retry_never()
                    .build()
            };
            let client = client.insert(client.clone().map_or_else(connect, Ok)?);
            let silent = |_| format!("it did not answer within {} s", TIMEOUT.as_secs());
            tokio::time::timeout(TIMEOUT, work(client, presence)).await.map_err(silent)?
        });
        outcome.map_err(|error| {
            let address = format!("{} (etcd)", self.urls[*member]);
            (*member, *client) = ((*member + 1) % self.urls.len(), None);
            Error::Unreachable { address, cause: with_causes(&*error) }
        })
    }

    async fn announce(
        &self,
        client: &Client,
        presence: &mut Option<Presence>,
        me: &Candidate,
    ) -> Result<(), Failure> {
        if let Some(due) =
            presence.as_mut().filter(|own| own.renewed_at.elapsed() >= self.lease / RENEWALS)
        {
            let (start, mut keeper) = (Instant::now(), client.lease_keeper());
            keeper.keep_alive(due.lease);
            let renewed = keeper.next().await.ok_or("it has ended the stream of renewals")??;
            due.renewed_at = start;
            presence.take_if(|_| renewed.info().ttl.is_none_or(|ttl| ttl.is_zero()));
        }
        let own = if let Some(own) = presence {
            own
        } else {
            let (renewed_at, granted) =
                (Instant::now(), client.grant_lease().ttl(self.lease).await?);
            presence.insert(Presence { lease: granted.info().lease_id, renewed_at, stored: None })
        };
        if own.stored.as_ref() != Some(me) {
            let key = format!("{}alive/{:016x}/{:x}", self.prefix, me.server.id.0, own.lease.get());
            client.put(key).value(serde_json::to_string(me)?).lease(own.lease).await?;
            own.stored = Some(me.clone());
        }
        Ok(())
    }

    fn roles_key(&self) -> String {
        format!("{}roles", self.prefix)
    }
}

impl EtcdBuilder {
    /// Sets how long a server may be out of touch with etcd before a standby may take over from it. It is whole seconds, and at
    /// least 2. Default: 3 s.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Trusts only this certificate authority, given in PEM. The URLs must then start with `https`.
    pub fn tls_ca(self, authority: impl AsRef<[u8]>) -> Self {
        Self { authority: Some(Certificate::from_pem(authority)), ..self }
    }

    /// Sets the client certificate to authenticate with. Requires TLS.
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Checks the settings. The first poll connects.
    pub fn build(self) -> Result<Etcd> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        if !(1..=256).contains(&self.group.len()) || !self.group.chars().all(is_plain) {
            return Err(Error::invalid(
                "the name of a group in etcd needs 1 to 256 letters, digits, '-', '_' or '.'",
            ));
        } else if !(2..=3600).contains(&self.lease.as_secs()) || self.lease.subsec_nanos() > 0 {
            return Err(Error::invalid(format!(
                "a lease in etcd lasts 2 to 3600 whole seconds, got {:?}",
                self.lease
            )));
        } else if self.identity.is_some() && self.authority.is_none() {
            return Err(Error::invalid("a client certificate for etcd needs TLS"));
        }
        let urls: Vec<_> = self.urls.split(',').map(|url| url.trim().to_owned()).collect();
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        Ok(Etcd {
            endpoints: urls.iter().map(|url| self.endpoint(url)).collect::<Result<_>>()?,
            urls,
            prefix: format!("/paramserve/{}/", self.group),
            lease: self.lease,
            session: Mutex::default(),
            runtime: runtime.map_err(Error::system("start the client of etcd"))?,
        })
    }

    fn endpoint(&self, url: &str) -> Result<Endpoint> {
        let (scheme, rule) = match self.authority {
            Some(_) => ("https", "since a certificate authority is given"),
            None => ("http", "or https:// with a certificate authority"),
        };
        let endpoint = Endpoint::from_shared(url.to_owned())
            .ok()
            .filter(|one| one.uri().scheme_str() == Some(scheme));
        let endpoint = endpoint.ok_or_else(|| {
            Error::invalid(format!(
                "expected a URL of etcd such as {scheme}://HOST:2379, {rule}; got {url:?}"
            ))
        })?;
        let Some(authority) = self.authority.clone() else { return Ok(endpoint) };
        let tls = self
            .identity
            .iter()
            .fold(ClientTlsConfig::new().ca_certificate(authority), |tls, own| {
                tls.identity(own.into())
            });
        endpoint.tls_config(tls).map_err(|error| unusable_tls(&error))
    }
}

impl Arbiter for Etcd {
    fn poll(&self, me: Option<&Candidate>) -> Result<Poll> {
        self.call(async |client, presence| {
            if let Some(me) = me {
                self.announce(client, presence, me).await?;
            } else if let Some(own) = presence.take() {
                client.revoke_lease(own.lease).await?;
            }
            let (mut poll, mut records) =
                (Poll::default(), pin!(client.list_prefix(&self.prefix).await?.into_stream()));
            while let Some(record) = records.try_next().await? {
                if record.key() == self.roles_key().as_bytes() {
                    poll.revision = record.metadata().modified_revision.get().cast_unsigned();
                    poll.roles = Some(serde_json::from_slice(record.value())?);
                } else {
                    poll.alive.extend(serde_json::from_slice(record.value()));
                }
            }
            Ok(poll)
        })
    }

    fn swap(&self, revision: u64, roles: &Roles) -> Result<bool> {
        self.call(async |client, _| {
            let key = self.roles_key();
            let is_unchanged = match Revision::new(revision.cast_signed()) {
                Some(revision) => {
                    TransactionCheck::modified_revision(&key, TransactionCheckOp::Equal, revision)
                }
                None => TransactionCheck::not_present(&key),
            };
            let put = client.put(&key).value(serde_json::to_string(roles)?);
            Ok(client
                .transaction()
                .when([is_unchanged])
                .and_then_do(put)
                .commit()
                .await?
                .succeeded())
        })
    }

    fn lease(&self) -> Duration {
        self.lease
    }
}

impl fmt::Debug for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Etcd")
            .field("urls", &self.urls)
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}
