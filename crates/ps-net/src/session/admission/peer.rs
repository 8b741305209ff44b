//! What the service knows of one connection.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use axum::http::Extensions;
use parking_lot::Mutex;
use ps_core::{Call, Caller, ClientId, Request};
use tokio::sync::Notify;

use super::local_user;
use crate::transport::Traffic;

/// Further members of one connection must keep their leases by heartbeats alone.
const MAX_MEMBERS: usize = 1024;

#[derive(Debug)]
pub(crate) struct Peer {
    pub(super) address: SocketAddr,
    server: SocketAddr,
    pub(crate) traffic: Arc<Traffic>,
    /// If there is no room for the connection, why. It is kept open only to be told so.
    pub(crate) refusal: Option<Arc<str>>,
    /// Told when the client should be sent a sign of life.
    pub(crate) needs_pulse: Notify,
    /// The calls that have arrived whole, and the answers that are ready and not sent yet.
    pub(super) calls: AtomicU64,
    pub(crate) unsent: AtomicU64,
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
            is_authenticated: false.into(),
            is_own_user: OnceLock::new(),
            members: Mutex::default(),
        }
    }

    pub(crate) fn of(request: &Extensions) -> &Arc<Self> {
        request.get().expect("every connection has one")
    }

    /// Notes that it has shown a right to be here.
    pub(super) fn mark_authenticated(&self) {
        self.is_authenticated.store(true, Relaxed);
    }

    pub(super) fn is_authenticated(&self) -> bool {
        self.is_authenticated.load(Relaxed)
    }

    pub(super) fn is_own_user(&self) -> bool {
        *self.is_own_user.get_or_init(|| local_user::is_own_user(self.address, self.server))
    }

    /// Notes a caller, whose lease the connection's uploads then renew.
    pub(crate) fn add_member(&self, caller: &Caller) {
        let mut members = self.members.lock();
        if let Some(client) = caller.client.filter(|_| members.len() < MAX_MEMBERS) {
            members.entry(client).or_insert_with(|| caller.clone());
        }
    }

    /// Notes a call that has arrived whole.
    pub(crate) fn count_call(&self, call: &Call) {
        self.calls.fetch_add(1, Relaxed);
        if let (Request::Leave, Some(client)) = (&call.request, call.caller.client) {
            self.members.lock().remove(&client);
        }
    }

    pub(super) fn members(&self) -> Vec<Caller> {
        self.members.lock().values().cloned().collect()
    }
}
