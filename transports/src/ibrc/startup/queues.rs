//! Makes one PE's queue pairs.

use std::sync::Arc;

use nix::errno::Errno;

use super::domain::failure;
use super::{Domain, Sizes};
use crate::Error;
use crate::ibrc::data::{MAX_INLINE, MESSAGE_BYTES};
use crate::ibrc::verbs::{Channel, CompletionQueue, QueuePair, QueueSizes, sys};

/// One queue pair to each PE, and where their sends complete.
pub struct Lane {
    pub pairs: Vec<QueuePair>,
    pub sent: Arc<CompletionQueue>,
}

impl Lane {
    pub fn peer_of(&self, completion: &sys::ibv_wc) -> Option<u32> {
        let is_its = |pair: &QueuePair| pair.number() == completion.qp_num;
        Some(self.pairs.iter().position(is_its)? as u32)
    }
}

pub struct Queues {
    pub links: Vec<Lane>,
    /// The progress thread answers atomics on these. All receives complete with their sends.
    pub answers: Lane,
    pub channel: Arc<Channel>,
    /// One queue pair, connected to itself, by which the progress thread reaches device memory.
    pub loopback: Lane,
    pub max_inline: u32,
}

impl Queues {
    pub fn new(domain: &Domain, sizes: &Sizes) -> Result<Self, Error> {
        let device = &domain.choice.mine().port.device;
        let channel = Channel::new(&domain.protection.context)
            .map_err(|errno| failure(format!("ibv_create_comp_channel on {device}"), errno, 0))?;
        let received = domain.completion_queue(sizes.service_completions(), Some(&channel))?;
        let mut maker = Maker {
            domain,
            inline_bytes: MAX_INLINE as u32,
        };
        let peers = || 0..sizes.peers;
        let mut links = Vec::new();
        for _ in 0..sizes.links {
            let sent = domain.completion_queue(sizes.peers * sizes.depth, None)?;
            links.push(maker.lane([&sent, &received], [sizes.depth, sizes.window], peers())?);
        }
        let depths = [sizes.answer_depth(), sizes.answers()];
        let answers = maker.lane([&received; 2], depths, peers())?;
        let (own, me) = (domain.completion_queue(4, None)?, domain.choice.pe);
        Ok(Self {
            links,
            answers,
            channel,
            loopback: maker.lane([&own; 2], [2, 1], me..me + 1)?,
            max_inline: maker.inline_bytes,
        })
    }

    /// The lanes that reach every PE. Each is connected to the same lane of its peers.
    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.links.iter().chain([&self.answers])
    }
}

struct Maker<'a> {
    domain: &'a Domain,
    /// No query tells the limit, so this falls until the device agrees.
    inline_bytes: u32,
}

impl Maker<'_> {
    fn lane(
        &mut self,
        completions: [&Arc<CompletionQueue>; 2],
        [sends, receives]: [u32; 2],
        peers: std::ops::Range<u32>,
    ) -> Result<Lane, Error> {
        let mut pairs = Vec::with_capacity(peers.len());
        for peer in peers.clone() {
            let pair = self.pair(completions, sends, receives, peer);
            pairs.push(pair.map_err(|errno| {
                let device = &self.domain.choice.mine().port.device;
                let operation = format!("ibv_create_qp for {sends} requests on {device}");
                // An entry with its inline data takes up to 256 bytes, and sizes are rounded up.
                failure(
                    operation,
                    errno,
                    u64::from(peers.end - peer) * u64::from(sends) * 512,
                )
            })?);
        }
        Ok(Lane {
            pairs,
            sent: completions[0].clone(),
        })
    }

    fn pair(
        &mut self,
        completions: [&Arc<CompletionQueue>; 2],
        sends: u32,
        receives: u32,
        peer: u32,
    ) -> Result<QueuePair, Errno> {
        loop {
            let sizes = QueueSizes {
                sends,
                receives,
                inline_bytes: self.inline_bytes,
            };
            match QueuePair::new(&self.domain.protection, completions, sizes, peer) {
                Err(Errno::EINVAL) if self.inline_bytes > MESSAGE_BYTES => self.inline_bytes -= 32,
                made => return made,
            }
        }
    }
}
