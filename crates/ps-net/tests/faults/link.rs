//! A proxy on loopback that can be made slow, silent or broken.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::sync::watch;
use tokio::time::sleep;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Condition {
    Clear,
    /// Each piece takes 5 ms.
    Delayed,
    /// About 500 KB a second.
    Throttled,
    Stalled,
}

pub(crate) struct Link {
    pub(crate) address: SocketAddr,
    state: Arc<State>,
    _runtime: Runtime,
}

struct State {
    /// Towards the server, and from it.
    conditions: watch::Sender<[Condition; 2]>,
    server: Mutex<Option<SocketAddr>>,
    cuts: watch::Sender<()>,
}

impl Link {
    pub(crate) fn start() -> Self {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let state = Arc::new(State {
            conditions: watch::Sender::new([Condition::Clear; 2]),
            server: None.into(),
            cuts: watch::Sender::new(()),
        });
        let listener = runtime.block_on(async {
            let socket = TcpSocket::new_v4()?;
            socket.set_recv_buffer_size(64 << 10)?;
            socket.bind(([127, 0, 0, 1], 0).into())?;
            socket.listen(16)
        });
        let (listener, shared) = (listener.unwrap(), state.clone());
        let address = listener.local_addr().unwrap();
        runtime.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, shared.clone()));
            }
        });
        Self { address, state, _runtime: runtime }
    }

    pub(crate) fn set(&self, conditions: [Condition; 2]) {
        self.state.conditions.send_replace(conditions);
    }

    /// Ends every connection.
    pub(crate) fn cut(&self) {
        self.state.cuts.send_replace(());
    }

    /// Where new connections go.
    pub(crate) fn lead_to(&self, server: Option<SocketAddr>) {
        *self.state.server.lock().unwrap() = server;
    }

    /// Cuts the server off. Once this returns, nothing that it sends can arrive.
    pub(crate) fn unplug(&self) {
        self.lead_to(None);
        self.cut();
        while self.state.cuts.receiver_count() > 0 {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

async fn carry(mut near: TcpStream, state: Arc<State>) -> Option<()> {
    let mut cuts = state.cuts.subscribe();
    let server = (*state.server.lock().unwrap())?;
    let mut far = TcpStream::connect(server).await.ok()?;
    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    tokio::select! {
        ended = pump(from_near, to_far, &state, 0) => ended,
        ended = pump(from_far, to_near, &state, 1) => ended,
        _ = cuts.changed() => None,
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    state: &State,
    way: usize,
) -> Option<()> {
    let (mut conditions, mut piece) = (state.conditions.subscribe(), vec![0; 64 << 10]);
    loop {
        let most =
            if conditions.borrow()[way] == Condition::Throttled { 1000 } else { piece.len() };
        let len = from.read(&mut piece[..most]).await.ok().filter(|&len| len > 0)?;
        let condition =
            conditions.wait_for(|both| both[way] != Condition::Stalled).await.ok()?[way];
        match condition {
            Condition::Delayed => sleep(Duration::from_millis(5)).await,
            Condition::Throttled => sleep(Duration::from_millis(1)).await,
            Condition::Clear | Condition::Stalled => {}
        }
        to.write_all(&piece[..len]).await.ok()?;
    }
}
