//! Logic, shifts and bit fields.

use super::{Decoded, Decoder};
use crate::code::{Formula, Mode};
use crate::types::Type;

const NOT_FOUND: u64 = 0xffff_ffff;

fn ones(count: u64) -> u64 {
    if count >= 64 {
        u64::MAX
    } else {
        (1 << count) - 1
    }
}

fn low(register: u64) -> u64 {
    Type::U32.truncate(register)
}

fn shift_right(a: u64, b: u64, _: u64, m: &Mode) -> u64 {
    (m.ty.integer(a) >> low(b).min(64)) as u64
}

/// A count of bits, which `.clamp` limits to 32 and `.wrap` takes modulo 32.
fn amount(register: u64, m: &Mode) -> u64 {
    if m.saturate {
        low(register).min(32)
    } else {
        register & 31
    }
}

fn look_up(a: u64, b: u64, c: u64, m: &Mode) -> u64 {
    let pick = |value: u64, set: u8| if set != 0 { value } else { !value };
    let rows = (0..8).filter(|row| m.table >> row & 1 != 0);
    rows.fold(0, |all, row| {
        all | pick(a, row & 4) & pick(b, row & 2) & pick(c, row & 1)
    })
}

/// The position of the highest bit that differs from the sign.
fn highest_bit(a: u64, m: &Mode) -> Option<u64> {
    let value = m.ty.integer(a);
    (if value < 0 { !value } else { value })
        .checked_ilog2()
        .map(u64::from)
}

fn extract_field(a: u64, b: u64, c: u64, m: &Mode) -> u64 {
    match (b & 0xff, c & 0xff) {
        (_, 0) => 0,
        (position, len) => Type {
            bits: len.min(64) as u8,
            ..m.ty
        }
        .extend(shift_right(a, position, 0, m)),
    }
}

/// `place` has the position in its first byte and the length in its second.
fn insert_field(field: u64, into: u64, place: u64, _: &Mode) -> u64 {
    let shifted = |value: u64| value.checked_shl(place as u32 & 0xff).unwrap_or(0);
    let mask = shifted(ones(place >> 8 & 0xff));
    into & !mask | shifted(field) & mask
}

fn extend_from(a: u64, b: u64, _: u64, m: &Mode) -> u64 {
    extract_field(a, 0, amount(b, m), m)
}

fn nth_set_bit(mask: u64, base: u64, offset: u64, _: &Mode) -> u64 {
    let (base, offset) = (base & 31, offset as i32);
    let is_set = |bit: &u64| mask >> bit & 1 != 0;
    let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
    let found = match offset {
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skipped),
        _ => (0..=base).rev().filter(is_set).nth(skipped),
    };
    found.unwrap_or(NOT_FOUND)
}

fn permute(a: u64, b: u64, selectors: u64, _: &Mode) -> u64 {
    let bytes = (low(a) | b << 32).to_le_bytes();
    let byte = |i: usize| {
        let selector = selectors as usize >> (4 * i);
        let byte = bytes[selector & 7];
        if selector & 8 == 0 {
            byte
        } else {
            (byte as i8 >> 7) as u8
        }
    };
    u32::from_le_bytes(std::array::from_fn(byte)).into()
}

impl Decoder<'_> {
    pub(super) fn bits(&mut self, mnemonic: &str) -> Decoded<()> {
        let mut mode = self.scalar_mode()?;
        mode.saturate = self.modifiers.one_of(&["clamp", "wrap"]) == Some("clamp");
        let (count, formula): (usize, Formula) = match mnemonic {
            "and" => (2, |a, b, _, _| a & b),
            "or" => (2, |a, b, _, _| a | b),
            "xor" => (2, |a, b, _, _| a ^ b),
            "not" => (1, |a, _, _, _| !a),
            "cnot" => (1, |a, _, _, m| (m.ty.truncate(a) == 0).into()),
            "shl" => (2, |a, b, _, _| a.checked_shl(b as u32).unwrap_or(0)),
            "shr" => (2, shift_right),
            "shf" if self.modifiers.take("l") => {
                (3, |a, b, c, m| (low(a) | b << 32) << amount(c, m) >> 32)
            }
            "shf" if self.modifiers.take("r") => {
                (3, |a, b, c, m| (low(a) | b << 32) >> amount(c, m))
            }
            "popc" => (1, |a, _, _, m| m.ty.truncate(a).count_ones().into()),
            "clz" => (1, |a, _, _, m| {
                (m.ty.truncate(a).leading_zeros() + u32::from(m.ty.bits) - 64).into()
            }),
            "brev" => (1, |a, _, _, m| a.reverse_bits() >> (64 - m.ty.bits)),
            "bfind" if self.modifiers.take("shiftamt") => (1, |a, _, _, m| {
                highest_bit(a, m).map_or(NOT_FOUND, |bit| u64::from(m.ty.bits) - 1 - bit)
            }),
            "bfind" => (1, |a, _, _, m| highest_bit(a, m).unwrap_or(NOT_FOUND)),
            "bfe" => (3, extract_field),
            "bmsk" => (2, |a, b, _, m| ones(amount(b, m)) << amount(a, m)),
            "szext" => (2, extend_from),
            "fns" => (3, nth_set_bit),
            "prmt" => (3, permute),
            "lop3" => {
                let inputs = self.sources(4, mode.ty)?;
                mode.table = self.immediate(4)? as u8;
                return self.finish(&inputs[..3], mode, look_up);
            }
            "bfi" => {
                let inputs = self.sources(4, mode.ty)?;
                let place = self.temporary(&inputs[2..], mode, |a, b, _, _| a & 0xff | b << 8);
                return self.finish(&[inputs[0], inputs[1], place], mode, insert_field);
            }
            _ => return Err(self.modifiers.unknown()),
        };
        self.compute(count, mode, formula)
    }
}
