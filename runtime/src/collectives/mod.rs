//! Host collectives.

use serde::{Deserialize, Serialize};

use crate::error::{Call, Result};
use crate::heap::Heap;
use crate::phase::Phase;
use crate::runtime::Runtime;

/// The size of the zeroed area that follows the user's part of the host heap.
pub(crate) fn internal_bytes(_n_pes: u32) -> u64 {
    4096
}

/// What a PE does at a point where all PEs meet.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Step {
    Barrier,
    Allocate {
        heap: Heap,
        size: u64,
        align: u64,
        zeroed: bool,
    },
    Reallocate {
        heap: Heap,
        offset: u64,
        size: u64,
    },
    Free {
        heap: Heap,
        offset: u64,
    },
    Finalize,
}

impl Step {
    fn describe(&self) -> String {
        match *self {
            Self::Barrier => "is in a barrier".into(),
            Self::Allocate {
                heap,
                size,
                align,
                zeroed,
            } => {
                let zeroed = if zeroed { " zeroed" } else { "" };
                format!(
                    "allocates {size}{zeroed} bytes of the {} heap, aligned to {align}",
                    heap.name()
                )
            }
            Self::Reallocate { heap, offset, size } => format!(
                "resizes the block at offset {offset} of the {} heap to {size} bytes",
                heap.name()
            ),
            Self::Free { heap, offset } => format!(
                "frees the block at offset {offset} of the {} heap",
                heap.name()
            ),
            Self::Finalize => "is in finalize".into(),
        }
    }
}

impl Runtime {
    /// Waits for all PEs, fails the job unless they are at the same step, and ANDs their `bits`.
    pub(crate) fn agree(&self, call: Call, step: Step, bits: u64) -> Result<u64> {
        let phase = Phase::new(&self.health, call, None);
        let all = phase.gather("a collective", &(step, bits))?;
        phase.require_equal(
            all.iter().map(|pe| pe.0),
            Step::describe,
            "Every PE must make the same collective calls, in the same order",
        )?;
        Ok(all.iter().fold(bits, |bits, pe| bits & pe.1))
    }
}
