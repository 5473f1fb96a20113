//! The caches that make memory weak: one for each thread, warp and block, and one for the GPU.
//!
//! A thread reads and writes through its own four, in that order. Each holds stores that have
//! not moved outward yet, and snapshots of words that it fetched from further out. A release at
//! some scope pushes out all stores in the caches inside that scope; an acquire drops their
//! snapshots. Whatever a thread has observed is in its own caches or beyond them, so fences are
//! cumulative; and a word only ever moves one cache at a time, so each location is coherent.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::host::{HostMemory, Intent};
use super::random::scramble;
use super::thread::Who;
use crate::code::window;
use crate::fault::Problem;

pub const LEVELS: usize = 4;

/// What the kernels on one GPU share in weak mode: stores that only that GPU can see yet, and
/// values that only it still sees. Empty of stores whenever no kernel runs.
pub struct DeviceCache(Mutex<Cache>);

impl Default for DeviceCache {
    fn default() -> Self {
        Self(Mutex::new(Cache::new(1 << 14)))
    }
}

impl DeviceCache {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Cache> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[inline]
pub fn bytes_at(bytes: &[u8], at: usize, width: u8) -> u64 {
    fn read<const N: usize>(bytes: &[u8]) -> u64 {
        let mut word = [0; 8];
        word[..N].copy_from_slice(&bytes[..N]);
        u64::from_le_bytes(word)
    }
    match width {
        8 => read::<8>(&bytes[at..]),
        4 => read::<4>(&bytes[at..]),
        2 => read::<2>(&bytes[at..]),
        _ => bytes[at].into(),
    }
}

#[inline]
pub fn set_bytes_at(bytes: &mut [u8], at: usize, width: u8, value: u64) {
    let word = value.to_le_bytes();
    match width {
        8 => bytes[at..at + 8].copy_from_slice(&word),
        4 => bytes[at..at + 4].copy_from_slice(&word[..4]),
        2 => bytes[at..at + 2].copy_from_slice(&word[..2]),
        _ => bytes[at] = word[0],
    }
}

/// The memory behind all caches.
pub struct Backing<'a> {
    pub host: HostMemory<'a>,
    /// Shared memory, for each resident block.
    pub shared: Vec<Vec<u8>>,
}

fn shared_offset(address: u64) -> Option<usize> {
    (window::of(address) == window::SHARED).then(|| (address - window::SHARED) as usize)
}

impl Backing<'_> {
    /// Replaces a value indivisibly, and returns the old one.
    pub fn update(
        &mut self,
        who: Who,
        address: u64,
        width: u8,
        new: impl Fn(u64) -> u64,
    ) -> Result<u64, Problem> {
        let Some(offset) = shared_offset(address) else {
            return Ok(self
                .host
                .span(address, width.into(), Intent::Store)?
                .update(width, new));
        };
        let shared = &mut self.shared[who.seat()];
        let old = bytes_at(shared, offset, width);
        set_bytes_at(shared, offset, width, new(old));
        Ok(old)
    }
}

/// Some bytes of an aligned 8-byte word.
#[derive(Clone, Copy, Default)]
pub struct Patch {
    pub value: u64,
    pub mask: u64,
}

impl Patch {
    fn over(self, word: u64) -> u64 {
        word & !self.mask | self.value & self.mask
    }
}

#[derive(Clone, Copy, Default)]
struct Snapshot {
    word: u64,
    value: u64,
    epoch: u64,
}

/// Unlike the default hasher it is the same in every run, so a seed repeats its behaviour.
#[derive(Default)]
struct WordHasher(u64);

impl Hasher for WordHasher {
    fn finish(&self) -> u64 {
        scramble(self.0)
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes
            .iter()
            .fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    fn write_u64(&mut self, word: u64) {
        self.0 ^= word;
    }
}

pub struct Cache {
    stores: HashMap<u64, Patch, BuildHasherDefault<WordHasher>>,
    /// Direct-mapped, and allocated on first use. Only those of the current epoch count.
    snapshots: Vec<Snapshot>,
    capacity: usize,
    epoch: u64,
}

impl Cache {
    /// `capacity` is a power of two.
    pub fn new(capacity: usize) -> Self {
        Self {
            stores: HashMap::default(),
            snapshots: Vec::new(),
            capacity,
            epoch: 1,
        }
    }

