//! A module whose variables have addresses, and whose functions are decoded on first use.

use std::ops::Range;
use std::sync::OnceLock;

use crate::code::{Code, window};
use crate::fault::Problem;
use crate::link::{ItemId, Linked};
use crate::syntax::Definition;
use crate::{Fault, Launch, Machine, Module, VariableKind, decode, run};

/// A module whose variables have addresses. Any number of threads may launch from it at once.
pub struct Program {
    module: Module,
    /// For each item: a variable's device address, or a function's address.
    addresses: Vec<u64>,
    constants: Vec<Range<u64>>,
    code: Vec<OnceLock<Result<Code, Problem>>>,
}

impl Program {
    pub(crate) fn new(module: Module, variable_addresses: &[u64]) -> Self {
        let ids = module.0.linked.ids();
        let mut addresses: Vec<u64> = ids.clone().map(|id| window::CODE + id as u64).collect();
        let mut constants = Vec::new();
        for (index, variable) in module.variables().iter().enumerate() {
            let address = variable_addresses[index];
            addresses[module.0.variable_items[index]] = address;
            if variable.kind == VariableKind::Constant {
                constants.push(address..address.saturating_add(variable.size));
            }
        }
        Self {
            module,
            addresses,
            constants,
            code: ids.map(|_| OnceLock::new()).collect(),
        }
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The first bytes of a variable's initial value; the rest are zero.
    pub fn initial_bytes(&self, variable: usize) -> Vec<u8> {
        let id = self.module.0.variable_items[variable];
        let Definition::Data(data) = &self.linked().item(id).definition else {
            return Vec::new();
        };
        let mut bytes = data.initial.clone();
        for relocation in &data.relocations {
            let address = self.addresses[self.linked().meaning(id, relocation.item)];
            let address = address.wrapping_add(relocation.addend).to_le_bytes();
            let part = &address[relocation.bytes.clone()];
            bytes[relocation.at..][..part.len()].copy_from_slice(part);
        }
        bytes
    }

    /// Runs a kernel to its end on the calling thread.
    ///
    /// # Panics
    ///
    /// If the module has no kernel with the index that `launch` gives.
    pub fn launch(&self, launch: &Launch, machine: &dyn Machine) -> Result<(), Fault> {
        run::launch(self, launch, machine)
            .map_err(|problem| problem.in_kernel(&self.module.kernels()[launch.kernel].name))
    }

    pub(crate) fn linked(&self) -> &Linked {
        &self.module.0.linked
    }

    pub(crate) fn address(&self, item: ItemId) -> u64 {
        self.addresses[item]
    }

    pub(crate) fn is_constant(&self, address: u64) -> bool {
        self.constants
            .iter()
            .any(|constant| constant.contains(&address))
    }

    /// The function that a pointer leads to, unless it is wild.
    pub(crate) fn function_at(&self, address: u64) -> Option<ItemId> {
        let id = usize::try_from(address.checked_sub(window::CODE)?).ok()?;
        let exists = self.linked().ids().contains(&id);
        (exists && !self.linked().function(id)?.is_kernel).then_some(id)
    }

    pub(crate) fn code(&self, function: ItemId) -> Result<&Code, Problem> {
        let code = self.code[function].get_or_init(|| decode::function(self, function));
        code.as_ref().map_err(Problem::clone)
    }
}
