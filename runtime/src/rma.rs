//! Puts and gets from host threads.
//!
//! Each call checks its arguments and then takes one of three paths: this CPU's loads and stores,
//! a CUDA copy to mapped GPU memory, or a fabric. The `_at` forms take checked arguments.

use symheap_transports::{Operation, cpu};

use crate::error::{Call, Result};
use crate::fabric::Buffer;
use crate::place::{Place, Strided};
use crate::runtime::{Mode, Runtime};
use crate::trace;

impl Runtime {
    /// `pe`'s copy of a range of the host heap, if plain loads and stores are all that a call needs.
    #[inline(always)]
    pub(crate) fn direct(&self, address: u64, len: u64, pe: i32) -> Option<u64> {
        let base = *self.host.peer_heaps.get(pe as u32 as usize)?;
        let heap = self.host.heap;
        (base != 0 && heap.holds(address, len) && self.health.runs_on_cpu_alone())
            .then(|| base + (address - heap.start))
    }

    /// Does a put if it is one store to mapped memory, and says whether it was. This calls nothing,
    /// so a caller that tries it first saves no registers.
    ///
    /// # Safety
    /// `source` must be readable.
    #[inline(always)]
    pub unsafe fn put_word(&self, dest: u64, source: u64, len: u64, pe: i32) -> bool {
        let Some(to) = self.direct(dest, len, pe) else {
            return false;
        };
        // SAFETY: `direct` checked the target, and the caller vouches for the source.
        source != 0 && unsafe { cpu::copy_word(to, source, len as usize) }
    }

    /// As [`Self::put_word`], for a get.
    ///
    /// # Safety
    /// `dest` must be writable.
    #[inline(always)]
    pub unsafe fn get_word(&self, dest: u64, source: u64, len: u64, pe: i32) -> bool {
        let Some(from) = self.direct(source, len, pe) else {
            return false;
        };
        // SAFETY: `direct` checked the source, and the caller vouches for `dest`.
        dest != 0 && unsafe { cpu::copy_word(dest, from, len as usize) }
    }

    /// Copies `len` bytes to `pe`.
    ///
    /// # Safety
    /// `source` must be readable, in host or GPU memory, for as long as `mode` says.
    #[inline(always)]
    pub unsafe fn put(
        &self,
        call: Call,
        dest: u64,
        source: u64,
        len: u64,
        pe: i32,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: `direct` checked the target, and the caller vouches for the source.
        unsafe {
            match self.direct(dest, len, pe) {
                Some(to) if source != 0 => cpu::copy(to, source, len as usize),
                _ => return self.put_checked(call, dest, source, len, pe, mode),
            }
        }
        Ok(())
    }

    /// Copies `len` bytes from `pe`.
    ///
    /// # Safety
    /// `dest` must be writable, in host or GPU memory, for as long as `mode` says.
    #[inline(always)]
    pub unsafe fn get(
        &self,
        call: Call,
        dest: u64,
        source: u64,
        len: u64,
        pe: i32,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: `direct` checked the source, and the caller vouches for `dest`.
        unsafe {
            match self.direct(source, len, pe) {
                Some(from) if dest != 0 => cpu::copy(dest, from, len as usize),
                _ => return self.get_checked(call, dest, source, len, pe, mode),
            }
        }
        Ok(())
    }

    /// `p`: writes the low `len` bytes of `value`, 1 to 8.
    #[inline(always)]
    pub fn store(&self, call: Call, dest: u64, value: u64, len: u8, pe: i32) -> Result<()> {
        // SAFETY: `value` has the bytes, and the put is done with them when it returns.
        unsafe {
            self.put(
                call,
                dest,
                &raw const value as u64,
                len.min(8).into(),
                pe,
                Mode::Blocking,
            )
        }
    }

    /// `g`: reads `len` bytes, 1 to 8, into the low end of the result.
    #[inline(always)]
    pub fn load(&self, call: Call, source: u64, len: u8, pe: i32) -> Result<u64> {
        let mut value = 0u64;
        // SAFETY: `value` has room, and the get is done with it when it returns.
        unsafe {
            self.get(
                call,
                &raw mut value as u64,
                source,
                len.min(8).into(),
                pe,
                Mode::Blocking,
            )?
        };
        Ok(value)
    }

