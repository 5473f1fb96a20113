//! Notices threads that only wait, so that they give way to other threads and other processes.

use std::time::Duration;

use super::random::scramble;

/// The longest loop of polls that is recognised.
const MAX_PERIOD: u32 = 4096;
/// Turns without progress between two naps: some microseconds' worth.
const TURNS_BETWEEN_NAPS: u32 = 64;

/// Finds cycles in what one thread polls, by Brent's method.
#[derive(Default)]
pub struct Watch {
    remembered: u64,
    polls: u32,
    period: u32,
    /// Loop iterations since the last poll.
    pub iterations: u32,
}

impl Watch {
    /// Whether this instruction has read this value at this address before, with nothing
    /// written since.
    pub fn repeats(&mut self, pc: usize, address: u64, value: u64) -> bool {
        let signature = scramble(scramble(address ^ (pc as u64) << 44) ^ value) | 1;
        self.iterations = 0;
        self.polls += 1;
        if signature == self.remembered {
            (self.period, self.polls) = (self.polls + 1, 0);
            return true;
        }
        if self.polls >= self.period {
            (self.remembered, self.polls) = (signature, 0);
            self.period = (2 * self.period + 1).min(MAX_PERIOD);
        }
        false
    }
}

/// How often a group of threads has met since one of them last waited. A group that meets
/// again and again with nobody polling is computing, though it may store nothing.
#[derive(Clone, Copy, Default)]
pub struct Meetings(u32);

impl Meetings {
    pub fn count(&mut self, round: &mut Round) {
        self.0 = self.0.saturating_add(1);
        round.progressed |= self.0 > 32;
    }
}

/// What one pass over all resident threads came to.
#[derive(Default)]
pub struct Round {
    pub progressed: bool,
    /// How many threads spun or slept.
    pub waiters: u32,
}

#[derive(Default)]
pub struct Backoff {
    turns: u32,
    slept: Duration,
}

impl Backoff {
    /// How long to leave the CPU to others after an idle round. It grows with the wait so far,
    /// and with what a round costs.
    pub fn nap(&mut self, waiters: u32) -> Duration {
        self.turns += waiters;
        if self.turns < TURNS_BETWEEN_NAPS {
            return Duration::ZERO;
        }
        let longest = Duration::from_micros(500 + u64::from(waiters));
        let nap = (Duration::from_micros(20) + self.slept / 4).min(longest);
        self.turns = 0;
        self.slept += nap;
        nap
    }
}
