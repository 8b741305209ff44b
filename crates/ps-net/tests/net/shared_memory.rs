//! Clients that share memory with their server, and those that must not.
#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::{IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use ps_coordinator::ParameterServer;
use ps_net::proto::parameter_server_client::ParameterServerClient;
use ps_net::proto::{self, ClientFrame, ServerFrame};
use ps_net::{Remote, Token};
use ps_worker::{Client, Consistency, Limits, Push, Sgd, TableSpec, Version};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use tokio::sync::mpsc;
use tonic::{Code, Status, Streaming};

use crate::link::Link;
use crate::{front, listen};

/// Too many values for the stream itself.
const LEN: usize = 1 << 16;

#[test]
fn only_a_direct_link_shares_memory_and_either_kind_carries_the_same() {
    let (server, builder) = front(ParameterServer::builder());
    server.create(TableSpec::dense("large", vec![0.0_f32; 3 << 20], Sgd::new(1.0))).unwrap();
    let ((service, address), proxy) = (listen(builder), Link::start());
    proxy.lead_to(Some(service.address()));
    let remotes = [
        Remote::connect(&address),
        Remote::builder(&address).shared_memory(false).connect(),
        Remote::connect(proxy.address.to_string()),
    ];
    let remotes = remotes.map(Result::unwrap);
    assert_eq!(remotes.each_ref().map(Remote::uses_shared_memory), [true, false, false]);
    for (pushes, remote) in (1_u8..).zip(remotes) {
        let (client, gradient) =
            (Client::join(remote, "a").unwrap(), (0..3 << 20).map(|at| at as f32));
        let weights = client.pull("large").unwrap();
        let weights =
            client.push_pull("large", gradient.clone().collect::<Vec<_>>(), weights).unwrap();
        let expected = gradient.map(|value| -value * f32::from(pushes));
        assert!(weights.values.as_slice::<f32>().unwrap().iter().copied().eq(expected));
    }
}

/// A client that speaks the protocol by itself, and so can break its rules.
struct RawClient {
    frames: mpsc::UnboundedSender<ClientFrame>,
    answers: Streaming<ServerFrame>,
    socket: UnixStream,
    memory: File,
}

impl RawClient {
    /// The service must share memory through proxies, since tonic does not tell its socket's address.
    async fn connect(address: &str, listener: &UnixListener, name: u128) -> Result<Self, Status> {
        let (frames, mut queue) = mpsc::unbounded_channel();
        let mut request =
            tonic::Request::new(stream::poll_fn(move |context| queue.poll_recv(context)));
        request
            .metadata_mut()
            .insert("paramserve-shared-memory", format!("{name:x} -").parse().unwrap());
        let mut client = ParameterServerClient::connect(format!("http://{address}")).await.unwrap();
        let mut answers = client.exchange(request).await?.into_inner();
        let hello = answers.next().await.unwrap()?.hello.unwrap();

        let (socket, mut secret) = (listener.accept().unwrap().0, [0; 16]);
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut room);
        recvmsg(&socket, &mut [IoSliceMut::new(&mut secret)], &mut control, RecvFlags::empty())
            .unwrap();
        let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() else {
            panic!()
        };
        assert_eq!(hello.shared_memory_secret, secret);
        Ok(Self { frames, answers, socket, memory: files.next().unwrap().into() })
    }

    fn call(&self, request: proto::call::Request, arrays: Vec<proto::Array>) {
        let call = proto::Call {
            worker: "raw".into(),
            client: Some(1),
            arrays,
            request: Some(request),
            ..proto::Call::default()
        };
        self.frames.send(ClientFrame { call: Some(call), ..ClientFrame::default() }).unwrap();
    }

    fn fill(&self, value: f32) {
        self.memory.write_all_at(bytemuck::cast_slice(&vec![value; LEN]), 0).unwrap();
    }

    /// Announces a push to "large", of which `bytes` are in the first slot.
    fn push(&self, bytes: usize) {
        let update = proto::Update {
            table: "large".into(),
            gradients: Some(proto::Gradients::default()),
            version: Some(proto::Version::default()),
            ..proto::Update::default()
        };
        let push = proto::Push {
            id: Some(proto::PushId::default()),
            updates: vec![update],
            ..proto::Push::default()
        };
        self.call(
            proto::call::Request::Push(push),
            vec![proto::Array { dtype: 0, shape: vec![LEN as u64] }],
        );
        self.frames.send(ClientFrame { shared: bytes as u32, ..ClientFrame::default() }).unwrap();
    }

    async fn outcome(&mut self) -> Result<proto::answer::Outcome, Status> {
        Ok(self.answers.next().await.unwrap()?.answer.unwrap().outcome.unwrap())
    }
}

