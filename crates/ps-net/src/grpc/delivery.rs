//! Submits a call that has arrived, and prepares the server's answer for its client.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ps_core::advanced::Reservation;
use ps_core::{Call, Request, Response, Result, TableName, WorkerId};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::outbox::AnswerPermit;
use crate::codec::{call, proto};
use crate::session::admission::{PoolKey, ServiceState, sites};

/// Packing weights takes scratch memory of about this many times their size.
const PACKING_COPIES: u64 = 3;

/// A rounded read's table, and the tag of the weights that the client holds.
pub(super) struct Held(TableName, Vec<u8>);

impl Held {
    /// Returns an entry for each read of `head`. Rounded reads become exact ones, since the service rounds their answers.
    pub(super) fn take(head: &mut proto::Call) -> Vec<Option<Self>> {
        let take = |read: &mut proto::Read| {
            let is_rounded = read.keys.is_none() && std::mem::take(&mut read.rounded);
            is_rounded.then(|| Self(read.table.as_str().into(), std::mem::take(&mut read.held)))
        };
        call::reads_mut(head).iter_mut().map(take).collect()
    }
}

/// What the answer to one call needs.
pub(super) struct Delivery {
    pub(super) id: u64,
    pub(super) site: Option<WorkerId>,
    pub(super) held: Vec<Option<Held>>,
    pub(super) permit: AnswerPermit,
    /// Stays reserved until the server answers.
    pub(super) memory: [Reservation; 2],
}

impl Delivery {
    /// Submits `call` with pooled buffers for its reads.
    pub(super) async fn submit(self, service: &Arc<ServiceState>, mut call: Call) {
        let reads = match &mut call.request {
            Request::Pull(pull) => &mut pull.reads[..],
            Request::Push(push) => &mut push.then_pull[..],
            _ => &mut [],
        };
        let keys: Vec<_> = reads.iter().map(|read| PoolKey::Read(read.table.clone())).collect();
        reads.iter_mut().zip(&keys).for_each(|(read, key)| read.spare = service.pool.take(key));
        let (owner, runtime) = (service.clone(), Handle::current());
        let reply = move |result| self.deliver(owner, &runtime, keys, result);
        service.submit(call, Box::new(reply)).await;
    }

    /// Runs on one of the server's threads, and so leaves the packing of rounded weights to a task.
    fn deliver(
        self,
        service: Arc<ServiceState>,
        runtime: &Handle,
        pool_keys: Vec<PoolKey>,
        mut result: Result<Response>,
    ) {
        let (Self { id, site, held, permit, memory }, mut bytes) = (self, 0);
        for (key, weights) in
            pool_keys.into_iter().zip(Response::weights_in(&mut result).into_iter().flatten())
        {
            bytes += weights.values.as_bytes().len() as u64;
            if !weights.values.is_shared() {
                service.pool.keep(key, &weights.values);
            }
        }
        if let (Some(site), Ok(Response::Stats(stats))) = (site, &mut result) {
            sites::redact(&site, stats);
        }
        drop(memory);
        if bytes == 0 || held.iter().all(Option::is_none) {
            return permit.answer(id, result, Vec::new());
        }
        let exact = service.memory().count_request(bytes);
        service.unsent.fetch_add(1, Relaxed);
        runtime.spawn(async move {
            let mut downloads = service.downloads.lock().await;
            let _scratch = service.memory().count_request(PACKING_COPIES * bytes);
            let weights = Response::weights_in(&mut result).into_iter().flatten();
            let roundings = weights.zip(held).map(|(weights, held)| {
                held.and_then(|Held(table, tag)| downloads.pack(&table, &mut weights.values, &tag))
            });
            let roundings = block_in_place(|| roundings.collect());
            drop(exact);
            permit.answer(id, result, roundings);
            service.unsent.fetch_sub(1, Relaxed);
        });
    }
}
