//! Integer arithmetic.

use super::{Decoded, Decoder};
use crate::code::{CARRY, Formula, Mode, Slot};
use crate::types::{Class, Type};

pub fn minimum(a: u64, b: u64, _: u64, m: &Mode) -> u64 {
    extreme(a, b, m, i128::min)
}

pub fn maximum(a: u64, b: u64, _: u64, m: &Mode) -> u64 {
    extreme(a, b, m, i128::max)
}

fn extreme(a: u64, b: u64, m: &Mode, pick: fn(i128, i128) -> i128) -> u64 {
    m.ty.each_lane([a, b, 0], |a, b, _| {
        let picked = pick(m.ty.integer(a), m.ty.integer(b));
        (if m.relu { picked.max(0) } else { picked }) as u64
    })
}

/// Division by zero gives a machine-specific value; hardware's is all ones.
fn divide(
    a: u64,
    b: u64,
    m: &Mode,
    signed: fn(i64, i64) -> i64,
    plain: fn(u64, u64) -> u64,
) -> u64 {
    match (m.ty.extend(a), m.ty.extend(b)) {
        (_, 0) => u64::MAX,
        (a, b) if m.ty.is_signed() => signed(a as i64, b as i64) as u64,
        (a, b) => plain(a, b),
    }
}

fn high_half(a: u64, b: u64, m: &Mode) -> u64 {
    (m.ty.integer(a).wrapping_mul(m.ty.integer(b)) >> m.ty.bits) as u64
}

fn product_of_24_bits(a: u64, b: u64, m: &Mode) -> u64 {
    let narrow = Type { bits: 24, ..m.ty };
    narrow.extend(a).wrapping_mul(narrow.extend(b))
}

/// `c` plus the products of the lanes of `a` (of type `m.from`) and of `b` (of type `m.ty`).
fn dot(a: u64, b: u64, c: u64, m: &Mode) -> u64 {
    let product = |i| {
        m.from
            .extend(a >> (i * m.from.bits))
            .wrapping_mul(m.ty.extend(b >> (i * 8)))
    };
    (0..32 / m.from.bits)
        .map(product)
        .fold(c, u64::wrapping_add)
}

