//! Floating-point arithmetic. Approximate instructions give the correctly rounded result or
//! one very near it, which is within what the manual allows them.

use super::{Decoded, Decoder};
use crate::code::{Formula, Mode};
use crate::float::{Format, Real, apply, read};
use crate::types::Type;

pub fn sum(a: u64, b: u64, _: u64, m: &Mode) -> u64 {
    apply([a, b, 0], m, |a, b, _| Real::sum(a, b, m.rounding))
}

pub fn minimum(a: u64, b: u64, _: u64, m: &Mode) -> u64 {
    extreme([a, b], m, false, |a, b| {
        std::cmp::min_by(a, b, f64::total_cmp)
    })
}

pub fn maximum(a: u64, b: u64, _: u64, m: &Mode) -> u64 {
    extreme([a, b], m, false, |a, b| {
        std::cmp::max_by(a, b, f64::total_cmp)
    })
}

fn extreme([a, b]: [u64; 2], m: &Mode, keep_nan: bool, pick: fn(f64, f64) -> f64) -> u64 {
    apply([a, b, 0], m, |a, b, _| {
        Real::from(match (a.is_nan(), b.is_nan()) {
            (false, false) => pick(a, b),
            _ if keep_nan => f64::NAN,
            (true, _) => b,
            (_, true) => a,
        })
    })
}

fn unary(a: u64, m: &Mode, function: fn(f64) -> f64) -> u64 {
    apply([a, 0, 0], m, |a, _, _| function(a).into())
}

/// Changes only the sign of each lane, so that a NaN keeps its payload.
fn with_sign(a: u64, m: &Mode, change: fn(u64, u64) -> u64) -> u64 {
    let format = Format::of(m.ty);
    m.ty.each_lane([a, 0, 0], |a, _, _| {
        change(
            if m.flush_subnormals {
                format.flush(a)
            } else {
                a
            },
            format.sign,
        )
    })
}

fn single(register: u64) -> f32 {
    f32::from_bits(register as u32)
}

fn from_single(value: f32) -> u64 {
    if value.is_nan() {
        0x7fff_ffff
    } else {
        value.to_bits().into()
    }
}

/// The commonest instructions, where the CPU's own arithmetic is what they mean.
fn native(mnemonic: &str, mode: &Mode) -> Option<Formula> {
    const DOUBLE: fn(u64) -> f64 = f64::from_bits;
    if !mode.is_plain() {
        return None;
    }
    Some(match (mnemonic, mode.ty) {
        ("add", Type::F32) => |a, b, _, _| from_single(single(a) + single(b)),
        ("sub", Type::F32) => |a, b, _, _| from_single(single(a) - single(b)),
        ("mul", Type::F32) => |a, b, _, _| from_single(single(a) * single(b)),
        ("div", Type::F32) => |a, b, _, _| from_single(single(a) / single(b)),
        ("fma", Type::F32) => |a, b, c, _| from_single(single(a).mul_add(single(b), single(c))),
        ("add", Type::F64) => |a, b, _, _| (DOUBLE(a) + DOUBLE(b)).to_bits(),
        ("sub", Type::F64) => |a, b, _, _| (DOUBLE(a) - DOUBLE(b)).to_bits(),
        ("mul", Type::F64) => |a, b, _, _| (DOUBLE(a) * DOUBLE(b)).to_bits(),
        ("div", Type::F64) => |a, b, _, _| (DOUBLE(a) / DOUBLE(b)).to_bits(),
        ("fma", Type::F64) => |a, b, c, _| DOUBLE(a).mul_add(DOUBLE(b), DOUBLE(c)).to_bits(),
        _ => return None,
    })
}

