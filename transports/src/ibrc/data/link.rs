//! One thread's queue pairs.

use std::collections::VecDeque;
use std::sync::Arc;

use nix::errno::Errno;

use super::Chain;
use super::backlog::is_served;
use super::service::Service;
use crate::ibrc::startup::Lane;
use crate::ibrc::verbs::sys;
use crate::{Error, Limits, Link, WorkRequest};

const POLL_BATCH: usize = 32;

/// A completion that the NIC has reported, and that may still need an answer.
struct Parked {
    id: u64,
    /// The peer, and how many answers it must have given.
    needs: Option<(u32, u64)>,
}

pub struct RcLink {
    lane: Arc<Lane>,
    chain: Chain,
    /// By peer: whether its work goes through the backlog. Otherwise no lock is taken.
    diverted: Vec<bool>,
    /// The peers for which that is so.
    diverted_peers: Vec<u32>,
    parked: VecDeque<Parked>,
    completions: [sys::ibv_wc; POLL_BATCH],

    index: usize,
    service: Arc<Service>,
}

impl RcLink {
    pub fn new(service: Arc<Service>, index: usize, lane: Arc<Lane>) -> Self {
        let sizes = service.shared.sizes;
        Self {
            lane,
            chain: Chain::new(sizes.depth),
            diverted: vec![false; sizes.peers as usize],
            diverted_peers: Vec::with_capacity(sizes.peers as usize),
            parked: VecDeque::with_capacity((sizes.peers * sizes.depth) as usize),
            completions: [Default::default(); POLL_BATCH],

            index,
            service,
        }
    }

    /// # Safety
    /// As for [`Link::post`].
    #[cold]
    unsafe fn divert(&mut self, peer: u32, chain: &[WorkRequest]) -> Result<(), Errno> {
        if !std::mem::replace(&mut self.diverted[peer as usize], true) {
            self.diverted_peers.push(peer);
        }
        let mut backlog = self.service.backlogs[self.index].lock();
        let waiting = backlog.as_mut().ok_or(Errno::EBADF)?;
        // SAFETY: the caller vouches for the chain.
        unsafe { waiting.submit(&self.service.shared, peer, chain) }
    }

    /// The slow half of `poll`, while atomics are with progress threads. `fresh` completions
    /// have just come from the NIC.
    #[cold]
    fn poll_parked(&mut self, fresh: usize, ids: &mut [u64]) -> Result<usize, Error> {
        self.service.serve();

        let mut backlog = self.service.backlogs[self.index].lock();
        let waiting = backlog.as_mut().ok_or(Error::JobFailed)?;
        for completion in &self.completions[..fresh] {
            let (mut id, mut needs) = (completion.wr_id, None);
            if completion.opcode == sys::IBV_WC_SEND {
                let peer = completion.wr_id as u32;
                let Some((reported, answers)) = waiting.take_signalled(peer) else {
                    continue;
                };
                (id, needs) = (reported, Some((peer, answers)));
            }
            self.parked.push_back(Parked { id, needs });
        }
        // This keeps each peer's order: what needs no answer was only posted once all earlier
        // messages to its peer had theirs.
        let mut count = 0;
        self.parked.retain(|parked| {
            let ready = count < ids.len()
                && (parked.needs).is_none_or(|(peer, answers)| waiting.answered(peer) >= answers);
            if ready {
                ids[count] = parked.id;
                count += 1;
            }
            !ready
        });
        self.diverted_peers.retain(|&peer| {
            self.diverted[peer as usize] = !waiting.is_clear(peer);
            self.diverted[peer as usize]
        });
        Ok(count)
    }

    /// Some providers refuse posts to a queue pair that has failed.
    #[cold]
    fn refused(&self, peer: u32, errno: Errno) -> Error {
        let shared = &self.service.shared;
        let symptom = |peer| shared.call_failed("ibv_post_send", peer, errno);
        shared
            .faults
            .record(shared.find_cause(&self.lane, peer, symptom))
    }

    /// Fills the front of `self.completions`.
    #[inline]
    fn poll_nic(&mut self, most: usize) -> Result<usize, Error> {
        let (shared, lane) = (&self.service.shared, &*self.lane);
        let error = match lane.sent.poll(&mut self.completions[..most]) {
            Ok(done) => match done.iter().find(|it| it.status != sys::IBV_WC_SUCCESS) {
                None => return Ok(done.len()),
                Some(failed) => shared.cause_among(lane, done).unwrap_or_else(|| {
                    let peer = lane.peer_of(failed).unwrap_or(0);
                    shared.find_cause(lane, peer, |peer| shared.completion_failed(peer, failed))
                }),
            },
            Err(errno) => shared.device_call_failed("ibv_poll_cq", errno),
        };
        Err(shared.faults.record(error))
    }
}

impl Link for RcLink {
    fn limits(&self) -> Limits {
        let shared = &self.service.shared;
        Limits {
            depth: shared.sizes.depth,
            max_message: shared.sizes.max_message,
            max_inline: shared.keys.max_inline,
            reaches_unregistered: false,
        }
    }

    unsafe fn post(&mut self, peer: u32, chain: &[WorkRequest]) -> Result<(), Error> {
        let shared = &*self.service.shared;
        let needs_backlog = self.diverted[peer as usize]
            || (chain.iter()).any(|work| is_served(work, shared.sizes.atomics));
        // SAFETY: the caller vouches for the chain.
        let posted = unsafe {
            if needs_backlog {
                self.divert(peer, chain)
            } else {
                for work in chain {
                    self.chain.push(&shared.keys, peer, work);
                }
                self.chain.ring(&self.lane.pairs[peer as usize])
            }
        };
        posted.map_err(|errno| self.refused(peer, errno))
    }

    fn poll(&mut self, ids: &mut [u64]) -> Result<usize, Error> {
        if let Some(failure) = self.service.shared.faults.first() {
            return Err(failure);
        }
        let fresh = self.poll_nic(ids.len().min(POLL_BATCH))?;
        let done = &self.completions[..fresh];
        // A message's answer can come before the NIC reports it sent.
        if !self.diverted_peers.is_empty()
            || !self.parked.is_empty()
            || done.iter().any(|it| it.opcode == sys::IBV_WC_SEND)
        {
            return self.poll_parked(fresh, ids);
        }
        for (id, completion) in ids.iter_mut().zip(done) {
            *id = completion.wr_id;
        }
        Ok(fresh)
    }
}

impl Drop for RcLink {
    /// The queue pairs go with the link, so that nothing touches the caller's memory afterwards.
    fn drop(&mut self) {
        self.service.backlogs[self.index].lock().take();
    }
}
