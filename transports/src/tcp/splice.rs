//! Sends a large payload by lending its pages to the kernel, which saves the sender's copy.
//!
//! The kernel reads the pages until the peer has the bytes. That is allowed: a request's memory
//! is the link's until its reply has come.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::pipe2;

use super::stream::IoVec;

/// Below this, pinning the pages and the further system calls cost as much as copying.
pub const LEAST_BYTES: usize = 128 << 10;
/// A larger pipe is hardly faster, and all of a user's pipes may hold only 64 MiB by default.
const PIPE_BYTES: i32 = 256 << 10;

/// Keeps an empty pipe between payloads, since making one costs as much as copying 100 KiB.
#[derive(Default)]
pub struct Splicer(Option<Pipe>);

struct Pipe {
    outlet: OwnedFd,
    inlet: OwnedFd,
}

impl Pipe {
    fn new() -> nix::Result<Self> {
        let _reserved = symheap_process::stdio::reserve();
        let (outlet, inlet) = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        fcntl(&inlet, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES))?;
        Ok(Self { outlet, inlet })
    }

    /// Returns how many bytes the pipe took, and how many of those the socket did.
    ///
    /// # Safety
    /// `span` must be readable.
    unsafe fn pass_on(&self, socket: BorrowedFd<'_>, span: &IoVec) -> nix::Result<(usize, usize)> {
        let (inlet, outlet) = (self.inlet.as_raw_fd(), self.outlet.as_raw_fd());
        let flags = libc::SPLICE_F_NONBLOCK;
        // SAFETY: a span is laid out as an iovec, the caller vouches for it, and it is only read.
        let lent = unsafe { libc::vmsplice(inlet, std::ptr::from_ref(span).cast(), 1, flags) };
        let lent = Errno::result(lent)? as usize;
        let socket = socket.as_raw_fd();
        // SAFETY: the call is given no pointers.
        let taken = unsafe { libc::splice(outlet, null_mut(), socket, null_mut(), lent, flags) };
        match Errno::result(taken) {
            Err(Errno::EAGAIN | Errno::EINTR) => Ok((lent, 0)),
            taken => Ok((lent, taken? as usize)),
        }
    }
}

impl Splicer {
    /// Returns how many bytes the socket took. An error means that none were sent, and that the
    /// caller should copy: containers may forbid these calls, and the copy will meet any fault of
    /// the socket.
    ///
    /// # Safety
    /// `span` must be readable.
    pub unsafe fn send(&mut self, socket: BorrowedFd<'_>, mut span: IoVec) -> nix::Result<usize> {
        let is_full = || {
            poll(
                &mut [PollFd::new(socket, PollFlags::POLLOUT)],
                PollTimeout::ZERO,
            ) == Ok(0)
        };
        // What a full socket leaves in the pipe is dropped with it.
        let pipe = match self.0.take() {
            Some(pipe) => pipe,
            None if is_full() => return Ok(0),
            None => Pipe::new()?,
        };
        let _blocked = BlockedSigpipe::new()?;
        let mut total = 0;
        while span.len > 0 {
            // SAFETY: the caller vouches for the span.
            match unsafe { pipe.pass_on(socket, &span) } {
                Ok((lent, taken)) if taken == lent => {
                    total += taken;
                    span.advance(taken);
                }
                stopped => {
                    BlockedSigpipe::discard();
                    return match stopped {
                        Ok((_, taken)) => Ok(total + taken),
                        Err(_) if total > 0 => Ok(total),
                        Err(errno) => Err(errno),
                    };
                }
            }
        }
        self.0 = Some(pipe);
        Ok(total)
    }

    /// Closes the pipe, so that an idle PE holds none.
    pub fn release(&mut self) {
        self.0 = None;
    }
}

/// splice has no `MSG_NOSIGNAL`, and a C program does not ignore SIGPIPE. It holds the earlier mask.
struct BlockedSigpipe(SigSet);

impl BlockedSigpipe {
    fn new() -> nix::Result<Self> {
        let sigpipe = SigSet::from(Signal::SIGPIPE);
        sigpipe.thread_swap_mask(SigmaskHow::SIG_BLOCK).map(Self)
    }

    /// Takes the signal, if there was one.
    fn discard() {
        let at_once = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: both pointers are to locals.
        unsafe { libc::sigtimedwait(SigSet::from(Signal::SIGPIPE).as_ref(), null_mut(), &at_once) };
    }
}

impl Drop for BlockedSigpipe {
    fn drop(&mut self) {
        // It fails only for a bad argument.
        let _ = self.0.thread_set_mask();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::{Shutdown, TcpListener, TcpStream};
    use std::os::fd::AsFd;

    use super::*;

    fn connection() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        near.set_nonblocking(true).unwrap();
        (near, listener.accept().unwrap().0)
    }

    #[test]
    fn what_a_full_socket_leaves_is_sent_once_by_the_next_call() {
        let (near, mut far) = connection();
        let payload: Vec<u8> = (0..20_000_003u32)
            .map(|index| (index % 251) as u8)
            .collect();
        let (mut rest, mut received) = (&payload[1..], Vec::new());
        let mut splicer = Splicer::default();
        while !rest.is_empty() {
            // SAFETY: the span is a slice.
            let taken = unsafe { splicer.send(near.as_fd(), IoVec::of(rest)) }.unwrap();
            (&mut far)
                .take(taken as u64)
                .read_to_end(&mut received)
                .unwrap();
            rest = &rest[taken..];
        }
        assert!(received == payload[1..]);
    }

    /// Rust ignores SIGPIPE, but a blocked one stays pending all the same.
    #[test]
    fn a_closed_socket_gives_an_error_and_no_signal() {
        let (near, _far) = connection();
        near.shutdown(Shutdown::Write).unwrap();
        let sigpipe = SigSet::from(Signal::SIGPIPE);
        sigpipe.thread_block().unwrap();
        // SAFETY: the span is a slice.
        let sent = unsafe { Splicer::default().send(near.as_fd(), IoVec::of(&[7; 4096])) };
        assert_eq!(sent, Err(Errno::EPIPE));
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        assert!(status.contains("SigPnd:\t0000000000000000"), "{status}");
    }
}
