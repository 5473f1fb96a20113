//! Makes regions of device, managed and pinned memory.

use std::sync::Arc;

use super::pages::{self, Pages, page_size};
use super::region::{Kind, REGISTERED_READ_ONLY, Region};
use super::space;
use super::storage::Storage;
use crate::error::{Result, error, require};
use crate::gpu::context::Context;
use crate::gpu::device::MEMORY_BYTES;
use crate::settings::Rdma;

/// Memory that may be shared later holds a descriptor, and a process has few. So only this
/// many small allocations get one.
const SMALL_SHAREABLE_ALLOCATIONS: usize = 128;
const SMALL_BYTES: u64 = 16 << 20;

pub fn device(context: &Arc<Context>, kind: Kind, len: u64) -> Result<Arc<Region>> {
    let device = context.device;
    let shareable = kind == Kind::Allocated
        && (len > SMALL_BYTES || !space::has_at_least(SMALL_SHAREABLE_ALLOCATIONS, kind));
    let storage = if shareable {
        Storage::shareable(device, len, device.settings.rdma != Rdma::None)?
    } else {
        Storage::private(device, len)?
    };
    if device.settings.seed.is_some() {
        storage.fill_with_garbage();
    }
    place(context, kind, storage, len)
}

/// Gives `storage` a device address.
pub fn place(
    context: &Arc<Context>,
    kind: Kind,
    storage: Storage,
    len: u64,
) -> Result<Arc<Region>> {
    let window = Pages::reserve(len, page_size())?;
    let start = window.start();
    space::insert(Region {
        bytes: storage.hidden.start(),
        context: Some(context.clone()),
        storage: Some(Arc::new(storage)),
        window: Some(Arc::new(window)),
        ..Region::new(kind, start, len)
    })
}

/// Pinned or managed memory.
pub fn host(context: &Arc<Context>, kind: Kind, len: u64, host_flags: u32) -> Result<Arc<Region>> {
    require!(
        len <= MEMORY_BYTES,
        OutOfMemory,
        "{len} bytes asked for; the most is {MEMORY_BYTES}"
    );
    let window = Pages::private(len)?;
    let start = window.start();
    space::insert(Region {
        context: Some(context.clone()),
        window: Some(Arc::new(window)),
        host_flags,
        ..Region::new(kind, start, len)
    })
}

pub fn register(context: &Arc<Context>, start: u64, len: u64, host_flags: u32) -> Result {
    require!(
        start != 0 && len != 0,
        InvalidValue,
        "the pointer or the size is 0"
    );
    let end = start.saturating_add(len);
    if let Some(known) = space::overlap(start, end) {
        let (size, base) = (known.len, known.start);
        return Err(if known.kind == Kind::Registered {
            error!(
                AlreadyRegistered,
                "the range overlaps the {size} registered bytes at {base:#x}"
            )
        } else {
            error!(
                InvalidValue,
                "the range overlaps {size} bytes that CUDA allocated at {base:#x}"
            )
        });
    }
    require!(
        pages::is_accessible(start, end, host_flags & REGISTERED_READ_ONLY == 0)?,
        InvalidValue,
        "not all of the {len} bytes at {start:#x} are mapped and writable"
    );
    let context = Some(context.clone());
    space::insert(Region {
        context,
        host_flags,
        ..Region::new(Kind::Registered, start, len)
    })?;
    Ok(())
}
