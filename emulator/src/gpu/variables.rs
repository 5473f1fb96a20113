//! Gives a module's variables their memory and their first values.

use std::collections::BTreeMap;
use std::sync::Arc;

use symheap_ptx::{Module, Program, VariableKind};

use super::context::Context;
use crate::error::Result;
use crate::memory::pages::{Pages, page_size};
use crate::memory::region::{Kind, Region};
use crate::memory::space::{self, Owned};
use crate::memory::storage::Storage;

/// Between variables, so that a kernel that runs off the end of one faults.
const GAP_BYTES: u64 = 256;

/// A library's `__managed__` variables, by index. All its modules share them.
pub type Managed = BTreeMap<usize, Arc<Owned>>;

pub fn bind(
    code: &Module,
    context: &Arc<Context>,
    managed: &mut Managed,
) -> Result<(Program, Vec<Arc<Owned>>)> {
    let mut offsets = Vec::new();
    let mut total = GAP_BYTES;
    for variable in code.variables() {
        let offset = total.next_multiple_of(variable.align.max(GAP_BYTES));
        offsets.push(offset);
        total = offset + variable.size + GAP_BYTES;
    }
    let storage = Arc::new(Storage::private(context.device, total)?);
    let alignment = code
        .variables()
        .iter()
        .map(|variable| variable.align)
        .fold(page_size(), u64::max);
    let window = Arc::new(Pages::reserve(total, alignment)?);

    let mut variables = Vec::new();
    let mut fresh_managed = Vec::new();
    for (index, (variable, offset)) in code.variables().iter().zip(&offsets).enumerate() {
        if let Some(known) = managed.get(&index) {
            variables.push(known.clone());
            continue;
        }
        let len = variable.size.max(1);
        let region = if variable.kind == VariableKind::Managed {
            let pages = Arc::new(Pages::private(len)?);
            fresh_managed.push((index, pages.clone()));
            Region {
                window: Some(pages.clone()),
                ..Region::new(Kind::ManagedVariable, pages.start(), len)
            }
        } else {
            let kind = if variable.kind == VariableKind::Constant {
                Kind::Constant
            } else {
                Kind::Variable
            };
            Region {
                bytes: storage.hidden.start() + offset,
                context: Some(context.clone()),
                storage: Some(storage.clone()),
                window: Some(window.clone()),
                ..Region::new(kind, window.start() + offset, len)
            }
        };
        variables.push(Arc::new(Owned(space::insert(region)?)));
    }

    let addresses: Vec<_> = variables.iter().map(|variable| variable.0.start).collect();
    let program = code.bind(&addresses);
    for (index, offset) in offsets.into_iter().enumerate() {
        if variables[index].0.is_on_gpu() {
            storage.hidden.write(offset, &program.initial_bytes(index));
        }
    }
    for (index, pages) in fresh_managed {
        pages.write(0, &program.initial_bytes(index));
        managed.insert(index, variables[index].clone());
    }
    Ok((program, variables))
}
