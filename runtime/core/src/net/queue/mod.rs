//! The host threads' link: splits transfers, and stages buffers that the NIC cannot reach.

mod overlap;

use std::sync::Arc;

use symheap_transports::{Atomic, Local, Nic, Operation, Order, Remote, cpu};

use super::arena::{CELL_BYTES, CHUNK_BYTES, CHUNKS};
use super::buffer::{Buffer, Delivery, GpuCopy, Mode};
use crate::engine::{Counts, Mark, Sender};
use crate::job::{Attempt, JobState};
use crate::job::{Call, Error, ErrorKind, Result};

/// A non-blocking transfer of up to this size is held, so that later ones share its doorbell.
const GATHER_BYTES: u64 = 1024;

/// A blocking put of up to this size is copied, which is quicker than waiting for the link to read it.
const COPIED_BYTES: u64 = 8192;

/// What is to be copied out of one chunk once its reads are complete.
#[derive(Default)]
struct Deliveries {
    /// Each with its peer.
    to_host: Vec<(u32, Delivery)>,
    to_gpu: Vec<(u32, Delivery)>,
    copier: Option<Box<dyn GpuCopy>>,
}

pub(crate) struct HostQueue {
    sender: Sender,
    nic: Arc<dyn Nic>,
    job: Arc<JobState>,
    arena: Local,
    /// The chunk being filled, and how much of it is taken.
    chunk: usize,
    chunk_used: u64,
    /// Each chunk is free again once its mark has passed.
    chunk_marks: [Option<Mark>; CHUNKS],
    deliveries: [Deliveries; CHUNKS],
    /// How many there are in all chunks.
    undelivered: usize,
    /// The same by peer.
    undelivered_from: Box<[u32]>,
    /// Whether a small write from GPU memory must become a store, which lands only once.
    repeats_writes: bool,
    /// See [`overlap`].
    target_copies: bool,
    /// Requests may name the caller's memory, so a failed job must not simply return.
    lent_memory: bool,
}

impl HostQueue {
    pub fn new(job: Arc<JobState>, nic: Arc<dyn Nic>, sender: Sender, arena: Local) -> Self {
        Self {
            undelivered_from: vec![0; job.n_pes as usize].into(),
            repeats_writes: nic.properties().repeats_writes,
            target_copies: nic.properties().target_copies,
            sender,
            nic,
            job,
            arena,
            chunk: 0,
            chunk_used: 0,
            chunk_marks: [None; CHUNKS],
            deliveries: Default::default(),
            undelivered: 0,
            lent_memory: false,
        }
    }

    pub fn counts(&self) -> Counts {
        self.sender.counts()
    }

    /// Whether every request is known to be complete.
    pub fn is_idle(&self) -> bool {
        self.sender.is_all_idle() && self.undelivered == 0
    }

    pub fn holds_requests(&self) -> bool {
        self.sender.holds_requests()
    }

