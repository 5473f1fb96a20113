//! All of a PE's connections. Whichever thread holds the engine moves them along.

use std::time::Duration;

use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};

use super::acceptor::{Acceptor, Member};
use super::explain::Names;
use super::peer::{Dialler, Peer};
use super::session::{Inbox, SessionContext};
use super::socket::{Socket, Token};
use super::stream::Fault;
use crate::piece::PieceTable;
use crate::{Error, Piece, WorkRequest};

/// Gathered requests are sent once they amount to this much.
const MOST_GATHERED: usize = 16 << 10;

/// How often in a row a waiting caller tries only the likeliest socket.
const HOT_TRIES: u32 = 3;

enum Slot {
    Unused,
    Used(Box<Peer>),
    /// Requests may have been lost, so later ones must not get through.
    Lost(Box<Error>),
}

pub struct Engine {
    /// By PE number.
    slots: Vec<Slot>,
    in_use: usize,
    acceptor: Acceptor,
    dialler: Dialler,
    context: SessionContext,
    inbox: Inbox,
    names: Names,
    /// Peers with requests that are held, to share a send with later ones.
    gathering: Vec<u32>,
    /// The peer that was heard from last, and how often in a row it has been tried alone.
    hot: (u32, u32),
    failure: Option<Error>,
    test_buffer: Vec<u8>,
}

impl Engine {
    pub fn new(listener: Socket, dialler: Dialler, context: SessionContext, names: Names) -> Self {
        Self {
            slots: dialler.addresses.iter().map(|_| Slot::Unused).collect(),
            in_use: 0,
            acceptor: Acceptor::new(listener, dialler.me, dialler.secret()),
            dialler,
            context,
            inbox: Inbox::default(),
            names,
            gathering: Vec::new(),
            hot: (0, 0),
            failure: None,
            test_buffer: Vec::new(),
        }
    }

    /// Serves `pieces` from now on. `changed` is the one that has come or gone.
    ///
    /// # Safety
    /// As for [`SessionContext::serve`].
    pub unsafe fn serve(&mut self, pieces: PieceTable<u64>, changed: &Piece) {
        self.names
            .regions
            .entry(changed.region)
            .or_insert(changed.name);
        // SAFETY: the caller vouches for the memory.
        unsafe { self.context.serve(pieces) };
    }

    /// The address of `len` bytes that last as long as the engine, and so outlast any payload.
    pub fn test_buffer(&mut self, len: usize) -> u64 {
        assert!(self.test_buffer.is_empty());
        self.test_buffer = vec![0; len];
        self.test_buffer.as_mut_ptr() as u64
    }

    pub fn has_peers(&self) -> bool {
        self.in_use > 0
    }

    pub fn is_gathering(&self) -> bool {
        !self.gathering.is_empty()
    }

    /// The first loss of a peer.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Queues `chain` and sends it. If `gather` is set, that may be left to the next `drive`.
    ///
    /// # Safety
    /// As for [`Link::post`](crate::Link::post).
    pub unsafe fn post(
        &mut self,
        link: usize,
        pe: u32,
        chain: &[WorkRequest],
        gather: bool,
    ) -> Result<(), Error> {
        let is_new = self.occupy(pe);
        if let Slot::Used(peer) = &mut self.slots[pe as usize] {
            let was_empty = peer.session.outbox.is_empty();
            // SAFETY: the caller vouches for the chain.
            unsafe { peer.session.post(link, chain) };
            let outbox = &peer.session.outbox;
            let outcome = if is_new {
                peer.dial(&self.dialler)
            } else if gather && outbox.buffered() < MOST_GATHERED && !outbox.has_lent() {
                // Otherwise it is listed already, or waits for its socket.
                if was_empty && self.gathering.last() != Some(&pe) {
                    self.gathering.push(pe);
                }
                Ok(())
            } else {
                peer.flush()
            };
            self.settle(pe, outcome);
        }
        match &self.slots[pe as usize] {
            Slot::Lost(error) => Err((**error).clone()),
            _ => Ok(()),
        }
    }

    /// True if the slot was unused.
    fn occupy(&mut self, pe: u32) -> bool {
        let slot = &mut self.slots[pe as usize];
        let is_new = matches!(slot, Slot::Unused);
        if is_new {
            *slot = Slot::Used(Box::new(Peer::new(pe)));
            self.in_use += 1;
        }
        is_new
    }

