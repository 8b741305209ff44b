//! Stands in for `handshake` and `ring` on systems other than Linux, where every link stays on TCP.

#![allow(clippy::unused_async, clippy::needless_pass_by_value)]

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use crate::transport::Traffic;

pub(crate) enum Offer {}

impl Offer {
    pub(crate) fn new(_: [SocketAddr; 2]) -> Option<Self> {
        None
    }

    pub(crate) fn text(&self) -> String {
        match *self {}
    }

    pub(crate) fn accept(self, _: &[u8], _: Arc<Traffic>) -> Option<Ring> {
        match self {}
    }
}

pub(crate) fn answer_offer(
    _: &str,
    _: Option<[SocketAddr; 2]>,
    _: Arc<Traffic>,
    _: OwnedSemaphorePermit,
) -> Option<(Ring, Vec<u8>)> {
    None
}

#[derive(Debug)]
pub(crate) enum Ring {}

impl Ring {
    pub(super) async fn send(
        &self,
        _: impl FnOnce(&mut dyn FnMut(&[u8]) -> usize),
    ) -> Option<usize> {
        match *self {}
    }

    pub(super) fn receive(self: &Arc<Self>, _: usize) -> Option<Bytes> {
        match **self {}
    }

    pub(super) fn close(&self) {
        match *self {}
    }
}
