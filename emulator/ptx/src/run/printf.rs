//! A kernel's `printf`. As with CUDA, the host's C library formats each conversion.

use std::ffi::{CString, c_char, c_int, c_longlong};

use crate::fault::Problem;

unsafe extern "C" {
    fn snprintf(buffer: *mut c_char, size: usize, format: *const c_char, ...) -> c_int;
}

/// Bounds the memory that one conversion can take.
const WIDEST_FIELD: i32 = 1 << 16;

pub trait Source {
    fn read(&mut self, address: u64, width: u8) -> Result<u64, Problem>;

    fn string(&mut self, address: u64, limit: usize) -> Result<Vec<u8>, Problem> {
        if address == 0 {
            return Ok(b"(null)".to_vec());
        }
        let mut text = Vec::new();
        while text.len() < limit {
            match self.read(address.wrapping_add(text.len() as u64), 1)? {
                0 => break,
                byte => text.push(byte as u8),
            }
        }
        Ok(text)
    }
}

enum Value {
    Integer(u64),
    Real(f64),
}

/// The arguments lie one after another, each at its own alignment.
struct Formatter<'f, S> {
    source: &'f mut S,
    rest: &'f [u8],
    next_argument: u64,
    arguments_read: u64,
}

/// The text, and how many arguments it used.
pub fn format(
    source: &mut impl Source,
    format: u64,
    arguments: u64,
) -> Result<(Vec<u8>, u64), Problem> {
    let format = source.string(format, usize::MAX)?;
    let mut formatter = Formatter {
        source,
        rest: &format,
        next_argument: arguments,
        arguments_read: 0,
    };
    let mut text = Vec::new();
    loop {
        text.extend_from_slice(formatter.take_while(|byte| byte != b'%'));
        let start = formatter.rest;
        if !formatter.accept(b'%') {
            return Ok((text, formatter.arguments_read));
        }
        match formatter.conversion()? {
            Some(converted) => text.extend(converted),
            None => text.extend_from_slice(&start[..start.len() - formatter.rest.len()]),
        }
    }
}

impl<'f, S: Source> Formatter<'f, S> {
    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'f [u8] {
        let taken;
        (taken, self.rest) = self
            .rest
            .split_at(self.rest.iter().take_while(|&&b| wanted(b)).count());
        taken
    }

    fn accept(&mut self, byte: u8) -> bool {
        let found = self.rest.first() == Some(&byte);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    fn argument(&mut self, width: u8) -> Result<u64, Problem> {
        let address =
            self.next_argument.wrapping_add(u64::from(width) - 1) & !(u64::from(width) - 1);
        self.next_argument = address.wrapping_add(width.into());
        self.arguments_read += 1;
        self.source.read(address, width)
    }

    /// A width or a precision.
    fn number(&mut self) -> Result<i32, Problem> {
        if self.accept(b'*') {
            return Ok((self.argument(4)? as i32).clamp(-WIDEST_FIELD, WIDEST_FIELD));
        }
        let digits = self.take_while(|byte| byte.is_ascii_digit()).iter();
        Ok(digits.fold(0, |number, digit| {
            (10 * number + i32::from(digit - b'0')).min(WIDEST_FIELD)
        }))
    }

    /// What follows a `%`, or `None` if that is not a conversion.
    fn conversion(&mut self) -> Result<Option<Vec<u8>>, Problem> {
        let flags = self.take_while(|byte| b"#0- +".contains(&byte));
        let width = self.number()?;
        let precision = if self.accept(b'.') {
            self.number()?
        } else {
            -1
        };
        let (size, bits) = match self.take_while(|byte| b"hljzt".contains(&byte)) {
            b"" => (4, 32),
            b"h" => (4, 16),
            b"hh" => (4, 8),
            _ => (8, 64),
        };
        let Some((&letter, rest)) = self.rest.split_first() else {
            return Ok(None);
        };
        self.rest = rest;
        let padded = |mut text: Vec<u8>| {
            let at = if width < 0 || flags.contains(&b'-') {
                text.len()
            } else {
                0
            };
            let padding = (width.unsigned_abs() as usize).saturating_sub(text.len());
            text.splice(at..at, std::iter::repeat_n(b' ', padding));
            text
        };
        let spare = 64 - bits;
        let value = match letter {
            b'%' => return Ok(Some(b"%".to_vec())),
            b'c' => return Ok(Some(padded(vec![self.argument(4)? as u8]))),
            b's' => {
                let (address, limit) = (
                    self.argument(8)?,
                    precision.try_into().unwrap_or(usize::MAX),
                );
                return Ok(Some(padded(self.source.string(address, limit)?)));
            }
            b'p' => {
                let address = self.argument(8)?;
                let text = if address == 0 {
                    "(nil)".into()
                } else {
                    format!("{address:#x}")
                };
                return Ok(Some(padded(text.into_bytes())));
            }
            b'd' | b'i' => Value::Integer(((self.argument(size)? << spare) as i64 >> spare) as u64),
            b'u' | b'o' | b'x' | b'X' => Value::Integer(self.argument(size)? << spare >> spare),
            _ if b"aAeEfFgG".contains(&letter) => Value::Real(f64::from_bits(self.argument(8)?)),
            _ => return Ok(None),
        };
        Ok(Some(format_number(flags, width, precision, letter, value)))
    }
}

/// `letter` is a conversion for the kind of `value`, and `flags` holds only flags.
fn format_number(flags: &[u8], width: i32, precision: i32, letter: u8, value: Value) -> Vec<u8> {
    let length: &[u8] = if matches!(value, Value::Integer(_)) {
        b"ll"
    } else {
        b""
    };
    let format =
        CString::new([b"%", flags, b"*.*", length, &[letter]].concat()).unwrap_or_default();
    // The largest double has 309 digits before its point.
    let mut text = vec![0u8; 400 + width.unsigned_abs() as usize + precision.max(0) as usize];
    let (buffer, size) = (text.as_mut_ptr().cast(), text.len());
    // SAFETY: the format takes two ints and then exactly this type, and `size` bounds the output.
    let len = unsafe {
        match value {
            Value::Integer(value) => snprintf(
                buffer,
                size,
                format.as_ptr(),
                width,
                precision,
                value as c_longlong,
            ),
            Value::Real(value) => snprintf(buffer, size, format.as_ptr(), width, precision, value),
        }
    };
    text.truncate(len.max(0) as usize);
    text
}
