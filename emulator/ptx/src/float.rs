//! Correctly rounded arithmetic in every format and direction, without changing the CPU's mode.
//!
//! An operation yields the nearest `f64` and the side on which the true result lies. That is
//! enough to round it once, to any format.

use crate::code::Mode;
use crate::types::{Class, Type};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Rounding {
    #[default]
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    fn is_outward(self, negative: bool) -> bool {
        self == if negative { Self::Down } else { Self::Up }
    }
}

/// A real number. Of `error`, only the sign counts.
#[derive(Clone, Copy)]
pub struct Real {
    nearest: f64,
    error: f64,
}

impl From<f64> for Real {
    fn from(nearest: f64) -> Self {
        Self {
            nearest,
            error: 0.0,
        }
    }
}

fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let (large, small) = if a.abs() < b.abs() { (b, a) } else { (a, b) };
    let sum = a + b;
    (sum, small - (sum - large))
}

impl Real {
    fn new(nearest: f64, error: f64, inputs: &[f64]) -> Self {
        if !inputs.iter().all(|input| input.is_finite()) || nearest.is_nan() {
            return nearest.into();
        }
        let error = if nearest.is_infinite() {
            -nearest
        } else {
            error
        };
        Self {
            nearest,
            error: if error.is_nan() { 0.0 } else { error },
        }
    }

    pub fn integer(value: i128) -> Self {
        let nearest = value as f64;
        Self {
            nearest,
            error: (value - nearest as i128) as f64,
        }
    }

    pub fn sum(a: f64, b: f64, rounding: Rounding) -> Self {
        let (sum, error) = two_sum(a, b);
        // Terms that cancel give -0 when rounding down.
        let sum = if rounding == Rounding::Down && sum == 0.0 {
            -(-a - b)
        } else {
            sum
        };
        Self::new(sum, error, &[a, b])
    }

    pub fn product(a: f64, b: f64) -> Self {
        Self::fused(a, b, -0.0, Rounding::Nearest)
    }

    pub fn fused(a: f64, b: f64, c: f64, rounding: Rounding) -> Self {
        let mut result = a.mul_add(b, c);
        if rounding == Rounding::Down && result == 0.0 {
            result = -(-a).mul_add(b, -c);
        }
        let error = if a == 0.0 || b == 0.0 {
            0.0
        } else {
            fused_error(a, b, c, result)
        };
        Self::new(result, error, &[a, b, c])
    }

    pub fn quotient(a: f64, b: f64) -> Self {
        let quotient = a / b;
        if b == 0.0 {
            return quotient.into();
        }
        let scale = if a.abs() < power(-900) {
            power(200)
        } else {
            1.0
        };
        Self::new(
            quotient,
            (-quotient * scale).mul_add(b, a * scale) * b.signum(),
            &[a, b],
        )
    }

    pub fn root(a: f64) -> Self {
        let scale = if a < power(-900) { power(100) } else { 1.0 };
        let scaled = a.sqrt() * scale;
        Self::new(a.sqrt(), (-scaled).mul_add(scaled, a * scale * scale), &[a])
    }

    /// The `f64` on the other side of the true value.
    fn neighbour(self) -> f64 {
        if self.error > 0.0 {
            self.nearest.next_up()
        } else {
            self.nearest.next_down()
        }
    }

    fn to_double(self, rounding: Rounding) -> f64 {
        let moves = match rounding {
            Rounding::Nearest => false,
            Rounding::Up => self.error > 0.0,
            Rounding::Down => self.error < 0.0,
            Rounding::Zero => self.nearest.signum() * self.error < 0.0,
        };
        if moves {
            self.neighbour()
        } else {
            self.nearest
        }
    }

    /// Rounding to odd first makes a second rounding, to a narrower format, harmless.
    fn to_odd(self) -> f64 {
        let moves = self.error != 0.0 && self.nearest.to_bits() & 1 == 0;
        if moves {
            self.neighbour()
        } else {
            self.nearest
        }
    }
}

/// Something with the sign of `a * b + c - result`, after Boldo and Muller's "Exact and
/// approximated error of the FMA". The product is scaled to about 1 first, so that no term
/// overflows or underflows.
fn fused_error(a: f64, b: f64, c: f64, result: f64) -> f64 {
    let (shift_a, shift_b) = (-exponent(a).min(1022), -exponent(b).min(1022));
    let (scale_a, scale_b) = (power(shift_a), power(shift_b));
    let (a, b, shift) = (a * scale_a, b * scale_b, shift_a + shift_b);
    let rescale = |value: f64| value * power(shift / 2) * power(shift - shift / 2);
    let c = match rescale(c) {
        large if large.abs() > power(200) => return a * b,
        small if c != 0.0 && small.abs() < power(-400) => power(-400).copysign(c),
        scaled => scaled,
    };
    let (inner, inner_error) = two_sum(c, a.mul_add(b, -a * b));
    let (outer, outer_error) = two_sum(a * b, inner);
    (outer - rescale(result)) + outer_error + inner_error
}

