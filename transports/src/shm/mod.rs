//! Peers whose memory is mapped into this process.

mod link;
pub mod mail;
mod segment;
#[cfg(test)]
mod tests;

pub use link::{Mapped, ShmLink};
pub use segment::Segment;
