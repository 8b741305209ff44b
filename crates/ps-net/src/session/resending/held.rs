//! Keeps the rounded weights that a connection has last received of each table, so that a server can send only their change.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use ps_core::advanced::Rounded;
use ps_core::{Error, Response, Result, Tensor};

use crate::codec::{call, proto, rounding};

/// Takes 2 bytes for each weight of each table that has been read rounded.
#[derive(Clone, Default)]
pub(super) struct HeldWeights(Arc<Mutex<HashMap<String, Arc<Tagged>>>>);

struct Tagged {
    tag: Vec<u8>,
    weights: Rounded,
}

/// One rounded read of a call, with the weights that the call has named. Another answer may replace those meanwhile.
pub(super) struct RoundedRead {
    index: usize,
    table: String,
    held: Option<Arc<Tagged>>,
}

impl HeldWeights {
    /// Names the held weights in each rounded read of `head`.
    pub(super) fn offer(&self, head: &mut proto::Call) -> Vec<RoundedRead> {
        let reads = call::reads_mut(head).iter_mut().enumerate().filter(|(_, read)| read.rounded);
        let offer = |(index, read): (usize, &mut proto::Read)| {
            let held = self.0.lock().get(&read.table).cloned();
            read.held = held.as_ref().map(|held| held.tag.clone()).unwrap_or_default();
            RoundedRead { index, table: read.table.clone(), held }
        };
        reads.map(offer).collect()
    }

    /// Replaces the packed weights in `answer` by their values, in the memory of `spares`. `headers` and `spares` have an
    /// entry for each read of the call.
    pub(super) fn unpack(
        &self,
        reads: &[RoundedRead],
        headers: &[Option<proto::Rounding>],
        spares: &mut [Option<Tensor>],
        mut answer: Result<Response>,
    ) -> Result<Response> {
        let Some(all) = Response::weights_in(&mut answer) else { return answer };
        let unreadable =
            |problem| Error::unknown(format!("the server's answer cannot be read: {problem}"));
        for RoundedRead { index, table, held } in reads {
            let Some(Some(header)) = headers.get(*index) else { continue };
            let (values, held) = (&mut all[*index].values, held.as_ref().map(|held| &held.weights));
            let weights = rounding::decode(header, values.as_bytes(), held).map_err(unreadable)?;
            let spare = spares.get_mut(*index).and_then(Option::take);
            *values = weights.to_tensor(spare).map_err(unreadable)?;
            let tagged = Tagged { tag: header.tag.clone(), weights };
            self.0.lock().insert(table.clone(), tagged.into());
        }
        answer
    }
}
