//! Finds the region that holds an address.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use super::region::{Kind, Region};
use crate::error::{Result, error, require};

type Regions = BTreeMap<u64, Arc<Region>>;

static REGIONS: RwLock<Regions> = RwLock::new(BTreeMap::new());

fn edit() -> RwLockWriteGuard<'static, Regions> {
    REGIONS.write().unwrap_or_else(PoisonError::into_inner)
}

fn last_overlap(regions: &Regions, start: u64, end: u64) -> Option<&Arc<Region>> {
    let (_, region) = regions.range(..end).next_back()?;
    (region.end() > start).then_some(region)
}

/// Some region that shares a byte with `start..end`.
pub fn overlap(start: u64, end: u64) -> Option<Arc<Region>> {
    let regions = REGIONS.read().unwrap_or_else(PoisonError::into_inner);
    last_overlap(&regions, start, end).cloned()
}

pub fn find(address: u64) -> Option<Arc<Region>> {
    overlap(address, address.checked_add(1)?)
}

pub fn get(address: u64) -> Result<Arc<Region>> {
    find(address).ok_or_else(|| {
        error!(
            InvalidValue,
            "{address:#x} is not in memory that CUDA allocated, mapped or registered"
        )
    })
}

/// The region that begins at `address`, if it is of one of these kinds.
pub fn starting_at(address: u64, kinds: &[Kind]) -> Option<Arc<Region>> {
    find(address).filter(|region| region.start == address && kinds.contains(&region.kind))
}

/// The regions that hold a range. Only mappings may lie end to end.
pub fn covering(start: u64, len: u64) -> Result<Vec<Arc<Region>>> {
    let mut last = get(start)?;
    let mut regions = vec![last.clone()];
    while last.end() < start.saturating_add(len) {
        let next = starting_at(last.end(), &[Kind::Mapped]).filter(|_| last.kind == Kind::Mapped);
        last = next.ok_or_else(|| {
            let (size, base) = (last.len, last.start);
            error!(
                InvalidValue,
                "{len} bytes at {start:#x} pass the end of the {size} at {base:#x}"
            )
        })?;
        regions.push(last.clone());
    }
    Ok(regions)
}

/// For a signal handler: neither waits nor allocates. Gives the start, length and GPU.
pub fn try_find_on_gpu(address: u64) -> Option<(u64, u64, usize)> {
    let regions = REGIONS.try_read().ok()?;
    let region = last_overlap(&regions, address, address.checked_add(1)?)?;
    Some((region.start, region.len, region.storage.as_ref()?.gpu))
}

pub fn insert(region: Region) -> Result<Arc<Region>> {
    let mut regions = edit();
    require!(
        last_overlap(&regions, region.start, region.end()).is_none(),
        InvalidValue,
        "CUDA already has some of the {} bytes at {:#x}: they are mapped, or were freed while \
         registered",
        region.len,
        region.start
    );
    let region = Arc::new(region);
    regions.insert(region.start, region.clone());
    Ok(region)
}

/// The memory itself goes once the work that uses it has ended.
pub fn remove(region: &Region) {
    let mut regions = edit();
    if regions
        .get(&region.start)
        .is_some_and(|known| known.id == region.id)
    {
        regions.remove(&region.start);
    }
}

pub fn remove_where(doomed: impl Fn(&Region) -> bool) {
    edit().retain(|_, region| !doomed(region));
}

/// Removes its region when dropped.
pub struct Owned(pub Arc<Region>);

impl Drop for Owned {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

pub fn has_at_least(count: usize, kind: Kind) -> bool {
    let regions = REGIONS.read().unwrap_or_else(PoisonError::into_inner);
    regions
        .values()
        .filter(|region| region.kind == kind)
        .take(count)
        .count()
        == count
}
