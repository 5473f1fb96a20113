//! Puts and gets from host threads.
//!
//! Each call checks its arguments and then takes one of three paths: this CPU's loads and stores,
//! a CUDA copy to mapped GPU memory, or a fabric. The `_at` forms take checked arguments.

use symheap_transports::cpu;

use super::route::Route;
use super::{Rma, Strided};
use crate::job::{Call, Result, trace};
use crate::memory::Place;
use crate::net::Mode;

impl Rma {
    /// `pe`'s copy of a range of the host heap, if plain loads and stores are all that it needs.
    #[inline(always)]
    pub(crate) fn direct(&self, address: u64, len: u64, pe: i32) -> Option<u64> {
        self.mapped_in_host_heap(address, len, pe)
            .filter(|_| self.job.runs_untraced())
    }

    #[inline(always)]
    fn mapped_in_host_heap(&self, address: u64, len: u64, pe: i32) -> Option<u64> {
        let region = &self.memory.regions.host_heap;
        let heap = region.range();
        if !heap.holds(address, len) {
            return None;
        }
        let base = *region.peers.get(pe as u32 as usize)?;
        (base != 0).then(|| base + (address - heap.start))
    }

    /// As [`Self::direct`], if `local` is plainly host memory. Once the GPU has started, that takes
    /// more registers, so it is asked only `BESIDE_GPU`.
    #[inline(always)]
    fn direct_with_buffer<const BESIDE_GPU: bool>(
        &self,
        address: u64,
        local: u64,
        len: u64,
        pe: i32,
    ) -> Option<u64> {
        let is_plain = match BESIDE_GPU {
            true => self.job.runs_untraced() && self.is_known_host_memory(local),
            false => local != 0 && self.job.runs_on_cpu_alone(),
        };
        if !is_plain {
            return None;
        }
        self.mapped_in_host_heap(address, len, pe)
    }

    #[inline(always)]
    fn is_host_buffer(&self, local: u64) -> bool {
        local != 0 && !(self.job.gpu_has_started() && self.is_on_gpu(local))
    }

    /// Does a put if it is one store to mapped memory, and says whether it was. This calls nothing,
    /// so a caller that tries it first saves no registers.
    ///
    /// # Safety
    /// `source` must be readable.
    #[inline(always)]
    pub unsafe fn put_word<const BESIDE_GPU: bool>(
        &self,
        dest: u64,
        source: u64,
        len: u64,
        pe: i32,
    ) -> bool {
        let Some(to) = self.direct_with_buffer::<BESIDE_GPU>(dest, source, len, pe) else {
            return false;
        };
        // SAFETY: `direct_with_buffer` checked the target, and the caller vouches for the source.
        unsafe { cpu::copy_word(to, source, len as usize) }
    }

    /// As [`Self::put_word`], for a get.
    ///
    /// # Safety
    /// `dest` must be writable.
    #[inline(always)]
    pub unsafe fn get_word<const BESIDE_GPU: bool>(
        &self,
        dest: u64,
        source: u64,
        len: u64,
        pe: i32,
    ) -> bool {
        let Some(from) = self.direct_with_buffer::<BESIDE_GPU>(source, dest, len, pe) else {
            return false;
        };
        // SAFETY: `direct_with_buffer` checked the source, and the caller vouches for `dest`.
        unsafe { cpu::copy_word(dest, from, len as usize) }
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
                Some(to) if self.is_host_buffer(source) => cpu::copy(to, source, len as usize),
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
                Some(from) if self.is_host_buffer(dest) => cpu::copy(dest, from, len as usize),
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
    ) -> Result<Option<(Place<'_>, u32)>> {
        self.job.check(call)?;
        let pe = self.job.check_pe(call, pe)?;
        if len == 0 {
            return Ok(None);
        }
        let place = self.memory.locate(call, remote, len)?;
        self.memory.check_shared(call, place, pe)?;
        if local == 0 {
            return Err(self.job.invalid(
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
        self.follow_kernels(call, place)?;
        if self.may_defer(mode) && self.waits_for_copy(place, pe, source, len, true) {
            // SAFETY: as below, until a quiet.
            return self.defer(call, move |rma, call| unsafe {
                rma.put_at(
                    call,
                    rma.memory.locate(call, dest, len)?,
                    source,
                    len,
                    pe,
                    mode,
                )
            });
        }
        // SAFETY: the target is checked, and the caller vouches for the source.
        unsafe { self.put_at(call, place, source, len, pe, mode) }?;
        self.precede_kernels(call, place, pe, mode)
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
        if self.memory.is_constant(source, len) {
            let [dest, source] = [dest, source].map(|address| Strided { address, stride: 1 });
            // SAFETY: the caller vouches for `dest`.
            return unsafe { self.get_constants(call, dest, source, 1, 1, len, pe) };
        }
        let Some((place, pe)) = self.check_transfer(call, source, dest, len, pe)? else {
            return Ok(());
        };
        self.follow_kernels(call, place)?;
        if self.may_defer(mode) && self.waits_for_copy(place, pe, dest, len, false) {
            // SAFETY: as below, until a quiet.
            return self.defer(call, move |rma, call| unsafe {
                rma.get_at(
                    call,
                    dest,
                    rma.memory.locate(call, source, len)?,
                    len,
                    pe,
                    mode,
                )
            });
        }
        // SAFETY: the source is checked, and the caller vouches for `dest`.
        unsafe { self.get_at(call, dest, place, len, pe, mode) }?;
        self.precede_kernels(call, place, pe, mode)
    }

    /// # Safety
    /// As [`Self::put`]; `pe` must exist, and the range must lie in its region.
    pub(crate) unsafe fn put_at(
        &self,
        call: Call,
        place: Place<'_>,
        source: u64,
        len: u64,
        pe: u32,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe {
            match self.route(place, pe, source, len) {
                Route::Cpu(to) => cpu::copy(to, source, len as usize),
                Route::GpuCopy(copier, to) => {
                    copier.run(call, mode, |stream| stream.copy(to, source, len))?
                }
                Route::Net(fabric, to, source) => {
                    self.memory.check_shared(call, place, pe)?;
                    fabric.write(call, pe, to, source, len, mode)?
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// As [`Self::get`]; `pe` must exist, and the range must lie in its region.
    pub(crate) unsafe fn get_at(
        &self,
        call: Call,
        dest: u64,
        place: Place<'_>,
        len: u64,
        pe: u32,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe {
            match self.route(place, pe, dest, len) {
                Route::Cpu(from) => cpu::copy(dest, from, len as usize),
                Route::GpuCopy(copier, from) => {
                    copier.run(call, mode, |stream| stream.copy(dest, from, len))?
                }
                Route::Net(fabric, from, dest) => {
                    self.memory.check_shared(call, place, pe)?;
                    fabric.issue(|queue| queue.read(call, pe, dest, from, len, mode))?
                }
            }
        }
        Ok(())
    }
}
