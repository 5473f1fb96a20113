//! Decoded functions, as the interpreter runs them.
//!
//! Every operand is a slot in the frame's array of 64-bit registers, constants included. Bits
//! above an operand's type may hold anything, so each operation narrows what it reads.

use std::ops::Range;

use crate::float::Rounding;
use crate::link::ItemId;
use crate::types::Type;

/// Where the spaces that are not device memory lie among generic addresses.
pub mod window {
    pub const SHARED: u64 = 1 << 56;
    pub const LOCAL: u64 = 2 << 56;
    pub const PARAMETER: u64 = 3 << 56;
    pub const CODE: u64 = 4 << 56;

    /// The window that holds `address`, or 0 for device memory.
    pub fn of(address: u64) -> u64 {
        address >> 56 << 56
    }
}

pub type Slot = u32;

/// Holds the generic address of the frame's local memory.
pub const FRAME: Slot = 0;
/// Takes results that nobody wants.
pub const SINK: Slot = 1;
/// The flag that `add.cc` sets.
pub const CARRY: Slot = 2;
/// Always 0.
pub const ZERO: Slot = 3;
pub const FIRST_FREE: Slot = 4;

pub struct Code {
    pub function: ItemId,
    pub ops: Vec<Op>,
    /// For each op, the index of the instruction that it came from.
    pub origins: Vec<u32>,
    /// The slots as a call finds them.
    pub slots: Vec<u64>,
    pub frame_bytes: usize,
    pub frame_align: usize,
    pub parameters: Vec<Range<u32>>,
    pub results: Vec<Range<u32>>,
}

pub type Formula = fn(u64, u64, u64, &Mode) -> u64;

/// The modifiers that a [`Formula`] may consult.
#[derive(Clone, Copy, Default)]
pub struct Mode {
    pub ty: Type,
    /// The source's type, where it differs from the result's.
    pub from: Type,
    pub rounding: Rounding,
    pub flush_subnormals: bool,
    pub saturate: bool,
    pub keep_finite: bool,
    pub relu: bool,
    /// A bit for each outcome that makes a comparison true.
    pub relation: u8,
    /// A truth table.
    pub table: u8,
}

impl Mode {
    /// Whether a result is only rounded to the nearest value, as a CPU does.
    pub fn is_plain(&self) -> bool {
        self.rounding == Rounding::Nearest && !(self.flush_subnormals || self.saturate || self.relu)
    }
}

pub enum Op {
    Compute {
        formula: Formula,
        mode: Mode,
        to: Slot,
        from: [Slot; 3],
    },
    Jump {
        target: u32,
    },
    Branch {
        predicate: Slot,
        when: bool,
        target: u32,
    },
    Switch {
        index: Slot,
        targets: Box<[u32]>,
    },
    Load {
        access: Access,
        to: Box<[Slot]>,
    },
    Store {
        access: Access,
        from: Box<[Slot]>,
    },
    Atomic(Box<Atomic>),
    /// Loads the first `count` of `bytes`, and clears the rest.
    LoadFirst {
        bytes: Box<[(Access, Slot)]>,
        count: Slot,
    },
    /// The store of a `cp.async`, which takes effect only when the thread waits for it.
    StoreLater {
        access: Access,
        from: Box<[Slot]>,
    },
    CommitStores,
    /// Leaves pending the newest `groups`, and what is not committed. `None` leaves nothing.
    AwaitStores {
        groups: Option<u64>,
    },
    /// `ends` are the destination and the source.
    BulkCopy {
        ends: Box<[Access; 2]>,
        bytes: Slot,
    },
    Fence {
        order: Order,
        scope: Scope,
    },
    Special {
        register: Special,
        to: Slot,
    },
    SharedAddress {
        variable: ItemId,
        to: Slot,
    },
    /// `isspacep` for the two spaces that share device memory.
    InDeviceMemory {
        constant: bool,
        address: Slot,
        to: Slot,
    },
    Alloca {
        size: Slot,
        align: u32,
        to: Slot,
    },
    RestoreStack {
        top: Slot,
    },
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    Sleep {
        nanoseconds: Slot,
    },
    Barrier(Barrier),
    Warp(WarpOp),
    ActiveMask {
        to: Slot,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Weak,
    Relaxed,
    Acquire,
    Release,
    AcquireRelease,
}

impl Order {
    pub fn acquires(self) -> bool {
        matches!(self, Self::Acquire | Self::AcquireRelease)
    }

    pub fn releases(self) -> bool {
        matches!(self, Self::Release | Self::AcquireRelease)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// What `bar.warp.sync` orders. No instruction can name it.
    Warp,
    Block,
    Device,
    System,
}

/// How to reach memory, at the sum of two slots.
#[derive(Clone, Copy)]
pub struct Access {
    pub base: Slot,
    pub offset: Slot,
    pub space: Space,
    /// Bytes in each element of the vector: 1, 2, 4 or 8.
    pub width: u8,
    pub signed: bool,
    pub order: Order,
    pub scope: Scope,
}

pub struct Atomic {
    pub access: Access,
    /// Gives the new value from the old one and two operands.
    pub formula: Formula,
    pub mode: Mode,
    /// For each element: where the old value goes, then the operands.
    pub elements: Vec<[Slot; 3]>,
}

#[derive(Clone, Copy)]
pub enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    Warp,
    Multiprocessor,
    Multiprocessors,
    LaunchId,
    Nanoseconds,
    CooperativeWorkspace,
    DynamicShared,
    TotalShared,
    StackTop,
}

pub struct Call {
    pub callee: Callee,
    /// Places in the caller's frame.
    pub arguments: Vec<Range<u32>>,
    pub results: Vec<Range<u32>>,
}

#[derive(Clone, Copy)]
pub enum Callee {
    Direct(ItemId),
    Pointer(Slot),
    System(SystemCall),
}

#[derive(Clone, Copy)]
pub enum SystemCall {
    Printf,
    AssertFail,
    Malloc,
    Free,
}

impl SystemCall {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "vprintf" => Self::Printf,
            "__assertfail" => Self::AssertFail,
            "malloc" => Self::Malloc,
            "free" => Self::Free,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy)]
pub struct Barrier {
    pub kind: BarrierKind,
    pub name: Slot,
    /// All threads, if absent.
    pub threads: Option<Slot>,
    pub predicate: Slot,
    pub to: Slot,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BarrierKind {
    Arrive,
    Sync,
    Count,
    All,
    Any,
}

/// An instruction that waits for the lanes in `members`.
#[derive(Clone, Copy)]
pub struct WarpOp {
    pub kind: WarpKind,
    pub members: Slot,
    pub to: [Slot; 2],
    pub from: [Slot; 3],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WarpKind {
    Sync,
    Shuffle(Shuffle),
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny(Type),
    MatchAll(Type),
    Reduce(Reduction, Type),
    Elect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reduction {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
}
