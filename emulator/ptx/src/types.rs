//! PTX's fundamental types.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Class {
    Predicate,
    /// The `.b` and `.u` types, which behave alike.
    #[default]
    Unsigned,
    Signed,
    Float,
    BFloat,
    E4m3,
    E5m2,
}

/// A scalar, or a pair of them packed in one register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Type {
    pub class: Class,
    /// The width of one lane.
    pub bits: u8,
    pub lanes: u8,
}

impl Type {
    pub const U32: Self = Self::scalar(Class::Unsigned, 32);
    pub const U64: Self = Self::scalar(Class::Unsigned, 64);
    pub const F32: Self = Self::scalar(Class::Float, 32);
    pub const F64: Self = Self::scalar(Class::Float, 64);

    pub const fn scalar(class: Class, bits: u8) -> Self {
        Self {
            class,
            bits,
            lanes: 1,
        }
    }

    /// The type that a name such as `s32` or `bf16x2` means.
    pub fn named(name: &str) -> Option<Self> {
        let (lane, lanes) = name.strip_suffix("x2").map_or((name, 1), |lane| (lane, 2));
        let (class, bits) = match lane {
            "pred" => (Class::Predicate, 1),
            "b8" | "u8" => (Class::Unsigned, 8),
            "b16" | "u16" => (Class::Unsigned, 16),
            "b32" | "u32" => (Class::Unsigned, 32),
            "b64" | "u64" => (Class::Unsigned, 64),
            "b128" => (Class::Unsigned, 128),
            "s8" => (Class::Signed, 8),
            "s16" => (Class::Signed, 16),
            "s32" => (Class::Signed, 32),
            "s64" => (Class::Signed, 64),
            "f16" => (Class::Float, 16),
            "f32" => (Class::Float, 32),
            "f64" => (Class::Float, 64),
            "bf16" => (Class::BFloat, 16),
            "e4m3" => (Class::E4m3, 8),
            "e5m2" => (Class::E5m2, 8),
            _ => return None,
        };
        (lanes == 1 || (8..=32).contains(&bits)).then_some(Self { class, bits, lanes })
    }

    pub fn bytes(self) -> u8 {
        self.bits.div_ceil(8) * self.lanes
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    pub fn is_float(self) -> bool {
        !matches!(
            self.class,
            Class::Predicate | Class::Unsigned | Class::Signed
        )
    }

    /// The first lane of a register, zero-extended.
    pub fn truncate(self, register: u64) -> u64 {
        register & (u64::MAX >> (64 - self.bits))
    }

    /// The first lane of a register, extended as its signedness says.
    pub fn extend(self, register: u64) -> u64 {
        let spare = 64 - self.bits;
        if self.is_signed() {
            ((register << spare) as i64 >> spare) as u64
        } else {
            register << spare >> spare
        }
    }

    /// The number in the first lane of an integer register.
    pub fn integer(self, register: u64) -> i128 {
        let extended = self.extend(register);
        if self.is_signed() {
            (extended as i64).into()
        } else {
            extended.into()
        }
    }

    /// The nearest value of this integer type.
    pub fn saturate(self, value: i128) -> u64 {
        let limit = 1i128 << (self.bits - u8::from(self.is_signed()));
        value.clamp(if self.is_signed() { -limit } else { 0 }, limit - 1) as u64
    }

    /// Applies `operation` to each lane of three registers.
    pub fn each_lane(self, [a, b, c]: [u64; 3], operation: impl Fn(u64, u64, u64) -> u64) -> u64 {
        let low = operation(a, b, c);
        if self.lanes == 1 {
            return low;
        }
        let bits = self.bits;
        self.truncate(low) | operation(a >> bits, b >> bits, c >> bits) << bits
    }
}
