//! What CUDA knows about an address.

use std::ffi::c_void;
use std::sync::atomic::Ordering;

use super::call::{Call, quietly};
use super::pointer::{In, Out};
use crate::error::{Code, Result, error, require};
use crate::memory::region::{Access, Kind, Region};
use crate::memory::{share, space, virtual_memory};

const CONTEXT: u32 = 1;
const MEMORY_TYPE: u32 = 2;
const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;
const SYNC_MEMOPS: u32 = 6;
const BUFFER_ID: u32 = 7;
const IS_MANAGED: u32 = 8;
const DEVICE_ORDINAL: u32 = 9;
const IS_IPC_CAPABLE: u32 = 10;
const RANGE_START: u32 = 11;
const RANGE_SIZE: u32 = 12;
const IS_MAPPED: u32 = 13;
const IS_RDMA_CAPABLE: u32 = 15;
const ACCESS: u32 = 16;
const MAPPING_SIZE: u32 = 18;
const MAPPING_START: u32 = 19;

/// `cudaInvalidDeviceId`
const NO_DEVICE: i32 = -2;

/// `cudaPointerAttributes`
#[repr(C)]
#[derive(Default)]
struct RuntimeAttributes {
    memory_type: u32,
    device: i32,
    device_pointer: u64,
    host_pointer: u64,
    reserved: [u64; 8],
}

fn ordinal(call: Call, region: &Region) -> Result<i32> {
    let devices = call.devices()?;
    let ordinal = match (&region.storage, &region.context) {
        (Some(storage), _) => devices
            .iter()
            .position(|device| device.index == storage.gpu),
        (None, context) => Some(context.as_ref().map_or(0, |context| context.device.ordinal)),
    };
    Ok(ordinal.map_or(NO_DEVICE, |ordinal| ordinal as i32))
}

fn value(call: Call, attribute: u32, region: &Region, address: u64) -> Result<u64> {
    let range = virtual_memory::reservation_of(region).unwrap_or((region.start, region.len));
    Ok(match attribute {
        CONTEXT => region
            .context
            .as_ref()
            .map_or(0, |context| context.handle.0),
        MEMORY_TYPE if region.is_pinned() => 1,
        MEMORY_TYPE => 2,
        HOST_POINTER if region.is_on_gpu() => 0,
        DEVICE_POINTER | HOST_POINTER => address,
        SYNC_MEMOPS => region.sync_memops.load(Ordering::Relaxed).into(),
        BUFFER_ID => region.id,
        IS_MANAGED => region.is_managed().into(),
        DEVICE_ORDINAL => ordinal(call, region)? as u64,
        IS_IPC_CAPABLE => (region.kind == Kind::Allocated).into(),
        RANGE_START => range.0,
        RANGE_SIZE => range.1,
        IS_MAPPED => 1,
        IS_RDMA_CAPABLE => region
            .storage
            .as_ref()
            .is_some_and(|storage| storage.rdma_capable)
            .into(),
        ACCESS => region.access(&*call.context()?) as u64,
        MAPPING_SIZE => region.len,
        MAPPING_START => region.start,
        _ => 0,
    })
}

/// Writes as many bytes as the attribute has.
fn store(attribute: u32, result: Out<c_void>, value: u64) -> Result {
    match attribute {
        CONTEXT | DEVICE_POINTER | HOST_POINTER | BUFFER_ID | RANGE_START | RANGE_SIZE
        | MAPPING_SIZE | MAPPING_START => result.cast().set(value),
        MEMORY_TYPE | SYNC_MEMOPS | IS_MANAGED | DEVICE_ORDINAL | IS_IPC_CAPABLE | IS_MAPPED
        | IS_RDMA_CAPABLE | ACCESS => result.cast().set(value as u32),
        _ => Err(error!(
            NotSupported,
            "the emulator does not have pointer attribute {attribute}"
        )),
    }
}

export!(
    fn cuPointerGetAttribute(call: Call, result: Out<c_void>, attribute: u32, address: u64) {
        quietly(call.devices())?;
        let region = quietly(space::get(address))?;
        if attribute == HOST_POINTER && region.is_on_gpu() {
            return Err(Code::InvalidValue.into());
        }
        store(attribute, result, value(call, attribute, &region, address)?)?;
    }

    fn cuPointerGetAttributes(
        call: Call,
        count: u32,
        attributes: In<u32>,
        results: In<Out<c_void>>,
        address: u64,
    ) {
        quietly(call.devices())?;
        let region = space::find(address);
        for (index, attribute) in attributes.to_vec(count as usize)?.into_iter().enumerate() {
            let value = match &region {
                Some(region) => value(call, attribute, region, address)?,
                None if attribute == DEVICE_ORDINAL => NO_DEVICE as u64,
                None => 0,
            };
            store(attribute, results.get_at(index)?, value)?;
        }
    }

    fn cuPointerSetAttribute(call: Call, value: In<u32>, attribute: u32, address: u64) {
        let devices = call.devices()?;
        require!(
            attribute == SYNC_MEMOPS,
            InvalidValue,
            "pointer attribute {attribute} cannot be set"
        );
        let (region, on) = (space::get(address)?, value.get()? != 0);
        require!(
            region.kind != Kind::Mapped,
            NotSupported,
            "for cuMemMap's memory, set CU_CTX_SYNC_MEMOPS instead"
        );
        region.sync_memops.store(on, Ordering::Relaxed);
        // A program sets this on memory that it is about to give to a NIC.
        if on {
            share::offer_as_peer_memory(&region, &devices[0])?;
        }
    }

    fn cuMemGetAddressRange_v2(call: Call, start: Out<u64>, len: Out<u64>, address: u64) {
        call.context()?;
        let region = space::find(address).ok_or(Code::NotFound)?;
        start.offer(region.start);
        len.offer(region.len);
    }

    fn cudaPointerGetAttributes(call: Call, result: Out<RuntimeAttributes>, address: u64) {
        let context = call.context()?;
        let Some(region) = space::find(address) else {
            return result.set(RuntimeAttributes {
                device: NO_DEVICE,
                host_pointer: address,
                ..Default::default()
            });
        };
        result.set(RuntimeAttributes {
            memory_type: if region.is_managed() {
                3
            } else {
                value(call, MEMORY_TYPE, &region, address)? as u32
            },
            device: ordinal(call, &region)?,
            device_pointer: if region.access(&context) == Access::None {
                0
            } else {
                address
            },
            host_pointer: value(call, HOST_POINTER, &region, address)?,
            ..Default::default()
        })?;
    }
);
