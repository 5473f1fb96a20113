//! One PE's open port, and the memory registered with it.

use std::os::fd::AsFd;
use std::sync::Arc;

use nix::errno::Errno;

use super::fork::{self, Inherited};
use super::memlock;
use crate::ibrc::Choice;
use crate::ibrc::verbs::{self, CompletionQueue, MemoryRegion, Named, ProtectionDomain, sys};
use crate::{Error, Memory, Region, RegionId};

pub(crate) struct Registered {
    pub region: Region,
    /// `None` for an empty region, which devices refuse.
    pub keys: Option<MemoryRegion>,
    _inherited: Option<Inherited>,
}

/// An open port on which memory can be registered, ready to [connect](Self::connect).
pub struct Domain {
    pub(crate) choice: Choice,
    pub(crate) protection: Arc<ProtectionDomain>,
    pub(crate) regions: Vec<Registered>,
}

const DOCTOR: &str = "Run `symheap doctor` on this host";

/// `pinning` is how many bytes the operation would have pinned.
pub(super) fn failure(operation: String, errno: Errno, pinning: u64) -> Error {
    let (cause, remedy) = match memlock::blame(errno, pinning) {
        Some((cause, remedy)) => (format!("{}: {cause}", Named(errno)), remedy),
        None => (Named(errno).to_string(), DOCTOR.to_owned()),
    };
    Error::Failed {
        operation,
        cause,
        remedy,
    }
}

impl Domain {
    /// Opens this PE's device and makes a protection domain.
    pub fn open(choice: Choice) -> Result<Self, Error> {
        let name = &choice.mine().port.device;
        let failed = |call: &str, errno| failure(format!("{call} on {name}"), errno, 0);
        let devices = verbs::devices(choice.library);
        let devices = devices.map_err(|errno| failed("ibv_get_device_list", errno))?;
        let device = devices.iter().find(|device| device.name == *name);
        let context = (device.ok_or(Errno::ENODEV))
            .and_then(|device| device.open())
            .map_err(|errno| failed("ibv_open_device", errno))?;
        let protection = ProtectionDomain::new(context).map_err(|e| failed("ibv_alloc_pd", e))?;
        Ok(Self {
            choice,
            protection,
            regions: Vec::new(),
        })
    }

    pub fn choice(&self) -> &Choice {
        &self.choice
    }

    /// Makes a completion queue and drops it. [`Self::connect`] needs no such trial.
    pub fn try_completion_queue(&self) -> Result<(), Error> {
        self.completion_queue(256, None).map(drop)
    }

    pub(super) fn completion_queue(
        &self,
        entries: u32,
        channel: Option<&Arc<verbs::Channel>>,
    ) -> Result<Arc<CompletionQueue>, Error> {
        CompletionQueue::new(&self.protection.context, entries, channel).map_err(|errno| {
            let device = &self.choice.mine().port.device;
            let operation = format!("ibv_create_cq for {entries} entries on {device}");
            failure(operation, errno, u64::from(entries) * 128)
        })
    }

    /// What peers may do to a region. Ordering stays strict, since signals rely on it.
    pub(super) fn remote_access(&self) -> sys::ibv_access_flags {
        let atomics = self.choice.mine().port.capabilities.atomics;
        sys::IBV_ACCESS_REMOTE_WRITE
            | sys::IBV_ACCESS_REMOTE_READ
            | if atomics {
                sys::IBV_ACCESS_REMOTE_ATOMIC
            } else {
                0
            }
    }

    /// Gives `region` the next id. After a failure the domain is as it was.
    pub fn register(&mut self, region: Region) -> Result<(), Error> {
        if RegionId::try_from(self.regions.len()).is_err() {
            return Err(self.refusal(&region, Errno::ENOSPC));
        }
        let remote = if region.symmetric {
            self.remote_access()
        } else {
            0
        };
        let dma_buf = match &region.memory {
            Memory::DmaBuf(fd) => Some(fd.as_fd()),
            Memory::Host | Memory::Peer => None,
        };
        let (range, access) = (
            (region.address, region.len),
            sys::IBV_ACCESS_LOCAL_WRITE | remote,
        );
        let keys = (region.len > 0)
            .then(|| MemoryRegion::new(&self.protection, range, dma_buf, access))
            .transpose()
            .map_err(|errno| self.refusal(&region, errno))?;
        let kernel_copies = self.choice.library.kernel_copies_on_fork();
        let inherited = (keys.is_some() && matches!(region.memory, Memory::Host))
            .then(|| fork::keep_static_data(region.address, region.len, kernel_copies))
            .flatten();
        self.regions.push(Registered {
            region,
            keys,
            _inherited: inherited,
        });
        Ok(())
    }

    /// Takes back the latest registration, as when it failed on another PE.
    pub fn unregister_last(&mut self) {
        self.regions.pop();
    }

    fn refusal(&self, region: &Region, errno: Errno) -> Error {
        let how = match region.memory {
            Memory::Host => "ibv_reg_mr",
            Memory::Peer => "ibv_reg_mr, as peer memory",
            Memory::DmaBuf(_) => "ibv_reg_dmabuf_mr",
        };
        let (name, len, device) = (region.name, region.len, &self.choice.mine().port.device);
        let operation = format!("registering the {name} ({len} bytes) with {device} ({how})");
        let (cause, remedy) = match (&region.memory, errno) {
            (Memory::DmaBuf(_), Errno::ENOSYS) => (
                "this libibverbs has no dma-buf registration",
                "Install rdma-core 34 or newer",
            ),
            (Memory::DmaBuf(_), Errno::EOPNOTSUPP | Errno::EPROTONOSUPPORT) => (
                "the NIC's driver does not take dma-bufs",
                "That needs Linux 5.12 or newer, and a NIC whose driver supports it",
            ),
            (Memory::DmaBuf(_), Errno::ENOMEM) => (
                "the GPU's BAR1 window may be too small or full",
                "Compare `nvidia-smi -q -d MEMORY` with SYMHEAP_HEAP_SIZE",
            ),
            (Memory::Peer, Errno::EFAULT) => (
                "no peer-memory module took the address, or the GPU's BAR1 window is full",
                "Run `modprobe nvidia-peermem`, then `symheap doctor`",
            ),
            _ => return failure(operation, errno, region.len),
        };
        Error::Failed {
            operation,
            cause: format!("{}: {cause}", Named(errno)),
            remedy: remedy.to_owned(),
        }
    }
}
