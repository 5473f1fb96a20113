//! Runs the PTX that nvcc writes on the CPU, strictly.
//!
//! [`Module::parse`] reads and links PTX files. The caller allocates the module's
//! [`Variable`]s, and [`Module::bind`] turns their addresses into a [`Program`].
//! [`Program::launch`] runs a kernel on the calling thread against the caller's [`Machine`].
//!
//! This crate is internal to symheap, and any release may change it.

mod code;
mod decode;
mod fault;
mod float;
mod launch;
mod link;
mod machine;
mod module;
mod program;
mod run;
mod syntax;
mod types;

pub use fault::{Fault, FaultKind, ParseError, Site};
pub use launch::{Launch, MemoryModel};
pub use machine::{Machine, Mapping, MemoryKind};
pub use module::{Kernel, Module, Parameter, Variable, VariableKind};
pub use program::Program;
pub use run::DeviceCache;
