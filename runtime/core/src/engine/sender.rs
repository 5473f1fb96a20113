//! Turns operations into chains of work requests: credit, selective signalling and fences.
//!
//! A request only joins its peer's chain. All bookkeeping is done once for the whole chain.

use symheap_transports::{Error, Limits, Link, Operation, Order, Remote, WorkRequest};

use super::backlog::Backlog;

/// The most requests behind one doorbell. A completion is asked for once there have been as many.
const CHAIN: u32 = 64;
/// The most peers that have an unposted chain at once.
const OPEN_CHAINS: usize = 128;
/// The most marks that are told apart while outstanding. Further ones complete together.
const EPOCHS: u64 = 64;
/// The requests that a polled sender takes for full peers, before it takes no more for any of them.
const BACKLOG: usize = 16384;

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

/// One cache line.
#[derive(Clone)]
#[repr(align(64))]
struct Peer {
    /// Requests that wait for a doorbell. It has capacity only while the peer is in `Sender::open`.
    chain: Vec<WorkRequest>,
    /// How long `chain` may grow before it must be posted.
    chain_limit: usize,
    /// The number of fences before its latest request.
    fences: u64,
    /// Requests known to be complete.
    completed: u64,
    /// Requests posted and not known complete.
    in_flight: u32,
    /// Those of them that are still in the backlog.
    in_backlog: u32,
    /// Requests posted since the last one that asked for a completion.
    unsignalled: u32,
    /// Whether this peer is in `Sender::to_signal`.
    listed: bool,
    /// See [`Sender::signal_next_post`].
    signals_next: bool,
}

/// Why [`Sender::submit`] took nothing.
pub enum SubmitError {
    /// Call [`Sender::make_room`].
    Full,
    NoSuchPeer,
}