    /// Like `drive`, for a caller that will be back at once. Most calls only read the socket
    /// that spoke last, which saves the system call that finds it.
    pub fn drive_briefly(&mut self) -> bool {
        let (pe, tries) = self.hot;
        if tries >= HOT_TRIES || self.is_gathering() {
            return self.drive();
        }
        self.hot.1 += 1;
        self.advance(pe, true)
    }

    /// Does what can be done without waiting. True if there was anything.
    pub fn drive(&mut self) -> bool {
        self.hot.1 = 0;
        let mut worked = self.is_gathering();
        while let Some(pe) = self.gathering.pop() {
            self.advance(pe, false);
        }
        let mut events = [EpollEvent::empty(); 16];
        let ready = (self.dialler.sockets.epoll).wait(&mut events, EpollTimeout::ZERO);
        for event in &events[..ready.unwrap_or(0)] {
            worked = true;
            match Token::of(event) {
                Token::Listener => self.acceptor.accept(),
                Token::Pending(number) => {
                    if let Some(member) = self.acceptor.read_hello(number) {
                        self.admit(member);
                    }
                }
                Token::Peer(pe) => {
                    self.hot.0 = pe;
                    self.advance(pe, event.events() != EpollFlags::EPOLLOUT);
                }
            }
        }
        worked
    }

    fn advance(&mut self, pe: u32, readable: bool) -> bool {
        let Slot::Used(peer) = &mut self.slots[pe as usize] else {
            return false;
        };
        let outcome = peer.advance(readable, &self.dialler, &mut self.inbox, &self.context);
        self.settle(pe, outcome.map(drop));
        outcome != Ok(false)
    }

    fn admit(&mut self, member: Member) {
        let pe = member.pe;
        if pe as usize >= self.slots.len() || pe == self.dialler.me {
            return;
        }
        self.occupy(pe);
        if let Slot::Used(peer) = &mut self.slots[pe as usize] {
            let outcome = peer.adopt(member, self.dialler.me);
            self.settle(pe, outcome);
        }
    }

    /// Lets `elapsed` pass: dials again, and gives up on the silent.
    pub fn tick(&mut self, elapsed: Duration) {
        self.acceptor.tick(elapsed);
        symheap_process::lock(&self.dialler.sockets.splicer).release();
        self.for_each_peer(|peer, dialler| peer.tick(elapsed, dialler));
    }

    /// Makes sure that no buffer of `link` is touched again.
    pub fn forget_link(&mut self, link: usize) {
        self.for_each_peer(|Peer { session, .. }, _| {
            match session.outbox.borrows_from(link) || session.requests.borrow_from(link) {
                true => Err(Fault::Abandoned),
                false => Ok(()),
            }
        });
    }

    pub fn leave(&mut self) {
        self.for_each_peer(|peer, _| {
            peer.leave();
            Ok(())
        });
    }

    fn for_each_peer(&mut self, step: impl Fn(&mut Peer, &Dialler) -> Result<(), Fault>) {
        for pe in 0..self.slots.len() {
            if let Slot::Used(peer) = &mut self.slots[pe] {
                let outcome = step(peer, &self.dialler);
                self.settle(pe as u32, outcome);
            }
        }
    }

    #[inline]
    fn settle(&mut self, pe: u32, outcome: Result<(), Fault>) {
        if let Err(fault) = outcome {
            self.close(pe, fault);
        }
    }

    /// The end of a connection is a failure only for the side whose requests are in doubt. So
    /// nothing that merely arrives can fail the job, and an idle connection is just made anew.
    #[cold]
    fn close(&mut self, pe: u32, fault: Fault) {
        let slot = &mut self.slots[pe as usize];
        let Slot::Used(mut peer) = std::mem::replace(slot, Slot::Unused) else {
            return;
        };
        self.in_use -= 1;
        let fault = peer.final_cause(fault, &mut self.inbox, &self.context);
        let requests = &peer.session.requests;
        let error = (self.names).explain(pe, &self.dialler, peer.is_open(), fault);
        if fault != Fault::Left && requests.are_confirmed() {
            symheap_log::debug!("no request was open when {error}");
            return;
        }
        let is_intended = match fault {
            Fault::Left => !requests.awaits_reply(),
            fault => fault == Fault::Abandoned,
        };
        if !is_intended {
            self.failure.get_or_insert_with(|| error.clone());
        }
        *slot = Slot::Lost(Box::new(error));
    }
}
