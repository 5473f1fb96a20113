//! libibverbs behind owning types. Each object keeps alive what it was made from, so the order
//! in which they are dropped does not matter.

mod completion;
mod device;
mod library;
mod memory;
mod queue_pair;
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod sys;

use std::fmt;
use std::ptr::NonNull;

pub use completion::{Channel, CompletionQueue};
pub use device::{Context, Device, Event, ProtectionDomain, devices};
pub use library::Library;
pub use memory::{MemoryRegion, Pages};
use nix::errno::Errno;
pub use queue_pair::{QueuePair, QueueSizes};

/// Shows an errno by name, number and meaning.
pub struct Named(pub Errno);

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({}, {})", self.0, self.0 as i32, self.0.desc())
    }
}

/// Providers return an errno, its negative, or -1 with `errno` set.
#[inline]
fn status(code: i32) -> Result<(), Errno> {
    match code {
        0 => Ok(()),
        -1 => Err(Errno::last()),
        _ => Err(Errno::from_raw(code.saturating_abs())),
    }
}

fn created<T>(object: *mut T) -> Result<Handle<T>, Errno> {
    NonNull::new(object).map(Handle).ok_or_else(Errno::last)
}

/// A pointer to an object of the library's.
struct Handle<T>(NonNull<T>);

// SAFETY: libibverbs lets any thread use any object, several at once.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    #[inline]
    fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }
}
