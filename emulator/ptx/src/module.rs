//! Linked PTX, and what it tells its loader.

use std::sync::Arc;

use crate::link::{ItemId, Linked, Needs};
use crate::syntax::{self, Definition, Storage};
use crate::{ParseError, Program};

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
pub struct Module(pub(crate) Arc<Contents>);

pub(crate) struct Contents {
    pub linked: Linked,
    variables: Vec<Variable>,
    /// The item behind each variable.
    pub variable_items: Vec<ItemId>,
    kernels: Vec<Kernel>,
    /// What each kernel needs.
    pub needs: Vec<Needs>,
}

impl Module {
    /// Reads `files` and links them as nvlink would.
    pub fn parse(files: &[&str]) -> Result<Self, ParseError> {
        let files = files.iter().enumerate().map(|(file, text)| {
            syntax::parse(text).map_err(|e| ParseError {
                file,
                line: e.line,
                message: e.message,
            })
        });
        let linked = Linked::new(files.collect::<Result<_, _>>()?)?;
        let kept = || linked.ids().filter(|&id| linked.is_kept(id));
        let (variables, variable_items) = kept()
            .filter_map(|id| Some((variable(&linked, id)?, id)))
            .unzip();
        let (kernels, needs) = kept().filter_map(|id| kernel(&linked, id)).unzip();
        Ok(Self(Arc::new(Contents {
            linked,
            variables,
            variable_items,
            kernels,
            needs,
        })))
    }

    pub fn variables(&self) -> &[Variable] {
        &self.0.variables
    }

    pub fn kernels(&self) -> &[Kernel] {
        &self.0.kernels
    }

    /// The index of the variable that `name` means in the given file, or else in any file.
    pub fn find_variable(&self, file: usize, name: &str) -> Option<usize> {
        match self.0.linked.find(file, name) {
            Some(id) => self.0.variable_items.iter().position(|&item| item == id),
            None => self
                .variables()
                .iter()
                .position(|variable| variable.name == name),
        }
    }

    /// The index of the kernel that `name` means in the given file, or else in any file.
    pub fn find_kernel(&self, file: usize, name: &str) -> Option<usize> {
        match self.0.linked.find(file, name) {
            Some(id) => self.0.needs.iter().position(|needs| needs.entry == id),
            None => self.kernels().iter().position(|kernel| kernel.name == name),
        }
    }

    /// Places the variables: `addresses` has one device address for each.
    ///
    /// # Panics
    ///
    /// If it has more or fewer.
    pub fn bind(&self, addresses: &[u64]) -> Program {
        assert_eq!(
            addresses.len(),
            self.variables().len(),
            "one address for each variable"
        );
        Program::new(self.clone(), addresses)
    }
}

fn variable(linked: &Linked, id: ItemId) -> Option<Variable> {
    let item = linked.item(id);
    let Definition::Data(data) = &item.definition else {
        return None;
    };
    let kind = match data.storage {
        Storage::Global => VariableKind::Global,
        Storage::Managed => VariableKind::Managed,
        Storage::Constant => VariableKind::Constant,
        Storage::Shared => return None,
    };
    Some(Variable {
        name: item.name.clone(),
        kind,
        size: data.size,
        align: data.align,
    })
}

fn kernel(linked: &Linked, id: ItemId) -> Option<(Kernel, Needs)> {
    let function = linked.function(id).filter(|function| function.is_kernel)?;
    let needs = linked.needs(id);
    let places = function.parameters.iter();
    let kernel = Kernel {
        name: linked.item(id).name.clone(),
        parameters: places
            .map(|at| Parameter {
                offset: at.start as usize,
                size: at.len(),
            })
            .collect(),
        parameter_bytes: function
            .parameters
            .last()
            .map_or(0, |last| last.end as usize),
        static_shared: needs.static_shared,
        max_threads: function.max_threads,
    };
    Some((kernel, needs))
}
