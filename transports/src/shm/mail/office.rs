//! The part of each PE's segment where letters arrive: a door, and a tray for each sender.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use nix::libc;
use nix::sys::time::TimeSpec;

use super::letter::Letter;

pub const DEPTH: u64 = 128;

/// What the target's thread is doing.
#[derive(Clone, Copy, PartialEq)]
pub enum Rest {
    Awake,
    /// Callers have been doing the work, and it will soon look whether they still are.
    Napping,
    Asleep,
}

/// All its accesses are sequentially consistent: a sender sets `pending` and then reads `rest`,
/// and the thread does the reverse, so one of them sees the other.
#[repr(C, align(64))]
pub struct Door {
    /// Sender `n` sets bit `n % 64`.
    pending: AtomicU64,
    rest: AtomicU32,
}

#[repr(C, align(64))]
pub struct Tray {
    /// How many letters the target has dealt with.
    pub served: AtomicU64,
    letters: [Letter; DEPTH as usize],
}

/// The size of an office.
pub fn bytes(n_pes: u32) -> u64 {
    (size_of::<Door>() + n_pes as usize * size_of::<Tray>()) as u64
}

/// Every PE's segment, as this process has mapped it.
#[derive(Clone)]
pub struct Offices {
    segments: Arc<[u64]>,
    offset: u64,
}

impl Offices {
    /// Each segment has `offset` bytes for local buffers, and then its office.
    ///
    /// # Safety
    /// Each office must start as [`bytes`] zeroes, at a multiple of 64, and be used for nothing
    /// else. The segments must stay mapped for as long as this value or a clone lives.
    pub unsafe fn new(segments: &[u64], offset: u64) -> Self {
        let segments = segments.into();
        Self { segments, offset }
    }

    pub(super) fn n_pes(&self) -> u32 {
        self.segments.len() as u32
    }

    pub(super) fn segment(&self, pe: u32) -> u64 {
        self.segments[pe as usize]
    }

    /// Where `len` bytes at `offset` of `pe`'s buffers are, if they exist.
    pub(super) fn buffer(&self, pe: u32, offset: u64, len: u64) -> Option<u64> {
        (offset.checked_add(len)? <= self.offset).then(|| self.segment(pe) + offset)
    }

    #[inline]
    pub(super) fn door(&self, pe: u32) -> &Door {
        // SAFETY: the maker of `self` vouches for the office, all of which is atomic.
        unsafe { &*((self.segment(pe) + self.offset) as *const Door) }
    }

    pub(super) fn tray(&self, pe: u32, sender: u32) -> &Tray {
        assert!(sender < self.n_pes());
        // SAFETY: as in `door`. The trays of earlier senders end where this one starts.
        unsafe { &*((self.segment(pe) + self.offset + bytes(sender)) as *const Tray) }
    }
}

impl Tray {
    /// Where the sender's letter number `index`, from 0, goes.
    pub fn letter(&self, index: u64) -> &Letter {
        &self.letters[(index % DEPTH) as usize]
    }
}

impl Door {
    /// Says that `sender` has written letters.
    pub fn ring(&self, sender: u32) {
        self.pending.fetch_or(1 << (sender % u64::BITS), SeqCst);
        self.wake_from(Rest::Asleep);
    }

    #[inline]
    pub fn has_rung(&self) -> bool {
        self.pending.load(SeqCst) != 0
    }

    /// The senders, out of `n_pes`, that may have written since the last call.
    pub fn answer(&self, n_pes: u32) -> impl Iterator<Item = u32> + use<> {
        let mut bits = self.pending.swap(0, SeqCst);
        let next_bit = move || {
            let bit = (bits != 0).then(|| bits.trailing_zeros());
            bits &= bits.wrapping_sub(1);
            bit
        };
        std::iter::from_fn(next_bit).flat_map(move |bit| (bit..n_pes).step_by(u64::BITS as usize))
    }

    /// Wakes the thread if it is in that state.
    pub fn wake_from(&self, rest: Rest) {
        let (from, to) = (rest as u32, Rest::Awake as u32);
        if self.rest.load(SeqCst) == from && self.rest.swap(to, SeqCst) != to {
            self.futex(libc::FUTEX_WAKE, 1, None);
        }
    }

    /// Naps for `nap`, or with `None` sleeps until there is mail; unless `is_stopping`.
    pub fn rest(&self, nap: Option<Duration>, is_stopping: impl Fn() -> bool) {
        let rest = nap.map_or(Rest::Asleep, |_| Rest::Napping) as u32;
        self.rest.store(rest, SeqCst);
        if (nap.is_some() || !self.has_rung()) && !is_stopping() {
            self.futex(libc::FUTEX_WAIT, rest, nap.map(TimeSpec::from).as_ref());
        }
        self.rest.store(Rest::Awake as u32, SeqCst);
    }

    fn futex(&self, operation: libc::c_int, value: u32, timeout: Option<&TimeSpec>) {
        let timeout = timeout.map_or(std::ptr::null(), |time| std::ptr::from_ref(time.as_ref()));
        // SAFETY: the word and the timeout outlive the call. Its failures all mean "look again".
        unsafe { libc::syscall(libc::SYS_futex, &self.rest, operation, value, timeout) };
    }
}
