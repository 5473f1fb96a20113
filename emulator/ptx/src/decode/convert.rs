//! Moves and conversions.

use super::{Decoded, Decoder};
use crate::code::{Formula, Mode, Op};
use crate::float::{self, Real, Rounding};
use crate::syntax::Operand;
use crate::types::{Class, Type};

/// In a conversion, `.ftz` concerns only the single-precision side.
fn read(register: u64, m: &Mode) -> f64 {
    float::read(register, m.from, m.flush_subnormals && m.from == Type::F32)
}

fn write(value: Real, m: &Mode) -> u64 {
    float::write(
        value,
        &Mode {
            flush_subnormals: m.flush_subnormals && m.ty == Type::F32,
            ..*m
        },
    )
}

fn float_to_integer(a: u64, _: u64, _: u64, m: &Mode) -> u64 {
    match read(a, m) {
        nan if nan.is_nan() && (m.from.bits == 64 || m.ty.bits == 64) => {
            m.ty.extend(1 << (m.ty.bits - 1))
        }
        value => m.ty.saturate(m.rounding.to_integer(value) as i128),
    }
}

/// Converts two floats and packs them, `a` in the upper lane.
fn pair(a: u64, b: u64, _: u64, m: &Mode) -> u64 {
    write(read(a, m).into(), m) << m.ty.bits | write(read(b, m).into(), m)
}

impl Decoder<'_> {
    pub(super) fn convert(&mut self) -> Decoded<()> {
        use Rounding::{Down, Nearest, Up, Zero};
        let (ty, from) = (self.modifiers.ty()?, self.modifiers.ty()?);
        let mut mode = Mode {
            from,
            ..self.modifiers.float_mode(ty)
        };
        let whole =
            self.modifiers
                .choose(&[("rni", Nearest), ("rzi", Zero), ("rmi", Down), ("rpi", Up)]);
        mode.rounding = whole.unwrap_or(mode.rounding);
        let (count, formula): (usize, Formula) = match (from.is_float(), ty.is_float()) {
            (false, false) if mode.saturate => (1, |a, _, _, m| m.ty.saturate(m.from.integer(a))),
            (false, false) => (1, |a, _, _, m| m.ty.extend(m.from.extend(a))),
            // The commonest case, where the CPU's own conversion is what it means.
            (false, true) if ty == Type::F32 && from.bits < 64 && mode.is_plain() => {
                (1, |a, _, _, m| {
                    (m.from.extend(a) as i64 as f32).to_bits().into()
                })
            }
            (false, true) => (1, |a, _, _, m| write(Real::integer(m.from.integer(a)), m)),
            (true, false) => (1, float_to_integer),
            _ if from.lanes == 2 => (1, |a, _, _, m| pair(a >> m.from.bits, a, 0, m)),
            _ if ty.lanes == 2 => (2, pair),
            _ if whole.is_some() => (1, |a, _, _, m| {
                write(m.rounding.to_integer(read(a, m)).into(), m)
            }),
            _ => (1, |a, _, _, m| write(read(a, m).into(), m)),
        };
        let inputs = self.sources(count, from)?;
        self.finish(&inputs, mode, formula)
    }

    pub(super) fn mov(&mut self) -> Decoded<()> {
        let ty = self.modifiers.wide_type()?;
        self.expect_operands(2)?;
        let (to, from) = (self.elements(0)?, self.elements(1)?);
        let parts = to.len().max(from.len());
        if to.len() == from.len() {
            return to
                .iter()
                .zip(from)
                .try_for_each(|(to, from)| self.move_one(to, from, ty));
        }
        if to.len().min(from.len()) != 1
            || !matches!(parts, 2 | 4)
            || ty.bytes() > 8
            || ty.bits < 16
        {
            return Err("the emulator cannot pack or unpack these operands".into());
        }
        let part = Type::scalar(Class::Unsigned, ty.bytes() * 8 / parts as u8);
        let mode = Mode {
            ty: part,
            ..Mode::default()
        };
        if let [whole] = from {
            let whole = self.value(whole, ty)?;
            for (index, to) in to.iter().enumerate() {
                let shift = self.constant(index as u64 * u64::from(part.bits));
                self.emit(self.register(to)?, &[whole, shift], mode, |a, b, _, _| {
                    a >> b
                });
            }
            return Ok(());
        }
        let join: Formula = |low, rest, _, m| m.ty.truncate(low) | rest << m.ty.bits;
        let mut rest = self.value(&from[parts - 1], part)?;
        for low in from[1..parts - 1].iter().rev() {
            let low = self.value(low, part)?;
            rest = self.temporary(&[low, rest], mode, join);
        }
        let low = self.value(&from[0], part)?;
        self.emit(self.register(&to[0])?, &[low, rest], mode, join);
        Ok(())
    }

    fn move_one(&mut self, to: &Operand, from: &Operand, ty: Type) -> Decoded<()> {
        let (to, before) = (self.register(to)?, self.ops.len());
        let from = self.value(from, ty)?;
        // An op that worked out the value can write it to its place directly.
        match self.ops[before..].last_mut() {
            Some(
                Op::Compute { to: place, .. }
                | Op::Special { to: place, .. }
                | Op::SharedAddress { to: place, .. },
            ) => *place = to,
            _ => self.copy(to, from),
        }
        Ok(())
    }
}
