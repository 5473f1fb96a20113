//! Peers whose memory is mapped into this process.

mod link;
mod segment;
#[cfg(test)]
mod tests;

pub use link::{Mapped, ShmLink};
pub use segment::Segment;
