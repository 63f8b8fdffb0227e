//! Finds the user who owns the other end of a connection on this machine.
//!
//! This uses Linux's `sock_diag`, which looks a socket up by its two addresses. See sock_diag(7).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::{fs, io};

use bytes::BufMut;
use rustix::io::Errno;
use rustix::net::netlink::{SOCK_DIAG, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use tokio::net::TcpStream;

const NLMSG_ERROR: u16 = 2;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
/// The size of an `nlmsghdr` and an `inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 72;

const TCP_ESTABLISHED: u8 = 1;
const TCP_FIN_WAIT1: u8 = 4;
const TCP_FIN_WAIT2: u8 = 5;

/// The id that Linux reports for every user who has none in this user namespace.
const OVERFLOW_UID: u32 = 65534;

/// The fields that are used of an `inet_diag_msg`.
struct Socket {
    state: u8,
    uid: u32,
    inode: u32,
}

/// Fails unless the kernel can be asked about the connections to the listener at `address`.
pub(super) fn check_available(address: SocketAddr) -> io::Result<()> {
    let nowhere = match address.ip().to_canonical() {
        IpAddr::V4(_) => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        IpAddr::V6(_) => IpAddr::from(Ipv6Addr::UNSPECIFIED),
    };
    match find_socket(address, (nowhere, 0).into())? {
        Some(_) => Ok(()),
        None => Err(io::Error::other("sock_diag does not know the listening socket")),
    }
}

/// Returns whether the other end of `stream` belongs to this process's user or to root. It fails
/// with `NotConnected` if the peer has hung up.
pub(super) fn is_own_user(stream: &TcpStream) -> io::Result<bool> {
    let owner = find_owner(stream.peer_addr()?, stream.local_addr()?)?;
    // Once a connection is reset, another may take its addresses. This call fails after a reset, so
    // the socket that was found is this connection's.
    let peer = stream.peer_addr()?;
    let is_up = |ours: Socket| ours.state == TCP_ESTABLISHED;
    if owner.is_none() && !find_socket(stream.local_addr()?, peer)?.is_some_and(is_up) {
        return Err(io::ErrorKind::NotConnected.into());
    }
    Ok(owner.is_some_and(|uid| uid == 0 || uid == rustix::process::geteuid().as_raw()))
}

/// Returns the owner of the socket at `local` that is connected to `remote`, if it has a known one.
fn find_owner(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<u32>> {
    let Some(Socket { state, uid, inode }) = find_socket(local, remote)? else { return Ok(None) };
    // If there is no such connection, the kernel answers with any listener at `local`.
    let is_connected = matches!(state, TCP_ESTABLISHED | TCP_FIN_WAIT1 | TCP_FIN_WAIT2);
    // A socket that its process has closed has no inode, and may be reported as root's.
    let is_open = inode != 0;
    let is_known = uid != OVERFLOW_UID || are_all_users_mapped();
    Ok((is_connected && is_open && is_known).then_some(uid))
}

fn are_all_users_mapped() -> bool {
    let map = fs::read_to_string("/proc/self/uid_map");
    map.is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}

/// Asks the kernel for one TCP socket. It answers within the call that asks, so this does not block.
fn find_socket(local: SocketAddr, remote: SocketAddr) -> io::Result<Option<Socket>> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let kernel =
        net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(SOCK_DIAG))?;
    // Once it is connected, the socket takes messages from the kernel alone.
    net::connect(&kernel, &SocketAddrNetlink::new(0, 0))?;
    net::send(&kernel, &request(local, remote), SendFlags::empty())?;
    let mut answer = [0; 512];
    let (length, _) = net::recv(&kernel, &mut answer, RecvFlags::empty())?;
    parse(&answer[..length])
}

fn request(local: SocketAddr, remote: SocketAddr) -> Vec<u8> {
    // A connection between IPv4-mapped addresses is an IPv4 one, whatever the family of its sockets.
    let addresses = [local, remote].map(|address| address.ip().to_canonical());
    let family = if addresses[0].is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };

    let mut out = Vec::new();
    out.put_u32_ne(REQUEST_BYTES);
    out.put_u16_ne(SOCK_DIAG_BY_FAMILY);
    out.put_u16_ne(NLM_F_REQUEST);
    out.put_bytes(0, 8); // The sequence number and the sender are not needed.
    out.put_slice(&[family.as_raw() as u8, IPPROTO_TCP, 0, 0]);
    out.put_u32_ne(u32::MAX); // The socket may be in any state.
    out.put_u16(local.port());
    out.put_u16(remote.port());
    for address in addresses {
        match address {
            IpAddr::V4(address) => {
                out.put_slice(&address.octets());
                out.put_bytes(0, 12);
            }
            IpAddr::V6(address) => out.put_slice(&address.octets()),
        }
    }
    out.put_u32_ne(0); // No interface is named.
    out.put_u64_ne(u64::MAX); // The socket's cookie is not known.
    out
}

