//! Lets registers that are never alive together share a slot.
//!
//! nvcc uses a new register for nearly every result, and thousands of threads are resident, so
//! a slot for each would take hundreds of megabytes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::code::{FIRST_FREE, Slot};
use crate::syntax::{File, Function, Operand};

/// The instructions between which a register is mentioned.
#[derive(Clone, Copy)]
struct Life {
    first: usize,
    last: usize,
    starts_with_write: bool,
}

/// The slot of each register, and the first slot that none has.
pub fn assign(function: &Function, file: &File) -> (Vec<Slot>, Slot) {
    let (labels_up_to, loops) = control_flow(function);
    let mut lives: Vec<(usize, usize, usize)> = Vec::new();
    for (register, life) in mentions(function, file).into_iter().enumerate() {
        let Some(Life {
            first,
            last,
            starts_with_write,
        }) = life
        else {
            continue;
        };
        // With no label in between, every read follows that write in the same pass.
        lives.push(
            if starts_with_write && labels_up_to[first] == labels_up_to[last] {
                (first, last, register)
            } else {
                (loops[first].0, loops[last].1, register)
            },
        );
    }
    lives.sort_unstable();
    let mut slots = vec![FIRST_FREE; function.registers as usize];
    let mut busy_until: BinaryHeap<Reverse<(usize, Slot)>> = BinaryHeap::new();
    for (first, last, register) in lives {
        let slot = match busy_until.peek() {
            Some(&Reverse((until, slot))) if until < first => {
                busy_until.pop();
                slot
            }
            _ => FIRST_FREE + busy_until.len() as Slot,
        };
        busy_until.push(Reverse((last, slot)));
        slots[register] = slot;
    }
    (slots, FIRST_FREE + busy_until.len() as Slot)
}

fn mentions(function: &Function, file: &File) -> Vec<Option<Life>> {
    let mut lives = vec![None::<Life>; function.registers as usize];
    for (at, instruction) in function.instructions.iter().enumerate() {
        let writes_first = instruction.guard.is_none()
            && instruction.operands.len() > 1
            && !matches!(instruction.operands[0], Operand::Address(..))
            && !matches!(
                instruction.mnemonic(file),
                "bar" | "barrier" | "brx" | "call"
            );
        // Backwards, so that a register both read and written here counts as read.
        let operands = instruction.operands.iter().enumerate().rev();
        let operands = operands.map(|(position, operand)| (position == 0 && writes_first, operand));
        for (written, operand) in operands.chain(instruction.guard.iter().map(|g| (false, g))) {
            operand.leaves(&mut |leaf| {
                if let &Operand::Register(register) = leaf {
                    let new = Life {
                        first: at,
                        last: at,
                        starts_with_write: written,
                    };
                    lives[register as usize].get_or_insert(new).last = at;
                }
            });
        }
    }
    lives
}

/// For each instruction: how many branch targets lie at or before it, and the stretch of code
/// around it that backward branches tie together.
fn control_flow(function: &Function) -> (Vec<u32>, Vec<(usize, usize)>) {
    let len = function.instructions.len();
    let mut labels_up_to = vec![0; len + 1];
    let mut last_branch_to: Vec<usize> = (0..=len).collect();
    for (at, instruction) in function.instructions.iter().enumerate() {
        for operand in &instruction.operands {
            if let Operand::Targets(targets) = operand {
                for &target in targets {
                    labels_up_to[target as usize] = 1;
                    last_branch_to[target as usize] = at.max(target as usize);
                }
            }
        }
    }
    for at in 1..len {
        labels_up_to[at] += labels_up_to[at - 1];
    }
    let (mut loops, mut end) = (Vec::with_capacity(len), 0);
    for (at, &branch) in last_branch_to.iter().enumerate() {
        end = end.max(branch);
        if end == at {
            loops.resize(at + 1, (loops.len(), at));
        }
    }
    (labels_up_to, loops)
}
