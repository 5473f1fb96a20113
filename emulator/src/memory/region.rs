//! One range of addresses that CUDA knows.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::pages::Pages;
use super::storage::Storage;
use crate::gpu::context::Context;
use crate::handle::unique_id;
use crate::lock;

/// Where a region came from, which decides the call that frees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Allocated,
    StreamOrdered,
    /// From a kernel's `malloc`.
    KernelHeap,
    /// From `cuIpcOpenMemHandle`.
    Opened,
    /// From `cuMemMap`.
    Mapped,
    Variable,
    Constant,
    ManagedVariable,
    Managed,
    Pinned,
    Registered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None = 0,
    Read = 1,
    ReadWrite = 3,
}

/// `CU_MEMHOSTREGISTER_READ_ONLY`
pub const REGISTERED_READ_ONLY: u32 = 8;

pub struct Region {
    pub id: u64,
    pub kind: Kind,
    pub start: u64,
    pub len: u64,
    /// Where the emulator finds the first byte.
    pub bytes: u64,
    /// The region ends with its context. Mappings and managed variables have none.
    pub context: Option<Arc<Context>>,
    /// `Some` for GPU memory.
    pub storage: Option<Arc<Storage>>,
    /// Owns the addresses, unless the program does.
    pub window: Option<Arc<Pages>>,
    /// What host memory was allocated or registered with.
    pub host_flags: u32,
    pub sync_memops: AtomicBool,
    /// What `cuMemSetAccess` gave to each device ordinal.
    pub grants: Mutex<BTreeMap<usize, Access>>,
}

impl Region {
    /// Host memory that nothing owns yet.
    pub fn new(kind: Kind, start: u64, len: u64) -> Self {
        Self {
            id: unique_id(),
            kind,
            start,
            len,
            bytes: start,
            context: None,
            storage: None,
            window: None,
            host_flags: 0,
            sync_memops: AtomicBool::new(false),
            grants: Mutex::default(),
        }
    }

    pub fn end(&self) -> u64 {
        self.start + self.len
    }

    pub fn is_on_gpu(&self) -> bool {
        self.storage.is_some()
    }

    pub fn is_managed(&self) -> bool {
        matches!(self.kind, Kind::Managed | Kind::ManagedVariable)
    }

    pub fn is_pinned(&self) -> bool {
        matches!(self.kind, Kind::Pinned | Kind::Registered)
    }

    pub fn grant(&self, ordinal: usize) -> Access {
        lock(&self.grants)
            .get(&ordinal)
            .copied()
            .unwrap_or(Access::None)
    }

    /// What the kernels of `context` may do here.
    pub fn access(&self, context: &Context) -> Access {
        let reachable = self
            .context
            .as_ref()
            .is_none_or(|owner| context.reaches(owner));
        match self.kind {
            Kind::Mapped => self.grant(context.device.ordinal),
            _ if self.is_on_gpu() && !reachable => Access::None,
            Kind::Constant => Access::Read,
            Kind::Registered if self.host_flags & REGISTERED_READ_ONLY != 0 => Access::Read,
            _ => Access::ReadWrite,
        }
    }
}