impl Decoder<'_> {
    pub(super) fn real(&mut self, mnemonic: &str) -> Decoded<()> {
        let ty = self.modifiers.ty()?;
        if !ty.is_float() {
            return Err("its type is not a floating-point one".into());
        }
        let mode = self.modifiers.float_mode(ty);
        self.modifiers.one_of(&["approx", "full"]);
        let (count, formula): (usize, Formula) = match mnemonic {
            "add" => (2, sum),
            "sub" => (2, |a, b, _, m| {
                apply([a, b, 0], m, |a, b, _| Real::sum(a, -b, m.rounding))
            }),
            "mul" => (2, |a, b, _, m| {
                apply([a, b, 0], m, |a, b, _| Real::product(a, b))
            }),
            "div" => (2, |a, b, _, m| {
                apply([a, b, 0], m, |a, b, _| Real::quotient(a, b))
            }),
            "fma" | "mad" => (3, |a, b, c, m| {
                apply([a, b, c], m, |a, b, c| Real::fused(a, b, c, m.rounding))
            }),
            "rcp" => (1, |a, _, _, m| {
                apply([a, 0, 0], m, |a, _, _| Real::quotient(1.0, a))
            }),
            "sqrt" => (1, |a, _, _, m| apply([a, 0, 0], m, |a, _, _| Real::root(a))),
            "rsqrt" => (1, |a, _, _, m| unary(a, m, |a| a.sqrt().recip())),
            "sin" => (1, |a, _, _, m| unary(a, m, f64::sin)),
            "cos" => (1, |a, _, _, m| unary(a, m, f64::cos)),
            "lg2" => (1, |a, _, _, m| unary(a, m, f64::log2)),
            "ex2" => (1, |a, _, _, m| unary(a, m, f64::exp2)),
            "tanh" => (1, |a, _, _, m| unary(a, m, f64::tanh)),
            "abs" => (1, |a, _, _, m| with_sign(a, m, |lane, sign| lane & !sign)),
            "neg" => (1, |a, _, _, m| with_sign(a, m, |lane, sign| lane ^ sign)),
            "copysign" => (2, |a, b, _, m| b ^ (a ^ b) & Format::of(m.ty).sign),
            "min" if self.modifiers.take("NaN") => (2, |a, b, _, m| {
                extreme([a, b], m, true, |a, b| {
                    std::cmp::min_by(a, b, f64::total_cmp)
                })
            }),
            "max" if self.modifiers.take("NaN") => (2, |a, b, _, m| {
                extreme([a, b], m, true, |a, b| {
                    std::cmp::max_by(a, b, f64::total_cmp)
                })
            }),
            "min" => (2, minimum),
            "max" => (2, maximum),
            _ => (1, self.classify()?),
        };
        let formula = native(mnemonic, &mode).unwrap_or(formula);
        if matches!(mnemonic, "min" | "max") && self.operands.len() == 4 {
            let inputs = self.sources(3, ty)?;
            let first = self.temporary(&inputs[..2], mode, formula);
            return self.finish(&[first, inputs[2]], mode, formula);
        }
        self.compute(count, mode, formula)
    }

    fn classify(&mut self) -> Decoded<Formula> {
        let tests: [(&str, Formula); 6] = [
            ("finite", |a, _, _, m| {
                read(a, m.ty, false).is_finite().into()
            }),
            ("infinite", |a, _, _, m| {
                read(a, m.ty, false).is_infinite().into()
            }),
            ("number", |a, _, _, m| {
                (!read(a, m.ty, false).is_nan()).into()
            }),
            ("notanumber", |a, _, _, m| {
                read(a, m.ty, false).is_nan().into()
            }),
            ("subnormal", |a, _, _, m| {
                Format::of(m.ty).is_subnormal(a).into()
            }),
            // The manual counts zero as normal.
            ("normal", |a, _, _, m| {
                (read(a, m.ty, false).is_finite() && !Format::of(m.ty).is_subnormal(a)).into()
            }),
        ];
        self.modifiers
            .choose(&tests)
            .ok_or_else(|| self.modifiers.unknown())
    }
}
