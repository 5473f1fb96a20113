//! Reads a machine's files and explains why a GPU or RDMA job will not start there.
//!
//! [`Machine::read`] collects the facts of one host, within a time limit and without changing
//! anything. [`diagnose`] is a pure function from the facts of one or more hosts to findings.
//!
//! This crate is internal to symheap, and any release may change it.

mod checks;
mod finding;
pub mod machine;
mod tree;

pub use checks::diagnose;
pub use finding::{Finding, Status};
pub use machine::Machine;
pub use tree::Unread;
