//! Turns operations into chains of work requests: credit, selective signalling and fences.

use symheap_transports::{Error, Limits, Link, Operation, Remote, WorkRequest};

/// The most requests behind one doorbell, and between two completions.
const CHAIN: u32 = 64;
/// The most peers that have an unposted chain at once.
const OPEN_CHAINS: usize = 128;
/// The most marks that are told apart while outstanding. Further ones complete together.
const EPOCHS: u64 = 64;
const NO_CHAIN: u32 = u32::MAX;

/// What a sender has asked of its link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub work_requests: u64,
    pub doorbells: u64,
    pub completions: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.work_requests += other.work_requests;
        self.doorbells += other.doorbells;
        self.completions += other.completions;
    }
}

/// A point in the stream of requests to all peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64);

#[derive(Clone)]
struct Peer {
    /// Requests submitted and not known complete.
    in_flight: u32,
    /// Requests since the last one that asked for a completion.
    unsignalled: u32,
    chain: u32,
    /// Whether this peer is in `Sender::to_signal`.
    listed: bool,
    /// The number of fences before the last read or atomic that no fence covers yet.
    unfenced_read: Option<u64>,
}

struct Chain {
    peer: u32,
    requests: Vec<WorkRequest>,
}

/// Feeds one link. It allocates only when it is made.
pub struct Sender {
    link: Box<dyn Link>,
    limits: Limits,
    signal_every: u32,
    peers: Box<[Peer]>,
    chains: Box<[Chain]>,
    open_chains: usize,
    /// Peers that may have unsignalled requests.
    to_signal: Vec<u32>,
    in_flight: u64,
    fences: u64,
    /// Completions still due, for each epoch from `oldest` to `current`. A mark ends an epoch.
    due: [u32; EPOCHS as usize],
    oldest: u64,
    current: u64,
    current_is_marked: bool,
    counts: Counts,
}

impl Sender {
    /// The most distinct marks that have not passed, and the one that just has.
    pub const MAX_MARKS: usize = EPOCHS as usize + 1;

