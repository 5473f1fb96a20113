//! Completion queues, and the channel on which a thread sleeps until one has news.

use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{Context, Handle, created, status, sys};

pub struct Channel {
    context: Arc<Context>,
    handle: Handle<sys::ibv_comp_channel>,
}

impl Channel {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>, Errno> {
        // SAFETY: the context is live.
        let raw = unsafe { (context.library.ibv_create_comp_channel)(context.handle.raw()) };
        let channel = Self {
            handle: created(raw)?,
            context: context.clone(),
        };
        fcntl(channel.fd(), FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Arc::new(channel))
    }

    /// Readable once an armed queue has had a completion.
    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel owns the descriptor until it is destroyed.
        unsafe { BorrowedFd::borrow_raw((*self.handle.raw()).fd) }
    }

    /// Takes one notice, if there is any.
    pub fn acknowledge(&self) {
        let library = self.context.library;
        let (mut queue, mut unused) = (null_mut(), null_mut());
        // SAFETY: the channel is live, and a queue lives until its notice is acknowledged.
        unsafe {
            if (library.ibv_get_cq_event)(self.handle.raw(), &mut queue, &mut unused) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
            }
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: its queues held the channel, so are gone.
        unsafe { (self.context.library.ibv_destroy_comp_channel)(self.handle.raw()) };
    }
}

pub struct CompletionQueue {
    pub(super) handle: Handle<sys::ibv_cq>,
    poll: unsafe extern "C" fn(*mut sys::ibv_cq, i32, *mut sys::ibv_wc) -> i32,
    context: Arc<Context>,
    _channel: Option<Arc<Channel>>,
}

impl CompletionQueue {
    pub fn new(
        context: &Arc<Context>,
        entries: u32,
        channel: Option<&Arc<Channel>>,
    ) -> Result<Arc<Self>, Errno> {
        let poll = context.ops().poll_cq.ok_or(Errno::EOPNOTSUPP)?;
        let entries = i32::try_from(entries).map_err(|_| Errno::EINVAL)?;
        let notify = channel.map_or(null_mut(), |channel| channel.handle.raw());
        // SAFETY: the context and the channel are live, and kept so below.
        let handle = created(unsafe {
            (context.library.ibv_create_cq)(context.handle.raw(), entries, null_mut(), notify, 0)
        })?;
        Ok(Arc::new(Self {
            handle,
            poll,
            context: context.clone(),
            _channel: channel.cloned(),
        }))
    }

    /// Returns the part of `into` that was filled.
    #[inline]
    pub fn poll<'a>(&self, into: &'a mut [sys::ibv_wc]) -> Result<&'a [sys::ibv_wc], Errno> {
        // SAFETY: the queue is live, and `into` is as long as the call is told.
        let count = unsafe { (self.poll)(self.handle.raw(), into.len() as i32, into.as_mut_ptr()) };
        into.get(..count as usize).ok_or(Errno::EIO)
    }

    /// Asks for one notice on the channel, at the next completion.
    pub fn arm(&self) -> Result<(), Errno> {
        let request = self.context.ops().req_notify_cq.ok_or(Errno::EOPNOTSUPP)?;
        // SAFETY: the queue is live.
        status(unsafe { request(self.handle.raw(), 0) })
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held the queue, so are gone.
        unsafe { (self.context.library.ibv_destroy_cq)(self.handle.raw()) };
    }
}
