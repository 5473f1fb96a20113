//! Who is linked to whom: a binomial tree over the ranks.
//!
//! Every subtree is a range of ranks, so PEs that a launcher put on one host mostly link to each
//! other, and no PE has more than log2(size) links.

use std::ops::Range;

/// One PE's place in the tree.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Place {
    pub rank: u32,
    pub size: u32,
}

impl Place {
    pub fn of(self, rank: u32) -> Self {
        Self { rank, ..self }
    }

    pub fn parent(self) -> Option<u32> {
        self.rank.checked_sub(1).map(|below| self.rank & below)
    }

    /// The number of links to the root.
    pub fn depth(self) -> u32 {
        self.rank.count_ones()
    }

    /// This PE and all below it.
    pub fn subtree(self) -> Range<u32> {
        let span = 1u32
            .checked_shl(self.rank.trailing_zeros())
            .unwrap_or(u32::MAX);
        self.rank..self.rank.saturating_add(span).min(self.size)
    }

    /// In rising order.
    pub fn children(self) -> impl Iterator<Item = u32> {
        let end = self.subtree().end;
        (0..u32::BITS)
            .map_while(move |bit| self.rank.checked_add(1 << bit).filter(|&child| child < end))
    }

    pub fn neighbours(self) -> impl Iterator<Item = u32> {
        self.parent().into_iter().chain(self.children())
    }
}
