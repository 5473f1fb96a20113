//! The dotted words after a mnemonic. Decoding takes those it understands; any left is an error.

use super::Decoded;
use crate::code::Mode;
use crate::float::Rounding;
use crate::types::Type;

#[derive(Default)]
pub struct Modifiers<'a>(Vec<&'a str>);

impl<'a> Modifiers<'a> {
    pub fn of(opcode: &'a str) -> Self {
        Self(opcode.split('.').skip(1).map(str::trim).collect())
    }

    /// Takes the first modifier that means something to `meaning`.
    pub fn take_with<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let mut words = self.0.iter().enumerate();
        let (index, value) = words.find_map(|(index, word)| Some((index, meaning(word)?)))?;
        self.0.remove(index);
        Some(value)
    }

    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take_with(|word| {
            choices
                .iter()
                .find(|choice| choice.0 == word)
                .map(|choice| choice.1)
        })
    }

    pub fn one_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take_with(|word| names.contains(&word).then_some(word))
    }

    pub fn take(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    /// Takes the next type, of any width.
    pub fn wide_type(&mut self) -> Decoded<Type> {
        match self.take_with(Type::named) {
            Some(ty) => Ok(ty),
            None => Err(self.unknown()),
        }
    }

    /// Takes the next type, which must fit one slot.
    pub fn ty(&mut self) -> Decoded<Type> {
        let ty = self.wide_type()?;
        if ty.bits > 64 {
            Err("the emulator has no 128-bit form of it".into())
        } else {
            Ok(ty)
        }
    }

    pub fn is_float(&self) -> bool {
        self.0
            .iter()
            .find_map(|word| Type::named(word))
            .is_some_and(Type::is_float)
    }

    /// Takes what says how to round and clamp a floating-point result.
    pub fn float_mode(&mut self, ty: Type) -> Mode {
        use Rounding::{Down, Nearest, Up, Zero};
        let rounding = self.choose(&[("rn", Nearest), ("rz", Zero), ("rm", Down), ("rp", Up)]);
        Mode {
            ty,
            rounding: rounding.unwrap_or_default(),
            flush_subnormals: self.take("ftz"),
            saturate: self.take("sat"),
            keep_finite: self.take("satfinite"),
            relu: self.take("relu"),
            ..Mode::default()
        }
    }

    /// Says that what is left makes no instruction that the emulator has.
    pub fn unknown(&self) -> String {
        match self.0.first() {
            Some(word) => format!("the emulator has no `.{word}` form of it"),
            None => "it lacks a modifier".into(),
        }
    }

    pub fn finish(&self) -> Decoded<()> {
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(self.unknown())
        }
    }
}
