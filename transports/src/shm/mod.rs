//! Peers whose memory is mapped into this process.

mod link;
mod segment;

pub use link::{Mapped, ShmLink};
pub use segment::Segment;
