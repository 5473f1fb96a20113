//! Heaps grow by pieces, inside address ranges that are reserved at the start.
//!
//! | Offsets | Hold |
//! |---|---|
//! | From 0 upward | the pieces that allocations come from |
//! | From [`Capacity::span`] downward | the program's own buffers, once it has made them symmetric |
//! | From there upward | the internal area |
//!
//! All PEs make the same calls with the same results, so their records never differ.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering;

use super::allocator::GRAIN;
use super::{Allocator, Capacity, Heap, Memory, Refusal};
use crate::job::settings::format_size;
use crate::job::waiting::WaitEntry;
use crate::job::{Call, Result, Setup, trace};
use symheap_process::lock;

/// A heap grows by half of what it has, within these bounds, or by more if one block needs that.
const STEP: (u64, u64) = (8 << 20, 512 << 20);

/// The C library starts a large block 16 bytes into a page. AMD's processors copy slowly to there from
/// a page's start, where every block of the host heap would lie while all are whole pages long.
const HOST_START: u64 = 512;

/// Which of a heap's offsets are in use.
pub(crate) struct Space {
    pub allocator: Allocator,
    pub capacity: Capacity,
    /// Pieces start at multiples of this.
    pub(super) unit: u64,
    /// Whether one block may lie in two pieces.
    joins_pieces: bool,
    /// Where blocks may start.
    start: u64,
    /// Where the last piece ends.
    end: u64,
    /// The offset and length of each symmetric buffer.
    pub(super) buffers: BTreeMap<u64, u64>,
}

impl Space {
    pub(super) fn new(capacity: Capacity, unit: u64, joins_pieces: bool) -> Self {
        Self {
            allocator: Allocator::default(),
            capacity,
            unit,
            joins_pieces,
            start: 0,
            end: 0,
            buffers: BTreeMap::new(),
        }
    }

    pub(super) fn of_host_heap(capacity: Capacity, unit: u64) -> Self {
        // A size that the user has set can be filled to its last byte.
        let skips = !capacity.is_from_setting();
        Self {
            start: if skips { HOST_START } else { 0 },
            ..Self::new(capacity, unit, true)
        }
    }

    /// A block within the pieces that the heap has. `align` is a power of two.
    pub fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        // Skipping the heap's start would cost such a block its whole alignment.
        if align > self.start && self.start > 0 {
            self.allocator.extend(0..self.start.min(self.end));
            self.start = 0;
        }
        self.allocator.allocate(size, align)
    }

    /// Where the free space at the heap's end starts.
    pub fn tail(&self) -> u64 {
        self.allocator.free_before(self.end).max(self.start)
    }

    /// Whether a block that ends here could go on into the next piece.
    pub fn can_grow_behind(&self, end: u64) -> bool {
        self.joins_pieces && end == self.tail()
    }

    /// Where the lowest symmetric buffer starts, or else where the highest could end.
    pub fn buffers_start(&self) -> u64 {
        let lowest = self.buffers.first_key_value();
        lowest.map_or(self.capacity.span, |(&offset, _)| offset)
    }

    fn buffer_bytes(&self) -> u64 {
        self.buffers.values().sum()
    }

    /// The offset that pieces may grow to.
    fn ceiling(&self) -> u64 {
        self.buffers_start()
            .min(self.capacity.bytes - self.buffer_bytes())
    }

    /// The piece that is the usual next step, and the least that takes blocks up to `needed`.
    fn next_pieces(&self, needed: u64) -> Result<[Range<u64>; 2], Refusal> {
        let ceiling = self.ceiling();
        if needed > ceiling {
            let end = self.end.max(self.start);
            let ungrown = ceiling.saturating_sub(end);
            let free = self.allocator.free_bytes() + ungrown;
            let largest = (self.allocator.largest_free_block()).max(end - self.tail() + ungrown);
            let buffers = match self.buffer_bytes() {
                0 => String::new(),
                bytes => format!("symmetric buffers take {}, ", format_size(bytes)),
            };
            return Err(format!(
                "{free} bytes ({}) are free, at most {} in one piece, {buffers}and {}",
                format_size(free),
                format_size(largest),
                self.capacity.describe()
            ));
        }
        let needed = needed + self.gap();
        let usual = (self.end / 2).clamp(STEP.0, STEP.1);
        let least = needed - self.end;
        let step = match self.joins_pieces {
            true => usual,
            // The ends of several pieces would go to waste, and less would fit than the user set.
            false if self.capacity.is_from_setting() => ceiling,
            // Free pieces are too short. Ever larger blocks must not each leave another behind.
            false if self.allocator.free_bytes() > least / 2 => {
                usual.max(least.next_power_of_two())
            }
            false => usual,
        };
        let up_to = |end: u64| self.end..end.min(ceiling).next_multiple_of(self.unit);
        Ok([up_to(needed.max(self.end + step)), up_to(needed)])
    }

    /// What stays unused at a piece's end, so that no block goes on into the next.
    fn gap(&self) -> u64 {
        if self.joins_pieces { 0 } else { GRAIN }
    }

    /// Returns the heap's new length.
    fn take(&mut self, piece: Range<u64>) -> u64 {
        let len = piece.end.min(self.ceiling());
        let gap = if len == self.ceiling() { 0 } else { self.gap() };
        self.allocator
            .extend(piece.start.max(self.start)..len - gap);
        self.end = piece.end;
        len
    }

    /// Where a symmetric buffer can go: at `preferred` if that is free, else as high as it fits.
    pub(super) fn place_buffer(&self, len: u64, preferred: Option<u64>) -> Option<u64> {
        if (self.end + self.buffer_bytes()).saturating_add(len) > self.capacity.bytes {
            return None;
        }
        let top = self.capacity.span / self.unit * self.unit;
        let starts = self.buffers.iter().map(|(offset, len)| offset + len);
        let starts = std::iter::once(self.end).chain(starts);
        let gaps: Vec<_> = starts
            .zip(self.buffers.keys().copied().chain([top]))
            .collect();
        let fits = |&offset: &u64| {
            let holds =
                |&(start, end): &(u64, u64)| start <= offset && offset.saturating_add(len) <= end;
            offset.is_multiple_of(self.unit) && gaps.iter().any(holds)
        };
        let highest = gaps
            .iter()
            .rev()
            .filter_map(|&(_, end)| end.checked_sub(len));
        preferred.into_iter().chain(highest).find(fits)
    }
}

