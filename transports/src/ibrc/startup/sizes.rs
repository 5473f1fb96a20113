//! How large the queues are. Every PE works out the same.

use crate::Error;
use crate::ibrc::Capabilities;

/// Send-queue entries that a link spreads over its peers, unless that leaves each too few.
const ENTRIES_PER_LINK: u32 = 16384;
const DEPTHS: std::ops::RangeInclusive<u32> = 32..=512;
const LEAST_DEPTH: u32 = 4;
const MOST_WINDOW: u32 = 16;
/// A length of 2 GiB is encoded as 0 by some devices, and hardware stops at 1 GiB.
const MOST_MESSAGE: u32 = 1 << 30;
/// Each costs the target a resource on every queue pair, and hardware gains nothing from more.
const MOST_READS_IN_FLIGHT: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub peers: u32,
    pub links: u32,
    /// Of each of a link's send queues.
    pub depth: u32,
    /// Atomics that a link may have waiting for one peer's progress thread.
    pub window: u32,
    pub max_message: u32,
    pub reads_in_flight: u8,
    /// Whether every PE's NIC claims to do atomics.
    pub atomics: bool,
}

impl Sizes {
    /// Takes one device for each PE.
    pub fn new(devices: &[Capabilities], links: usize) -> Result<Self, Error> {
        let least = |of: fn(&Capabilities) -> u32| devices.iter().map(of).min().unwrap_or(0);
        let (peers, links) = (devices.len().max(1) as u32, links as u32);
        let max_depth = least(|device| device.max_queue_depth);
        // A failure completes every request, signalled or not, and an overrun destroys the queue.
        let completions = least(|device| device.max_completions);
        let depth = (ENTRIES_PER_LINK / peers)
            .clamp(*DEPTHS.start(), *DEPTHS.end())
            .min(max_depth)
            .min(completions / peers);
        let window = (depth / 8)
            .clamp(1, MOST_WINDOW)
            .min(max_depth / (2 * links.max(1)))
            .min(completions / peers / (4 * links.max(1)));
        if depth < LEAST_DEPTH || window == 0 {
            return Err(Error::Failed {
                operation: format!("sizing queues for {peers} PEs"),
                cause: format!(
                    "the job's smallest NIC has room for only {completions} completions, and \
                     {max_depth} requests in a queue"
                ),
                remedy: "Run fewer PEs, or exclude that NIC with SYMHEAP_HCA".into(),
            });
        }
        let reads = least(|device| device.max_reads_in_flight.into()) as u8;
        Ok(Self {
            peers,
            links,
            depth,
            window,
            max_message: least(|device| device.max_message).min(MOST_MESSAGE),
            reads_in_flight: reads.min(MOST_READS_IN_FLIGHT),
            atomics: devices.iter().all(|device| device.atomics),
        })
    }

    /// Answers that one peer can be owed at once.
    pub fn answers(&self) -> u32 {
        self.links.max(1) * self.window
    }

    /// Twice what can be owed, so that only some answers need a completion.
    pub fn answer_depth(&self) -> u32 {
        2 * self.answers()
    }

    /// The progress thread hears of requests received, answers received and answers sent.
    pub fn service_completions(&self) -> u32 {
        self.peers * (2 * self.answers() + self.answer_depth())
    }
}
