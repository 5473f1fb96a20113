//! The C interface: the public headers and libsymheap.so.

mod conformance;
mod headers;
mod lifetime;
mod misuse;
mod nvshmem;
