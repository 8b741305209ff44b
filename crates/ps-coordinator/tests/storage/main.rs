//! Checkpoints and the journal, through crashes, power cuts, full disks and damage.

mod bytes;
mod checkpoints;
mod damage;
mod failures;
mod fixture;
mod history;
mod kill;
mod memory_disk;
mod weights;

use std::sync::Arc;

use ps_coordinator::*;

use crate::memory_disk::MemoryDisk;

/// Checkpoints come only on request, and at the end.
fn storage(disk: &MemoryDisk) -> Storage {
    // Thousands of warnings would otherwise go straight to standard error.
    let _ = tracing_subscriber::fmt().with_test_writer().try_init();
    Storage::new("/store").disk(Arc::new(disk.clone())).journal(false).interval(None).keep(2)
}

fn start(storage: Storage, shards: usize) -> Result<Arc<ParameterServer>> {
    // The default queues take longer to allocate than these tests take to run.
    let limits = Limits::default().workers(8).held_pulls(8).queue_requests(32);
    ParameterServer::builder().shards(shards).limits(limits).storage(storage).start().map(Arc::new)
}

/// Makes one call, with no client to number or resend it.
fn call(server: &ParameterServer, caller: &Caller, request: Request) -> Result<Response> {
    let (sender, answer) = std::sync::mpsc::channel();
    let call = Call::new(caller.clone(), request, std::time::Duration::from_mins(1));
    server.submit(call, Box::new(move |result| drop(sender.send(result))));
    answer.recv().unwrap()
}
