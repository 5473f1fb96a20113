//! Decides, from the seed, how long each store is held back and which loads are stale.
//!
//! Plain stores are held for a long time and strong ones hardly at all. So a flag overtakes the
//! data that it announces unless a fence of the right scope stands between them, and it stays
//! ahead for long enough that a CPU thread sees it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use super::cache::{Backing, Cache, DeviceCache, LEVELS, Patch, Path};
use super::random::Random;
use super::thread::Who;
use crate::code::{Access, Order, Scope, window};

/// A plain store is held for between this many ticks and twice as many. A tick is one round of
/// the scheduler, or `IDLE_TICK` of sleep.
const PLAIN_DELAY: u32 = 4096;
pub const IDLE_TICK: Duration = Duration::from_micros(5);
const MAX_HELD_STORES: usize = 1 << 15;
/// How long the end of a kernel leaves a flag ahead of its data.
const LINGER: Duration = Duration::from_millis(5);

/// When a word must have left the first `levels` caches of the thread that wrote it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Deadline {
    tick: u64,
    word: u64,
    who: Who,
    levels: u8,
    is_strong: bool,
}

struct BlockCaches {
    block: Cache,
    warps: Vec<Cache>,
    threads: Vec<Cache>,
    /// Threads that have exited and may still hold stores.
    departed: Vec<u16>,
}

pub struct Weak<'a> {
    pub random: Random,
    device: &'a DeviceCache,
    blocks: Vec<BlockCaches>,
    deadlines: BinaryHeap<Reverse<Deadline>>,
    tick: u64,
    /// Whether the kernel has written something that an outside observer may be polling.
    has_signalled: bool,
}

/// How many caches lie inside a scope.
fn levels(scope: Scope) -> usize {
    match scope {
        Scope::Warp => 1,
        Scope::Block => 2,
        Scope::Device => 3,
        Scope::System => LEVELS,
    }
}

/// The word that holds an access, and the access's bits in it.
fn locate(address: u64, width: u8) -> (u64, u64, u64) {
    let shift = address % 8 * 8;
    (address & !7, shift, u64::MAX >> (64 - 8 * width) << shift)
}

impl<'a> Weak<'a> {
    pub fn new(seed: u64, device: &'a DeviceCache, seats: usize, threads: usize) -> Self {
        // A kernel starts by seeing all that the host and earlier kernels wrote.
        device.lock().drop_snapshots();
        let caches = |count, capacity| (0..count).map(|_| Cache::new(capacity)).collect();
        let block = |_| BlockCaches {
            block: Cache::new(1024),
            warps: caches(threads.div_ceil(32), 128),
            threads: caches(threads, 16),
            departed: Vec::new(),
        };
        Self {
            random: Random(seed),
            device,
            blocks: (0..seats).map(block).collect(),
            deadlines: BinaryHeap::new(),
            tick: 0,
            has_signalled: false,
        }
    }

    fn along<T>(&mut self, backing: &mut Backing, who: Who, act: impl FnOnce(&mut Path) -> T) -> T {
        let (own, thread) = (&mut self.blocks[who.seat()], usize::from(who.thread));
        let caches = [
            &mut own.threads[thread],
            &mut own.warps[thread / 32],
            &mut own.block,
            &mut self.device.lock(),
        ];
        act(&mut Path {
            caches,
            backing,
            who,
        })
    }

    pub fn load(&mut self, backing: &mut Backing, who: Who, access: &Access, address: u64) -> u64 {
        let fresh = match self.random.below(64) {
            0 => LEVELS,
            draw if draw < 48 && access.order != Order::Weak => levels(access.scope),
            _ => 0,
        };
        let (word, shift, mask) = locate(address, access.width);
        (self.along(backing, who, |path| path.read(0, word, fresh)) & mask) >> shift
    }