    pub fn new(link: Box<dyn Link>, n_pes: u32) -> Self {
        let limits = link.limits();
        let peer = Peer {
            in_flight: 0,
            unsignalled: 0,
            chain: NO_CHAIN,
            listed: false,
            unfenced_read: None,
        };
        let chain = |_| Chain {
            peer: 0,
            requests: Vec::with_capacity(CHAIN as usize),
        };
        Self {
            link,
            limits,
            signal_every: (limits.depth / 2).min(CHAIN),
            peers: vec![peer; n_pes as usize].into(),
            chains: (0..OPEN_CHAINS.min(n_pes as usize)).map(chain).collect(),
            open_chains: 0,
            to_signal: Vec::with_capacity(n_pes as usize),
            in_flight: 0,
            fences: 0,
            due: [0; EPOCHS as usize],
            oldest: 0,
            current: 0,
            current_is_marked: false,
            counts: Counts::default(),
        }
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// Whether `peer` can take a request. If not, ringing and polling will make room: signals
    /// come at least every half queue. The last slot is kept for [`Self::signal`].
    #[inline]
    pub fn has_room(&self, peer: u32) -> bool {
        self.peers[peer as usize].in_flight < self.limits.depth - 1
    }

    /// Whether everything submitted to `peer` is known to be complete.
    pub fn is_idle(&self, peer: u32) -> bool {
        self.peers[peer as usize].in_flight == 0
    }

    /// Requests to all peers that are not known to be complete.
    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    /// The peers of those requests.
    pub fn busy_peers(&self) -> impl Iterator<Item = u32> {
        (0..self.peers.len() as u32).filter(|&peer| !self.is_idle(peer))
    }

    /// Whether requests wait for [`Self::ring`].
    pub fn holds_requests(&self) -> bool {
        self.open_chains > 0
    }

    /// Drops the link, which ends its use of local memory. All later work fails.
    pub fn close(&mut self) {
        self.link = Box::new(Closed(self.limits));
    }

    /// Whether a completion is on its way.
    pub fn expects_completions(&self) -> bool {
        self.oldest < self.current || self.due[(self.current % EPOCHS) as usize] > 0
    }

    /// Adds a request to `peer`'s chain, which is posted when full or at [`Self::ring`].
    ///
    /// # Safety
    /// `peer` must have room, and the request must meet the conditions of [`Link::post`].
    #[inline]
    pub unsafe fn submit(
        &mut self,
        peer: u32,
        operation: Operation,
        target: Remote,
    ) -> Result<(), Error> {
        let chain = match self.peers[peer as usize].chain {
            NO_CHAIN => self.open_chain(peer)?,
            chain => chain as usize,
        };
        let state = &mut self.peers[peer as usize];
        let fence = state
            .unfenced_read
            .take_if(|fences| *fences < self.fences)
            .is_some();
        if matches!(operation, Operation::Read { .. } | Operation::Atomic { .. }) {
            state.unfenced_read = Some(self.fences);
        }
        self.in_flight += 1;
        state.in_flight += 1;
        state.unsignalled += 1;
        let completion = if state.unsignalled >= self.signal_every {
            Some(self.expect_completion(peer))
        } else {
            if !state.listed {
                state.listed = true;
                self.to_signal.push(peer);
            }
            None
        };
        let requests = &mut self.chains[chain].requests;
        requests.push(WorkRequest {
            operation,
            target,
            fence,
            completion,
        });
        if requests.len() == CHAIN as usize {
            self.post(chain)
        } else {
            Ok(())
        }
    }

    /// Orders what follows after what came before, for each peer. Writes are in order anyway.
    pub fn fence(&mut self) {
        self.fences += 1;
    }

    /// Makes sure that a completion will vouch for everything submitted to `peer`.
    pub fn signal(&mut self, peer: u32) -> Result<(), Error> {
        let state = &self.peers[peer as usize];
        if state.unsignalled == 0 {
            return Ok(());
        }
        let mut chain = state.chain as usize;
        if self
            .chains
            .get(chain)
            .is_none_or(|chain| chain.requests.is_empty())
        {
            // SAFETY: the last submit left the spare slot free, and a Nop names no memory.
            unsafe { self.submit(peer, Operation::Nop, Remote::default())? };
            chain = self.peers[peer as usize].chain as usize;
        }
        if self.peers[peer as usize].unsignalled > 0 {
            let completion = Some(self.expect_completion(peer));
            self.chains[chain]
                .requests
                .last_mut()
                .expect("the chain is not empty")
                .completion = completion;
        }
        Ok(())
    }

    /// Posts everything, and returns a mark that is passed once all of it is complete.
    pub fn mark(&mut self) -> Result<Mark, Error> {
        while let Some(&peer) = self.to_signal.last() {
            self.signal(peer)?;
            self.peers[peer as usize].listed = false;
            self.to_signal.pop();
        }
        self.ring()?;
        let mark = Mark(self.current);
        self.current_is_marked = true;
        self.advance_epochs();
        Ok(mark)
    }

    pub fn has_passed(&self, mark: Mark) -> bool {
        mark.0 < self.oldest
    }

    /// Posts every chain.
    pub fn ring(&mut self) -> Result<(), Error> {
        while self.open_chains > 0 {
            self.open_chains -= 1;
            self.peers[self.chains[self.open_chains].peer as usize].chain = NO_CHAIN;
            self.post(self.open_chains)?;
        }
        Ok(())
    }

    /// Takes in completions. True if there were any.
    pub fn poll(&mut self) -> Result<bool, Error> {
        let mut ids = [0; 16];
        let count = self.link.poll(&mut ids)?;
        for &id in &ids[..count] {
            let peer = &mut self.peers[id as u32 as usize];
            let covered = (id >> 32) as u8;
            self.in_flight -= u64::from(covered);
            peer.in_flight -= u32::from(covered);
            if peer.in_flight == 0 {
                peer.unfenced_read = None;
            }
            self.due[(id >> 40) as usize] -= 1;
        }
        self.counts.completions += count as u64;
        self.advance_epochs();
        Ok(count > 0)
    }

    /// A completion's id holds its epoch, the requests that it vouches for, and its peer.
    fn expect_completion(&mut self, peer: u32) -> u64 {
        let covered = std::mem::take(&mut self.peers[peer as usize].unsignalled);
        let epoch = self.current % EPOCHS;
        self.due[epoch as usize] += 1;
        epoch << 40 | u64::from(covered) << 32 | u64::from(peer)
    }

    fn advance_epochs(&mut self) {
        loop {
            while self.oldest < self.current && self.due[(self.oldest % EPOCHS) as usize] == 0 {
                self.oldest += 1;
            }
            if !self.current_is_marked || self.current - self.oldest == EPOCHS - 1 {
                return;
            }
            self.current += 1;
            self.current_is_marked = false;
        }
    }

    fn open_chain(&mut self, peer: u32) -> Result<usize, Error> {
        if self.open_chains == self.chains.len() {
            self.ring()?;
        }
        let chain = self.open_chains;
        self.open_chains += 1;
        self.chains[chain].peer = peer;
        self.peers[peer as usize].chain = chain as u32;
        Ok(chain)
    }

    fn post(&mut self, chain: usize) -> Result<(), Error> {
        let Chain { peer, requests } = &mut self.chains[chain];
        if requests.is_empty() {
            return Ok(());
        }
        self.counts.doorbells += 1;
        self.counts.work_requests += requests.len() as u64;
        // SAFETY: `submit`'s callers vouch for the memory, and `has_room` for the depth.
        let posted = unsafe { self.link.post(*peer, requests) };
        requests.clear();
        posted
    }
}

struct Closed(Limits);

impl Link for Closed {
    fn limits(&self) -> Limits {
        self.0
    }

    unsafe fn post(&mut self, _: u32, _: &[WorkRequest]) -> Result<(), Error> {
        Err(Error::JobFailed)
    }

    fn poll(&mut self, _: &mut [u64]) -> Result<usize, Error> {
        Err(Error::JobFailed)
    }
}
