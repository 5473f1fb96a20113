//! The symheap headers, the layout that kernels share with the host, and a build.rs helper for nvcc.

#[doc(hidden)]
pub mod layout;
