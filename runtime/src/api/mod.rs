//! The typed, safe interface over [`Runtime`](crate::runtime::Runtime).
//!
//! Three rules keep it safe. Symmetric memory holds only plain data, and no reference into it is
//! ever made. Every handle keeps the job's memory mapped, even past finalize. The program's own
//! buffers are lent only for one call, or for a scope that ends with a quiet.

mod array;
mod atomic;
mod buffer;
mod collectives;
mod gpu;
mod heaps;
mod lock;
mod scope;
mod slice;
mod strided;
mod team;
pub mod testing;
mod types;
mod world;

pub use array::Array;
pub use atomic::{Atomic, Signal};
pub use buffer::{Destination, Source};
pub use collectives::Reduction;
pub use gpu::{Comparison, Gpu, Stream};
pub use lock::Lock;
pub use scope::Scope;
pub use slice::Slice;
pub use team::Team;
pub use types::{Device, Host, Memory, Number, Word};
pub use world::{World, fail_job, init};

use crate::error::{Call, Result};
use crate::runtime::Runtime;

/// What every handle of one job shares.
struct Core {
    runtime: Runtime,
    heaps: heaps::Heaps,
    modules: gpu::Modules,
}

impl Core {
    /// The core checks the numbers that fit its type.
    #[inline]
    fn pe(&self, call: Call, pe: usize) -> Result<i32> {
        i32::try_from(pe).map_err(|_| self.no_such_pe(call, pe))
    }

    #[cold]
    fn no_such_pe(&self, call: Call, pe: usize) -> crate::Error {
        let last = self.runtime.n_pes() - 1;
        let detail = format_args!("PE {pe} does not exist; this job has PEs 0 to {last}");
        self.runtime.invalid(call, detail)
    }

    /// Memory of an earlier job is still mapped, but this one does not know what kind it is.
    #[inline]
    fn check_owns(&self, call: Call, other: &Self) -> Result<()> {
        if std::ptr::eq(self, other) {
            return Ok(());
        }
        let detail = "an argument belongs to a job that has ended. Allocate it again after init";
        Err(self.runtime.invalid(call, detail))
    }
}

/// Traits that users may name but not implement have a supertrait from here.
mod sealed {
    use crate::collectives::Element;
    use crate::heap::Heap;

    pub trait Memory {
        const HEAP: Heap;
    }

    pub trait Number {
        const ELEMENT: Element;
    }

    pub trait Word {
        fn to_bits(self) -> u64;
        /// Takes the low bits.
        fn from_bits(bits: u64) -> Self;
    }

    // These two name the element as well. Otherwise a program could declare a buffer that is
    // sealed already, such as `&[u8]`, to be a destination for a type of its own.
    pub trait Source<T> {
        fn raw(&mut self) -> super::buffer::Raw<'_>;
    }

    pub trait Destination<T> {
        fn raw(&mut self) -> super::buffer::Raw<'_>;
    }
}
