//! The local side of a transfer.

use bytemuck::Pod;

use super::sealed::Buffer;
use super::{Array, Core, Memory, Slice};

/// What a put can read: `&[T]`, `&[T; N]`, `&Vec<T>`, or this PE's copy of a [`Slice`] or an
/// [`Array`] in either memory.
pub trait Source<T>: Buffer {}

/// What a get can fill: `&mut [T]`, `&mut [T; N]`, `&mut Vec<T>` (its length stays), or this
/// PE's copy of a [`Slice`] or an [`Array`] in either memory.
pub trait Destination<T>: Buffer {}

/// `len` elements at `address`, valid for as long as the buffer's type is.
pub struct Raw<'a> {
    pub(super) address: u64,
    pub(super) len: usize,
    /// The job whose heap holds it, if any does.
    pub(super) core: Option<&'a Core>,
}

macro_rules! own_memory {
    ($role:ident, $pointer:ident, $([$($generics:tt)*] $type:ty),+) => {$(
        impl<T: Pod, $($generics)*> $role<T> for $type {}

        impl<T: Pod, $($generics)*> Buffer for $type {
            #[inline]
            fn raw(&mut self) -> Raw<'_> {
                Raw { address: self.$pointer() as u64, len: self.len(), core: None }
            }
        }
    )+};
}

own_memory!(Source, as_ptr, [] &[T], [const N: usize] &[T; N], [] &Vec<T>);
own_memory!(Destination, as_mut_ptr, [] &mut [T], [const N: usize] &mut [T; N], [] &mut Vec<T>);

macro_rules! symmetric_memory {
    ($($type:ty),+) => {$(
        impl<T: Pod, M: Memory> Source<T> for $type {}
        impl<T: Pod, M: Memory> Destination<T> for $type {}

        impl<T: Pod, M: Memory> Buffer for $type {
            #[inline]
            fn raw(&mut self) -> Raw<'_> {
                Raw { address: self.address, len: self.len(), core: Some(self.core()) }
            }
        }
    )+};
}

// A slice is taken by value too, so that a sub-range made on the spot can be lent to a scope.
symmetric_memory!(Slice<'_, T, M>, &Slice<'_, T, M>, &Array<T, M>);
