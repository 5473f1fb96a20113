//! Branches, calls and the stack.

use std::ops::Range;

use super::{Decoded, Decoder};
use crate::code::{Call, Callee, Op, Slot, Special, SystemCall};
use crate::syntax::Operand;
use crate::types::Type;

impl<'a> Decoder<'a> {
    fn targets(&self, position: usize) -> Decoded<&'a [u32]> {
        match self.operand(position)? {
            Operand::Targets(targets) => Ok(targets),
            _ => Err("its target is not a label".into()),
        }
    }

    pub(super) fn branch(&mut self, guard: Option<(Slot, bool)>) -> Decoded<()> {
        self.modifiers.take("uni");
        let target = self.targets(0)?[0];
        self.ops.push(match guard {
            Some((predicate, when)) => Op::Branch {
                predicate,
                when,
                target,
            },
            None => Op::Jump { target },
        });
        Ok(())
    }

    pub(super) fn control(&mut self, mnemonic: &str) -> Decoded<()> {
        self.modifiers.take("uni");
        self.modifiers.one_of(&["b32", "u32", "u64"]);
        let op = match mnemonic {
            "ret" => Op::Return,
            "exit" => Op::Exit,
            "trap" | "brkpt" => Op::Trap,
            "brx" if self.modifiers.take("idx") => Op::Switch {
                index: self.source(0, Type::U32)?,
                targets: self.targets(1)?.into(),
            },
            "nanosleep" => Op::Sleep {
                nanoseconds: self.source(0, Type::U32)?,
            },
            "activemask" => Op::ActiveMask {
                to: self.destination(0)?,
            },
            "alloca" => Op::Alloca {
                size: self.source(1, Type::U64)?,
                align: self
                    .immediate(2)
                    .map_or(16, |align| align.clamp(16, 1 << 23) as u32),
                to: self.destination(0)?,
            },
            "stacksave" => Op::Special {
                register: Special::StackTop,
                to: self.destination(0)?,
            },
            "stackrestore" => Op::RestoreStack {
                top: self.source(0, Type::U64)?,
            },
            _ => return Err(format!("the emulator has no instruction `{mnemonic}`")),
        };
        self.ops.push(op);
        Ok(())
    }

    pub(super) fn call(&mut self, callee_position: usize) -> Decoded<()> {
        self.modifiers.take("uni");
        let linked = self.program.linked();
        let callee = match self.operand(callee_position)? {
            &Operand::Item(index) => {
                let id = linked.meaning(self.function, index);
                let name = &linked.item(id).name;
                match (linked.function(id), SystemCall::named(name)) {
                    (Some(function), _) if !function.is_kernel => Callee::Direct(id),
                    (None, Some(system_call)) => Callee::System(system_call),
                    _ => {
                        return Err(format!(
                            "neither the module nor the emulator has a function {name}"
                        ));
                    }
                }
            }
            pointer => Callee::Pointer(self.value(pointer, Type::U64)?),
        };
        let results = frame_places(self.operands[..callee_position].first())?;
        let arguments = frame_places(self.operands.get(callee_position + 1))?;
        self.ops.push(Op::Call(Box::new(Call {
            callee,
            arguments,
            results,
        })));
        Ok(())
    }
}

fn frame_places(list: Option<&Operand>) -> Decoded<Vec<Range<u32>>> {
    let Some(Operand::List(list)) = list else {
        return Ok(Vec::new());
    };
    let place = |operand: &Operand| match operand {
        Operand::Frame(place) => Ok(place.clone()),
        _ => Err("the emulator passes only `.param` variables to a call".to_owned()),
    };
    list.iter().map(place).collect()
}
