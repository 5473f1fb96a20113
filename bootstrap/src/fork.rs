//! Keeps the job's sockets out of forked children.
//!
//! A PE's death is noticed when its sockets close. A child that it forked, such as a data loader,
//! would otherwise hold them open.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, MutexGuard, Once};

use nix::libc;

use crate::thread::lock;

static SOCKETS: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    static HELD_ACROSS_FORK: Cell<Option<MutexGuard<'static, Vec<RawFd>>>> = const { Cell::new(None) };
}

/// A socket that is closed in the child of a `fork`.
///
/// It must belong to a background thread or to a call in progress. Neither exists in the child,
/// so nothing there uses or closes the number again.
pub(crate) struct Private<S: AsRawFd>(S);

impl<S: AsRawFd> Private<S> {
    pub fn new(socket: S) -> Self {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers take no arguments and do not unwind.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        });
        lock(&SOCKETS).push(socket.as_raw_fd());
        Self(socket)
    }
}

impl<S: AsRawFd> Drop for Private<S> {
    fn drop(&mut self) {
        lock(&SOCKETS).retain(|&fd| fd != self.0.as_raw_fd());
    }
}

impl<S: AsRawFd> Deref for Private<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.0
    }
}

impl<S: AsRawFd> DerefMut for Private<S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.0
    }
}

extern "C" fn before_fork() {
    // A thread that forks from its own destructors has no thread-locals left.
    let _ = HELD_ACROSS_FORK.try_with(|held| held.set(Some(lock(&SOCKETS))));
}

extern "C" fn in_parent() {
    let _ = HELD_ACROSS_FORK.try_with(Cell::take);
}

extern "C" fn in_child() {
    if let Ok(Some(mut sockets)) = HELD_ACROSS_FORK.try_with(Cell::take) {
        for fd in sockets.drain(..) {
            // SAFETY: the descriptor's owner did not survive the fork; see `Private`.
            unsafe { libc::close(fd) };
        }
    }
}
