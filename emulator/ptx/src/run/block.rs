//! A resident block: gives its threads their turns, and keeps its barriers.

use std::collections::BTreeMap;
use std::time::Instant;

use super::idle::{Meetings, Round};
use super::interpret::{FULL_TURN, Stop};
use super::thread::{Thread, Who};
use super::warp::{self, Warp, lanes};
use super::{Run, volume};
use crate::FaultKind;
use crate::code::{Barrier, BarrierKind, Code, Op};
use crate::fault::Problem;

const BARRIERS: usize = 16;

/// One named barrier. As in hardware, whole warps arrive, each counting as 32 threads.
#[derive(Clone, Copy, Default)]
struct Gate {
    arrived_warps: u32,
    expected_warps: Option<u32>,
    /// A bit for each warp that is held here.
    held: u32,
    voters: u32,
    ayes: u32,
}

pub struct Block<'a> {
    threads: Vec<Thread<'a>>,
    warps: Vec<Warp>,
    gates: [Gate; BARRIERS],
    live_warps: u32,
    meetings: Meetings,
}

/// The barrier that a lane in `at_barrier` waits at.
fn waiting_barrier<'a>(thread: &Thread<'a>) -> &'a Barrier {
    match thread.last_op() {
        Op::Barrier(barrier) => barrier,
        _ => unreachable!("the lane stopped at a barrier"),
    }
}

fn barrier_name(thread: &Thread) -> usize {
    thread.get(waiting_barrier(thread).name) as u32 as usize
}

fn barrier_count(thread: &Thread) -> Option<u32> {
    waiting_barrier(thread)
        .threads
        .map(|slot| thread.get(slot) as u32)
}

/// Checks the operands of the op at which a thread has just stopped.
fn check_wait(thread: &Thread, stop: Stop) -> Result<(), Problem> {
    let detail = match stop {
        Stop::AtWarpOp if warp::members(thread) >> (thread.who.thread % 32) & 1 == 0 => {
            format!(
                "the member mask {:#010x} leaves out the lane that uses it",
                warp::members(thread)
            )
        }
        Stop::AtBarrier if barrier_name(thread) >= BARRIERS => {
            format!(
                "there is no barrier {}: a block has {BARRIERS}",
                barrier_name(thread)
            )
        }
        Stop::AtBarrier => match barrier_count(thread) {
            Some(count) if count % 32 != 0 => {
                format!("a barrier's count of {count} is not a multiple of 32")
            }
            _ => return Ok(()),
        },
        _ => return Ok(()),
    };
    Err(Problem::new(FaultKind::IllegalInstruction, detail))
}

impl<'a> Block<'a> {
    pub fn new(seat: u32, size: [u32; 3], kernel: &'a Code) -> Self {
        let threads = 0..volume(size) as u16;
        Self {
            warps: vec![Warp::default(); threads.len().div_ceil(32)],
            threads: threads
                .map(|thread| Thread::new(Who { seat, thread }, kernel))
                .collect(),
            gates: Default::default(),
            live_warps: 0,
            meetings: Meetings::default(),
        }
    }

    pub fn start(&mut self, kernel: &'a Code, index: [u32; 3]) -> Result<(), Problem> {
        for (warp, threads) in self.warps.iter_mut().zip(self.threads.chunks(32)) {
            let live = u32::MAX >> (32 - threads.len());
            *warp = Warp {
                live,
                ready: live,
                ..Warp::default()
            };
        }
        (self.gates, self.live_warps) = (Default::default(), self.warps.len() as u32);
        self.threads
            .iter_mut()
            .try_for_each(|thread| thread.start(kernel, index))
    }

    pub fn is_running(&self) -> bool {
        self.live_warps > 0
    }

    /// Gives each ready thread a turn. In weak mode the seed shuffles them, and skips some.
    pub(super) fn take_turns(
        &mut self,
        run: &mut Run<'a>,
        now: Instant,
        round: &mut Round,
    ) -> Result<(), Problem> {
        let count = self.warps.len();
        let first = run
            .memory
            .weak
            .as_mut()
            .map_or(0, |weak| weak.random.below(count as u32) as usize);
        for index in (first..count).chain(0..first) {
            let random = run.memory.weak.as_mut().map(|weak| &mut weak.random);
            if self.warps[index].ready != 0 && !random.is_some_and(|random| random.one_in(4)) {
                self.run_warp(index, run, now, round)?;
            }
        }
        if self.is_running() && self.warps.iter().all(|warp| warp.ready == 0) {
            return Err(self.deadlock(run));
        }
        Ok(())
    }

