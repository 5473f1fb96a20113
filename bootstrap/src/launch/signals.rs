//! The signals that the launcher passes on to the job.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::libc;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// These end the job.
pub(super) const ENDING: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];
const OTHERS: [Signal; 5] = [
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGTSTP,
    Signal::SIGCONT,
];

pub(super) struct Signals(SignalFd);

impl Signals {
    pub fn intercept() -> io::Result<Self> {
        // With SIGCHLD ignored there would be no exit statuses. A script's background job starts
        // with SIGINT ignored, and the PEs would inherit that.
        for inherited in [Signal::SIGCHLD, Signal::SIGINT] {
            // SAFETY: installs no handler.
            unsafe { signal(inherited, SigHandler::SigDfl) }?;
        }
        let mut signals: SigSet = ENDING.into_iter().chain(OTHERS).collect();
        if is_ignored(Signal::SIGHUP) {
            // That is what nohup asks for.
            signals.remove(Signal::SIGHUP);
        }
        signals.thread_block()?;
        Ok(Self(SignalFd::with_flags(
            &signals,
            SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
        )?))
    }

    pub fn next(&self) -> Option<Signal> {
        Signal::try_from(self.0.read_signal().ok()??.ssi_signo as i32).ok()
    }

    /// From now on they end the launcher itself, which may yet block on its output.
    pub fn release(self) {
        while self.next().is_some() {}
        let _ = SigSet::from_iter(ENDING).thread_unblock();
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
