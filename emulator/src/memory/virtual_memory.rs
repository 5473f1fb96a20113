//! Reserving addresses, and mapping `cuMemCreate` allocations at them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::pages::{Pages, page_size};
use super::region::{Access, Kind, Region};
use super::storage::Storage;
use super::{share, space};
use crate::error::{Result, error, require};
use crate::gpu::device::Device;
use crate::lock;

pub const GRANULARITY: u64 = 2 << 20;

static RESERVATIONS: Mutex<BTreeMap<u64, Arc<Pages>>> = Mutex::new(BTreeMap::new());

pub fn require_multiple(what: &str, value: u64, unit: u64) -> Result {
    require!(
        value.is_multiple_of(unit),
        InvalidValue,
        "the {what} {value:#x} is not a multiple of {unit:#x}"
    );
    Ok(())
}

pub fn require_size(len: u64, unit: u64) -> Result {
    require!(len != 0, InvalidValue, "the size is 0");
    require_multiple("size", len, unit)
}

pub fn reserve(len: u64, alignment: u64) -> Result<u64> {
    require_size(len, page_size())?;
    require!(
        alignment == 0 || alignment.is_power_of_two(),
        InvalidValue,
        "the alignment {alignment} is not a power of two"
    );
    let pages = Pages::reserve(len, alignment.max(GRANULARITY))?;
    let start = pages.start();
    lock(&RESERVATIONS).insert(start, Arc::new(pages));
    Ok(start)
}

pub fn free_reservation(start: u64, len: u64) -> Result {
    let mut reservations = lock(&RESERVATIONS);
    require!(
        reservations
            .get(&start)
            .is_some_and(|pages| pages.len() == len),
        InvalidValue,
        "cuMemAddressReserve did not give {len} bytes at {start:#x}"
    );
    require!(
        space::overlap(start, start + len).is_none(),
        InvalidValue,
        "the reservation at {start:#x} still has a mapping: call cuMemUnmap first"
    );
    reservations.remove(&start);
    Ok(())
}

/// The start and length of the reservation that holds a mapping.
pub fn reservation_of(region: &Region) -> Option<(u64, u64)> {
    let window = region
        .window
        .as_ref()
        .filter(|_| region.kind == Kind::Mapped)?;
    Some((window.start(), window.len()))
}

pub fn map(start: u64, len: u64, storage: Arc<Storage>) -> Result {
    require_multiple("address", start, GRANULARITY)?;
    require_size(len, GRANULARITY)?;
    let size = storage.hidden.len();
    require!(
        len <= size,
        InvalidValue,
        "cannot map {len} bytes of an allocation of {size}"
    );
    let reservations = lock(&RESERVATIONS);
    let window = reservations
        .range(..=start)
        .next_back()
        .map(|(_, pages)| pages.clone());
    let window = window.filter(|pages| start.saturating_add(len) <= pages.start() + pages.len());
    require!(
        window.is_some(),
        InvalidValue,
        "no reservation holds the {len} bytes at {start:#x}"
    );
    space::insert(Region {
        bytes: storage.hidden.start(),
        storage: Some(storage),
        window,
        ..Region::new(Kind::Mapped, start, len)
    })?;
    Ok(())
}

/// The mappings that make up exactly this range.
pub fn whole_mappings(start: u64, len: u64) -> Result<Vec<Arc<Region>>> {
    let regions = space::covering(start, len)?;
    let (first, last) = (&regions[0], &regions[regions.len() - 1]);
    if first.kind == Kind::Mapped && first.start == start && last.end() == start + len {
        return Ok(regions);
    }
    Err(error!(
        InvalidValue,
        "the {len} bytes at {start:#x} are not whole mappings made by cuMemMap"
    ))
}

pub fn unmap(region: &Region) -> Result {
    space::remove(region);
    region
        .window
        .as_ref()
        .map_or(Ok(()), |window| window.hide(region.start, region.len))
}

pub fn set_access(region: &Region, device: &Device, access: Access) -> Result {
    if access != Access::None {
        if let Some(storage) = &region.storage {
            share::require_reach(device, storage)?;
        }
        share::offer_as_peer_memory(region, device)?;
    }
    lock(&region.grants).insert(device.ordinal, access);
    Ok(())
}