    /// Writes `len` bytes, and then does `then`, such as a signal, behind the same doorbell.
    ///
    /// # Safety
    /// `source` must be readable until this returns or, without blocking, until a quiet. Targets
    /// must lie in their regions.
    #[allow(
        clippy::too_many_arguments,
        reason = "each is one side or property of the transfer"
    )]
    pub unsafe fn write(
        &mut self,
        call: Call,
        peer: u32,
        target: Remote,
        source: Buffer<'_>,
        len: u64,
        then: Option<(Operation, Remote)>,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the source and the targets.
        let source_in_use = unsafe { self.submit_write(call, peer, target, source, len, mode) }?;
        if let Some((operation, target)) = then {
            // SAFETY: as above.
            unsafe { self.submit_ordered(call, peer, operation, target, Order::Signal) }?;
        }
        match mode {
            Mode::Blocking if source_in_use => self.complete(call, peer),
            Mode::NonBlocking if len <= GATHER_BYTES && then.is_none() => Ok(()),
            _ => self.ring_doorbell(call),
        }
    }

    /// A non-blocking write that shares the next doorbell, for a caller that will then do a quiet.
    ///
    /// # Safety
    /// As [`Self::write`].
    pub unsafe fn hold_write(
        &mut self,
        call: Call,
        peer: u32,
        target: Remote,
        source: Buffer<'_>,
        len: u64,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the source and the target.
        unsafe { self.submit_write(call, peer, target, source, len, Mode::NonBlocking) }?;
        self.sender.signal_next_post(peer);
        Ok(())
    }

    /// True if the link reads `source` itself.
    #[inline(always)]
    unsafe fn submit_write(
        &mut self,
        call: Call,
        peer: u32,
        target: Remote,
        source: Buffer<'_>,
        len: u64,
        mode: Mode,
    ) -> Result<bool> {
        let limits = self.sender.limits();
        let on_host = source.gpu.is_none();
        let is_copied = on_host
            && mode == Mode::Blocking
            && len > limits.max_inline.into()
            && len <= COPIED_BYTES;
        let mut source_in_use = false;
        // SAFETY: the caller vouches for the source and the targets; `stage` lends arena space
        // that stays reserved until the request is complete.
        unsafe {
            if len == 0 {
            } else if len <= 8 && (on_host || self.repeats_writes) {
                let mut value = 0u64;
                source.copy(call, &raw mut value as u64, source.address, len)?;
                self.submit(
                    call,
                    peer,
                    Operation::Store {
                        value,
                        len: len as u8,
                    },
                    target,
                )?;
            } else if !is_copied
                && (source.region.is_some()
                    || (on_host
                        && (limits.reaches_unregistered || len <= limits.max_inline.into())))
            {
                source_in_use = !on_host || len > limits.max_inline.into();
                self.lent_memory |= source.region.is_none();
                for (offset, piece) in pieces(len, limits.max_message.into()) {
                    self.submit(
                        call,
                        peer,
                        Operation::Write {
                            from: source.at(offset),
                            len: piece,
                        },
                        advance(target, offset),
                    )?;
                }
            } else {
                let overlaps = on_host && self.target_copies;
                let most = match overlaps {
                    true => overlap::piece_for(len),
                    false => CHUNK_BYTES.min(limits.max_message.into()),
                };
                for (offset, piece) in pieces(len, most) {
                    if overlaps && offset > 0 {
                        self.ring_doorbell(call)?;
                    }
                    let from = self.stage(call, piece.into())?;
                    source.copy(call, from.address, source.address + offset, piece.into())?;
                    self.submit(
                        call,
                        peer,
                        Operation::Write { from, len: piece },
                        advance(target, offset),
                    )?;
                }
            }
        }
        Ok(source_in_use)
    }

    /// Returns once writes to `peer` of up to `len` bytes of host memory have read their sources.
    pub fn free_sources(&mut self, call: Call, peer: u32, len: u64) -> Result<()> {
        match len <= self.sender.limits().max_inline.max(8).into() {
            true => self.ring_doorbell(call),
            false => self.complete(call, peer),
        }
    }

    /// # Safety
    /// As [`Self::write`], with `dest` writable.
    pub unsafe fn read(
        &mut self,
        call: Call,
        peer: u32,
        dest: Buffer<'_>,
        target: Remote,
        len: u64,
        mode: Mode,
    ) -> Result<()> {
        let limits = self.sender.limits();
        if dest.region.is_some() || (dest.gpu.is_none() && limits.reaches_unregistered) {
            self.lent_memory |= dest.region.is_none();
            for (offset, piece) in pieces(len, limits.max_message.into()) {
                // SAFETY: the caller vouches for both sides.
                unsafe {
                    self.submit_read(call, peer, dest.at(offset), advance(target, offset), piece)
                }?;
            }
            return match mode {
                Mode::Blocking => self.complete(call, peer),
                Mode::NonBlocking if len <= GATHER_BYTES => Ok(()),
                Mode::NonBlocking => {
                    // A read is answered anyway, so its completion costs no trip.
                    self.sender.signal_next_post(peer);
                    self.ring_doorbell(call)
                }
            };
        }
        let overlaps = dest.gpu.is_none() && self.target_copies && len > CELL_BYTES;
        if mode == Mode::Blocking && overlaps {
            // SAFETY: the caller vouches for both sides.
            return unsafe { self.read_overlapped(call, peer, dest.address, target, len) };
        }
        if mode == Mode::Blocking && len <= CELL_BYTES.min(limits.max_message.into()) {
            let into = self.cell();
            // SAFETY: the caller vouches for `dest` and the target, and the cell is ours.
            unsafe {
                self.submit_read(call, peer, into, target, len as u32)?;
                self.complete(call, peer)?;
                return dest.copy(call, dest.address, into.address, len);
            }
        }

        for (offset, piece) in pieces(len, CHUNK_BYTES.min(limits.max_message.into())) {
            let into = self.stage_for(call, peer, dest, offset, piece.into())?;
            // SAFETY: the caller vouches for the target, and `into` is ours.
            unsafe { self.submit_read(call, peer, into, advance(target, offset), piece) }?;
        }
        match mode {
            Mode::Blocking => self.quiet_peers(call, &[peer]),
            Mode::NonBlocking if len <= GATHER_BYTES => Ok(()),
            Mode::NonBlocking => self.ring_doorbell(call),
        }
    }

    /// An atomic whose old value is in `result` after a quiet.
    ///
    /// # Safety
    /// As [`Self::atomic`], and `result` must be writable until then.
    pub unsafe fn fetch_later(
        &mut self,
        call: Call,
        peer: u32,
        target: Remote,
        atomic: Atomic,
        result: Buffer<'_>,
    ) -> Result<()> {
        let result = Some(self.stage_for(call, peer, result, 0, atomic.width.bytes())?);
        // SAFETY: the caller vouches for the target, and staged space has 8 aligned bytes at least.
        unsafe { self.submit(call, peer, Operation::Atomic { atomic, result }, target) }
    }

    /// Returns the old value if `fetch`, else 0 without waiting.
    ///
    /// # Safety
    /// The target must be an aligned word in its region.
    pub unsafe fn atomic(
        &mut self,
        call: Call,
        peer: u32,
        target: Remote,
        atomic: Atomic,
        fetch: bool,
    ) -> Result<u64> {
        let cell = self.cell();
        // SAFETY: the caller vouches for the target, and only the queue's holder uses the cell.
        unsafe {
            self.submit(
                call,
                peer,
                Operation::Atomic {
                    atomic,
                    result: fetch.then_some(cell),
                },
                target,
            )?
        };
        if !fetch {
            return self.ring_doorbell(call).map(|()| 0);
        }
        self.complete(call, peer)?;
        let mut old = 0u64;
        // SAFETY: the request is complete, so nothing writes the cell.
        unsafe {
            cpu::copy(
                &raw mut old as u64,
                cell.address,
                atomic.width.bytes() as usize,
            )
        };
        Ok(old)
    }

    /// Waits instead if a peer that can also be reached another way has unfinished requests.
    pub fn fence(&mut self, call: Call, mut two_paths: impl Iterator<Item = u32>) -> Result<()> {
        self.sender.fence();
        if two_paths.any(|peer| !self.sender.is_idle(peer)) {
            self.quiet(call)
        } else {
            Ok(())
        }
    }

    pub fn ring_doorbell(&mut self, call: Call) -> Result<()> {
        self.sender
            .ring_doorbell()
            .map_err(|error| self.broken(call, error))
    }

    pub fn quiet(&mut self, call: Call) -> Result<()> {
        let mark = self.mark(call)?;
        self.drive(call, |sender| sender.has_passed(mark))?;
        self.lent_memory = false;
        self.deliver_all(call, |_| true)
    }

    /// Starts a quiet, and says whether it is over. It never waits.
    pub fn try_quiet(&mut self, call: Call) -> Result<bool> {
        self.mark(call)?;
        while self
            .sender
            .poll()
            .map_err(|error| self.broken(call, error))?
        {}
        Ok(self.sender.is_all_idle())
    }

    /// Makes sure that the link touches none of the program's memory any more. Only for a job
    /// that has ended, where requests will never complete.
    pub fn abandon(&mut self) {
        (self.deliveries, self.undelivered) = Default::default();
        self.undelivered_from.fill(0);
        if std::mem::take(&mut self.lent_memory) {
            self.sender.close();
        }
    }

    fn mark(&mut self, call: Call) -> Result<Mark> {
        self.sender.mark().map_err(|error| self.broken(call, error))
    }

    /// As [`Self::quiet`], but it does not wait for other peers.
    pub fn quiet_peers(&mut self, call: Call, peers: &[u32]) -> Result<()> {
        for &peer in peers {
            self.sender
                .signal(peer)
                .map_err(|error| self.broken(call, error))?;
        }
        self.drive(call, |sender| {
            peers.iter().all(|&peer| sender.is_idle(peer))
        })?;
        match peers
            .iter()
            .any(|&peer| self.undelivered_from[peer as usize] > 0)
        {
            true => self.deliver_all(call, |peer| peers.contains(&peer)),
            false => Ok(()),
        }
    }

    /// Waits for all requests to one peer.
    fn complete(&mut self, call: Call, peer: u32) -> Result<()> {
        self.sender
            .signal(peer)
            .map_err(|error| self.broken(call, error))?;
        self.drive(call, |sender| sender.is_idle(peer))
    }

    unsafe fn submit(
        &mut self,
        call: Call,
        peer: u32,
        operation: Operation,
        target: Remote,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.submit_ordered(call, peer, operation, target, Order::Any) }
    }

    unsafe fn submit_read(
        &mut self,
        call: Call,
        peer: u32,
        into: Local,
        target: Remote,
        len: u32,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.submit(call, peer, Operation::Read { into, len }, target) }
    }

    unsafe fn submit_ordered(
        &mut self,
        call: Call,
        peer: u32,
        operation: Operation,
        target: Remote,
        order: Order,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        while unsafe { self.sender.submit(peer, operation, target, order) }.is_err() {
            self.make_room(call, peer)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn make_room(&mut self, call: Call, peer: u32) -> Result<()> {
        match self.sender.make_room(peer) {
            Ok(true) => Ok(()),
            Ok(false) => self.drive(call, |sender| sender.has_room(peer)),
            Err(error) => Err(self.broken(call, error)),
        }
    }

    /// Room for a small result that is waited for. Being always the same, it stays in the cache.
    fn cell(&self) -> Local {
        Local {
            address: self.arena.address + CHUNKS as u64 * CHUNK_BYTES,
            ..self.arena
        }
    }

    /// Reserves arena space for a request that is submitted next.
    fn stage(&mut self, call: Call, len: u64) -> Result<Local> {
        if self.chunk_used + len > CHUNK_BYTES {
            self.chunk_marks[self.chunk] = Some(self.mark(call)?);
            self.chunk = (self.chunk + 1) % CHUNKS;
            self.chunk_used = 0;
            if let Some(mark) = self.chunk_marks[self.chunk] {
                self.drive(call, |sender| sender.has_passed(mark))?;
            }
            self.deliver(call, self.chunk, |_| true)?;
        }
        let address = self.arena.address + self.chunk as u64 * CHUNK_BYTES + self.chunk_used;
        self.chunk_used += len.next_multiple_of(64);
        Ok(Local {
            address,
            ..self.arena
        })
    }

    /// Reserves arena space for a request that is submitted next, and whose result goes to `offset` in `dest`.
    fn stage_for(
        &mut self,
        call: Call,
        peer: u32,
        dest: Buffer<'_>,
        offset: u64,
        len: u64,
    ) -> Result<Local> {
        let staged = self.stage(call, len)?;
        let delivery = Delivery {
            to: dest.address + offset,
            from: staged.address,
            len,
        };
        let deliveries = &mut self.deliveries[self.chunk];
        match dest.gpu {
            Some(copier) => {
                deliveries
                    .copier
                    .get_or_insert_with(|| GpuCopy::to_owned(copier));
                deliveries.to_gpu.push((peer, delivery));
            }
            None => deliveries.to_host.push((peer, delivery)),
        }
        self.undelivered += 1;
        self.undelivered_from[peer as usize] += 1;
        Ok(staged)
    }

    /// The chunk's reads from the peers that are `done` must be complete.
    fn deliver(&mut self, call: Call, chunk: usize, done: impl Fn(u32) -> bool) -> Result<()> {
        let Deliveries {
            to_host,
            to_gpu,
            copier,
        } = &mut self.deliveries[chunk];
        let mut count = |(peer, delivery): (u32, Delivery)| {
            self.undelivered -= 1;
            self.undelivered_from[peer as usize] -= 1;
            delivery
        };
        let is_due = |(peer, _): &mut (u32, Delivery)| done(*peer);
        for Delivery { to, from, len } in to_host.extract_if(.., is_due).map(&mut count) {
            // SAFETY: whoever asked for the data keeps its destination valid until a quiet.
            unsafe { cpu::copy(to, from, len as usize) };
        }
        let due = Vec::from_iter(to_gpu.extract_if(.., is_due).map(count));
        let Some(gpu) = copier.as_ref().filter(|_| !due.is_empty()) else {
            return Ok(());
        };
        // SAFETY: as above.
        let copied = unsafe { gpu.copy_all(call, &due) };
        if to_gpu.is_empty() {
            *copier = None;
        }
        copied.inspect_err(|_| self.abandon())
    }

    /// Oldest first.
    fn deliver_all(&mut self, call: Call, done: impl Fn(u32) -> bool + Copy) -> Result<()> {
        if self.undelivered == 0 {
            return Ok(());
        }
        (1..=CHUNKS).try_for_each(|later| self.deliver(call, (self.chunk + later) % CHUNKS, done))
    }

    /// Posts what is held, then takes completions and serves peers until `done`.
    fn drive(&mut self, call: Call, done: impl Fn(&Sender) -> bool) -> Result<()> {
        self.ring_doorbell(call)?;
        let Self {
            sender, nic, job, ..
        } = self;
        let awaited = || "its transfers to complete".into();
        let result = job.wait(call, awaited, || {
            if done(sender) {
                return Ok(Attempt::Done(()));
            }
            let completed = sender
                .poll()
                .map_err(|error| job.broken(ErrorKind::JobFailed, call, error))?;
            Ok(Attempt::pending(completed || nic.serve()))
        });
        result.inspect_err(|_| self.abandon())
    }

    fn broken(&mut self, call: Call, error: symheap_transports::Error) -> Error {
        self.abandon();
        self.job.broken(ErrorKind::JobFailed, call, error)
    }
}

/// The offset and length of each piece of a transfer.
fn pieces(len: u64, most: u64) -> impl Iterator<Item = (u64, u32)> {
    (0..len)
        .step_by(most as usize)
        .map(move |offset| (offset, (len - offset).min(most) as u32))
}

fn advance(target: Remote, by: u64) -> Remote {
    Remote {
        offset: target.offset + by,
        ..target
    }
}
