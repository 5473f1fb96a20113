//! Takes messages off the NIC: serves peers' atomics, and hands answers to the links.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use super::backlog::Backlog;
use super::chain::Options;
use super::message::{self, Message};
use super::{Chain, Loopback, Shared, agent};
use crate::Error;
use crate::ibrc::startup::Lane;
use crate::ibrc::verbs::sys;

/// Marks the id of an answer that was sent; the rest is the peer. Other ids are inboxes.
const ANSWER_SENT: u64 = 1 << 63;

/// Whom an inbox listens to.
#[derive(Clone, Copy)]
struct Origin {
    peer: u32,
    /// The link whose requests it takes. `None` takes answers.
    link: Option<usize>,
}

/// Answers to one peer. A send-queue entry is free only once a later completion was polled.
#[derive(Clone, Copy, Default)]
struct Outgoing {
    in_queue: u32,
    since_signal: u32,
}

struct Desk {
    arrived: VecDeque<(Origin, Message)>,
    outgoing: Vec<Outgoing>,
    completions: [sys::ibv_wc; 16],
    chain: Chain,
}

pub struct Service {
    pub(super) backlogs: Vec<Backlog>,
    pub answers: Lane,
    loopback: Lane,
    /// Whoever holds this is the one agent for the atomics that the NIC does not do.
    desk: Mutex<Desk>,
    /// Publishes nothing else, so needs no ordering.
    pub stopping: AtomicBool,
    pub(super) shared: Arc<Shared>,
}

impl Service {
    pub(super) fn new(
        shared: Arc<Shared>,
        backlogs: Vec<Backlog>,
        answers: Lane,
        loopback: Lane,
    ) -> Result<Self, Error> {
        let sizes = shared.sizes;
        let inboxes = (2 * sizes.links * sizes.peers * sizes.window) as usize;
        let service = Self {
            backlogs,
            answers,
            loopback,
            desk: Mutex::new(Desk {
                arrived: VecDeque::with_capacity(inboxes),
                outgoing: vec![Outgoing::default(); sizes.peers as usize],
                completions: Default::default(),
                chain: Chain::new(1),
            }),
            stopping: AtomicBool::new(false),
            shared,
        };
        (0..inboxes).try_for_each(|inbox| service.listen(inbox))?;
        Ok(service)
    }

    /// Inboxes come in groups of one window for each peer: a group for each link's requests,
    /// then as many for answers.
    fn origin(&self, inbox: usize) -> Origin {
        let sizes = &self.shared.sizes;
        let (window, peers) = (inbox / sizes.window as usize, sizes.peers as usize);
        Origin {
            peer: (window % peers) as u32,
            link: Some(window / peers).filter(|&group| group < self.backlogs.len()),
        }
    }

    fn listen(&self, inbox: usize) -> Result<(), Error> {
        let Origin { peer, link } = self.origin(inbox);
        let post = |lane: &Lane| {
            let buffer = self.shared.workspace.inbox(inbox);
            // SAFETY: the workspace outlives the queue pairs.
            unsafe { lane.pairs[peer as usize].receive(inbox as u64, buffer) }
        };
        match link {
            Some(link) => (self.backlogs[link].lock().as_ref()).map_or(Ok(()), |it| post(&it.lane)),
            None => post(&self.answers),
        }
        .map_err(|errno| self.shared.call_failed("ibv_post_recv", peer, errno))
    }

    /// Does one batch, unless another thread is at it. True if there was work.
    pub fn serve(&self) -> bool {
        (self.desk.try_lock()).is_ok_and(|mut desk| self.serve_batch(&mut desk))
    }

    /// Serves until the completion queue is empty.
    pub fn serve_all(&self) {
        let mut desk = self.desk.lock().unwrap_or_else(PoisonError::into_inner);
        while self.serve_batch(&mut desk) {}
    }

    fn is_over(&self) -> bool {
        self.stopping.load(Relaxed) || self.shared.faults.has_failed()
    }

