//! Tracks what the service knows of one connection: its traffic, its authentication and the workers that use it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use axum::http::Extensions;
use parking_lot::Mutex;
use ps_core::{Call, Caller, ClientId, Request, WorkerId};
use tokio::sync::Notify;

use super::local_user;
use crate::transport::Traffic;

/// How many workers of one connection have their leases renewed by its uploads. The rest rely on heartbeats alone.
const MAX_MEMBERS: usize = 1024;

#[derive(Debug)]
pub(crate) struct Peer {
    pub(super) address: SocketAddr,
    pub(crate) server: SocketAddr,
    pub(crate) traffic: Arc<Traffic>,
    /// Set if the connection is over the port's limit. Such a connection stays open only to receive this message.
    pub(crate) refusal: Option<Arc<str>>,
    /// Notified when the client should be sent a pulse: an empty frame that shows that the server is alive.
    pub(crate) needs_pulse: Notify,
    /// The number of calls that have arrived completely.
    pub(super) calls: AtomicU64,
    /// The number of answers that are ready and not yet sent.
    pub(crate) unsent: AtomicU64,
    /// The sites that the client's certificate names. It is set by the TLS handshake.
    pub(crate) certified_sites: OnceLock<Vec<WorkerId>>,
    is_authenticated: AtomicBool,
    is_own_user: OnceLock<bool>,
    members: Mutex<HashMap<ClientId, Caller>>,
}

impl Peer {
    pub(crate) fn new(address: SocketAddr, server: SocketAddr, refusal: Option<Arc<str>>) -> Self {
        Self {
            address,
            server,
            traffic: Arc::default(),
            refusal,
            needs_pulse: Notify::new(),
            calls: 0.into(),
            unsent: 0.into(),
            certified_sites: OnceLock::new(),
            is_authenticated: false.into(),
            is_own_user: OnceLock::new(),
            members: Mutex::default(),
        }
    }

    /// The peer on whose connection a request arrived.
    pub(crate) fn of(request: &Extensions) -> &Arc<Self> {
        request.get().expect("every connection has one")
    }

    /// Records that a request on this connection has passed authentication.
    pub(super) fn mark_authenticated(&self) {
        self.is_authenticated.store(true, Relaxed);
    }

    pub(super) fn is_authenticated(&self) -> bool {
        self.is_authenticated.load(Relaxed)
    }

    pub(super) fn is_own_user(&self) -> bool {
        *self.is_own_user.get_or_init(|| local_user::is_own_user(self.address, self.server))
    }

    /// Records a worker that uses this connection, so that a long upload renews the worker's lease.
    pub(crate) fn add_member(&self, caller: &Caller) {
        let mut members = self.members.lock();
        if let Some(client) = caller.client.filter(|_| members.len() < MAX_MEMBERS) {
            members.entry(client).or_insert_with(|| caller.clone());
        }
    }

    /// Counts a call that has arrived completely, and forgets its worker if the call is a `Leave`.
    pub(crate) fn count_call(&self, call: &Call) {
        self.calls.fetch_add(1, Relaxed);
        if let (Request::Leave, Some(client)) = (&call.request, call.caller.client) {
            self.members.lock().remove(&client);
        }
    }

    pub(crate) fn members(&self) -> Vec<Caller> {
        self.members.lock().values().cloned().collect()
    }
}
