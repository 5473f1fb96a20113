//! Linked PTX, before and after its variables have addresses.

use crate::{Fault, FaultKind, Launch, Machine, ParseError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VariableKind {
    /// `__device__`
    Global,
    /// `__constant__`
    Constant,
    /// `__managed__`
    Managed,
}

/// A variable that lives in device memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Variable {
    pub name: String,
    pub kind: VariableKind,
    pub size: u64,
    pub align: u64,
}

/// Where one argument lies in [`Launch::parameters`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    pub offset: usize,
    pub size: usize,
}

/// An entry point.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Kernel {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub parameter_bytes: usize,
    /// Bytes of `__shared__` variables in the kernel and all that it can call.
    pub static_shared: u32,
    /// The most threads in a block, from `__launch_bounds__`.
    pub max_threads: Option<u32>,
}

/// PTX files, read and linked. Cheap to clone.
#[derive(Clone)]
pub struct Module {
    variables: Vec<Variable>,
    kernels: Vec<Kernel>,
}

impl Module {
    /// Reads `files` and links them as nvlink would.
    pub fn parse(_files: &[&str]) -> Result<Self, ParseError> {
        Err(ParseError {
            file: 0,
            line: 0,
            message: "this build has no PTX parser".into(),
        })
    }

    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The index of the variable that `name` means in the given file, or else in any file.
    pub fn find_variable(&self, _file: usize, name: &str) -> Option<usize> {
        self.variables.iter().position(|v| v.name == name)
    }

    /// The index of the kernel that `name` means in the given file, or else in any file.
    pub fn find_kernel(&self, _file: usize, name: &str) -> Option<usize> {
        self.kernels.iter().position(|v| v.name == name)
    }

    /// Places the variables: `addresses` has one device address for each.
    pub fn bind(&self, _addresses: &[u64]) -> Program {
        Program {
            module: self.clone(),
        }
    }
}

/// A module whose variables have addresses. Any number of threads may launch from it at once.
pub struct Program {
    module: Module,
}

impl Program {
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The first bytes of a variable's initial value; the rest are zero.
    pub fn initial_bytes(&self, _variable: usize) -> Vec<u8> {
        Vec::new()
    }

    /// Runs a kernel to its end on the calling thread.
    pub fn launch(&self, _launch: &Launch, _machine: &dyn Machine) -> Result<(), Fault> {
        Err(Fault {
            kind: FaultKind::Unsupported,
            kernel: String::new(),
            detail: "this build has no interpreter".into(),
            site: None,
        })
    }
}
