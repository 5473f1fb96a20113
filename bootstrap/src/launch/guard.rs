//! A process group for the job, which dies with the launcher however the launcher dies.
//!
//! The group's leader is a process that only waits for a pipe from the launcher to close, and then
//! kills its own group. Because it lives until then, the group's number is never someone else's.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, getpid, pipe2, setpgid};

use crate::thread::with_signals_blocked;

pub(super) struct Guard {
    pub group: Pid,
    _lifeline: OwnedFd,
}

impl Guard {
    pub fn start() -> io::Result<Self> {
        let (watched, lifeline) = pipe2(OFlag::O_CLOEXEC)?;
        // The leader keeps them blocked, and so survives the signals that are meant for the job.
        let group = with_signals_blocked(|| {
            // SAFETY: the child makes only system calls, and never returns.
            match unsafe { fork() }? {
                ForkResult::Parent { child } => nix::Result::Ok(child),
                ForkResult::Child => watch(watched.as_raw_fd()),
            }
        })?;
        let guard = Self {
            group,
            _lifeline: lifeline,
        };
        setpgid(group, group)?;
        Ok(guard)
    }

    pub fn signal(&self, signal: Signal) {
        // The group exists until the leader is reaped.
        let _ = killpg(self.group, signal);
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        let _ = kill(self.group, Signal::SIGKILL);
        while waitpid(self.group, None) == Err(Errno::EINTR) {}
    }
}

fn watch(pipe: RawFd) -> ! {
    let _ = nix::sys::prctl::set_name(c"symheap-guard");
    // SAFETY: plain system calls on this process's own descriptors, none of which is used again.
    unsafe {
        libc::dup2(pipe, 0);
        // Anything else that stayed open here would keep its reader from seeing the end.
        if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
            (1..libc::sysconf(libc::_SC_OPEN_MAX).min(1 << 16))
                .for_each(|fd| _ = libc::close(fd as RawFd));
        }
        while libc::read(0, [0u8].as_mut_ptr().cast(), 1) < 0 && Errno::last() == Errno::EINTR {}
        let _ = killpg(getpid(), Signal::SIGKILL);
        libc::_exit(0)
    }
}