fn listener() -> (UnixListener, u128) {
    let name = u128::from(getrandom::u64().unwrap());
    let address = SocketAddr::from_abstract_name(format!("paramserve-{name:032x}")).unwrap();
    (UnixListener::bind_addr(&address).unwrap(), name)
}

#[test]
fn a_client_that_scribbles_on_its_memory_or_dies_changes_nothing_that_was_checked() {
    let (server, builder) = front(ParameterServer::builder().consistency(Consistency::sync(2)));
    server.create(TableSpec::dense("large", vec![0.0_f32; LEN], Sgd::new(1.0))).unwrap();
    let ((_service, address), (listener, name)) =
        (listen(builder.share_memory_through_proxies()), listener());
    let good = Client::join(Remote::connect(&address).unwrap(), "good").unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let connect = async || RawClient::connect(&address, &listener, name).await.unwrap();
        let (mut raw, mut liar, dying) = (connect().await, connect().await, connect().await);
        raw.call(proto::call::Request::Join(proto::Join::default()), Vec::new());
        raw.outcome().await.unwrap();
        assert!(raw.memory.set_len(0).is_err());

        dying.fill(100.0);
        dying.push(LEN);
        drop(dying);
        liar.socket.write_all(&[0; 1000]).unwrap();
        liar.push(2 << 20);
        assert_eq!(liar.outcome().await.unwrap_err().code(), Code::InvalidArgument);

        // The sync step holds this push while its memory is overwritten.
        raw.fill(3.0);
        raw.push(4 * LEN);
        raw.call(proto::call::Request::Stats(proto::Empty {}), Vec::new());
        let first = raw.outcome().await.unwrap();
        assert!(matches!(first, proto::answer::Outcome::StatsJson(_)), "{first:?}");
        raw.fill(f32::NAN);
        let update = good.update("large", vec![1.0_f32; LEN], Version::new(0));
        good.start_push(Push::new(good.step(), [update])).wait().unwrap();
    });
    assert_eq!(good.pull("large").unwrap().values.as_slice::<f32>().unwrap(), vec![-2.0; LEN]);
}

#[test]
fn a_client_without_the_token_gets_no_memory() {
    let builder =
        front(ParameterServer::builder()).1.token(Token::new("0123456789abcdef").unwrap());
    let ((_service, address), (listener, name)) =
        (listen(builder.share_memory_through_proxies()), listener());
    let refusal = tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(RawClient::connect(&address, &listener, name));
    assert_eq!(refusal.err().unwrap().code(), Code::Unauthenticated);
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn clients_beyond_the_memory_for_rings_stay_on_tcp_until_a_ring_is_free() {
    let (_service, address) = listen(
        front(ParameterServer::builder().limits(Limits::default().memory_bytes(64 << 20))).1,
    );
    let connect = || Remote::connect(&address).unwrap();
    let remotes = [connect(), connect()];
    assert_eq!(remotes.each_ref().map(Remote::uses_shared_memory), [true, false]);
    drop(remotes);
    let is_shared = |_| {
        connect().uses_shared_memory() || {
            std::thread::sleep(Duration::from_millis(10));
            false
        }
    };
    assert!((0..1000).any(is_shared));
}

#[test]
fn an_answer_goes_on_over_tcp_when_its_client_stops_granting_slots() {
    let (server, builder) = front(ParameterServer::builder());
    let values: Vec<_> = (0..1 << 20).map(|at| at as f32).collect();
    server.create(TableSpec::dense("large", values.clone(), Sgd::new(1.0))).unwrap();
    let ((_service, address), (listener, name)) =
        (listen(builder.share_memory_through_proxies()), listener());
    let bytes = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut raw = RawClient::connect(&address, &listener, name).await.unwrap();
        let reads = vec![proto::Read { table: "large".into(), ..proto::Read::default() }];
        let call = proto::Call {
            worker: "raw".into(),
            request: Some(proto::call::Request::Pull(proto::Pull {
                reads,
                ..proto::Pull::default()
            })),
            ..proto::Call::default()
        };
        raw.frames.send(ClientFrame { call: Some(call), ..ClientFrame::default() }).unwrap();
        raw.socket.write_all(&[0]).unwrap();
        raw.outcome().await.unwrap();
        let mut bytes = vec![0; raw.answers.next().await.unwrap().unwrap().shared as usize];
        assert!(!bytes.is_empty());
        raw.memory.read_exact_at(&mut bytes, raw.memory.metadata().unwrap().len() / 2).unwrap();
        drop(raw.socket);
        while bytes.len() < size_of_val(&*values) {
            bytes.extend(raw.answers.next().await.unwrap().unwrap().data);
        }
        bytes
    });
    assert!(bytes == bytemuck::cast_slice::<_, u8>(&values));
}
