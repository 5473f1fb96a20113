//! Allocating and freeing.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::call::{Call, require_flags};
use super::pointer::Out;
use super::virtual_memory::Location;
use crate::error::{Result, error, require};
use crate::gpu::context;
use crate::gpu::device::MEMORY_BYTES;
use crate::gpu::stream::Stream;
use crate::handle::Handle;
use crate::memory::allocate;
use crate::memory::region::{Kind, Region};
use crate::memory::share::{self, IpcHandle};
use crate::memory::space;

const PITCH_ALIGNMENT: u64 = 512;

/// Asked for no bytes, the runtime gives a null pointer and the driver an error.
fn give(
    call: Call,
    result: Out<u64>,
    len: u64,
    make: impl FnOnce() -> Result<Arc<Region>>,
) -> Result {
    require!(len != 0 || call.is_runtime(), InvalidValue, "the size is 0");
    result.set(0)?;
    if len != 0 {
        result.set(make()?.start)?;
    }
    Ok(())
}

fn allocate_device(call: Call, result: Out<u64>, len: u64) -> Result {
    let context = call.context_outside_capture()?;
    give(call, result, len, || {
        allocate::device(&context, Kind::Allocated, len)
    })
}

/// Gives the pitch.
pub fn allocate_rows(call: Call, result: Out<u64>, width: u64, height: u64) -> Result<u64> {
    let pitch = width
        .checked_next_multiple_of(PITCH_ALIGNMENT)
        .unwrap_or(u64::MAX);
    allocate_device(call, result, pitch.saturating_mul(height)).map(|()| pitch)
}

fn allocate_host(call: Call, result: Out<u64>, kind: Kind, len: u64, flags: u32) -> Result {
    let context = call.context_outside_capture()?;
    give(call, result, len, || {
        allocate::host(&context, kind, len, flags)
    })
}

fn allocation(address: u64, kinds: &[Kind], makers: &str) -> Result<Arc<Region>> {
    space::starting_at(address, kinds).ok_or_else(|| {
        error!(
            InvalidValue,
            "{address:#x} is not the start of a live allocation from {makers}"
        )
    })
}

pub fn device_allocation(address: u64) -> Result<Arc<Region>> {
    allocation(
        address,
        &[Kind::Allocated, Kind::StreamOrdered, Kind::Managed],
        "cudaMalloc or its kin",
    )
}

/// Waits, as hardware does, for all work that could be using the memory.
fn free(call: Call, region: &Region) -> Result {
    let current = call.context_outside_capture()?;
    match &region.context {
        _ if region.kind == Kind::StreamOrdered => {}
        Some(owner) if region.is_on_gpu() => owner.drain(),
        _ => context::wait_for_all(),
    }
    space::remove(region);
    current.check()
}

fn pinned(address: u64) -> Result<Arc<Region>> {
    let region = space::find(address).filter(|region| region.is_pinned());
    region.ok_or_else(|| error!(InvalidValue, "{address:#x} is not in pinned host memory"))
}

fn require_managed(address: u64, len: u64) -> Result {
    require!(
        space::covering(address, len)?[0].is_managed(),
        InvalidValue,
        "{address:#x} is not in managed memory"
    );
    Ok(())
}