/// Reads an `nlmsghdr` of 16 bytes, and the `inet_diag_msg` or the error after it.
fn parse(answer: &[u8]) -> io::Result<Option<Socket>> {
    fn field<const N: usize>(answer: &[u8], offset: usize) -> io::Result<[u8; N]> {
        let bytes = answer.get(offset..).and_then(<[u8]>::first_chunk);
        bytes.copied().ok_or_else(|| io::Error::other("sock_diag gave a short answer"))
    }
    match u16::from_ne_bytes(field(answer, 4)?) {
        SOCK_DIAG_BY_FAMILY => Ok(Some(Socket {
            state: u8::from_ne_bytes(field(answer, 17)?),
            uid: u32::from_ne_bytes(field(answer, 80)?),
            inode: u32::from_ne_bytes(field(answer, 84)?),
        })),
        NLMSG_ERROR => match i32::from_ne_bytes(field(answer, 16)?).wrapping_neg() {
            code if code == Errno::NOENT.raw_os_error() => Ok(None),
            code => Err(io::Error::from_raw_os_error(code)),
        },
        _ => Err(io::Error::other("sock_diag gave an answer of an unknown kind")),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// Returns the client's end and the server's.
    async fn connect(listener: &TcpListener, host: &str) -> (TcpStream, TcpStream) {
        let port = listener.local_addr().unwrap().port();
        let client = TcpStream::connect((host, port)).await.unwrap();
        (client, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn an_open_socket_has_an_owner_in_each_family_and_a_closed_one_has_none() {
        let (v4, v6, mapped) = ("127.0.0.1", "::1", "::ffff:127.0.0.1");
        for (server, client) in [(v4, v4), (v6, v6), (v4, mapped), (mapped, v4), (mapped, mapped)] {
            let listener = match TcpListener::bind((server, 0)).await {
                // Containers often have no IPv6 address.
                Err(error) if server == v6 && error.kind() == io::ErrorKind::AddrNotAvailable => {
                    continue;
                }
                listener => listener.unwrap(),
            };
            check_available(listener.local_addr().unwrap()).unwrap();
            let (mut theirs, mut ours) = connect(&listener, client).await;
            assert!(is_own_user(&ours).unwrap(), "{client} to {server}");

            theirs.shutdown().await.unwrap();
            assert_eq!(ours.read(&mut [0]).await.unwrap(), 0);
            assert!(is_own_user(&ours).unwrap(), "{client} to {server}, half closed");

            drop(theirs);
            // A child that another test is starting may hold a copy of the socket for a moment.
            let closed = async {
                while is_own_user(&ours).is_ok() {
                    tokio::task::yield_now().await;
                }
            };
            tokio::time::timeout(std::time::Duration::from_secs(20), closed).await.unwrap();
            let (peer, local) = (ours.peer_addr().unwrap(), ours.local_addr().unwrap());
            drop(ours);
            assert_eq!(find_owner(peer, local).unwrap(), None, "{client} to {server}, time-wait");
        }
    }

    #[tokio::test]
    async fn a_listener_is_not_taken_for_a_peer() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (local, remote) = (listener.local_addr().unwrap(), ([127, 0, 0, 1], 1).into());
        assert!(find_socket(local, remote).unwrap().is_some());
        assert_eq!(find_owner(local, remote).unwrap(), None);
    }

    #[tokio::test]
    async fn a_connection_that_was_reset_has_no_owner() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (theirs, mut ours) = connect(&listener, "127.0.0.1").await;
        socket2::SockRef::from(&theirs).set_linger(Some(std::time::Duration::ZERO)).unwrap();
        drop(theirs);
        ours.read(&mut [0]).await.unwrap_err();
        is_own_user(&ours).unwrap_err();
    }
}
