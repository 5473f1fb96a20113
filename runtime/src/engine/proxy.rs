//! Turns the records that kernels write into work requests, and completions into a ticket count.

use std::collections::VecDeque;

use symheap_kernels::layout::{
    self, Control, RING_OFFSET, Record, STAGING_BYTES, Signal, SignalOp,
};
use symheap_transports::{Atomic, AtomicOp, Error, Local, Operation, RegionId, Remote, Width};

use super::{Counts, Mark, Sender};

/// The most records taken before their slots are given back.
const BATCH: u64 = 1024;
/// Where flushing reads land: the unused end of the control block's page.
const FLUSH_SINK: u64 = RING_OFFSET as u64 - 64;
const _: () = assert!(size_of::<Control>() as u64 <= FLUSH_SINK);

/// The consumer's side of the ring.
pub trait Records {
    /// The record of `ticket`, if all of it has arrived.
    fn read(&self, ticket: u64) -> Option<Record>;
    /// The slots of tickets below `count` may be reused.
    fn set_consumed(&self, count: u64);
    /// Tickets below `count` are complete.
    fn set_completed(&self, count: u64);
}

/// What the offsets in records refer to.
#[derive(Clone, Copy, Debug)]
pub struct ProxyMemory {
    pub pe: u32,
    pub n_pes: u32,
    pub heap: u64,
    /// Internal area included; equal on all PEs.
    pub heap_len: u64,
    pub staging: u64,
}

impl ProxyMemory {
    pub const HEAP: RegionId = 0;
    pub const STAGING: RegionId = 1;
}

/// The proxy's state. A step neither waits nor allocates.
pub struct Proxy {
    sender: Sender,
    memory: ProxyMemory,
    max_message: u64,
    next_ticket: u64,
    /// Bytes of the next record that were sent before its peer ran out of room.
    sent: u64,
    /// Each mark, with the count of tickets that are complete once it has passed.
    marks: VecDeque<(Mark, u64)>,
    marked_tickets: u64,
}

/// Why a record was not finished.
enum Stop {
    NoRoom,
    OutOfRange,
    Link(Error),
}

impl Proxy {
    /// # Safety
    /// `memory` must describe the regions that `sender`'s link was given, as [`ProxyMemory::HEAP`]
    /// and [`ProxyMemory::STAGING`], and they must outlive the proxy.
    pub unsafe fn new(sender: Sender, memory: ProxyMemory) -> Self {
        let max_message = sender.limits().max_message.into();
        let marks = VecDeque::with_capacity(Sender::MAX_MARKS);
        Self {
            sender,
            memory,
            max_message,
            next_ticket: 0,
            sent: 0,
            marks,
            marked_tickets: 0,
        }
    }

    pub fn records(&self) -> u64 {
        self.next_ticket
    }

    pub fn counts(&self) -> Counts {
        self.sender.counts()
    }

    /// Does what can be done now, and says whether there was anything. The host asks for
    /// `wanted` tickets to be completed, as a record's `notify` does.
    pub fn step(&mut self, ring: &impl Records, wanted: u64) -> Result<bool, Error> {
        let start = (self.next_ticket, self.sent);
        let mut notify = false;
        while self.next_ticket - start.0 < BATCH
            && let Some(record) = ring.read(self.next_ticket)
        {
            match self.translate(record.operation) {
                Ok(()) => {}
                Err(Stop::NoRoom) => break,
                Err(Stop::OutOfRange) => return Err(corrupt(self.next_ticket, record)),
                Err(Stop::Link(error)) => return Err(error),
            }
            self.next_ticket += 1;
            self.sent = 0;
            notify |= record.notify;
        }
        if self.next_ticket != start.0 {
            ring.set_consumed(self.next_ticket);
        }
        if notify || (self.marked_tickets < wanted && wanted <= self.next_ticket) {
            self.mark()?;
        } else {
            self.sender.ring()?;
        }
        let completions = self.sender.expects_completions() && self.sender.poll()?;
        while let Some(&(mark, tickets)) = self.marks.front()
            && self.sender.has_passed(mark)
        {
            ring.set_completed(tickets);
            self.marks.pop_front();
        }
        Ok(completions || start != (self.next_ticket, self.sent))
    }

    fn mark(&mut self) -> Result<(), Error> {
        let mark = self.sender.mark()?;
        self.marked_tickets = self.next_ticket;
        match self.marks.back_mut() {
            Some(last) if last.0 == mark => last.1 = self.next_ticket,
            _ => self.marks.push_back((mark, self.next_ticket)),
        }
        Ok(())
    }