fn exponent(value: f64) -> i32 {
    (value.to_bits() >> 52 & 0x7ff) as i32 - 1023
}

fn power(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The layout of one lane of a floating-point type.
#[derive(Clone, Copy)]
pub struct Format {
    pub sign: u64,
    fraction_bits: i32,
    min_exponent: i32,
    /// The bits of the largest finite value.
    largest: u64,
}

impl Format {
    pub fn of(ty: Type) -> Self {
        let (fraction_bits, min_exponent, largest) = match (ty.class, ty.bits) {
            (Class::E4m3, _) => (3, -6, 0x7e),
            (Class::E5m2, _) => (2, -14, 0x7b),
            (Class::BFloat, _) => (7, -126, 0x7f7f),
            (_, 16) => (10, -14, 0x7bff),
            (_, 32) => (23, -126, f32::MAX.to_bits().into()),
            _ => (52, -1022, f64::MAX.to_bits()),
        };
        Self {
            sign: 1 << (ty.bits - 1),
            fraction_bits,
            min_exponent,
            largest,
        }
    }

    pub fn is_subnormal(self, bits: u64) -> bool {
        (1..1 << self.fraction_bits).contains(&(bits & (self.sign - 1)))
    }

    pub fn flush(self, bits: u64) -> u64 {
        if self.is_subnormal(bits) {
            bits & self.sign
        } else {
            bits
        }
    }

    fn narrow(self, value: f64, mode: &Mode) -> u64 {
        let negative = value.is_sign_negative();
        let exponent = exponent(value).max(self.min_exponent);
        let steps = mode
            .rounding
            .to_integer(value * power(self.fraction_bits - exponent))
            .abs();
        let below = ((exponent - self.min_exponent) as u64) << self.fraction_bits;
        let may_be_infinite = !mode.keep_finite
            && (value.is_infinite()
                || mode.rounding == Rounding::Nearest
                || mode.rounding.is_outward(negative));
        let limit = self.largest + u64::from(may_be_infinite);
        below.saturating_add(steps as u64).min(limit) | if negative { self.sign } else { 0 }
    }
}

/// The value in the first lane of a register.
pub fn read(register: u64, ty: Type, flush_subnormals: bool) -> f64 {
    let bits = if flush_subnormals {
        Format::of(ty).flush(register)
    } else {
        register
    };
    let half = |bits: u64| half::f16::from_bits(bits as u16).to_f64();
    match (ty.class, ty.bits) {
        (_, 32) => f32::from_bits(bits as u32).into(),
        (_, 64) => f64::from_bits(bits),
        (Class::BFloat, _) => f32::from_bits((bits as u32) << 16).into(),
        (Class::E4m3, _) if bits & 0x7f == 0x7f => f64::NAN,
        (Class::E4m3, _) => half((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0,
        (Class::E5m2, _) => half(bits << 8),
        _ => half(bits),
    }
}

/// One lane of type `mode.ty`, rounded and clamped as `mode` says.
pub fn write(mut value: Real, mode: &Mode) -> u64 {
    let is_nan = value.nearest.is_nan();
    if (mode.saturate && is_nan) || ((mode.saturate || mode.relu) && value.nearest <= 0.0) {
        return 0;
    }
    if mode.saturate && value.to_odd() > 1.0 {
        value = 1.0.into();
    }
    let format = Format::of(mode.ty);
    let bits = match mode.ty.bits {
        64 => value.to_double(mode.rounding).to_bits(),
        _ if is_nan => format.sign - 1,
        _ => format.narrow(value.to_odd(), mode),
    };
    if mode.flush_subnormals {
        format.flush(bits)
    } else {
        bits
    }
}

/// Applies `operation` to each lane of three registers of type `mode.ty`.
pub fn apply(registers: [u64; 3], mode: &Mode, operation: impl Fn(f64, f64, f64) -> Real) -> u64 {
    let read = |lane| read(lane, mode.ty, mode.flush_subnormals);
    mode.ty.each_lane(registers, |a, b, c| {
        write(operation(read(a), read(b), read(c)), mode)
    })
}
