//! The state of a warp's lanes, and the instructions that they execute together.

use super::idle::{Meetings, Round};
use super::thread::Thread;
use crate::code::{Op, Reduction, Shuffle, WarpKind, WarpOp};

/// A bit for each lane in each state. A live lane is in exactly one.
#[derive(Clone, Copy, Default)]
pub struct Warp {
    pub live: u32,
    pub ready: u32,
    pub at_barrier: u32,
    pub at_warp_op: u32,
    pub at_active_mask: u32,
    pub meetings: Meetings,
}

/// The positions of the set bits, lowest first.
pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

fn select(among: u32, test: impl Fn(usize) -> bool) -> u32 {
    lanes(among)
        .filter(|&lane| test(lane))
        .fold(0, |mask, lane| mask | 1 << lane)
}

/// The op that a lane in `at_warp_op` waits at.
pub fn waiting_op<'a>(thread: &Thread<'a>) -> &'a WarpOp {
    match thread.last_op() {
        Op::Warp(op) => op,
        _ => unreachable!("the lane stopped at a warp op"),
    }
}

pub fn members(thread: &Thread) -> u32 {
    thread.get(waiting_op(thread).members) as u32
}

impl Warp {
    /// The lanes that reached the same `activemask` in one pass count as converged.
    pub fn answer_active_masks(&mut self, threads: &mut [Thread]) {
        while let Some(first) = lanes(self.at_active_mask).next() {
            let op = threads[first].last_op();
            let group = select(self.at_active_mask, |lane| {
                std::ptr::eq(threads[lane].last_op(), op)
            });
            if let &Op::ActiveMask { to } = op {
                lanes(group).for_each(|lane| threads[lane].set(to, group.into()));
            }
            self.at_active_mask &= !group;
            self.ready |= group;
        }
    }

    /// Executes each warp op for which all members that have not exited are waiting.
    pub fn complete_ops(&mut self, threads: &mut [Thread], round: &mut Round) {
        for first in lanes(self.at_warp_op) {
            if self.at_warp_op & 1 << first == 0 {
                continue;
            }
            let (kind, group) = (
                waiting_op(&threads[first]).kind,
                members(&threads[first]) & self.live,
            );
            let agrees = |lane: usize| {
                waiting_op(&threads[lane]).kind == kind
                    && members(&threads[lane]) & self.live == group
            };
            if group & !self.at_warp_op == 0 && lanes(group).all(agrees) {
                if kind != WarpKind::Sync {
                    execute(kind, group, threads);
                }
                self.meetings.count(round);
                self.at_warp_op &= !group;
                self.ready |= group;
            }
        }
    }
}

fn execute(kind: WarpKind, group: u32, threads: &mut [Thread]) {
    // A shuffle from a lane outside the group is undefined, and gives zero.
    let mut values = [0; 32];
    for lane in lanes(group) {
        values[lane] = threads[lane].get(waiting_op(&threads[lane]).from[0]);
    }
    let common = common_result(kind, group, &values);
    for lane in lanes(group) {
        let thread = &mut threads[lane];
        let op = waiting_op(thread);
        let (value, flag) = match kind {
            WarpKind::Shuffle(shuffle) => {
                let source = source_lane(
                    shuffle,
                    lane,
                    thread.get(op.from[1]),
                    thread.get(op.from[2]),
                );
                (values[source.unwrap_or(lane)], source.is_some())
            }
            WarpKind::MatchAny(ty) => {
                let equal = select(group, |other| {
                    ty.truncate(values[other] ^ values[lane]) == 0
                });
                (equal.into(), false)
            }
            WarpKind::Elect => (common, common == lane as u64),
            _ => (common, common != 0),
        };
        thread.set(op.to[0], value);
        thread.set(op.to[1], flag.into());
    }
}

/// The result of an op that gives all its lanes the same one.
fn common_result(kind: WarpKind, group: u32, values: &[u64; 32]) -> u64 {
    let ballot = || select(group, |lane| values[lane] & 1 != 0);
    let first = group.trailing_zeros();
    match kind {
        WarpKind::Ballot => ballot().into(),
        WarpKind::All => (ballot() == group).into(),
        WarpKind::Any => (ballot() != 0).into(),
        WarpKind::Uniform => (ballot() == 0 || ballot() == group).into(),
        WarpKind::Elect => first.into(),
        WarpKind::MatchAll(ty) => {
            let equal =
                lanes(group).all(|lane| ty.truncate(values[lane] ^ values[first as usize]) == 0);
            if equal { group.into() } else { 0 }
        }
        WarpKind::Reduce(reduction, ty) => {
            let combine = |a: i128, b: i128| match reduction {
                Reduction::Add => a + b,
                Reduction::Min => a.min(b),
                Reduction::Max => a.max(b),
                Reduction::And => a & b,
                Reduction::Or => a | b,
                Reduction::Xor => a ^ b,
            };
            lanes(group)
                .map(|lane| ty.integer(values[lane]))
                .reduce(combine)
                .unwrap_or(0) as u64
        }
        WarpKind::Sync | WarpKind::Shuffle(_) | WarpKind::MatchAny(_) => 0,
    }
}

/// The lane that a shuffle reads, unless that is outside the reader's segment.
fn source_lane(shuffle: Shuffle, lane: usize, operand: u64, limits: u64) -> Option<usize> {
    let (lane, operand) = (lane as i32, operand as i32 & 31);
    let (clamp, segment) = (limits as i32 & 31, limits as i32 >> 8 & 31);
    let bound = lane & segment | clamp & !segment;
    let source = match shuffle {
        Shuffle::Up => lane - operand,
        Shuffle::Down => lane + operand,
        Shuffle::Butterfly => lane ^ operand,
        Shuffle::Index => lane & segment | operand & !segment,
    };
    let is_inside = if shuffle == Shuffle::Up {
        source >= bound
    } else {
        source <= bound
    };
    is_inside.then_some(source as usize)
}
