//! The bytes that a copy or a fill reads or writes, checked when the call is made.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use super::pages::Pages;
use super::region::{Access, Kind, Region};
use super::space;
use crate::error::{Result, error, require};

/// An address that C passed, with its promise: if it is plain host memory, the bytes that the
/// call names stay valid for as long as CUDA's rules say.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Address(u64);

impl Address {
    pub fn value(self) -> u64 {
        self.0
    }

    pub fn offset(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    /// `region` is CUDA's, so it is checked and needs no promise.
    pub fn within(region: &Region, offset: u64) -> Self {
        Self(region.start + offset)
    }
}

/// Rows of `width` bytes. A plain range is one row.
#[derive(Clone, Copy)]
pub struct Shape {
    pub width: u64,
    pub height: u64,
}

impl Shape {
    pub fn row(width: u64) -> Self {
        Self { width, height: 1 }
    }

    pub fn bytes(self) -> u64 {
        self.width.saturating_mul(self.height)
    }
}

pub struct Buffer {
    start: u64,
    pitch: u64,
    shape: Shape,
    /// Empty for pageable memory.
    regions: Vec<Arc<Region>>,
    /// Owns the bytes of a staged copy.
    _staging: Option<Pages>,
}

impl Buffer {
    /// `shape` must not be empty.
    pub fn new(address: Address, pitch: u64, shape: Shape, access: Access) -> Result<Self> {
        let (start, Shape { width, height }) = (address.0, shape);
        require!(start != 0, InvalidValue, "a pointer is null");
        require!(
            height == 1 || width <= pitch,
            InvalidPitch,
            "the width {width} exceeds the pitch {pitch}"
        );
        let len = pitch.saturating_mul(height - 1).saturating_add(width);
        let end = start
            .checked_add(len)
            .ok_or_else(|| error!(InvalidValue, "{len} bytes are too many"))?;
        let regions = match space::overlap(start, end) {
            // Pageable memory may run on into a registered part of itself.
            Some(region) if region.kind == Kind::Registered && region.start > start => Vec::new(),
            Some(_) => space::covering(start, len)?,
            None => Vec::new(),
        };
        for region in regions.iter().filter(|region| region.kind == Kind::Mapped) {
            require!(
                crate::lock(&region.grants)
                    .values()
                    .any(|granted| *granted >= access),
                InvalidValue,
                "cuMemSetAccess has not opened the mapping at {:#x} for this",
                region.start
            );
        }
        Ok(Self {
            start,
            pitch,
            shape,
            regions,
            _staging: None,
        })
    }

    /// `None` for pageable memory.
    pub fn region(&self) -> Option<&Region> {
        self.regions.first().map(Arc::as_ref)
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn require_known(&self) -> Result {
        space::get(self.start).map(drop)
    }

    /// A private copy of the bytes as they are now.
    pub fn stage(&self) -> Result<Self> {
        let pages = Pages::private(self.shape.bytes())?;
        let staged = Self {
            start: pages.start(),
            pitch: self.shape.width,
            shape: self.shape,
            regions: Vec::new(),
            _staging: Some(pages),
        };
        staged.copy_from(self);
        Ok(staged)
    }

    /// Where the CPU finds a byte of a row, and how many of the row's bytes follow it there.
    fn locate(&self, row: u64, column: u64) -> (*mut u8, u64) {
        let address = self.start + row * self.pitch + column;
        let rest = self.shape.width - column;
        match self.regions.iter().find(|region| address < region.end()) {
            Some(region) => (
                (region.bytes + (address - region.start)) as *mut u8,
                rest.min(region.end() - address),
            ),
            None => (address as *mut u8, rest),
        }
    }

    /// Calls `step` with the row and column of each piece; it says how many bytes it dealt with.
    fn for_each_piece(&self, step: impl Fn(u64, u64) -> u64) {
        for row in 0..self.shape.height {
            let mut column = 0;
            while column < self.shape.width {
                column += step(row, column);
            }
        }
    }

    /// `source` has the same shape.
    pub fn copy_from(&self, source: &Self) {
        assert_eq!(
            (self.shape.width, self.shape.height),
            (source.shape.width, source.shape.height)
        );
        self.for_each_piece(|row, column| {
            let ((to, room), (from, left)) = (self.locate(row, column), source.locate(row, column));
            let len = room.min(left);
            // SAFETY: a buffer holds its regions, or has the promise of an `Address`.
            unsafe { transfer(to, from, len as usize) };
            len
        });
    }

    /// Repeats `element`, whose length divides 4, the width and the address.
    pub fn fill(&self, element: &[u8]) {
        let pattern = element.repeat(self.shape.width.min(4096) as usize / element.len());
        self.for_each_piece(|row, column| {
            let (to, room) = self.locate(row, column);
            let len = pattern.len().min(room as usize);
            // SAFETY: as in `copy_from`.
            unsafe { transfer(to, pattern.as_ptr(), len) };
            len as u64
        });
    }
}

/// Words are often flags that a kernel polls, and `memmove` may store a short range twice.
///
/// # Safety
///
/// Both ranges must be valid.
unsafe fn transfer(to: *mut u8, from: *const u8, len: usize) {
    let aligned = (to as usize | from as usize).is_multiple_of(len);
    let from = from.cast_mut();
    // Acquire and release pair with the kernel or thread on the other side of the flag.
    // SAFETY: the caller's promise, and the alignment found above.
    unsafe {
        match len {
            4 if aligned => {
                let value = AtomicU32::from_ptr(from.cast()).load(Ordering::Acquire);
                AtomicU32::from_ptr(to.cast()).store(value, Ordering::Release);
            }
            8 if aligned => {
                let value = AtomicU64::from_ptr(from.cast()).load(Ordering::Acquire);
                AtomicU64::from_ptr(to.cast()).store(value, Ordering::Release);
            }
            _ => to.copy_from(from, len),
        }
    }
}

/// A word of memory that CUDA knows, for a stream to write or wait on.
pub struct Word {
    region: Arc<Region>,
    offset: u64,
    width: u64,
}

impl Word {
    /// `width` is 4 or 8.
    pub fn new(address: u64, width: u64) -> Result<Self> {
        require!(
            address.is_multiple_of(width),
            InvalidValue,
            "{address:#x} is not aligned to {width} bytes"
        );
        let region = space::covering(address, width)?.swap_remove(0);
        Ok(Self {
            offset: address - region.start,
            region,
            width,
        })
    }

    pub fn read(&self) -> u64 {
        let mut value = 0u64;
        // SAFETY: `new` found the word inside the region. The host is little-endian, as CUDA's are.
        unsafe { transfer((&raw mut value).cast(), self.place(), self.width as usize) };
        value
    }

    pub fn write(&self, value: u64) {
        // SAFETY: as in `read`.
        unsafe { transfer(self.place(), (&raw const value).cast(), self.width as usize) }
    }

    fn place(&self) -> *mut u8 {
        (self.region.bytes + self.offset) as *mut u8
    }
}
