//! The memory that a transport may touch.

use std::os::fd::OwnedFd;
use std::sync::Arc;

/// A region's position in the list given at start-up. Equal on all PEs.
pub type RegionId = u8;

/// What backs a region.
#[derive(Clone, Debug)]
pub enum Memory {
    /// The CPU may load and store.
    Host,
    /// Device memory that the NIC reaches by address, through a peer-memory module.
    Peer,
    /// Device memory that the NIC reaches through this dma-buf, from its offset 0.
    DmaBuf(Arc<OwnedFd>),
}

/// A range of this PE's memory. It may be empty.
#[derive(Clone, Debug)]
pub struct Region {
    /// For messages: "host heap".
    pub name: &'static str,
    pub address: u64,
    pub len: u64,
    pub memory: Memory,
    /// Whether peers may name it. Otherwise it is only ever the local side.
    pub symmetric: bool,
}
