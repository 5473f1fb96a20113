//! Reads the parts of a variable's declaration.

use std::collections::HashMap;

use super::lexer::{Lexer, Parsed, Token};
use super::{Data, Operand, Relocation};
use crate::types::Type;

/// What stands between a state space and a name.
pub struct Shape {
    pub ty: Type,
    pub element_bytes: u64,
    pub align: u64,
    pub managed: bool,
}

pub fn shape(lexer: &mut Lexer) -> Parsed<Shape> {
    let (mut ty, mut align, mut vector, mut managed, mut pointer) = (None, None, 1, false, false);
    while let Token::Directive(directive) = lexer.token {
        lexer.advance();
        match directive {
            "align" => {
                let value = lexer.integer()?;
                if !value.is_power_of_two() || value > 1 << 20 {
                    return lexer.error(format!("{value} is not a possible alignment"));
                }
                // After `.ptr`, it describes what the parameter points to.
                if !pointer {
                    align = Some(value);
                }
            }
            "ptr" => pointer = true,
            "global" | "shared" | "const" | "local" if pointer => {}
            "v2" => vector = 2,
            "v4" => vector = 4,
            "attribute" => {
                lexer.expect('(')?;
                managed = lexer.token == Token::Directive("managed");
                lexer.skip_past(')')?;
            }
            name => match Type::named(name) {
                Some(named) => ty = Some(named),
                None => return lexer.error(format!("the emulator has no type `.{name}`")),
            },
        }
    }
    let Some(ty) = ty else {
        return lexer.expected("a type");
    };
    let element_bytes = u64::from(ty.bytes()) * vector;
    Ok(Shape {
        ty,
        element_bytes,
        align: align.unwrap_or(element_bytes),
        managed,
    })
}

/// Reads any `[n]` after a name. The size in bytes, or `None` for `[]`.
pub fn size(lexer: &mut Lexer, shape: &Shape) -> Parsed<Option<u64>> {
    let mut size = Some(shape.element_bytes);
    while lexer.accept('[') {
        if lexer.accept(']') {
            size = None;
        } else {
            let count = lexer.integer()?;
            size = size.map(|size| size.saturating_mul(count));
            lexer.expect(']')?;
        }
    }
    if size > Some(1 << 48) {
        return lexer.error("this array is larger than any memory");
    }
    Ok(size)
}

/// Reads what follows `=` into `data`.
pub fn initial_value(
    lexer: &mut Lexer,
    ty: Type,
    names: &HashMap<&str, usize>,
    data: &mut Data,
) -> Parsed<()> {
    let width = usize::from(ty.bytes());
    if width > 8 {
        return lexer.error("a 128-bit variable cannot have an initial value");
    }
    let mut depth = 0usize;
    loop {
        while lexer.accept('{') {
            depth += 1;
        }
        let at = data.initial.len();
        let mut bits = 0;
        if matches!(lexer.token, Token::Word(_)) {
            let (item, addend) = address(lexer, names)?;
            data.relocations.push(Relocation {
                at,
                item,
                addend,
                bytes: 0..width,
            });
        } else {
            bits = literal_bits(&lexer.literal()?, ty).unwrap_or_default();
            // `0xFF00(name)` is the second byte of an address.
            if lexer.accept('(') {
                let byte = bits.trailing_zeros().min(63) as usize / 8;
                let (item, addend) = address(lexer, names)?;
                data.relocations.push(Relocation {
                    at,
                    item,
                    addend,
                    bytes: byte..byte + 1,
                });
                lexer.expect(')')?;
            }
        }
        data.initial.extend_from_slice(&bits.to_le_bytes()[..width]);
        while depth > 0 && lexer.accept('}') {
            depth -= 1;
        }
        if depth == 0 {
            return Ok(());
        }
        lexer.expect(',')?;
    }
}

fn address(lexer: &mut Lexer, names: &HashMap<&str, usize>) -> Parsed<(usize, u64)> {
    let mut name = lexer.word()?;
    if name == "generic" && lexer.accept('(') {
        name = lexer.word()?;
        lexer.expect(')')?;
    }
    match names.get(name) {
        Some(&item) => Ok((item, lexer.offset()?)),
        None => lexer.error(format!("`{name}` is not declared")),
    }
}

/// The bits that a literal stands for where a value of type `ty` is wanted.
pub fn literal_bits(literal: &Operand, ty: Type) -> Option<u64> {
    Some(match (literal, ty) {
        (&Operand::Integer(value), Type::F32) => (value as i64 as f32).to_bits().into(),
        (&Operand::Integer(value), Type::F64) => (value as i64 as f64).to_bits(),
        (&Operand::Single(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
        (&Operand::Double(bits), Type::F32) => (f64::from_bits(bits) as f32).to_bits().into(),
        (&Operand::Single(bits), _) => bits.into(),
        (&(Operand::Integer(bits) | Operand::Double(bits)), _) => bits,
        _ => return None,
    })
}