    /// Submits what is left of one record.
    #[inline]
    fn translate(&mut self, operation: layout::Operation) -> Result<(), Stop> {
        use layout::Operation as Asked;
        match operation {
            Asked::Nop => Ok(()),
            Asked::Fence => {
                self.sender.fence();
                Ok(())
            }
            Asked::Put {
                pe,
                target,
                local,
                len,
                signal,
            } => {
                self.transfer(pe, target, local, len, |from, len| Operation::Write {
                    from,
                    len,
                })?;
                self.signal(pe, signal)
            }
            Asked::Get {
                pe,
                target,
                local,
                len,
            } => self.transfer(pe, target, local, len, |into, len| Operation::Read {
                into,
                len,
            }),
            Asked::Store {
                pe,
                target,
                value,
                len,
                signal,
            } => {
                if !(1..=8).contains(&len) {
                    return Err(Stop::OutOfRange);
                }
                if self.sent == 0 {
                    self.submit(pe, Operation::Store { value, len }, target, len.into())?;
                    self.sent = len.into();
                }
                self.signal(pe, signal)
            }
            Asked::Atomic {
                pe,
                target,
                op,
                width,
                operand,
                compare,
                result,
            } => {
                let width = if width == 4 {
                    Width::Bits32
                } else {
                    Width::Bits64
                };
                let result = result
                    .map(|offset| self.local(layout::Local::Staging(offset), 8))
                    .transpose()?;
                self.atomic(
                    pe,
                    target,
                    Atomic {
                        op: atomic_op(op),
                        width,
                        operand,
                        compare,
                    },
                    result,
                )
            }
            Asked::Flush => {
                let into = self.local(layout::Local::Staging(FLUSH_SINK), 8)?;
                self.submit(self.memory.pe, Operation::Read { into, len: 8 }, 0, 8)
            }
        }
    }

    #[inline]
    fn transfer(
        &mut self,
        pe: u32,
        target: u64,
        local: layout::Local,
        len: u64,
        operation: impl Fn(Local, u32) -> Operation,
    ) -> Result<(), Stop> {
        let local = self.local(local, len)?;
        while self.sent < len {
            let piece = (len - self.sent).min(self.max_message);
            let local = Local {
                address: local.address + self.sent,
                ..local
            };
            self.submit(
                pe,
                operation(local, piece as u32),
                target + self.sent,
                piece,
            )?;
            self.sent += piece;
        }
        Ok(())
    }

    #[inline]
    fn signal(&mut self, pe: u32, signal: Option<Signal>) -> Result<(), Stop> {
        match signal {
            None => Ok(()),
            Some(Signal {
                op: SignalOp::Set,
                offset,
                value,
            }) => self.submit(pe, Operation::Store { value, len: 8 }, offset, 8),
            Some(Signal {
                op: SignalOp::Add,
                offset,
                value,
            }) => {
                let add = Atomic {
                    op: AtomicOp::Add,
                    width: Width::Bits64,
                    operand: value,
                    compare: 0,
                };
                self.atomic(pe, offset, add, None)
            }
        }
    }

    #[inline]
    fn atomic(
        &mut self,
        pe: u32,
        target: u64,
        atomic: Atomic,
        result: Option<Local>,
    ) -> Result<(), Stop> {
        if !target.is_multiple_of(atomic.width.bytes()) {
            return Err(Stop::OutOfRange);
        }
        self.submit(
            pe,
            Operation::Atomic { atomic, result },
            target,
            atomic.width.bytes(),
        )
    }

    // Offsets and lengths in records have 56 bits, so their sums cannot overflow.
    #[inline]
    fn local(&self, local: layout::Local, len: u64) -> Result<Local, Stop> {
        let (region, base, size, offset) = match local {
            layout::Local::Heap(offset) => (
                ProxyMemory::HEAP,
                self.memory.heap,
                self.memory.heap_len,
                offset,
            ),
            layout::Local::Staging(offset) => (
                ProxyMemory::STAGING,
                self.memory.staging,
                STAGING_BYTES as u64,
                offset,
            ),
        };
        if len > 0 && offset + len > size {
            return Err(Stop::OutOfRange);
        }
        Ok(Local {
            region: Some(region),
            address: base + offset,
        })
    }

    #[inline(always)]
    fn submit(&mut self, pe: u32, operation: Operation, offset: u64, len: u64) -> Result<(), Stop> {
        if pe >= self.memory.n_pes || offset + len > self.memory.heap_len {
            return Err(Stop::OutOfRange);
        }
        if !self.sender.has_room(pe) {
            return Err(Stop::NoRoom);
        }
        // SAFETY: there is room, the target was checked just above, and `local` checked the other
        // side against regions that outlive the proxy.
        unsafe {
            self.sender.submit(
                pe,
                operation,
                Remote {
                    region: ProxyMemory::HEAP,
                    offset,
                },
            )
        }
        .map_err(Stop::Link)
    }
}

#[inline]
fn atomic_op(op: layout::AtomicOp) -> AtomicOp {
    match op {
        layout::AtomicOp::Fetch => AtomicOp::Fetch,
        layout::AtomicOp::Swap => AtomicOp::Swap,
        layout::AtomicOp::CompareSwap => AtomicOp::CompareSwap,
        layout::AtomicOp::Add => AtomicOp::Add,
        layout::AtomicOp::And => AtomicOp::And,
        layout::AtomicOp::Or => AtomicOp::Or,
        layout::AtomicOp::Xor => AtomicOp::Xor,
    }
}

#[cold]
fn corrupt(ticket: u64, record: Record) -> Error {
    Error::Failed {
        operation: format!("ring record {ticket}, {:?},", record.operation),
        cause: "it names a PE or a range that does not exist".into(),
        remedy:
            "A kernel has probably overwritten symheap's memory; run it under compute-sanitizer"
                .into(),
    }
}
