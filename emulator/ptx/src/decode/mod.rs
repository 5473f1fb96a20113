//! Turns a function's instructions into ops, once, before it first runs.

mod bits;
mod compare;
mod control;
mod convert;
mod integer;
mod memory;
mod modifiers;
mod operands;
mod real;
mod shared_objects;
mod slots;
mod sync;

use std::collections::HashMap;

use crate::code::{Code, Formula, Mode, Op, Slot, ZERO};
use crate::fault::Problem;
use crate::link::ItemId;
use crate::syntax::{Instruction, Operand};
use crate::types::Type;
use crate::{FaultKind, Program};
use modifiers::Modifiers;

/// The error says why an instruction cannot be run.
type Decoded<T> = Result<T, String>;

/// What slots hold before they are first written, so that relying on zeroes shows.
const POISON: u64 = 0xa5a5_a5a5_a5a5_a5a5;

struct Decoder<'a> {
    program: &'a Program,
    function: ItemId,
    ops: Vec<Op>,
    slots: Vec<u64>,
    register_slots: Vec<Slot>,
    constants: HashMap<u64, Slot>,
    /// Slots for values that live only within one instruction, and how many this one has taken.
    scratch: Vec<Slot>,
    scratch_used: usize,
    modifiers: Modifiers<'a>,
    operands: &'a [Operand],
}

pub fn function(program: &Program, id: ItemId) -> Result<Code, Problem> {
    let linked = program.linked();
    let (name, file) = (&linked.item(id).name, linked.file_of(id));
    let Some(function) = linked.function(id) else {
        let detail = format!("it calls {name}, which neither the module nor the emulator defines");
        return Err(Problem::new(FaultKind::Unsupported, detail));
    };
    let (register_slots, used) = slots::assign(function, file);
    let mut decoder = Decoder {
        program,
        function: id,
        ops: Vec::new(),
        slots: vec![POISON; used as usize],
        register_slots,
        constants: HashMap::from([(0, ZERO)]),
        scratch: Vec::new(),
        scratch_used: 0,
        modifiers: Modifiers::default(),
        operands: &[],
    };
    decoder.slots[..=ZERO as usize].fill(0);
    let (mut origins, mut starts) = (Vec::new(), Vec::new());
    for (index, instruction) in function.instructions.iter().enumerate() {
        starts.push(decoder.ops.len() as u32);
        decoder
            .instruction(instruction, index as u32)
            .map_err(|reason| {
                let (line, text) = (instruction.line, file.quote(instruction));
                let detail = format!("cannot run `{text}`, at PTX line {line} in {name}: {reason}");
                Problem::new(FaultKind::Unsupported, detail)
            })?;
        origins.resize(decoder.ops.len(), index as u32);
    }
    starts.push(decoder.ops.len() as u32);
    decoder.ops.push(Op::Return);
    // Until now, targets counted instructions.
    for op in &mut decoder.ops {
        let targets = match op {
            Op::Jump { target } | Op::Branch { target, .. } => std::slice::from_mut(target),
            Op::Switch { targets, .. } => targets,
            _ => continue,
        };
        targets
            .iter_mut()
            .for_each(|target| *target = starts[*target as usize]);
    }
    Ok(Code {
        function: id,
        ops: decoder.ops,
        origins,
        slots: decoder.slots,
        frame_bytes: function.frame_bytes as usize,
        frame_align: function.frame_align as usize,
        parameters: function.parameters.clone(),
        results: function.results.clone(),
    })
}

impl<'a> Decoder<'a> {
    fn instruction(&mut self, instruction: &'a Instruction, index: u32) -> Decoded<()> {
        let file = self.program.linked().file_of(self.function);
        self.modifiers = Modifiers::of(&file.text[instruction.opcode.clone()]);
        self.operands = &instruction.operands;
        self.scratch_used = 0;
        if matches!(self.operands, [Operand::Unreadable]) {
            return Err("the emulator cannot read its operands".into());
        }
        let guard = match &instruction.guard {
            Some(Operand::Not(predicate)) => Some((self.value(predicate, Type::U32)?, false)),
            Some(predicate) => Some((self.value(predicate, Type::U32)?, true)),
            None => None,
        };
        match (instruction.mnemonic(file), guard) {
            ("bra", _) => self.branch(guard)?,
            (mnemonic, _) => {
                if let Some((predicate, when)) = guard {
                    self.ops.push(Op::Branch {
                        predicate,
                        when: !when,
                        target: index + 1,
                    });
                }
                self.dispatch(mnemonic, instruction)?;
            }
        }
        self.modifiers.finish()
    }

