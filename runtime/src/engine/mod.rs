//! The deterministic core: no threads, clocks or system calls. Records and completions go in,
//! and work requests come out.

mod proxy;
mod sender;
#[cfg(test)]
mod tests;

pub use proxy::{Proxy, ProxyMemory, Records};
pub use sender::{Counts, Mark, Sender};
