//! Asks the operating system which user owns the other end of a loopback connection.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

/// Whether [`is_own_user`] works on this system, tested on a real connection because a sandbox may lack `sock_diag`.
pub(crate) fn is_supported() -> bool {
    let probe = || {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let stream = TcpStream::connect(listener.local_addr()?)?;
        Ok::<_, std::io::Error>(is_own_user(stream.local_addr()?, stream.peer_addr()?))
    };
    probe().unwrap_or(false)
}

/// Whether the socket at `peer` that is connected to `server` is open, and belongs to this process's user or root.
#[cfg(target_os = "linux")]
pub(super) fn is_own_user(peer: SocketAddr, server: SocketAddr) -> bool {
    linux::owner(peer, server)
        .is_some_and(|user| user == 0 || user == rustix::process::geteuid().as_raw())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_own_user(_: SocketAddr, _: SocketAddr) -> bool {
    false
}

/// Looks up one socket through `sock_diag(7)`. Reading `/proc/net/tcp` would list all sockets, and can miss some while
/// the table changes.
#[cfg(target_os = "linux")]
mod linux {
    use std::net::{IpAddr, SocketAddr};

    use bytemuck::{Pod, Zeroable};
    use rustix::net::{
        self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink,
    };

    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const IPPROTO_TCP: u8 = 6;
    const TCP_LISTEN: u8 = 10;

    /// `nlmsghdr`
    #[derive(Clone, Copy, Default, Pod, Zeroable)]
    #[repr(C)]
    struct Header {
        len: u32,
        kind: u16,
        flags: u16,
        sequence_and_port: [u32; 2],
    }

    /// `inet_diag_sockid`. In each pair, the socket's own end comes first.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct SocketId {
        ports: [[u8; 2]; 2],
        addresses: [[u8; 16]; 2],
        interface: u32,
        cookie: [u32; 2],
    }

    /// `inet_diag_req_v2`
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct DiagRequest {
        header: Header,
        family: u8,
        protocol: u8,
        extensions: u16,
        states: u32,
        id: SocketId,
    }

    /// `inet_diag_msg`
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct DiagResponse {
        header: Header,
        family: u8,
        state: u8,
        timers: u16,
        id: SocketId,
        expiry_and_queues: [u32; 3],
        user: u32,
        inode: u32,
    }

    /// The id of the user who owns the open socket that connects `own` to `other`.
    pub(super) fn owner(own: SocketAddr, other: SocketAddr) -> Option<u32> {
        let octets = |end: SocketAddr| match end.ip().to_canonical() {
            IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
            IpAddr::V6(address) => address.octets(),
        };
        let family = if own.ip().to_canonical().is_ipv4() {
            AddressFamily::INET
        } else {
            AddressFamily::INET6
        };
        let ends = [own, other];
        let request = DiagRequest {
            header: Header {
                len: size_of::<DiagRequest>() as u32,
                kind: SOCK_DIAG_BY_FAMILY,
                flags: NLM_F_REQUEST,
                ..Header::default()
            },
            family: family.as_raw() as u8,
            protocol: IPPROTO_TCP,
            extensions: 0,
            states: u32::MAX,
            id: SocketId {
                ports: ends.map(|end| end.port().to_be_bytes()),
                addresses: ends.map(octets),
                interface: 0,
                cookie: [u32::MAX; 2],
            },
        };
        let socket = net::socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            Some(netlink::SOCK_DIAG),
        )
        .ok()?;
        net::send(&socket, bytemuck::bytes_of(&request), SendFlags::empty()).ok()?;
        let mut response = DiagResponse::zeroed();
        net::recv(&socket, bytemuck::bytes_of_mut(&mut response), RecvFlags::DONTWAIT).ok()?;
        // A closed socket has no inode, and is reported as root's. If no connected socket matches, the kernel reports a
        // listener on that port. Neither may authenticate a peer.
        let is_open = response.inode != 0 && response.state != TCP_LISTEN;
        (response.header.kind == SOCK_DIAG_BY_FAMILY && is_open).then_some(response.user)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_socket_that_is_closed_or_only_listens_is_nobodys() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let (stream, (_accepted, peer)) =
            (TcpStream::connect(server).unwrap(), listener.accept().unwrap());
        assert_eq!(is_own_user(peer, server), is_supported());
        drop(stream);
        assert!(!is_own_user(peer, server));
        assert!(!is_own_user(server, SocketAddr::new(peer.ip(), 1)));
    }
}
