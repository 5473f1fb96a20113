//! The internal area, which follows the user's part of the GPU heap: one [`TeamArea`] for each
//! team handle.

use std::ops::Range;

use super::MAX_TEAMS;

shared! {
    constants {
        /// The most PEs that a record can name.
        pub const MAX_PES: usize = 1 << 24;
        /// A round of the barrier joins this many groups of PEs.
        pub const BARRIER_RADIX: usize = 8;
        pub const BARRIER_ROUNDS: usize = 8;
        pub const INBOX_BYTES: usize = 4096;
        pub const TILE_BYTES: usize = 32768;
    }
    enums {}
    structs {
        /// What kernels need for one team's collectives.
        pub struct TeamArea {
            /// The last barrier that each partner of each round has reached.
            pub arrived: [[u64; BARRIER_RADIX]; BARRIER_ROUNDS],
            /// How many barriers this PE has passed.
            pub epoch: u64,
            pub after_epoch: [u64; 63],
            /// Where peers put small contributions, by the parity of the epoch.
            pub inbox: [[u8; INBOX_BYTES]; 2],
            /// Where a reduction fetches an unmapped peer's data.
            pub tile: [u8; TILE_BYTES],
        }
    }
}

const _: () = assert!(BARRIER_RADIX.pow(BARRIER_ROUNDS as u32) >= MAX_PES);

/// The size of the internal area, whatever the number of PEs. It must start zeroed.
pub const INTERNAL_BYTES: usize = MAX_TEAMS * size_of::<TeamArea>();

/// The part of the internal area that must be zeroed again before a handle serves another team.
/// No peer writes there once this PE has left the old team's last collective.
pub const fn team_counters(handle: usize) -> Range<usize> {
    let start = handle * size_of::<TeamArea>();
    start..start + std::mem::offset_of!(TeamArea, inbox)
}
