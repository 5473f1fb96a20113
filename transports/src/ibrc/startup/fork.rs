//! Lets a forked child keep the program's variables although they are registered.
//!
//! Fork protection in libibverbs hides registered pages from children, or else the parent's next
//! write would move a page away from under the NIC. That suits a heap, but a child without its
//! static data crashes. A kernel that copies pinned pages at fork needs no hiding, so there it
//! is undone. On an older one, the child is handed a copy.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Mutex, Once, PoisonError};

use nix::libc;

static HIDDEN: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

thread_local! {
    /// Address and bytes of each hidden range, while this thread forks.
    static COPIES: RefCell<Vec<(usize, Vec<u8>)>> = const { RefCell::new(Vec::new()) };
}

pub fn page_size() -> u64 {
    // SAFETY: takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// While it lives, children get a copy of these pages.
pub struct Inherited(Range<usize>);

/// To be called after the range has been registered. Does nothing unless it is static data.
pub fn keep_static_data(address: u64, len: u64, kernel_copies: bool) -> Option<Inherited> {
    let mut object = std::mem::MaybeUninit::uninit();
    // SAFETY: `object` is writable, and the address is only compared.
    if unsafe { libc::dladdr(address as *const c_void, object.as_mut_ptr()) } == 0 {
        return None;
    }
    let page = page_size();
    let pages = (address / page * page) as usize..(address + len).next_multiple_of(page) as usize;
    if kernel_copies {
        // Another library, or RDMAV_FORK_SAFE, may have turned protection on all the same.
        // SAFETY: this advice changes nothing in this process.
        unsafe { libc::madvise(pages.start as *mut c_void, pages.len(), libc::MADV_DOFORK) };
        return None;
    }
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the C library forgets the handlers if this library is unloaded.
        _ = unsafe { libc::pthread_atfork(Some(copy), Some(discard), Some(restore)) }
    });
    hidden().push(pages.clone());
    Some(Inherited(pages))
}

impl Drop for Inherited {
    fn drop(&mut self) {
        let mut hidden = hidden();
        if let Some(at) = hidden.iter().position(|pages| *pages == self.0) {
            hidden.remove(at);
        }
    }
}

fn hidden() -> std::sync::MutexGuard<'static, Vec<Range<usize>>> {
    HIDDEN.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn copy() {
    let copy_of = |pages: &Range<usize>| {
        let mut bytes = vec![0; pages.len()];
        // SAFETY: registered pages are mapped and readable.
        unsafe { std::ptr::copy(pages.start as *const u8, bytes.as_mut_ptr(), pages.len()) };
        (pages.start, bytes)
    };
    let _ = COPIES.try_with(|copies| copies.replace(hidden().iter().map(copy_of).collect()));
}

extern "C" fn discard() {
    let _ = COPIES.try_with(RefCell::take);
}

extern "C" fn restore() {
    for (address, bytes) in COPIES.try_with(RefCell::take).unwrap_or_default() {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the child has one thread, and the range is either a hole or holds these bytes.
        unsafe {
            let pages = libc::mmap(address as *mut c_void, bytes.len(), access, flags, -1, 0);
            if pages != libc::MAP_FAILED {
                std::ptr::copy(bytes.as_ptr(), pages.cast(), bytes.len());
            }
        }
    }
}