    fn run_warp(
        &mut self,
        index: usize,
        run: &mut Run<'a>,
        now: Instant,
        round: &mut Round,
    ) -> Result<(), Problem> {
        let (warp, threads) = (&mut self.warps[index], &mut self.threads[32 * index..]);
        let (shuffle, turn) = match &mut run.memory.weak {
            Some(weak) => (weak.random.below(32), 1 + weak.random.below(32)),
            None => (0, FULL_TURN),
        };
        let (before, waiters) = (warp.ready, round.waiters);
        for lane in lanes(before.rotate_right(shuffle)).map(|lane| (lane + shuffle as usize) % 32) {
            let (thread, bit) = (&mut threads[lane], 1 << lane);
            if thread.wakes_at.is_some_and(|time| time > now) {
                round.waiters += 1;
                continue;
            }
            thread.wakes_at = None;
            let stop = run.take_turn(thread, turn, round);
            let stop = stop.and_then(|stop| check_wait(thread, stop).map(|()| stop));
            match stop.map_err(|problem| problem.at(thread.site(run)))? {
                Stop::Ready => continue,
                Stop::AtBarrier => warp.at_barrier |= bit,
                Stop::AtWarpOp => warp.at_warp_op |= bit,
                Stop::AtActiveMask => warp.at_active_mask |= bit,
                Stop::Exited => (warp.live, round.progressed) = (warp.live & !bit, true),
            }
            warp.ready &= !bit;
        }
        if round.waiters > waiters {
            (warp.meetings, self.meetings) = Default::default();
        }
        if warp.ready == before {
            return Ok(());
        }
        warp.answer_active_masks(threads);
        warp.complete_ops(threads, round);
        if warp.live == 0 {
            self.live_warps -= 1;
            (0..BARRIERS).for_each(|name| self.open_if_complete(name, run, round));
        } else if warp.at_barrier == warp.live {
            warp.meetings = Meetings::default();
            self.arrive(index, run, round);
        }
        Ok(())
    }

    fn arrive(&mut self, index: usize, run: &mut Run, round: &mut Round) {
        let (warp, threads) = (&mut self.warps[index], &self.threads[32 * index..]);
        let mut waiting = lanes(warp.live).map(|lane| &threads[lane]);
        let first = &threads[warp.live.trailing_zeros() as usize];
        let (name, kind) = (barrier_name(first), waiting_barrier(first).kind);
        if waiting.clone().any(|thread| barrier_name(thread) != name) {
            return;
        }
        let gate = &mut self.gates[name];
        gate.arrived_warps += 1;
        gate.expected_warps = barrier_count(first)
            .filter(|&count| count > 0)
            .map(|count| count / 32);
        gate.voters += warp.live.count_ones();
        for thread in &mut waiting {
            gate.ayes += thread.get(waiting_barrier(thread).predicate) as u32 & 1;
        }
        if kind == BarrierKind::Arrive {
            (warp.ready, warp.at_barrier) = (warp.live, 0);
        } else {
            gate.held |= 1 << index;
        }
        self.open_if_complete(name, run, round);
    }

    fn open_if_complete(&mut self, name: usize, run: &mut Run, round: &mut Round) {
        let gate = self.gates[name];
        if gate.arrived_warps < gate.expected_warps.unwrap_or(self.live_warps) {
            return;
        }
        self.gates[name] = Gate::default();
        self.meetings.count(round);
        run.memory.gather_departed(self.threads[0].who.seat);
        for index in lanes(gate.held) {
            let warp = &mut self.warps[index];
            (warp.ready, warp.at_barrier) = (warp.live, 0);
            for lane in lanes(warp.live) {
                let thread = &mut self.threads[32 * index + lane];
                let barrier = waiting_barrier(thread);
                let result = match barrier.kind {
                    BarrierKind::Arrive | BarrierKind::Sync => continue,
                    BarrierKind::Count => gate.ayes,
                    BarrierKind::All => (gate.ayes == gate.voters).into(),
                    BarrierKind::Any => (gate.ayes > 0).into(),
                };
                thread.set(barrier.to, result.into());
            }
        }
    }

    #[cold]
    fn deadlock(&self, run: &Run) -> Problem {
        let live = self.warps.iter().enumerate();
        let live =
            live.flat_map(|(index, warp)| lanes(warp.live).map(move |lane| 32 * index + lane));
        let sites: Vec<_> = live.map(|index| self.threads[index].site(run)).collect();
        let mut crowds = BTreeMap::new();
        for site in &sites {
            *crowds.entry((site.line, &site.instruction)).or_insert(0) += 1;
        }
        let crowds = crowds
            .iter()
            .map(|((line, text), count)| format!("{count} at line {line} `{text}`"));
        let detail = format!(
            "deadlock: the threads left in a block all wait for others that cannot arrive ({})",
            crowds.collect::<Vec<_>>().join("; ")
        );
        Problem::new(FaultKind::Deadlock, detail).at(sites[0].clone())
    }
}