    pub fn store(
        &mut self,
        backing: &mut Backing,
        who: Who,
        access: &Access,
        address: u64,
        value: u64,
    ) {
        let (word, shift, mask) = locate(address, access.width);
        let reach = if access.order == Order::Weak {
            0
        } else {
            levels(access.scope)
        };
        let delay = match self.random.below(16) {
            0 => 1 + self.random.below(200),
            draw => draw.saturating_sub(8),
        };
        self.along(backing, who, |path| {
            path.write(
                0,
                word,
                Patch {
                    value: value << shift,
                    mask,
                },
            );
            path.push_word(word, if delay == 0 { reach } else { 0 });
        });
        self.note_signal(access, address);
        if reach > 0 && delay > 0 {
            let tick = self.tick + u64::from(delay);
            self.hold(
                backing,
                Deadline {
                    tick,
                    word,
                    who,
                    levels: reach as u8,
                    is_strong: true,
                },
            );
        }
        if reach < LEVELS {
            let tick = self.tick + u64::from(PLAIN_DELAY + self.random.below(PLAIN_DELAY));
            self.hold(
                backing,
                Deadline {
                    tick,
                    word,
                    who,
                    levels: LEVELS as u8,
                    is_strong: false,
                },
            );
        }
    }

    fn note_signal(&mut self, access: &Access, address: u64) {
        self.has_signalled |= access.order != Order::Weak && window::of(address) == 0;
    }

    fn hold(&mut self, backing: &mut Backing, deadline: Deadline) {
        self.deadlines.push(Reverse(deadline));
        if self.deadlines.len() > MAX_HELD_STORES {
            self.meet_earliest(backing);
        }
    }

    fn meet_earliest(&mut self, backing: &mut Backing) {
        if let Some(Reverse(Deadline {
            word, who, levels, ..
        })) = self.deadlines.pop()
        {
            self.along(backing, who, |path| path.push_word(word, levels.into()));
        }
    }

    /// Runs an atomic on memory itself. The GPU's cache stays locked meanwhile, or another
    /// kernel could put the old value back into it.
    pub fn past_caches<T>(
        &mut self,
        backing: &mut Backing,
        who: Who,
        access: &Access,
        address: u64,
        update: impl FnOnce(&mut Backing) -> T,
    ) -> T {
        self.note_signal(access, address);
        self.along(backing, who, |path| {
            path.evict(address & !7);
            update(path.backing)
        })
    }

    pub fn release(&mut self, backing: &mut Backing, who: Who, order: Order, scope: Scope) {
        if order.releases() {
            self.along(backing, who, |path| path.push_all(levels(scope)));
        }
    }

    pub fn acquire(&mut self, backing: &mut Backing, who: Who, order: Order, scope: Scope) {
        if order.acquires() {
            self.along(backing, who, |path| {
                path.caches[..levels(scope)]
                    .iter_mut()
                    .for_each(|cache| cache.drop_snapshots());
            });
        }
    }

    /// An exit publishes nothing, so it does not make up for a missing barrier.
    pub fn depart(&mut self, backing: &mut Backing, who: Who) {
        // What it read must not stay in its warp's cache past a barrier that the rest wait at.
        self.acquire(backing, who, Order::Acquire, Scope::Block);
        self.blocks[who.seat()].departed.push(who.thread);
    }

    /// Shows a block what its exited threads wrote. Barriers count them as having arrived.
    pub fn gather_departed(&mut self, backing: &mut Backing, seat: u32) {
        while let Some(thread) = self.blocks[seat as usize].departed.pop() {
            self.release(backing, Who { seat, thread }, Order::Release, Scope::Block);
        }
    }

    pub fn advance(&mut self, backing: &mut Backing, ticks: u64) {
        self.tick += ticks;
        while self
            .deadlines
            .peek()
            .is_some_and(|Reverse(earliest)| earliest.tick <= self.tick)
        {
            self.meet_earliest(backing);
        }
    }

    pub fn finish(&mut self, backing: &mut Backing) {
        self.deadlines
            .retain(|Reverse(deadline)| deadline.is_strong);
        self.advance(backing, PLAIN_DELAY.into());
        if self.has_signalled && self.device.lock().holds_stores() {
            std::thread::sleep(LINGER);
        }
        // After a fault, threads and blocks still hold stores.
        for seat in 0..self.blocks.len() as u32 {
            for thread in 0..self.blocks[0].threads.len() as u16 {
                self.release(backing, Who { seat, thread }, Order::Release, Scope::System);
            }
        }
    }
}
