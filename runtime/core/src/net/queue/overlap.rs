//! Where the target's CPU does the link's work, a staged transfer is copied twice. Sending it in
//! short pieces lets the two CPUs copy at the same time.

use std::collections::VecDeque;

use symheap_transports::{Remote, cpu};

use super::{CHUNK_BYTES, HostQueue, advance, pieces};
use crate::job::{Call, Result};

/// A shorter piece costs more to hand over than it saves.
const LEAST_PIECE: u64 = 8 << 10;
/// How many pieces a transfer has, if they are neither too short nor too long.
const PIECES: usize = 8;
/// A get has [`PIECES`] under way. They fit two chunks, so the arena reuses none of their space.
const LONGEST_READ: u64 = 2 * CHUNK_BYTES / PIECES as u64;

pub(super) fn piece_for(len: u64) -> u64 {
    (len / PIECES as u64)
        .next_power_of_two()
        .clamp(LEAST_PIECE, CHUNK_BYTES)
}

impl HostQueue {
    /// A blocking get into host memory.
    ///
    /// # Safety
    /// `dest` must be writable for `len` bytes, and the target must lie in its region.
    pub(super) unsafe fn read_overlapped(
        &mut self,
        call: Call,
        peer: u32,
        dest: u64,
        target: Remote,
        len: u64,
    ) -> Result<()> {
        let mut pieces = pieces(len, piece_for(len).min(LONGEST_READ));
        let mut under_way = VecDeque::with_capacity(PIECES);
        loop {
            for (offset, len) in pieces.by_ref().take(PIECES - under_way.len()) {
                let (into, target) = (self.stage(call, len.into())?, advance(target, offset));
                // SAFETY: the caller vouches for the target, and `into` is ours.
                unsafe { self.submit_read(call, peer, into, target, len) }?;
                (self.sender.signal(peer)).map_err(|error| self.broken(call, error))?;
                under_way.push_back((self.sender.submitted(peer), into.address, offset, len));
            }
            let Some((due, staged, offset, len)) = under_way.pop_front() else {
                return Ok(());
            };
            self.drive(call, |sender| sender.completed(peer) >= due)?;
            // SAFETY: the piece has arrived, and the caller vouches for `dest`.
            unsafe { cpu::copy(dest + offset, staged, len as usize) };
        }
    }
}