/// Feeds one link. It allocates only when it is made.
pub struct Sender {
    link: Box<dyn Link>,
    limits: Limits,
    signal_every: u32,
    peers: Box<[Peer]>,
    /// Peers that have a chain.
    open: Vec<u32>,
    spare_chains: Vec<Vec<WorkRequest>>,
    /// Peers that may have unsignalled requests.
    to_signal: Vec<u32>,
    backlog: Backlog,
    /// A chain on its way from there to the link.
    resumed: Vec<WorkRequest>,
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
            chain: Vec::new(),
            chain_limit: 0,
            fences: 0,
            completed: 0,
            in_backlog: 0,
            in_flight: 0,
            unsignalled: 0,
            listed: false,
            signals_next: false,
        };
        let chains = OPEN_CHAINS.min(n_pes as usize);
        Self {
            link,
            limits,
            signal_every: (limits.depth / 2).min(CHAIN),
            peers: vec![peer; n_pes as usize].into(),
            open: Vec::with_capacity(chains),
            spare_chains: (0..chains)
                .map(|_| Vec::with_capacity(CHAIN as usize))
                .collect(),
            to_signal: Vec::with_capacity(n_pes as usize),
            backlog: Backlog::new(0, 0),
            resumed: Vec::new(),
            in_flight: 0,
            fences: 0,
            due: [0; EPOCHS as usize],
            oldest: 0,
            current: 0,
            current_is_marked: false,
            counts: Counts::default(),
        }
    }

    /// The caller will poll whenever [`Self::expects_completions`], and keeps even inline sources
    /// until they are complete. So requests for a full peer can wait here.
    pub fn promise_to_poll(&mut self) {
        self.link.promise_to_poll();
        self.backlog = Backlog::new(BACKLOG + self.backlog_reserve(), self.peers.len());
        self.resumed.reserve(CHAIN as usize);
    }

    /// What all open chains, and a signal to each peer, could yet add to the backlog.
    fn backlog_reserve(&self) -> usize {
        OPEN_CHAINS.min(self.peers.len()) * CHAIN as usize + self.peers.len()
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// Whether `peer`'s queue can take a request. If not, ringing and polling will make room:
    /// less than half a queue is ever posted with no signal behind it.
    pub fn has_room(&self, peer: u32) -> bool {
        self.room(peer) > 0
    }

    /// The last slot is kept for [`Self::signal`].
    fn room(&self, peer: u32) -> u32 {
        let Peer {
            chain, in_flight, ..
        } = &self.peers[peer as usize];
        match (self.limits.depth - 1).saturating_sub(in_flight + chain.len() as u32) {
            0 if self.backlog.room() > self.backlog_reserve() => CHAIN,
            room => room,
        }
    }

    /// How many requests have been submitted to `peer`.
    pub fn submitted(&self, peer: u32) -> u64 {
        let peer = &self.peers[peer as usize];
        peer.completed + u64::from(peer.in_flight) + peer.chain.len() as u64
    }

    /// How many of them are known to be complete.
    pub fn completed(&self, peer: u32) -> u64 {
        self.peers[peer as usize].completed
    }

    /// Whether everything submitted to `peer` is known to be complete.
    pub fn is_idle(&self, peer: u32) -> bool {
        let peer = &self.peers[peer as usize];
        peer.in_flight == 0 && peer.chain.is_empty()
    }

    /// The same for all peers.
    pub fn is_all_idle(&self) -> bool {
        self.in_flight == 0 && !self.holds_requests()
    }

    /// Whether requests wait for [`Self::ring_doorbell`].
    pub fn holds_requests(&self) -> bool {
        !self.open.is_empty()
    }

    /// Drops the link, which ends its use of local memory. All later work fails.
    pub fn close(&mut self) {
        self.link = Box::new(Closed(self.limits));
    }

    /// Whether a completion is on its way, or the link has work that a poll starts.
    pub fn expects_completions(&self) -> bool {
        self.oldest < self.current
            || self.due[(self.current % EPOCHS) as usize] > 0
            || self.link.needs_poll()
    }

    /// Adds a request to `peer`'s chain. It follows at least what `order` says.
    ///
    /// # Safety
    /// The request must meet the conditions of [`Link::post`].
    #[inline(always)]
    pub unsafe fn submit(
        &mut self,
        peer: u32,
        operation: Operation,
        target: Remote,
        mut order: Order,
    ) -> Result<(), SubmitError> {
        let state = self
            .peers
            .get_mut(peer as usize)
            .ok_or(SubmitError::NoSuchPeer)?;
        let len = state.chain.len();
        if len >= state.chain_limit {
            return Err(SubmitError::Full);
        }
        if state.fences != self.fences {
            (state.fences, order) = (self.fences, Order::Fence);
        }
        let request = WorkRequest {
            operation,
            target,
            order,
            completion: None,
        };
        // SAFETY: `chain_limit` is never above the chain's capacity. `push` would put a call to the
        // allocator into the proxy's loop, and its values on the stack.
        unsafe {
            state.chain.as_mut_ptr().add(len).write(request);
            state.chain.set_len(len + 1);
        }
        Ok(())
    }

    /// Lets the next [`Self::submit`] to `peer` succeed, unless its queue is full.
    #[inline(never)]
    pub fn make_room(&mut self, peer: u32) -> Result<bool, Error> {
        if self.peers[peer as usize].chain.len() >= self.signal_every as usize {
            self.post(peer, false)?;
        }
        let room = self.room(peer) as usize;
        if room > 0 && self.peers[peer as usize].chain.capacity() == 0 {
            if self.spare_chains.is_empty() {
                self.ring_doorbell()?;
            }
            self.peers[peer as usize].chain = self.spare_chains.pop().expect("ringing frees them");
            self.open.push(peer);
        }
        let state = &mut self.peers[peer as usize];
        state.chain_limit = (state.chain.len() + room).min(self.signal_every as usize);
        Ok(room > 0)
    }

    /// Orders what follows after what came before, for each peer.
    pub fn fence(&mut self) {
        self.fences += 1;
    }

    /// Posts `peer`'s chain so that a completion will vouch for everything submitted to it.
    pub fn signal(&mut self, peer: u32) -> Result<(), Error> {
        self.post(peer, true)
    }

    /// Makes the next post of `peer`'s chain ask for a completion, which saves a later mark a request.
    pub fn signal_next_post(&mut self, peer: u32) {
        self.peers[peer as usize].signals_next = true;
    }

    /// Posts everything, and returns a mark that is passed once all of it is complete.
    pub fn mark(&mut self) -> Result<Mark, Error> {
        self.close_chains(true)?;
        while let Some(&peer) = self.to_signal.last() {
            self.signal(peer)?;
            self.peers[peer as usize].listed = false;
            self.to_signal.pop();
        }
        let mark = Mark(self.current);
        self.current_is_marked = true;
        self.advance_epochs();
        Ok(mark)
    }

    pub fn has_passed(&self, mark: Mark) -> bool {
        mark.0 < self.oldest
    }

    /// Posts every chain.
    pub fn ring_doorbell(&mut self) -> Result<(), Error> {
        self.close_chains(false)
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
            peer.completed += u64::from(covered);
            self.due[(id >> 40) as usize] -= 1;
            if peer.in_backlog > 0 {
                self.resume(id as u32)?;
            }
        }
        self.counts.completions += count as u64;
        self.advance_epochs();
        Ok(count > 0)
    }

    /// Posts as much of `peer`'s backlog as its queue takes.
    #[cold]
    fn resume(&mut self, peer: u32) -> Result<(), Error> {
        let state = &mut self.peers[peer as usize];
        loop {
            let room = self.limits.depth - (state.in_flight - state.in_backlog);
            let count = room.min(state.in_backlog).min(CHAIN);
            if count == 0 {
                return Ok(());
            }
            state.in_backlog -= count;
            self.counts.doorbells += 1;
            self.resumed.clear();
            self.resumed
                .extend((0..count).map(|_| self.backlog.pop(peer)));
            // SAFETY: `submit`'s callers vouch for the memory.
            unsafe { self.link.post(peer, &self.resumed) }?;
        }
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

    fn close_chains(&mut self, signalled: bool) -> Result<(), Error> {
        while let Some(&peer) = self.open.last() {
            self.post(peer, signalled)?;
            self.open.pop();
            self.spare_chains
                .push(std::mem::take(&mut self.peers[peer as usize].chain));
        }
        Ok(())
    }

    /// Empties `peer`'s chain. If `signalled`, no request is left without a completion behind it.
    fn post(&mut self, peer: u32, signalled: bool) -> Result<(), Error> {
        let state = &mut self.peers[peer as usize];
        state.chain_limit = 0;
        let mut nop = [WorkRequest {
            operation: Operation::Nop,
            target: Remote::default(),
            order: Order::Any,
            completion: None,
        }];
        let chain = match &mut state.chain[..] {
            [] if signalled && state.unsignalled > 0 => &mut nop,
            [] => return Ok(()),
            chain => chain,
        };
        let len = chain.len();
        self.counts.work_requests += len as u64;
        self.in_flight += len as u64;
        state.in_flight += len as u32;
        state.unsignalled += len as u32;
        if signalled || state.signals_next || state.unsignalled >= self.signal_every {
            state.signals_next = false;
            let (epoch, covered) = (
                self.current % EPOCHS,
                std::mem::take(&mut state.unsignalled),
            );
            self.due[epoch as usize] += 1;
            // The id holds its epoch, the requests that it vouches for, and its peer.
            chain[len - 1].completion =
                Some(epoch << 40 | u64::from(covered) << 32 | u64::from(peer));
        } else if !std::mem::replace(&mut state.listed, true) {
            self.to_signal.push(peer);
        }
        if state.in_backlog > 0 || state.in_flight > self.limits.depth {
            chain
                .iter()
                .for_each(|&request| self.backlog.push(peer, request));
            state.in_backlog += len as u32;
            state.chain.clear();
            return self.resume(peer);
        }
        self.counts.doorbells += 1;
        // SAFETY: `submit`'s callers vouch for the memory, and `make_room` for the depth.
        let posted = unsafe { self.link.post(peer, chain) };
        state.chain.clear();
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