    /// The remote side of a transfer, or `None` if it is empty: then any addresses will do.
    pub(crate) fn check_transfer(
        &self,
        call: Call,
        remote: u64,
        local: u64,
        len: u64,
        pe: i32,
    ) -> Result<Option<(Place, u32)>> {
        self.health.check(call)?;
        let pe = self.check_pe(call, pe)?;
        if len == 0 {
            return Ok(None);
        }
        let place = self.locate(call, remote, len)?;
        if local == 0 {
            return Err(self.invalid(
                call,
                format_args!("the local buffer, of {len} bytes, is null (0x0)"),
            ));
        }
        Ok(Some((place, pe)))
    }

    #[inline(never)]
    unsafe fn put_checked(
        &self,
        call: Call,
        dest: u64,
        source: u64,
        len: u64,
        pe: i32,
        mode: Mode,
    ) -> Result<()> {
        let _span = trace::transfer(call, pe, len);
        let Some((place, pe)) = self.check_transfer(call, dest, source, len, pe)? else {
            return Ok(());
        };
        // SAFETY: the target is checked, and the caller vouches for the source.
        unsafe { self.put_at(call, place, source, len, pe, mode) }
    }

    #[inline(never)]
    unsafe fn get_checked(
        &self,
        call: Call,
        dest: u64,
        source: u64,
        len: u64,
        pe: i32,
        mode: Mode,
    ) -> Result<()> {
        let _span = trace::transfer(call, pe, len);
        if self.is_constant(source, len) {
            let [dest, source] = [dest, source].map(|address| Strided { address, stride: 1 });
            // SAFETY: the caller vouches for `dest`.
            return unsafe { self.get_constants(call, dest, source, 1, len, pe) };
        }
        let Some((place, pe)) = self.check_transfer(call, source, dest, len, pe)? else {
            return Ok(());
        };
        // SAFETY: the source is checked, and the caller vouches for `dest`.
        unsafe { self.get_at(call, dest, place, len, pe, mode) }
    }

    /// # Safety
    /// As [`Self::put`]; `pe` must exist, and the range must lie in its region.
    pub unsafe fn put_at(
        &self,
        call: Call,
        place: Place,
        source: u64,
        len: u64,
        pe: u32,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe {
            match self.reachable_at(place, pe) {
                Some(to) => self.copy_local(call, to, source, len),
                None => {
                    let source = self.buffer(place.space, source, len);
                    self.fabric(place.space)
                        .issue(|lane| lane.write(call, pe, place.remote(), source, len, None, mode))
                }
            }
        }
    }

    /// # Safety
    /// As [`Self::get`]; `pe` must exist, and the range must lie in its region.
    pub unsafe fn get_at(
        &self,
        call: Call,
        dest: u64,
        place: Place,
        len: u64,
        pe: u32,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe {
            match self.reachable_at(place, pe) {
                Some(from) => self.copy_local(call, dest, from, len),
                None => {
                    let dest = self.buffer(place.space, dest, len);
                    self.fabric(place.space)
                        .issue(|lane| lane.read(call, pe, dest, place.remote(), len, mode))
                }
            }
        }
    }

    /// For collectives, in the host heap: writes `data`, and then stores `value` at `flag`, behind
    /// one doorbell. No later quiet owes it, since the peer's answer shows that it has arrived.
    ///
    /// # Safety
    /// `pe` must exist, and both places must lie in the host heap or its internal area.
    #[inline]
    pub unsafe fn notify_at(
        &self,
        call: Call,
        pe: u32,
        place: Place,
        data: &[u8],
        flag: Place,
        value: u64,
    ) -> Result<()> {
        let source = data.as_ptr() as u64;
        // SAFETY: the caller vouches for the targets, and `data` is copied before this returns.
        unsafe {
            if let Some((to, flag)) = self.mapped_at(place, pe).zip(self.mapped_at(flag, pe)) {
                cpu::copy(to, source, data.len());
                cpu::store(flag, value, 8);
                return Ok(());
            }
            let source = Buffer {
                address: source,
                region: None,
                gpu: None,
            };
            let then = Some((Operation::Store { value, len: 8 }, flag.remote()));
            self.host.fabric.issue_unowed(|lane| {
                lane.write(
                    call,
                    pe,
                    place.remote(),
                    source,
                    data.len() as u64,
                    then,
                    Mode::Blocking,
                )
            })
        }
    }
}
