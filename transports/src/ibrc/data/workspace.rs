//! The transport's own registered memory.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use nix::errno::Errno;

use super::RemoteKey;
use super::message::{MESSAGE_WORDS, Message};
use crate::ibrc::startup::Sizes;
use crate::ibrc::verbs::{MemoryRegion, Pages, ProtectionDomain, sys};

// Positions, in words. The first three have a cache line each.
const DISCARD: usize = 0;
const CELL: usize = 16;
const TRIAL: usize = 32;
/// Two packets of the largest MTU and a short one: a first, a middle and a last.
const PROOF_WORDS: usize = (2 * 4096 + 512) / 8;
const PROOF_SOURCE: usize = 48;
const PROOF_TARGET: usize = PROOF_SOURCE + PROOF_WORDS;
const INBOXES: usize = PROOF_TARGET + PROOF_WORDS;

/// Loads here follow a completion and stores precede a post. The provider's barriers order those
/// against the NIC; acquire and release keep the compiler from undoing that.
pub struct Workspace {
    keys: MemoryRegion,
    pages: Pages,
}

fn proof_word(index: usize) -> u64 {
    (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Workspace {
    pub fn bytes(sizes: &Sizes) -> u64 {
        let inboxes = (2 * sizes.peers * sizes.answers()) as usize;
        8 * (INBOXES + inboxes * MESSAGE_WORDS) as u64
    }

    pub fn new(
        domain: &Arc<ProtectionDomain>,
        sizes: &Sizes,
        remote_access: sys::ibv_access_flags,
    ) -> Result<Self, Errno> {
        let bytes = Self::bytes(sizes);
        let pages = Pages::new(bytes as usize / 8)?;
        for (index, word) in pages.words()[PROOF_SOURCE..PROOF_TARGET].iter().enumerate() {
            word.store(proof_word(index), Release);
        }
        let range = (pages.words().as_ptr() as u64, bytes);
        let access = sys::IBV_ACCESS_LOCAL_WRITE | remote_access;
        let keys = MemoryRegion::new(domain, range, None, access)?;
        Ok(Self { keys, pages })
    }

    fn local(&self, first: usize, words: usize) -> sys::ibv_sge {
        sys::ibv_sge {
            addr: self.pages.words()[first..first + words].as_ptr() as u64,
            length: 8 * words as u32,
            lkey: self.keys.lkey,
        }
    }

    fn remote(&self, word: usize) -> RemoteKey {
        RemoteKey {
            address: self.local(word, 1).addr,
            rkey: self.keys.rkey,
        }
    }

    pub fn discard(&self) -> sys::ibv_sge {
        self.local(DISCARD, 1)
    }

    /// Where loopback reads and atomics put their result.
    pub fn cell(&self) -> (&AtomicU64, sys::ibv_sge) {
        (&self.pages.words()[CELL], self.local(CELL, 1))
    }

    pub fn trial_word(&self) -> RemoteKey {
        self.remote(TRIAL)
    }

    pub fn proof_source(&self) -> sys::ibv_sge {
        self.local(PROOF_SOURCE, PROOF_WORDS)
    }

    /// All peers write the same bytes here.
    pub fn proof_target(&self) -> RemoteKey {
        self.remote(PROOF_TARGET)
    }

    pub fn holds_proof(&self) -> bool {
        let mut words = self.pages.words()[PROOF_TARGET..INBOXES].iter().enumerate();
        words.all(|(index, word)| word.load(Acquire) == proof_word(index))
    }

    pub fn inbox(&self, index: usize) -> sys::ibv_sge {
        self.local(INBOXES + index * MESSAGE_WORDS, MESSAGE_WORDS)
    }

    pub fn message(&self, inbox: usize) -> Message {
        let words = &self.pages.words()[INBOXES + inbox * MESSAGE_WORDS..];
        std::array::from_fn(|index| words[index].load(Acquire))
    }
}