    fn dispatch(&mut self, mnemonic: &str, instruction: &Instruction) -> Decoded<()> {
        match mnemonic {
            "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max"
                if self.modifiers.is_float() =>
            {
                self.real(mnemonic)
            }
            "fma" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh"
            | "copysign" | "testp" => self.real(mnemonic),
            "add" | "sub" | "addc" | "subc" => self.add_or_subtract(mnemonic),
            "mul" | "mad" | "madc" | "mul24" | "mad24" => self.multiply(mnemonic),
            "div" | "rem" | "abs" | "neg" | "min" | "max" | "sad" => self.integer(mnemonic),
            "dp4a" | "dp2a" => self.dot_product(mnemonic),
            "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc"
            | "clz" | "brev" | "bfind" | "bfe" | "bfi" | "bmsk" | "szext" | "fns" | "prmt" => {
                self.bits(mnemonic)
            }
            "setp" | "set" => self.compare(mnemonic),
            "selp" | "slct" => self.select(mnemonic),
            "mov" => self.mov(),
            "cvt" => self.convert(),
            "cvta" => self.convert_address(),
            "isspacep" => self.test_space(),
            "ld" | "ldu" | "st" => self.load_or_store(mnemonic == "st"),
            "atom" | "red" => self.atomic(mnemonic == "atom"),
            "fence" | "membar" => self.fence(),
            "prefetch" | "prefetchu" | "createpolicy" | "griddepcontrol" | "setmaxnreg" => {
                self.hint(mnemonic)
            }
            "cp" => self.copy_async(),
            "mbarrier" => self.memory_barrier(),
            "bar" | "barrier" => self.barrier(),
            "shfl" | "vote" | "match" | "redux" | "elect" => self.warp(mnemonic),
            "call" => self.call(instruction.callee_position()),
            _ => self.control(mnemonic),
        }
    }

    fn emit(&mut self, to: Slot, inputs: &[Slot], mode: Mode, formula: Formula) {
        let mut from = [ZERO; 3];
        from[..inputs.len()].copy_from_slice(inputs);
        self.ops.push(Op::Compute {
            formula,
            mode,
            to,
            from,
        });
    }

    fn copy(&mut self, to: Slot, from: Slot) {
        self.emit(to, &[from], Mode::default(), |a, _, _, _| a);
    }

    /// Computes a value that a later op of this instruction needs.
    fn temporary(&mut self, inputs: &[Slot], mode: Mode, formula: Formula) -> Slot {
        let to = self.scratch();
        self.emit(to, inputs, mode, formula);
        to
    }

    /// The usual shape: a destination, then `count` sources of type `mode.ty`.
    fn compute(&mut self, count: usize, mode: Mode, formula: Formula) -> Decoded<()> {
        let inputs = self.sources(count, mode.ty)?;
        self.finish(&inputs, mode, formula)
    }

    /// Computes the instruction's destination.
    fn finish(&mut self, inputs: &[Slot], mode: Mode, formula: Formula) -> Decoded<()> {
        let to = self.destination(0)?;
        self.emit(to, inputs, mode, formula);
        Ok(())
    }

    fn typed_mode(&mut self) -> Decoded<Mode> {
        Ok(Mode {
            ty: self.modifiers.ty()?,
            ..Mode::default()
        })
    }

    /// The mode of an instruction that has no packed form.
    fn scalar_mode(&mut self) -> Decoded<Mode> {
        let mode = self.typed_mode()?;
        if mode.ty.lanes > 1 {
            Err("it has no packed form".into())
        } else {
            Ok(mode)
        }
    }
}
