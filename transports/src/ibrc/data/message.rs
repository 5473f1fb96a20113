//! What links and progress threads say to each other. Who speaks is known from the queue pair.

use crate::{Atomic, AtomicOp, Remote, Width};

pub const MESSAGE_WORDS: usize = 4;
pub const MESSAGE_BYTES: u32 = 8 * MESSAGE_WORDS as u32;
pub type Message = [u64; MESSAGE_WORDS];

pub fn request(atomic: Atomic, target: Remote) -> Message {
    let bytes = atomic.width.bytes() as u8;
    let header = u32::from_le_bytes([atomic.op as u8, bytes, target.region, 0]);
    [header.into(), target.offset, atomic.operand, atomic.compare]
}

pub fn read_request([header, offset, operand, compare]: Message) -> Option<(Atomic, Remote)> {
    let [op, bytes, region, ..] = header.to_le_bytes();
    let atomic = Atomic {
        op: AtomicOp::from_number(op)?,
        width: ([Width::Bits32, Width::Bits64].into_iter())
            .find(|width| width.bytes() == u64::from(bytes))?,
        operand,
        compare,
    };
    Some((atomic, Remote { region, offset }))
}

pub fn answer(link: usize, old_value: u64) -> Message {
    [link as u64, old_value, 0, 0]
}

pub fn read_answer([link, old_value, ..]: Message) -> (usize, u64) {
    (link as usize, old_value)
}
