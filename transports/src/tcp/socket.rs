//! The system calls: sockets that never block, each watched by one epoll instance.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::libc;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{
    self, AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, getsockopt, setsockopt,
    sockopt,
};
use nix::{setsockopt_impl, sockopt_impl};

use super::splice::{self, Splicer};
use super::stream::{ByteStream, Fault, IoVec};

const FLAGS: SockFlag = SockFlag::SOCK_NONBLOCK.union(SockFlag::SOCK_CLOEXEC);
const _: () = assert!(size_of::<IoVec>() == size_of::<libc::iovec>());

/// Who an epoll event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Listener,
    Pending(u32),
    Peer(u32),
}

impl Token {
    fn encode(self) -> u64 {
        match self {
            Self::Listener => 0,
            Self::Pending(number) => 1 << 32 | u64::from(number),
            Self::Peer(pe) => 2 << 32 | u64::from(pe),
        }
    }

    pub fn of(event: &EpollEvent) -> Self {
        match (event.data() >> 32, event.data() as u32) {
            (0, _) => Self::Listener,
            (1, number) => Self::Pending(number),
            (_, pe) => Self::Peer(pe),
        }
    }
}

/// What all of a PE's sockets share.
pub struct SocketSet {
    pub epoll: Epoll,
    pub splicer: Mutex<Splicer>,
}

impl SocketSet {
    pub fn new() -> nix::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            splicer: Mutex::default(),
        }))
    }
}

pub struct Socket {
    fd: OwnedFd,
    set: Arc<SocketSet>,
    watch: (Token, EpollFlags),
    may_splice: bool,
}

/// A large job needs a descriptor for each peer, which the usual soft limit does not allow.
fn with_more_descriptors<T>(open: impl Fn() -> nix::Result<T>) -> nix::Result<T> {
    let _reserved = symheap_process::stdio::reserve();
    open().or_else(|errno| {
        if errno != Errno::EMFILE {
            return Err(errno);
        }
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_err(|_| errno)?;
        open()
    })
}

fn open(address: IpAddr) -> nix::Result<OwnedFd> {
    let family = match address {
        IpAddr::V4(_) => AddressFamily::Inet,
        IpAddr::V6(_) => AddressFamily::Inet6,
    };
    with_more_descriptors(|| socket::socket(family, SockType::Stream, FLAGS, None))
}

sockopt_impl!(TcpCork, SetOnly, libc::IPPROTO_TCP, libc::TCP_CORK, bool);

/// Accepted sockets inherit these from the listener.
fn configure(fd: &OwnedFd) -> nix::Result<()> {
    setsockopt(fd, sockopt::TcpNoDelay, &true)?;
    // BBR paces packets for long paths, which slows the short bursts of a job. Reno is the one
    // choice that every user may make. Any other default is the administrator's, and stays.
    if getsockopt(fd, sockopt::TcpCongestion).is_ok_and(|name| name.as_bytes().starts_with(b"bbr"))
    {
        _ = setsockopt(fd, sockopt::TcpCongestion, &"reno".into());
    }
    Ok(())
}

impl Socket {
    fn watched(fd: OwnedFd, set: &Arc<SocketSet>, token: Token) -> nix::Result<Self> {
        let flags = EpollFlags::EPOLLIN;
        set.epoll.add(&fd, EpollEvent::new(flags, token.encode()))?;
        Ok(Self {
            fd,
            set: set.clone(),
            watch: (token, flags),
            may_splice: true,
        })
    }

    /// Listens on a port that the kernel picks.
    pub fn listen(address: IpAddr, set: &Arc<SocketSet>) -> std::io::Result<(Self, SocketAddr)> {
        let fd = open(address)?;
        configure(&fd)?;
        let any_port = SockaddrStorage::from(SocketAddr::new(address, 0));
        socket::bind(fd.as_raw_fd(), &any_port)?;
        socket::listen(&fd, Backlog::MAXALLOWABLE)?;
        let listener = TcpListener::from(fd);
        let bound = listener.local_addr()?;
        Ok((Self::watched(listener.into(), set, Token::Listener)?, bound))
    }

    pub fn accept(&self, token: Token) -> nix::Result<Self> {
        let fd = with_more_descriptors(|| socket::accept4(self.fd.as_raw_fd(), FLAGS))?;
        // SAFETY: accept4 has just made this descriptor.
        Self::watched(unsafe { OwnedFd::from_raw_fd(fd) }, &self.set, token)
    }

    /// Starts to connect. A failure that comes later is the error of the first read.
    pub fn dial(to: SocketAddr, set: &Arc<SocketSet>, token: Token) -> nix::Result<Self> {
        let fd = open(to.ip())?;
        configure(&fd)?;
        match socket::connect(fd.as_raw_fd(), &SockaddrStorage::from(to)) {
            Ok(()) | Err(Errno::EINPROGRESS | Errno::EINTR) => Self::watched(fd, set, token),
            Err(errno) => Err(errno),
        }
    }

    /// Chooses the events to report. It costs a system call only if something changes.
    pub fn watch(&mut self, token: Token, readable: bool, writable: bool) -> Result<(), Fault> {
        let mut flags = EpollFlags::empty();
        flags.set(EpollFlags::EPOLLIN, readable);
        flags.set(EpollFlags::EPOLLOUT, writable);
        if self.watch != (token, flags) {
            let mut event = EpollEvent::new(flags, token.encode());
            (self.set.epoll.modify(&self.fd, &mut event)).map_err(Fault::Os)?;
            self.watch = (token, flags);
        }
        Ok(())
    }

