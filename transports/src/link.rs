//! What every transport offers.

use std::sync::Arc;

use crate::{Error, WorkRequest};

/// What a link can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Requests to one peer that may be posted and not yet known complete. At least 4.
    pub depth: u32,
    /// The longest read or write.
    pub max_message: u32,
    /// A write of up to this many bytes of host memory, registered or not, has been copied
    /// when `post` returns.
    pub max_inline: u32,
    /// Whether any read or write may name unregistered host memory.
    pub reaches_unregistered: bool,
}

/// One ordered queue to each PE, this one included, for one thread at a time.
///
/// The order is that of an RC queue pair. Requests to one peer take effect after all earlier
/// writes to it, and atomics after earlier atomics; they may overtake earlier reads and atomics
/// unless they, or a request before them, ask for a fence. Bytes within one write land in any order. Completions from one
/// peer come in order, and each vouches for every earlier request to that peer.
pub trait Link: Send {
    fn limits(&self) -> Limits;

    /// Starts all of `chain` with one doorbell. It never waits for the peer, and the work
    /// finishes whether or not `poll` is called.
    ///
    /// # Safety
    /// The chain must respect [`Limits`], and each target must lie inside its region. Each
    /// local range must stay valid until its request is complete or the link is dropped.
    unsafe fn post(&mut self, peer: u32, chain: &[WorkRequest]) -> Result<(), Error>;

    /// Fills the front of `completions` with the ids of finished requests and returns how many.
    fn poll(&mut self, completions: &mut [u64]) -> Result<usize, Error>;
}

/// The serving side of a transport. A thread of its own serves peers while the program computes.
///
/// The regions must outlive the endpoint and its links. Dropping them never waits for a peer.
pub trait Endpoint: Send + Sync {
    /// Lets a waiting caller do the serving, which spares a wake-up. True if there was work.
    fn serve(&self) -> bool;

    /// The path to the peers and why it was chosen, for the log.
    fn describe(&self) -> String;
}

/// A transport that has started on every PE and has carried a real write.
pub struct Connected {
    pub endpoint: Arc<dyn Endpoint>,
    pub links: Vec<Box<dyn Link>>,
    /// Whether the NIC does 64-bit atomics. If so, the CPU's are not atomic against them.
    pub nic_atomics: bool,
    /// Queue-pair transitions that had to be tried again.
    pub qp_retries: u64,
}
