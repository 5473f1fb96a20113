//! Owned `mmap` ranges. No page costs anything until it is touched.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::libc::{self, MAP_FIXED, MAP_SHARED, PROT_NONE, PROT_READ, PROT_WRITE};

use crate::error::{Result, error, require};

const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
const READ_WRITE: i32 = PROT_READ | PROT_WRITE;

/// More than any address space holds, and small enough that sums of lengths cannot overflow.
const LONGEST: u64 = 1 << 56;

pub fn page_size() -> u64 {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

pub struct Pages {
    /// What was mapped, padding included.
    whole: (u64, u64),
    start: u64,
    len: u64,
}

impl Pages {
    /// Addresses that fault when touched, with a guard page after them.
    pub fn reserve(len: u64, alignment: u64) -> Result<Self> {
        Self::new(len, alignment, PROT_NONE)
    }

    /// Zeroed memory of this process.
    pub fn private(len: u64) -> Result<Self> {
        Self::new(len, page_size(), READ_WRITE)
    }

    fn new(len: u64, alignment: u64, protection: i32) -> Result<Self> {
        require!(
            len.max(alignment) < LONGEST,
            OutOfMemory,
            "{len} bytes fit no address space"
        );
        let len = len.next_multiple_of(page_size());
        let padded = len + alignment.max(page_size());
        // SAFETY: without MAP_FIXED, nothing is replaced.
        let base = unsafe { map(0, padded, protection, ANONYMOUS, -1) }?;
        Ok(Self {
            whole: (base, padded),
            start: base.next_multiple_of(alignment),
            len,
        })
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Makes the beginning of `file` readable and writable at `address`.
    pub fn show(&self, address: u64, len: u64, file: BorrowedFd) -> Result {
        self.replace(address, len, READ_WRITE, MAP_SHARED, file.as_raw_fd())
    }

    /// Undoes [`show`](Self::show).
    pub fn hide(&self, address: u64, len: u64) -> Result {
        self.replace(address, len, PROT_NONE, ANONYMOUS, -1)
    }

    fn replace(&self, address: u64, len: u64, protection: i32, flags: i32, file: i32) -> Result {
        assert!(address >= self.start && address + len <= self.start + self.len);
        // SAFETY: the range is ours, and no Rust reference ever points into it.
        unsafe { map(address, len, protection, flags | MAP_FIXED, file) }.map(drop)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        assert!(offset + bytes.len() as u64 <= self.len);
        // SAFETY: the range is ours, and no Rust reference ever points into it.
        unsafe { ((self.start + offset) as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and whoever uses it holds this value.
        unsafe { libc::munmap(self.whole.0 as _, self.whole.1 as usize) };
    }
}

/// # Safety
///
/// With `MAP_FIXED`, the caller must own the range.
unsafe fn map(address: u64, len: u64, protection: i32, flags: i32, file: i32) -> Result<u64> {
    // SAFETY: the caller's promise.
    match unsafe { libc::mmap(address as _, len as usize, protection, flags, file, 0) } {
        libc::MAP_FAILED => Err(error!(
            OutOfMemory,
            "cannot map {len} bytes: {}",
            io::Error::last_os_error()
        )),
        start => Ok(start as u64),
    }
}

/// Whether the CPU may read, and if asked write, all of `start..end`.
pub fn is_accessible(mut start: u64, end: u64, write: bool) -> Result<bool> {
    let maps = std::fs::read("/proc/self/maps")
        .map_err(|cause| error!(OperatingSystem, "cannot read /proc/self/maps: {cause}"))?;
    let needed = if write { "rw" } else { "r" };
    for line in String::from_utf8_lossy(&maps).lines() {
        let mut fields = line.split(['-', ' ']);
        let mut address = || u64::from_str_radix(fields.next()?, 16).ok();
        if let (Some(from), Some(to)) = (address(), address())
            && (from..to).contains(&start)
            && fields
                .next()
                .is_some_and(|rights| rights.starts_with(needed))
        {
            start = to;
        }
    }
    Ok(start >= end)
}