    /// The bytes that were sent, and that the peer's kernel has not acknowledged.
    pub fn undelivered(&self) -> usize {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the request writes one `int`. On a socket it is SIOCOUTQ.
        unsafe { libc::ioctl(self.fd.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
        bytes as usize
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<usize, Fault> {
        // SAFETY: the span is a slice.
        unsafe { self.send(&[IoVec::of(bytes)]) }
    }

    pub fn read(&mut self, bytes: &mut [u8]) -> Result<usize, Fault> {
        // SAFETY: the span is a slice.
        unsafe { self.receive(&[IoVec::of_mut(bytes)]) }
    }
}

fn message(spans: &[IoVec]) -> libc::msghdr {
    // SAFETY: all zeroes is a message with no address and no control data.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = spans.as_ptr() as *mut libc::iovec;
    message.msg_iovlen = spans.len() as _;
    message
}

fn bytes_moved(result: isize) -> Result<usize, Fault> {
    match Errno::result(result) {
        Ok(bytes) => Ok(bytes as usize),
        Err(Errno::EAGAIN | Errno::EINTR) => Ok(0),
        Err(errno) => Err(Fault::Os(errno)),
    }
}

impl Socket {
    fn first_to_splice(&self, spans: &[IoVec]) -> Option<usize> {
        let mut lent = (1..spans.len()).step_by(2);
        lent.find(|&index| spans[index].len >= splice::LEAST_BYTES && self.may_splice)
    }

    /// Splices the large payloads, and copies what is between them.
    ///
    /// # Safety
    /// The spans must be readable.
    unsafe fn splice_out(&mut self, mut spans: &[IoVec]) -> Result<usize, Fault> {
        let mut sent = 0;
        // SAFETY: the caller vouches for the spans.
        unsafe {
            while let Some(large) = self.first_to_splice(spans) {
                let (head, rest) = spans.split_at(large);
                let copied = self.copy_out(head)?;
                sent += copied;
                if copied < head.iter().map(|span| span.len).sum() {
                    return Ok(sent);
                }
                spans = rest;
                match symheap_process::lock(&self.set.splicer).send(self.fd.as_fd(), rest[0]) {
                    Ok(taken) if taken < rest[0].len => return Ok(sent + taken),
                    Ok(taken) => (sent, spans) = (sent + taken, &rest[1..]),
                    Err(errno) => {
                        symheap_log::debug!(
                            "tcp copies large payloads, since splicing gave {errno}"
                        );
                        self.may_splice = false;
                    }
                }
            }
            Ok(sent + self.copy_out(spans)?)
        }
    }

    /// # Safety
    /// The spans must be readable.
    unsafe fn copy_out(&self, spans: &[IoVec]) -> Result<usize, Fault> {
        if spans.iter().all(|span| span.len == 0) {
            return Ok(0);
        }
        // A C program does not ignore SIGPIPE.
        let (fd, flags) = (self.fd.as_raw_fd(), libc::MSG_NOSIGNAL);
        // SAFETY: the caller vouches for the spans.
        bytes_moved(unsafe {
            match spans {
                [span] => libc::send(fd, span.address as _, span.len, flags),
                _ => libc::sendmsg(fd, &message(spans), flags),
            }
        })
    }
}

impl ByteStream for Socket {
    unsafe fn send(&mut self, spans: &[IoVec]) -> Result<usize, Fault> {
        // SAFETY: the caller vouches for the spans.
        unsafe {
            if self.first_to_splice(spans).is_none() {
                return self.copy_out(spans);
            }
            // The kernel splices 16 pages at a time. Uncorked, each such run ends in a short packet.
            _ = setsockopt(&self.fd, TcpCork, &true);
            let sent = self.splice_out(spans);
            _ = setsockopt(&self.fd, TcpCork, &false);
            sent
        }
    }

    unsafe fn receive(&mut self, spans: &[IoVec]) -> Result<usize, Fault> {
        let fd = self.fd.as_raw_fd();
        // SAFETY: the caller vouches for the spans.
        let result = unsafe {
            match spans {
                [span] => libc::recv(fd, span.address as _, span.len, 0),
                _ => libc::recvmsg(fd, &mut message(spans), 0),
            }
        };
        match result {
            0 => Err(Fault::Closed),
            _ => bytes_moved(result),
        }
    }
}

impl Drop for Socket {
    /// Closing is not enough: a forked child may hold the descriptor too.
    fn drop(&mut self) {
        let _ = self.set.epoll.delete(self.fd.as_fd());
        let _ = socket::shutdown(self.fd.as_raw_fd(), socket::Shutdown::Both);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpStream;

    use super::*;

    /// An outbox reuses its buffer at once, however long that has grown.
    #[test]
    fn a_long_span_that_is_not_lent_may_be_overwritten_after_the_call() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        near.set_nonblocking(true).unwrap();
        let set = SocketSet::new().unwrap();
        let mut near = Socket::watched(near.into(), &set, Token::Peer(0)).unwrap();
        let mut buffer = vec![1; 1 << 20];
        let sent = near.write(&buffer).unwrap();
        std::hint::black_box(&mut buffer).fill(2);
        let far = &mut listener.accept().unwrap().0;
        far.read_exact(&mut buffer[..sent]).unwrap();
        assert!(sent > 0 && buffer[..sent].iter().all(|&byte| byte == 1));
    }
}
