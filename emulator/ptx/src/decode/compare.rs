//! Comparison and selection.

use std::cmp::Ordering;

use super::{Decoded, Decoder};
use crate::code::{Formula, Mode, SINK, Slot, ZERO};
use crate::float;
use crate::types::Type;

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

fn relation(name: &str) -> Option<u8> {
    Some(match name {
        "eq" => EQUAL,
        "ne" => LESS | GREATER,
        "lt" | "lo" => LESS,
        "le" | "ls" => LESS | EQUAL,
        "gt" | "hi" => GREATER,
        "ge" | "hs" => GREATER | EQUAL,
        "num" => LESS | EQUAL | GREATER,
        "nan" => UNORDERED,
        _ => relation(name.strip_suffix('u')?)? | UNORDERED,
    })
}

/// Combines an outcome with the predicate `c`, by the table's bit `2 * holds + c`.
fn verdict(outcome: Option<Ordering>, c: u64, m: &Mode) -> u64 {
    let holds = m.relation >> outcome.map_or(3, |outcome| outcome as i8 + 1) & 1;
    (m.table >> (2 * holds + (c as u8 & 1)) & 1).into()
}

fn integers(a: u64, b: u64, c: u64, m: &Mode) -> u64 {
    // At the top of the word, signed numbers order like unsigned ones once the sign is flipped.
    let key = |value: u64| value << (64 - m.from.bits) ^ u64::from(m.from.is_signed()) << 63;
    verdict(Some(key(a).cmp(&key(b))), c, m)
}

fn floats(a: u64, b: u64, c: u64, m: &Mode) -> u64 {
    let read = |register| float::read(register, m.from, m.flush_subnormals);
    verdict(read(a).partial_cmp(&read(b)), c, m)
}

fn upper_floats(a: u64, b: u64, c: u64, m: &Mode) -> u64 {
    floats(a >> m.from.bits, b >> m.from.bits, c, m)
}

impl Decoder<'_> {
    pub(super) fn compare(&mut self, mnemonic: &str) -> Decoded<()> {
        let result_type = if mnemonic == "set" {
            Some(self.modifiers.ty()?)
        } else {
            None
        };
        let table = self
            .modifiers
            .choose(&[("and", 0b1000), ("or", 0b1110), ("xor", 0b0110)]);
        let mode = Mode {
            from: self.modifiers.ty()?,
            flush_subnormals: self.modifiers.take("ftz"),
            relation: self
                .modifiers
                .take_with(relation)
                .ok_or_else(|| self.modifiers.unknown())?,
            table: table.unwrap_or(0b1100),
            ..Mode::default()
        };
        let inputs = self.sources(2 + usize::from(table.is_some()), mode.from)?;
        let formula: Formula = if mode.from.is_float() {
            floats
        } else {
            integers
        };
        if let Some(ty) = result_type {
            return self.set(&inputs, ty, mode, formula);
        }
        let [first, second] = self.destination_pair()?;
        if second == SINK {
            self.emit(first, &inputs, mode, formula);
            return Ok(());
        }
        let other = match mode.from.lanes {
            1 => self.temporary(
                &inputs,
                Mode {
                    relation: !mode.relation,
                    ..mode
                },
                formula,
            ),
            _ => self.temporary(&inputs, mode, upper_floats),
        };
        self.emit(first, &inputs, mode, formula);
        self.copy(second, other);
        Ok(())
    }

    /// Gives 1.0 or all ones, in each lane where the comparison holds.
    fn set(&mut self, inputs: &[Slot], ty: Type, mode: Mode, formula: Formula) -> Decoded<()> {
        let truth = match mode.from.lanes {
            _ if ty.is_float() => float::write(
                1.0.into(),
                &Mode {
                    ty,
                    ..Mode::default()
                },
            ),
            1 => u64::MAX,
            _ => 0xffff,
        };
        let truth = self.constant(truth);
        let lower = self.temporary(inputs, mode, formula);
        let upper = if mode.from.lanes == 1 {
            ZERO
        } else {
            self.temporary(inputs, mode, upper_floats)
        };
        self.finish(&[lower, upper, truth], mode, |lower, upper, truth, _| {
            (lower * truth) | (upper * truth) << 16
        })
    }

    pub(super) fn select(&mut self, mnemonic: &str) -> Decoded<()> {
        let mode = self.typed_mode()?;
        self.expect_operands(4)?;
        let (a, b) = (self.source(1, mode.ty)?, self.source(2, mode.ty)?);
        let predicate = if mnemonic == "selp" {
            self.source(3, Type::U32)?
        } else {
            let (from, flush_subnormals) = (self.modifiers.ty()?, self.modifiers.take("ftz"));
            let test = Mode {
                from,
                flush_subnormals,
                relation: GREATER | EQUAL,
                table: 0b1100,
                ..mode
            };
            let tested = self.source(3, from)?;
            self.temporary(
                &[tested],
                test,
                if from.is_float() { floats } else { integers },
            )
        };
        self.finish(
            &[a, b, predicate],
            mode,
            |a, b, c, _| if c & 1 != 0 { a } else { b },
        )
    }
}