impl Decoder<'_> {
    pub(super) fn add_or_subtract(&mut self, mnemonic: &str) -> Decoded<()> {
        let (adds, carry_in) = (mnemonic.starts_with("add"), mnemonic.ends_with('c'));
        let (mode, carry_out) = (self.typed_mode()?, self.modifiers.take("cc"));
        if carry_in || carry_out {
            let inputs = self.sources(2, mode.ty)?;
            return self.with_carry([inputs[0], inputs[1]], adds, [carry_in, carry_out], mode);
        }
        let formula: Formula = match (adds, self.modifiers.take("sat"), mode.ty.lanes) {
            (true, false, 1) => |a, b, _, _| a.wrapping_add(b),
            (false, false, 1) => |a, b, _, _| a.wrapping_sub(b),
            (true, true, 1) => |a, b, _, m| m.ty.saturate(m.ty.integer(a) + m.ty.integer(b)),
            (false, true, 1) => |a, b, _, m| m.ty.saturate(m.ty.integer(a) - m.ty.integer(b)),
            (true, false, _) => |a, b, _, m| m.ty.each_lane([a, b, 0], |a, b, _| a.wrapping_add(b)),
            _ => return Err("it has no packed form".into()),
        };
        self.compute(2, mode, formula)
    }

    fn with_carry(
        &mut self,
        [a, b]: [Slot; 2],
        adds: bool,
        [carry_in, carry_out]: [bool; 2],
        mode: Mode,
    ) -> Decoded<()> {
        // Subtraction adds the complement, so its flag means "no borrow". nvcc's own 128-bit
        // division relies on that, by following `subc.cc` with `addc`.
        let b = if adds {
            b
        } else {
            self.temporary(&[b], mode, |b, _, _, _| !b)
        };
        let inputs = [
            a,
            b,
            if carry_in {
                CARRY
            } else {
                self.constant((!adds).into())
            },
        ];
        let carry: Formula = |a, b, c, m| {
            let wide = |value| u128::from(m.ty.truncate(value));
            ((wide(a) + wide(b) + wide(c)) >> m.ty.bits) as u64
        };
        let result = self.temporary(&inputs, mode, |a, b, c, _| {
            a.wrapping_add(b).wrapping_add(c)
        });
        if carry_out {
            self.emit(CARRY, &inputs, mode, carry);
        }
        self.finish(&[result], mode, |a, _, _, _| a)
    }

    pub(super) fn multiply(&mut self, mnemonic: &str) -> Decoded<()> {
        let mode = self.scalar_mode()?;
        let half = self.modifiers.one_of(&["lo", "hi", "wide"]);
        let formula: Formula = match (mnemonic.ends_with("24"), half) {
            (false, Some("lo")) => |a, b, c, _| a.wrapping_mul(b).wrapping_add(c),
            (false, Some("hi")) => |a, b, c, m| high_half(a, b, m).wrapping_add(c),
            (false, Some(_)) => {
                |a, b, c, m| m.ty.extend(a).wrapping_mul(m.ty.extend(b)).wrapping_add(c)
            }
            (true, Some("lo")) => |a, b, c, m| product_of_24_bits(a, b, m).wrapping_add(c),
            (true, Some("hi")) => |a, b, c, m| (product_of_24_bits(a, b, m) >> 16).wrapping_add(c),
            _ => return Err(self.modifiers.unknown()),
        };
        let carries = [mnemonic == "madc", self.modifiers.take("cc")];
        if carries == [false; 2] {
            return self.compute(
                if mnemonic.starts_with("mad") { 3 } else { 2 },
                mode,
                formula,
            );
        }
        let inputs = self.sources(3, mode.ty)?;
        let product = self.temporary(&inputs[..2], mode, formula);
        self.with_carry([product, inputs[2]], true, carries, mode)
    }

    pub(super) fn integer(&mut self, mnemonic: &str) -> Decoded<()> {
        if let "min" | "max" = mnemonic {
            let mode = Mode {
                relu: self.modifiers.take("relu"),
                ..self.typed_mode()?
            };
            return self.compute(2, mode, if mnemonic == "min" { minimum } else { maximum });
        }
        let (count, formula): (usize, Formula) = match mnemonic {
            "div" => (2, |a, b, _, m| {
                divide(a, b, m, i64::wrapping_div, u64::wrapping_div)
            }),
            "rem" => (2, |a, b, _, m| {
                divide(a, b, m, i64::wrapping_rem, u64::wrapping_rem)
            }),
            "abs" => (1, |a, _, _, m| m.ty.integer(a).unsigned_abs() as u64),
            "neg" => (1, |a, _, _, _| a.wrapping_neg()),
            _ => (3, |a, b, c, m| {
                c.wrapping_add(m.ty.integer(a).abs_diff(m.ty.integer(b)) as u64)
            }),
        };
        let mode = self.scalar_mode()?;
        self.compute(count, mode, formula)
    }

    pub(super) fn dot_product(&mut self, mnemonic: &str) -> Decoded<()> {
        let mut class = || self.modifiers.ty().map(|ty| ty.class);
        let classes: [Class; 2] = [class()?, class()?];
        let from = Type::scalar(classes[0], if mnemonic == "dp4a" { 8 } else { 16 });
        let mode = Mode {
            from,
            ty: Type::scalar(classes[1], 8),
            ..Mode::default()
        };
        match self.modifiers.one_of(&["lo", "hi"]) {
            Some("hi") => self.compute(3, mode, |a, b, c, m| dot(a, b >> 16, c, m)),
            _ => self.compute(3, mode, dot),
        }
    }
}
