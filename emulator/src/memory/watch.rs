//! Explains the segmentation fault of a CPU that touches GPU memory.

use std::ffi::{c_int, c_void};
use std::io::{Cursor, Write};
use std::sync::OnceLock;

use nix::libc::{self, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

use super::space;

static PREVIOUS: OnceLock<SigAction> = OnceLock::new();

pub fn install() {
    let flags = SaFlags::SA_ONSTACK;
    let action = SigAction::new(SigHandler::SigAction(on_fault), flags, SigSet::empty());
    // SAFETY: the handler neither waits nor allocates.
    if let Ok(previous) = unsafe { sigaction(Signal::SIGSEGV, &action) } {
        let _ = PREVIOUS.set(previous);
    }
}

/// Then the fault takes the course that it would have taken without the emulator.
extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, state: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    explain(unsafe { (*info).si_addr() } as u64);
    match PREVIOUS.get().map(SigAction::handler) {
        Some(SigHandler::SigAction(handler)) => handler(signal, info, state),
        Some(SigHandler::Handler(handler)) => handler(signal),
        _ => {
            // SAFETY: the default action runs no code of ours.
            unsafe { libc::signal(libc::SIGSEGV, libc::SIG_DFL) };
            let _ = raise(Signal::SIGSEGV);
        }
    }
}

fn explain(address: u64) {
    let Some((start, len, gpu)) = space::try_find_on_gpu(address) else {
        return;
    };
    let mut line = Cursor::new([0; 256]);
    let _ = writeln!(
        line,
        "emulated GPU {gpu}: the CPU touched GPU memory at {address:#x}, byte {} of an allocation \
         of {len}; use cudaMemcpy, or pinned or managed memory",
        address - start
    );
    // SAFETY: the cursor has written this many bytes of its array.
    unsafe { libc::write(2, line.get_ref().as_ptr().cast(), line.position() as usize) };
}
