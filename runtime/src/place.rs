//! From a program's addresses and PE numbers to places that mean the same on every PE.

use std::fmt::Display;

use crate::error::{Call, Error, ErrorKind, Result};
use crate::runtime::Runtime;

/// A range of this process's addresses.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    pub start: u64,
    pub len: u64,
}

impl Span {
    #[inline]
    pub fn holds(&self, address: u64, len: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset <= self.len && len <= self.len - offset
    }
}

/// A symmetric region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    HostHeap,
    Statics,
    GpuHeap,
}

/// A position in a symmetric region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub space: Space,
    pub offset: u64,
}

impl Place {
    #[inline]
    pub fn plus(self, bytes: u64) -> Self {
        Self {
            offset: self.offset.wrapping_add(bytes),
            ..self
        }
    }
}

/// Where a strided transfer's elements are: the first, and the distance between two in elements.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    pub address: u64,
    pub stride: i64,
}

impl Strided {
    /// How far element `index` is from the first, if each has `size` bytes. It wraps if negative.
    #[inline]
    pub(crate) fn offset(self, index: u64, size: u64) -> u64 {
        index.wrapping_mul(size).wrapping_mul(self.stride as u64)
    }

    #[inline]
    pub(crate) fn element(self, index: u64, size: u64) -> u64 {
        self.address.wrapping_add(self.offset(index, size))
    }
}

impl Runtime {
    /// Where `len` bytes at `address` lie, or an error if not wholly in the user's part of one region.
    #[inline]
    pub fn locate(&self, call: Call, address: u64, len: u64) -> Result<Place> {
        self.find(address, len)
            .ok_or_else(|| self.not_symmetric(call, address, len))
    }

    /// As [`Self::locate`], for a word that must be aligned to its size.
    #[inline]
    pub fn locate_word(&self, call: Call, address: u64, size: u64) -> Result<Place> {
        let place = self.locate(call, address, size)?;
        if address & (size - 1) != 0 {
            return Err(self.invalid(
                call,
                format_args!("address {address:#x} is not aligned to {size} bytes"),
            ));
        }
        Ok(place)
    }

    #[inline]
    pub fn find(&self, address: u64, len: u64) -> Option<Place> {
        [Space::HostHeap, Space::Statics, Space::GpuHeap]
            .into_iter()
            .find_map(|space| {
                let span = self.span(space);
                (span.len > 0 && span.holds(address, len)).then(|| Place {
                    space,
                    offset: address - span.start,
                })
            })
    }

    /// The user's part of a region. Empty if this PE has none.
    #[inline]
    pub(crate) fn span(&self, space: Space) -> Span {
        match space {
            Space::HostHeap => self.host.heap,
            Space::Statics => self.host.statics,
            Space::GpuHeap => self.gpu.get().map_or(Span::default(), |gpu| gpu.heap),
        }
    }

    #[inline]
    pub fn check_pe(&self, call: Call, pe: i32) -> Result<u32> {
        if (pe as u32) < self.n_pes {
            Ok(pe as u32)
        } else {
            Err(self.no_such_pe(call, pe))
        }
    }

    /// Where `pe`'s copy of `place` is in this process, if the CPU may load and store there.
    #[inline]
    pub fn mapped_at(&self, place: Place, pe: u32) -> Option<u64> {
        let base = match place.space {
            Space::HostHeap => self.host.peer_heaps[pe as usize],
            Space::Statics if pe == self.pe => self.host.statics.start,
            Space::Statics => 0,
            Space::GpuHeap => self
                .gpu
                .get()
                .filter(|gpu| gpu.is_in_host_memory())
                .map_or(0, |gpu| gpu.peer_heaps[pe as usize]),
        };
        (base != 0).then(|| base + place.offset)
    }

    /// `shmem_ptr`: the address of `pe`'s copy, for the CPU in host memory and for kernels in the
    /// GPU heap. `None` if it is not mapped, or if there is no such PE or object.
    pub fn ptr(&self, call: Call, address: u64, pe: i32) -> Result<Option<u64>> {
        self.health.check(call)?;
        let Some(place) = self.find(address, 1).filter(|_| (pe as u32) < self.n_pes) else {
            return Ok(None);
        };
        Ok(match place.space {
            _ if pe as u32 == self.pe => Some(address),
            Space::GpuHeap => self.gpu(call)?.mapped_at(place.offset, pe as u32),
            _ => self.mapped_at(place, pe as u32),
        })
    }

    /// An [`ErrorKind::InvalidArgument`] that names this PE, its host and the call.
    #[cold]
    pub fn invalid(&self, call: Call, detail: impl Display) -> Error {
        self.health.error(ErrorKind::InvalidArgument, call, detail)
    }

    #[cold]
    fn no_such_pe(&self, call: Call, pe: i32) -> Error {
        self.invalid(
            call,
            format_args!(
                "PE {pe} does not exist; this job has PEs 0 to {}",
                self.n_pes - 1
            ),
        )
    }

    #[cold]
    fn not_symmetric(&self, call: Call, address: u64, len: u64) -> Error {
        if self.is_constant(address, len) {
            let detail = "is in read-only memory, so it can only be the source of a get or a collective. Remove the variable's const";
            return self.invalid(call, format_args!("address {address:#x} {detail}"));
        }
        let Some(place) = self.find(address, 1) else {
            let remedy = "Use memory from the symmetric heap or, in C, a global or static variable of the executable";
            return self.invalid(
                call,
                format_args!("address {address:#x} is not symmetric. {remedy}"),
            );
        };
        let Span { start, len: size } = self.span(place.space);
        let name = match place.space {
            Space::HostHeap => "symmetric host heap",
            Space::Statics => "program's static data",
            Space::GpuHeap => "symmetric GPU heap",
        };
        self.invalid(call, format_args!("{len} bytes at {address:#x} run past the end of the {name} ({start:#x}..{:#x}); check the count", start + size))
    }
}
