//! What a process tells a PMI or PMIx launcher when it exits.
//!
//! Neither protocol can be reopened, and a process may join again after it has left. So the
//! session lasts until exit.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use super::Launcher;
use crate::thread::lock;
use crate::{Error, Failure};

/// An abort kills at once, so PEs that are about to print the same cause get this long.
const BEFORE_ABORT: Duration = Duration::from_millis(500);

pub(super) trait Session: Launcher {
    /// Ends the session. Without this the launcher takes even a clean exit for a crash, and may
    /// kill the other PEs before they can say what happened.
    fn finalize(&self);
}

static SESSION: OnceLock<&'static dyn Session> = OnceLock::new();
/// A forked child has the exit handler, but must not speak for its parent.
static OWNER: AtomicU32 = AtomicU32::new(0);
static BROKEN_EXCHANGE: Mutex<Option<Error>> = Mutex::new(None);

pub(super) fn arrange(session: &'static dyn Session) {
    if SESSION.set(session).is_ok() {
        // Relaxed: `atexit` orders this before the handler.
        OWNER.store(std::process::id(), Ordering::Relaxed);
        // SAFETY: the handler takes no arguments and does not unwind.
        unsafe { nix::libc::atexit(at_exit) };
    }
}

/// Runs an exchange, unless one has failed. The launcher is then still in the middle of that one,
/// and PEs that wait in it can only be freed by an abort, which this process sends when it exits.
pub(super) fn guard_exchange<T>(exchange: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    if let Some(earlier) = lock(&BROKEN_EXCHANGE).clone() {
        return Err(earlier);
    }
    exchange().inspect_err(|error| *lock(&BROKEN_EXCHANGE) = Some(error.clone()))
}

extern "C" fn at_exit() {
    let Some(session) = SESSION
        .get()
        .filter(|_| OWNER.load(Ordering::Relaxed) == std::process::id())
    else {
        return;
    };
    let broken = lock(&BROKEN_EXCHANGE).clone();
    match broken {
        None => session.finalize(),
        Some(error) => {
            // SAFETY: flushes every C stream, which `exit` would do only after this handler.
            unsafe { nix::libc::fflush(std::ptr::null_mut()) };
            std::thread::sleep(BEFORE_ABORT);
            session.abort(&Failure::new(0, error.to_string()));
        }
    }
}