    fn serve_batch(&self, desk: &mut Desk) -> bool {
        if self.is_over() {
            return false;
        }
        let served = self.collect(desk).and_then(|any| {
            while let Some((origin, message)) = desk.arrived.pop_front() {
                match origin.link {
                    Some(link) => self.serve_request(desk, origin.peer, link, message)?,
                    None => self.deliver_answer(origin.peer, message)?,
                }
            }
            Ok(any)
        });
        served.unwrap_or_else(|error| {
            if !self.stopping.load(Relaxed) {
                self.shared.faults.report(error);
            }
            false
        })
    }

    /// Polls once. An inbox listens again before its message is acted on, so a sender that keeps
    /// to its window always finds one.
    fn collect(&self, desk: &mut Desk) -> Result<bool, Error> {
        let done = (self.answers.sent.poll(&mut desk.completions))
            .map_err(|errno| self.shared.device_call_failed("ibv_poll_cq", errno))?;
        for completion in done {
            let succeeded = completion.status == sys::IBV_WC_SUCCESS;
            let id = (completion.wr_id & !ANSWER_SENT) as usize;
            if completion.wr_id & ANSWER_SENT != 0 {
                if !succeeded {
                    return Err(self.shared.completion_failed(id as u32, completion));
                }
                desk.outgoing[id].in_queue -= self.shared.sizes.answers();
            } else if succeeded {
                let message = self.shared.workspace.message(id);
                desk.arrived.push_back((self.origin(id), message));
                self.listen(id)?;
            } else {
                self.receive_failed(self.origin(id), completion)?;
            }
        }
        Ok(!done.is_empty())
    }

    /// A queue pair that fails flushes its receives. That is how the job hears of it when the link's
    /// owner is not polling, as when it waits for a reply to a put that was lost.
    #[cold]
    fn receive_failed(&self, origin: Origin, completion: &sys::ibv_wc) -> Result<(), Error> {
        let symptom = |peer| self.shared.completion_failed(peer, completion);
        let Some(link) = origin.link else {
            return Err(self.shared.find_cause(&self.answers, origin.peer, symptom));
        };
        match &*self.backlogs[link].lock() {
            Some(waiting) => Err(self.shared.find_cause(&waiting.lane, origin.peer, symptom)),
            // Dropping a link may flush them too.
            None => Ok(()),
        }
    }

    fn serve_request(
        &self,
        desk: &mut Desk,
        peer: u32,
        link: usize,
        request: Message,
    ) -> Result<(), Error> {
        let shared = &*self.shared;
        let is_over = || self.is_over();
        let mut loopback =
            Loopback::new(&self.loopback, &shared.workspace, &mut desk.chain, &is_over);
        let old_value = message::read_request(request)
            .ok_or_else(|| "the request is malformed".to_owned())
            .and_then(|(atomic, target)| agent::perform(shared, &mut loopback, atomic, target))
            .map_err(|cause| shared.atomic_failed(peer, cause))?;

        // Only a lost acknowledgement makes this wait: the peer has its answers, or it would
        // not have asked again.
        while desk.outgoing[peer as usize].in_queue == shared.sizes.answer_depth() {
            if self.is_over() {
                return Err(Error::JobFailed);
            }
            if !self.collect(desk)? {
                std::thread::yield_now();
            }
        }
        let outgoing = &mut desk.outgoing[peer as usize];
        outgoing.in_queue += 1;
        outgoing.since_signal = (outgoing.since_signal + 1) % shared.sizes.answers();
        let options = Options {
            fence: false,
            signal: outgoing.since_signal == 0,
            id: ANSWER_SENT | u64::from(peer),
        };
        (desk.chain).push_message(message::answer(link, old_value), options);
        // SAFETY: the message is inline, so no memory is named.
        unsafe { desk.chain.ring(&self.answers.pairs[peer as usize]) }
            .map_err(|errno| shared.call_failed("ibv_post_send", peer, errno))
    }

    fn deliver_answer(&self, peer: u32, answer: Message) -> Result<(), Error> {
        let (link, old_value) = message::read_answer(answer);
        let mut backlog = self.backlogs.get(link).map(Backlog::lock);
        match backlog.as_mut().and_then(|backlog| backlog.as_mut()) {
            Some(waiting) => waiting.answer(&self.shared, peer, old_value),
            None => Ok(()),
        }
        .map_err(|errno| self.shared.call_failed("ibv_post_send", peer, errno))
    }
}
