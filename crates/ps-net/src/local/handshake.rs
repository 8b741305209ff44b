//! Finds out whether a link's two ends are on one host, and gives them memory to share.
//!
//! 1. The client listens on an abstract Unix socket with a random name, and sends the name with its stream's metadata.
//! 2. Having authenticated the client, the server connects there, and passes an anonymous memory file and a secret.
//! 3. The server repeats the secret in its `Hello`, by which the client knows who has connected.
//!
//! An abstract socket exists only within its network namespace, and both ends must see the same TCP addresses, which
//! rules out proxies. Neither the socket nor the file has a path, so nothing outlives the processes, and the size of
//! `/dev/shm` does not matter. If any step fails, the link stays on TCP.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, memfd_create};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::{Resource, getrlimit};
use subtle::ConstantTimeEq;
use tokio::sync::OwnedSemaphorePermit;

use super::RING_BYTES;
use super::ring::{End, Ring};
use crate::transport::Traffic;

const SECRET_BYTES: usize = 16;
/// Any process of the host can connect to the client's socket, so the server's connection may not be the first.
const BACKLOG: i32 = 8;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A client's offer to share memory.
pub(crate) struct Offer {
    listener: OwnedFd,
    name: u128,
    addresses: [SocketAddr; 2],
}

impl Offer {
    /// Makes an offer, unless the `addresses` of the link's client and server show that they are on different hosts.
    pub(crate) fn new(addresses: [SocketAddr; 2]) -> Option<Self> {
        let [client, server] = addresses.map(|address| address.ip().to_canonical());
        if client != server && !server.is_loopback() {
            return None;
        }
        let listen = || {
            let (listener, name) = (socket()?, u128::from_ne_bytes(random()?));
            net::bind(&listener, &socket_address(name)?)?;
            net::listen(&listener, BACKLOG)?;
            Ok(Self { listener, name, addresses })
        };
        or_tcp(listen())
    }

    /// The value of the metadata key [`OFFER`](super::OFFER).
    pub(crate) fn text(&self) -> String {
        format!("{:032x} {}", self.name, describe(self.addresses))
    }

    /// Takes the memory that the server has passed before it sent its `Hello` with `secret`.
    pub(crate) fn accept(self, secret: &[u8], traffic: Arc<Traffic>) -> Option<Ring> {
        let mut connections =
            (0..=BACKLOG).map_while(|_| net::accept_with(&self.listener, FLAGS).ok());
        let (socket, file) = connections
            .find_map(|socket| receive_file(&socket, secret).map(|file| (socket, file)))?;
        let is_sealed = fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
        is_sealed.then(|| or_tcp(Ring::new(&file, socket, End::Client, traffic, None)))?
    }
}

/// Answers the `offer` of an authenticated client, if it has seen the same `addresses` as the server, where those are
/// given. Returns the ring, which holds `permit` until it is dropped, and the secret for the `Hello`.
pub(crate) fn answer_offer(
    offer: &str,
    addresses: Option<[SocketAddr; 2]>,
    traffic: Arc<Traffic>,
    permit: OwnedSemaphorePermit,
) -> Option<(Ring, Vec<u8>)> {
    let (name, seen) = offer.split_once(' ')?;
    let name = u128::from_str_radix(name, 16).ok()?;
    // A file beyond the process's limit on file sizes would raise a fatal signal.
    let may_grow =
        getrlimit(Resource::Fsize).current.is_none_or(|limit| limit >= RING_BYTES as u64);
    if !may_grow || addresses.is_some_and(|addresses| describe(addresses) != seen) {
        return None;
    }
    let connect = || {
        let (socket, secret) = (socket()?, random()?);
        net::connect(&socket, &socket_address(name)?)?;
        let file = File::from(memfd_create(
            "paramserve",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?);
        file.set_len(RING_BYTES as u64)?;
        // If the client could shrink the file, the server's next access would be a fatal signal.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        send_file(&socket, &secret, &file)?;
        Ok((Ring::new(&file, socket, End::Server, traffic, Some(permit))?, secret.into()))
    };
    or_tcp(connect())
}

fn send_file(socket: &OwnedFd, secret: &[u8], file: &File) -> io::Result<()> {
    let (mut room, files) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [file.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut room);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(socket, &[IoSlice::new(secret)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The file that waits on `socket`, if it comes with `secret`.
fn receive_file(socket: &OwnedFd, secret: &[u8]) -> Option<File> {
    let (mut room, mut shown) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [0; SECRET_BYTES]);
    let mut control = RecvAncillaryBuffer::new(&mut room);
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut shown)], &mut control, RecvFlags::CMSG_CLOEXEC)
        .ok()?;
    let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() else {
        return None;
    };
    files.next().filter(|_| shown.ct_eq(secret).into()).map(File::from)
}

fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?)
}

/// The name is built from a number, so a client cannot direct the server to another program's socket.
fn socket_address(name: u128) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("paramserve-{name:032x}").as_bytes())?)
}

/// The same text for IPv4 addresses and their IPv6 forms.
fn describe(addresses: [SocketAddr; 2]) -> String {
    addresses.map(|one| SocketAddr::new(one.ip().to_canonical(), one.port()).to_string()).join(" ")
}

fn random() -> io::Result<[u8; SECRET_BYTES]> {
    let mut bytes = [0; SECRET_BYTES];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

fn or_tcp<T>(result: io::Result<T>) -> Option<T> {
    result.inspect_err(|error| tracing::debug!("a link stays on TCP: {error}")).ok()
}