    pub fn holds_stores(&self) -> bool {
        !self.stores.is_empty()
    }

    pub fn drop_snapshots(&mut self) {
        self.epoch += 1;
    }

    fn line(&mut self, word: u64) -> &mut Snapshot {
        self.snapshots.resize(self.capacity, Snapshot::default());
        &mut self.snapshots[scramble(word) as usize & (self.capacity - 1)]
    }

    fn drop_snapshot(&mut self, word: u64) {
        if !self.snapshots.is_empty() && self.line(word).word == word {
            self.line(word).epoch = 0;
        }
    }
}

/// One thread's way to memory. Levels count from the thread outward.
pub struct Path<'p, 'a> {
    pub caches: [&'p mut Cache; LEVELS],
    pub backing: &'p mut Backing<'a>,
    pub who: Who,
}

impl Path<'_, '_> {
    /// Shared memory lies directly behind the warp's cache.
    fn depth(word: u64) -> usize {
        if shared_offset(word).is_some() {
            2
        } else {
            LEVELS
        }
    }

    /// The word as seen from `level`, ignoring the snapshots of levels below `fresh`.
    pub fn read(&mut self, level: usize, word: u64, fresh: usize) -> u64 {
        if level == Self::depth(word) {
            return match shared_offset(word) {
                Some(offset) => bytes_at(&self.backing.shared[self.who.seat()], offset, 8),
                None => self.backing.host.read_piece(word, 8),
            };
        }
        let (epoch, mut line) = (self.caches[level].epoch, *self.caches[level].line(word));
        if level < fresh || line.word != word || line.epoch != epoch {
            line = Snapshot {
                word,
                value: self.read(level + 1, word, fresh),
                epoch,
            };
            *self.caches[level].line(word) = line;
        }
        self.caches[level]
            .stores
            .get(&word)
            .map_or(line.value, |patch| patch.over(line.value))
    }

    pub fn write(&mut self, level: usize, word: u64, patch: Patch) {
        if level < Self::depth(word) {
            let held = self.caches[level].stores.entry(word).or_default();
            *held = Patch {
                value: patch.over(held.value),
                mask: held.mask | patch.mask,
            };
        } else if let Some(offset) = shared_offset(word) {
            let shared = &mut self.backing.shared[self.who.seat()];
            let value = patch.over(bytes_at(shared, offset, 8));
            set_bytes_at(shared, offset, 8, value);
        } else {
            self.backing
                .host
                .write_piece(word, 8, patch.value, patch.mask);
        }
    }

    /// A snapshot may be older than the store that hid it, so it goes when the store does.
    fn move_out(&mut self, level: usize, word: u64, patch: Patch) {
        self.caches[level].drop_snapshot(word);
        self.write(level + 1, word, patch);
    }

    /// Pushes any stores to one word out of the first `levels` caches.
    pub fn push_word(&mut self, word: u64, levels: usize) {
        for level in 0..levels {
            if let Some(patch) = self.caches[level].stores.remove(&word) {
                self.move_out(level, word, patch);
            }
        }
    }

    /// Pushes all stores out of the first `levels` caches, in no particular order.
    pub fn push_all(&mut self, levels: usize) {
        for level in 0..levels {
            for (word, patch) in std::mem::take(&mut self.caches[level].stores) {
                self.move_out(level, word, patch);
            }
        }
    }

    /// Leaves no trace of one word in any cache.
    pub fn evict(&mut self, word: u64) {
        self.push_word(word, LEVELS);
        self.caches
            .iter_mut()
            .for_each(|cache| cache.drop_snapshot(word));
    }
}
