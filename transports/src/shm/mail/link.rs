//! The asking side.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use super::office::{DEPTH, Offices, Rest};
use crate::{Error, Limits, Link, WorkRequest};

/// After this long, the target's callers have probably stopped serving.
const PATIENCE: Duration = Duration::from_micros(10);

#[derive(Clone, Default)]
struct Peer {
    written: u64,
    /// Each completion's id, with the count of served letters that makes it due.
    awaited: VecDeque<(u64, u64)>,
}

pub struct MailLink {
    offices: Offices,
    me: u32,
    peers: Vec<Peer>,
    /// Those with a completion to come.
    busy: Vec<u32>,
    /// When a poll first found nothing, since the last post or completion.
    waiting_since: Option<Instant>,
}

impl MailLink {
    pub fn new(offices: Offices, me: u32) -> Self {
        Self {
            peers: vec![Peer::default(); offices.n_pes() as usize],
            busy: Vec::new(),
            waiting_since: None,
            offices,
            me,
        }
    }

    fn end_naps(&self) {
        let doors = self.busy.iter().map(|&peer| self.offices.door(peer));
        for door in doors.filter(|door| door.has_rung()) {
            door.wake_from(Rest::Napping);
        }
    }
}

impl Link for MailLink {
    fn limits(&self) -> Limits {
        Limits {
            depth: DEPTH as u32,
            max_message: 1 << 30,
            max_inline: 0,
            reaches_unregistered: false,
        }
    }

    unsafe fn post(&mut self, pe: u32, chain: &[WorkRequest]) -> Result<(), Error> {
        let (tray, segment) = (
            self.offices.tray(pe, self.me),
            self.offices.segment(self.me),
        );
        let peer = &mut self.peers[pe as usize];
        let (start, was_busy) = (peer.written, !peer.awaited.is_empty());
        for request in chain {
            // The depth keeps this from a letter that has not been served.
            let letter = tray.letter(peer.written);
            peer.written +=
                u64::from(letter.write(peer.written, request.operation, request.target, segment));
            peer.awaited
                .extend(request.completion.map(|id| (id, peer.written)));
        }
        if peer.written != start {
            self.offices.door(pe).ring(self.me);
        }
        if !was_busy && !peer.awaited.is_empty() {
            self.busy.push(pe);
        }
        self.waiting_since = None;
        Ok(())
    }

    fn poll(&mut self, completions: &mut [u64]) -> Result<usize, Error> {
        let mut count = 0;
        self.busy.retain(|&pe| {
            let awaited = &mut self.peers[pe as usize].awaited;
            // Pairs with the release in `Clerk::empty_tray`.
            let served = self.offices.tray(pe, self.me).served.load(Acquire);
            while count < completions.len()
                && let Some(&(id, due)) = awaited.front()
                && due <= served
            {
                awaited.pop_front();
                completions[count] = id;
                count += 1;
            }
            !awaited.is_empty()
        });
        if count > 0 {
            self.waiting_since = None;
        } else if self
            .waiting_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            > PATIENCE
        {
            self.end_naps();
        }
        Ok(count)
    }
}