impl Memory {
    pub(crate) fn space(&self, call: Call, heap: Heap) -> Result<MutexGuard<'_, Space>> {
        let space = match heap {
            Heap::Host => &self.host.space,
            Heap::Gpu => &self.gpu(call)?.space,
        };
        Ok(lock(space))
    }

    /// Collective. Adds a piece, so that the free space at the heap's end reaches `needed`.
    pub(crate) fn grow(
        &self,
        setup: &Setup<'_>,
        heap: Heap,
        needed: u64,
    ) -> Result<Result<(), Refusal>> {
        let call = setup.call;
        let pieces = self.space(call, heap)?.next_pieces(needed);
        let [mut piece, least] = match pieces {
            Ok(pieces) => pieces,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut outcome = self.add_piece(setup, heap, &piece)?;
        if outcome.is_err() && least != piece {
            piece = least;
            outcome = self.add_piece(setup, heap, &piece)?;
        }
        if outcome.is_ok() {
            let len = self.space(call, heap)?.take(piece);
            // Whatever gives another thread an address in the piece orders this store too.
            self.heap(call, heap)?.len.store(len, Ordering::Relaxed);
            symheap_log::debug!("{call}: the {} grew to {}", heap.region(), format_size(len));
        }
        Ok(outcome)
    }

    /// Collective. Backs `piece` on every PE, or on none.
    fn add_piece(
        &self,
        setup: &Setup<'_>,
        heap: Heap,
        piece: &Range<u64>,
    ) -> Result<Result<(), Refusal>> {
        let _span = trace::phase(format_args!("grow the {}", heap.region()));
        let _entry = WaitEntry::post(setup.call, "memory from the drivers");
        match heap {
            Heap::Host => self.add_host_piece(setup, piece),
            Heap::Gpu => self.add_gpu_piece(setup, piece),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::settings::Settings;

    const MIB: u64 = 1 << 20;

    fn space(limit: Option<u64>, joins_pieces: bool) -> Space {
        let mut settings = Settings::default();
        settings.heap_size = limit;
        let capacity = Capacity::in_gpu_memory(&settings, Capacity::of_addresses(1), 80 << 30);
        Space::new(capacity, 2 * MIB, joins_pieces)
    }

    /// The block's offset, and the piece that it took, if any.
    fn allocate(space: &mut Space, size: u64) -> Option<(u64, Option<Range<u64>>)> {
        if let Some(offset) = space.allocator.allocate(size, 1) {
            return Some((offset, None));
        }
        let [piece, _] = space.next_pieces(space.tail() + size).ok()?;
        space.take(piece.clone());
        Some((space.allocator.allocate(size, 1).unwrap(), Some(piece)))
    }

    #[test]
    fn a_limit_holds_as_much_as_it_says_however_the_heap_grew() {
        for joins_pieces in [true, false] {
            let mut space = space(Some(35 * MIB), joins_pieces);
            for block in 0..5 {
                assert_eq!(allocate(&mut space, 7 * MIB).unwrap().0, block * 7 * MIB);
            }
            assert_eq!(allocate(&mut space, 1), None);
        }
    }

    #[test]
    fn host_blocks_avoid_the_start_of_a_page_unless_that_costs_a_set_limit_room() {
        for (limit, start) in [(None, HOST_START), (Some(16 * MIB), 0)] {
            let mut space = Space::of_host_heap(space(limit, true).capacity, 2 * MIB);
            for block in 0..2 {
                let (offset, _) = allocate(&mut space, 8 * MIB).unwrap();
                assert_eq!(offset, start + block * 8 * MIB);
            }
        }
    }

    #[test]
    fn a_large_alignment_costs_an_empty_host_heap_nothing() {
        let mut space = Space::of_host_heap(space(None, true).capacity, 2 * MIB);
        assert_eq!(space.allocate(64, 1 << 30), None);
        assert_eq!(space.tail(), 0);

        let mut space = Space::of_host_heap(space.capacity, 2 * MIB);
        let (offset, _) = allocate(&mut space, 64).unwrap();
        space.allocator.free(offset);
        assert_eq!(space.allocate(8 * MIB, 1 << 30), Some(0));
    }

    #[test]
    fn where_pieces_do_not_join_no_block_lies_in_two() {
        let (mut space, mut edges) = (space(None, false), Vec::new());
        for size in [8, 3, 5, 8, 1, 40, 2].map(|size| size * MIB) {
            let (offset, piece) = allocate(&mut space, size).unwrap();
            edges.extend(piece.map(|piece| piece.start));
            assert!(
                !edges
                    .iter()
                    .any(|edge| (offset + 1..offset + size).contains(edge))
            );
        }
        assert!(edges.len() > 3);
    }

    #[test]
    fn ever_larger_blocks_leave_few_pieces_behind() {
        let mut space = space(None, false);
        for size in (1..=100).map(|step| step * 10 * MIB) {
            let (offset, _) = allocate(&mut space, size).unwrap();
            space.allocator.free(offset);
        }
        assert!(space.end < 3 << 30, "{}", space.end);
    }

    #[test]
    fn small_blocks_fill_a_gpu_with_few_pieces() {
        let mut space = space(None, true);
        let blocks = std::iter::from_fn(|| allocate(&mut space, 4 * MIB));
        assert!(blocks.filter_map(|(_, piece)| piece).count() < 200);
        assert_eq!(space.end, 80 << 30);
    }

    #[test]
    fn buffers_and_pieces_share_the_capacity() {
        let mut space = space(Some(32 * MIB), true);
        for expected in [60, 56] {
            let offset = space.place_buffer(4 * MIB, Some(60 * MIB)).unwrap();
            assert_eq!(offset, expected * MIB);
            space.buffers.insert(offset, 4 * MIB);
        }
        assert_eq!(space.place_buffer(2 * MIB, Some(10 * MIB)), Some(10 * MIB));
        assert_eq!(allocate(&mut space, 25 * MIB), None);
        assert!(allocate(&mut space, 24 * MIB).is_some());
        assert_eq!(space.place_buffer(2 * MIB, None), None);
        space.buffers.clear();
        assert!(allocate(&mut space, 8 * MIB).is_some());
    }

    #[test]
    fn the_hole_that_a_buffer_leaves_costs_the_heap_nothing() {
        let mut space = space(Some(32 * MIB), true);
        let [large, _] = [28 * MIB, 2 * MIB].map(|len| {
            let offset = space.place_buffer(len, None).unwrap();
            space.buffers.insert(offset, len);
            offset
        });
        space.buffers.remove(&large);
        assert!(allocate(&mut space, 30 * MIB).is_some());
    }
}
