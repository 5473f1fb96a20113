//! The bytes of one allocation on a GPU.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::pages::{Pages, page_size};
use crate::error::{Result, error, require};
use crate::gpu::device::{Device, MEMORY_BYTES};

/// A memfd's name tells an importer whose memory it is: `emulated-gpu-3`, `emulated-gpu-3-rdma`.
const FILE_PREFIX: &str = "emulated-gpu-";

/// How much of fresh memory the seeded mode fills with garbage. Large heaps must stay untouched.
const GARBAGE_BYTES: u64 = 256 << 10;

pub struct Storage {
    /// The mapping that kernels and copies use.
    pub hidden: Pages,
    /// The GPU's place in the node, which is its ordinal only if all GPUs are visible.
    pub gpu: usize,
    pub rdma_capable: bool,
    file: Option<File>,
    /// `None` for another process's memory.
    charge: Option<Charge>,
}

/// Bytes counted against a GPU's capacity.
struct Charge(&'static AtomicU64, u64);

impl Charge {
    fn new(device: &'static Device, len: u64) -> Result<Self> {
        let add = |used: u64| used.checked_add(len).filter(|sum| *sum <= MEMORY_BYTES);
        match device
            .used_bytes
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, add)
        {
            Ok(_) => Ok(Self(&device.used_bytes, len)),
            Err(used) => {
                let free = MEMORY_BYTES - used;
                Err(error!(
                    OutOfMemory,
                    "{len} bytes asked for, and {device} has {free} free"
                ))
            }
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl Storage {
    /// Zeroed memory that can never leave the process.
    pub fn private(device: &'static Device, len: u64) -> Result<Self> {
        let charge = Some(Charge::new(device, len)?);
        let hidden = Pages::private(len)?;
        Ok(Self {
            hidden,
            gpu: device.index,
            rdma_capable: false,
            file: None,
            charge,
        })
    }

    pub fn shareable(device: &'static Device, len: u64, rdma_capable: bool) -> Result<Self> {
        let charge = Some(Charge::new(device, len)?);
        let len = len.next_multiple_of(page_size());
        let suffix = if rdma_capable { "-rdma" } else { "" };
        let name = format!("{FILE_PREFIX}{}{suffix}", device.index);
        let file = memfd_create(name.as_str(), MFdFlags::MFD_CLOEXEC)
            .map_err(std::io::Error::from)
            .map(File::from)
            .and_then(|file| file.set_len(len).map(|()| file))
            .map_err(|cause| error!(OutOfMemory, "no memfd of {len} bytes: {cause}"))?;
        let hidden = map_file(&file, len)?;
        Ok(Self {
            hidden,
            gpu: device.index,
            rdma_capable,
            file: Some(file),
            charge,
        })
    }

    /// Opens the memory behind a descriptor of any process: `path` is in `/proc`.
    pub fn import(path: &str) -> Result<Self> {
        let refuse = |cause| error!(InvalidValue, "cannot open {path}: {cause}");
        let target = fs::read_link(path).map_err(refuse)?;
        let Some((gpu, rdma_capable)) = target.to_str().and_then(parse_name) else {
            return Err(error!(
                InvalidValue,
                "{path} is {target:?}, not exported GPU memory"
            ));
        };
        let file = File::options()
            .read(true)
            .write(true)
            .open(path)
            .map_err(refuse)?;
        let hidden = map_file(&file, file.metadata().map_err(refuse)?.len())?;
        Ok(Self {
            hidden,
            gpu,
            rdma_capable,
            file: Some(file),
            charge: None,
        })
    }

    /// CUDA does not clear what it allocates.
    pub fn fill_with_garbage(&self) {
        self.hidden.write(
            0,
            &vec![0xa5; self.hidden.len().min(GARBAGE_BYTES) as usize],
        );
    }

    pub fn is_imported(&self) -> bool {
        self.charge.is_none()
    }

    pub fn file(&self) -> Result<BorrowedFd<'_>> {
        self.file.as_ref().map(File::as_fd).ok_or_else(|| {
            error!(
                NotSupported,
                "this memory cannot be shared: use cuMemCreate"
            )
        })
    }

    /// A new descriptor, with a file position of its own.
    pub fn export(&self) -> Result<File> {
        let path = format!("/proc/self/fd/{}", self.file()?.as_raw_fd());
        let file = File::options().read(true).write(true).open(&path);
        file.map_err(|cause| error!(OperatingSystem, "cannot open {path}: {cause}"))
    }
}

fn map_file(file: &File, len: u64) -> Result<Pages> {
    require!(len > 0, InvalidValue, "the size is 0");
    let pages = Pages::reserve(len, page_size())?;
    pages.show(pages.start(), len, file.as_fd())?;
    Ok(pages)
}

fn parse_name(link: &str) -> Option<(usize, bool)> {
    let name = link.strip_prefix("/memfd:")?.strip_prefix(FILE_PREFIX)?;
    let index = name.split(['-', ' ']).next()?.parse().ok()?;
    Some((index, name.contains("-rdma")))
}