export!(
    #[also(cudaMemGetInfo)]
    fn cuMemGetInfo_v2(call: Call, free: Out<u64>, total: Out<u64>) {
        free.offer(MEMORY_BYTES - call.context()?.device.used_bytes.load(Ordering::Relaxed));
        total.offer(MEMORY_BYTES);
    }

    #[also(cudaMalloc)]
    fn cuMemAlloc_v2(call: Call, result: Out<u64>, len: u64) {
        allocate_device(call, result, len)?;
    }

    fn cuMemAllocPitch_v2(
        call: Call,
        result: Out<u64>,
        pitch: Out<u64>,
        width: u64,
        height: u64,
        element: u32,
    ) {
        require!(
            matches!(element, 4 | 8 | 16),
            InvalidValue,
            "the element size is {element}, not 4, 8 or 16"
        );
        pitch.set(allocate_rows(call, result, width, height)?)?;
    }

    fn cudaMallocPitch(call: Call, result: Out<u64>, pitch: Out<u64>, width: u64, height: u64) {
        pitch.set(allocate_rows(call, result, width, height)?)?;
    }

    #[also(cudaMallocManaged)]
    fn cuMemAllocManaged(call: Call, result: Out<u64>, len: u64, attach: u32) {
        require!(
            matches!(attach, 1 | 2),
            InvalidValue,
            "the flags are {attach}, not attach-global or attach-host"
        );
        allocate_host(call, result, Kind::Managed, len, 0)?;
    }

    #[also(cudaFree)]
    fn cuMemFree_v2(call: Call, address: u64) {
        call.context_outside_capture()?;
        if address != 0 {
            free(call, &*device_allocation(address)?)?;
        }
    }

    #[also(cudaMallocHost)]
    fn cuMemAllocHost_v2(call: Call, result: Out<u64>, len: u64) {
        allocate_host(call, result, Kind::Pinned, len, 0)?;
    }

    #[also(cudaHostAlloc)]
    fn cuMemHostAlloc(call: Call, result: Out<u64>, len: u64, flags: u32) {
        require_flags(flags, 7)?;
        allocate_host(call, result, Kind::Pinned, len, flags)?;
    }

    #[also(cudaFreeHost)]
    fn cuMemFreeHost(call: Call, address: u64) {
        call.context()?;
        if address != 0 {
            free(
                call,
                &*allocation(address, &[Kind::Pinned], "cudaMallocHost or its kin")?,
            )?;
        }
    }

    #[also(cudaHostRegister)]
    fn cuMemHostRegister_v2(call: Call, address: u64, len: u64, flags: u32) {
        require_flags(flags, 15)?;
        allocate::register(&call.context_outside_capture()?, address, len, flags)?;
    }

    #[also(cudaHostUnregister)]
    fn cuMemHostUnregister(call: Call, address: u64) {
        call.context()?;
        let region = space::starting_at(address, &[Kind::Registered]);
        free(
            call,
            &*region.ok_or_else(|| {
                error!(
                    NotRegistered,
                    "{address:#x} is not the start of a registered range"
                )
            })?,
        )?;
    }

    #[also(cudaHostGetDevicePointer)]
    fn cuMemHostGetDevicePointer_v2(call: Call, result: Out<u64>, address: u64, flags: u32) {
        call.context()?;
        require_flags(flags, 0)?;
        pinned(address)?;
        result.set(address)?;
    }

    #[also(cudaHostGetFlags)]
    fn cuMemHostGetFlags(call: Call, flags: Out<u32>, address: u64) {
        call.context()?;
        flags.set(pinned(address)?.host_flags)?;
    }

    // Managed memory never moves here, so hints about where it should be are only checked.
    #[also(cudaMemPrefetchAsync)]
    #[per_thread("_ptsz")]
    fn cuMemPrefetchAsync_v2(
        call: Call,
        address: u64,
        len: u64,
        _to: Location,
        flags: u32,
        stream: Handle<Stream>,
    ) {
        call.stream(stream)?;
        require_flags(flags, 0)?;
        require_managed(address, len)?;
    }

    #[also(cudaMemAdvise)]
    fn cuMemAdvise_v2(call: Call, address: u64, len: u64, advice: u32, _about: Location) {
        call.context()?;
        require!(
            (1..=6).contains(&advice),
            InvalidValue,
            "there is no advice {advice}"
        );
        require_managed(address, len)?;
    }

    #[also(cudaStreamAttachMemAsync)]
    #[per_thread("_ptsz")]
    fn cuStreamAttachMemAsync(
        call: Call,
        stream: Handle<Stream>,
        address: u64,
        len: u64,
        flags: u32,
    ) {
        call.stream(stream)?;
        require_flags(flags, 7)?;
        require_managed(address, len)?;
    }

    #[also(cudaIpcGetMemHandle)]
    fn cuIpcGetMemHandle(call: Call, handle: Out<IpcHandle>, address: u64) {
        call.context()?;
        handle.set(share::ipc_handle(address)?)?;
    }

    #[also(cudaIpcOpenMemHandle)]
    fn cuIpcOpenMemHandle_v2(call: Call, result: Out<u64>, handle: IpcHandle, flags: u32) {
        require_flags(flags, 1)?;
        result.set(0)?;
        result.set(share::open_ipc_handle(&call.context()?, handle)?)?;
    }

    #[also(cudaIpcCloseMemHandle)]
    fn cuIpcCloseMemHandle(call: Call, address: u64) {
        free(
            call,
            &*allocation(address, &[Kind::Opened], "cuIpcOpenMemHandle")?,
        )?;
    }
);
