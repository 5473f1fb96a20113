//! Splits PTX into tokens.

use super::{Operand, SyntaxError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A name or an opcode, with any dots inside it.
    Word(&'a str),
    /// `.name`, without the dot.
    Directive(&'a str),
    Number(&'a str),
    Text,
    Mark(char),
    End,
}

pub type Parsed<T> = Result<T, SyntaxError>;

/// A position in the text, with one token of look-ahead.
#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a str,
    pub token: Token<'a>,
    pub line: u32,
    /// Where `token` starts and ends.
    pub start: usize,
    pub end: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut lexer = Self {
            text,
            token: Token::End,
            line: 1,
            start: 0,
            end: 0,
        };
        lexer.advance();
        lexer
    }

    /// Returns the current token and moves on.
    pub fn advance(&mut self) -> Token<'a> {
        self.skip_blanks();
        self.start = self.end;
        let rest = &self.text[self.start..];
        let run = |also: &[u8]| {
            let inside =
                |b: &u8| b.is_ascii_alphanumeric() || b"_$".contains(b) || also.contains(b);
            1 + rest.bytes().skip(1).take_while(inside).count()
        };
        let (token, len) = match rest.chars().next() {
            None | Some('\0') => (Token::End, 0),
            Some('.') => {
                let len = run(b"");
                (Token::Directive(&rest[1..len]), len)
            }
            Some('0'..='9') => {
                let len = run(b".");
                (Token::Number(&rest[..len]), len)
            }
            Some('a'..='z' | 'A'..='Z' | '_' | '$' | '%') => {
                let word = &rest[..run(b".:")];
                let word = &word[..label_colon(word).unwrap_or(word.len())];
                (Token::Word(word), word.len())
            }
            Some('"') => (
                Token::Text,
                rest[1..].find('"').map_or(rest.len(), |at| at + 2),
            ),
            Some(mark) => (Token::Mark(mark), mark.len_utf8()),
        };
        self.end += len;
        std::mem::replace(&mut self.token, token)
    }

    fn skip_blanks(&mut self) {
        loop {
            let rest = &self.text[self.end..];
            self.end += match rest.as_bytes() {
                [b'\n', ..] => {
                    self.line += 1;
                    1
                }
                [b' ' | b'\t' | b'\r', ..] => 1,
                [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..] => {
                    let len = rest.find("*/").map_or(rest.len(), |at| at + 2);
                    self.line += rest[..len].matches('\n').count() as u32;
                    len
                }
                _ => return,
            };
        }
    }

    pub fn error<T>(&self, message: impl Into<String>) -> Parsed<T> {
        Err(SyntaxError {
            line: self.line,
            message: message.into(),
        })
    }

    pub fn expected<T>(&self, what: &str) -> Parsed<T> {
        match self.token {
            Token::End => self.error(format!("expected {what}, but the file ends")),
            _ => self.error(format!(
                "expected {what}, not `{}`",
                &self.text[self.start..self.end]
            )),
        }
    }

    pub fn accept(&mut self, mark: char) -> bool {
        let found = self.token == Token::Mark(mark);
        if found {
            self.advance();
        }
        found
    }

    pub fn expect(&mut self, mark: char) -> Parsed<()> {
        if self.accept(mark) {
            Ok(())
        } else {
            self.expected(&format!("`{mark}`"))
        }
    }

    pub fn word(&mut self) -> Parsed<&'a str> {
        let Token::Word(word) = self.token else {
            return self.expected("a name");
        };
        self.advance();
        Ok(word)
    }

    /// Skips a directive that ends with its line.
    pub fn skip_line(&mut self) {
        let line = self.line;
        while self.line == line && self.advance() != Token::End {}
    }

    pub fn skip_past(&mut self, mark: char) -> Parsed<()> {
        while !matches!(self.token, Token::End) && self.token != Token::Mark(mark) {
            self.advance();
        }
        self.expect(mark)
    }

    /// A number, perhaps negated.
    pub fn literal(&mut self) -> Parsed<Operand> {
        let negated = self.accept('-');
        let literal = match self.token {
            Token::Number(digits) => number(digits),
            Token::Word("WARP_SZ") => Some(Operand::Integer(32)),
            _ => None,
        };
        let Some(literal) = literal else {
            return self.expected("a number");
        };
        self.advance();
        Ok(match literal {
            Operand::Integer(value) if negated => Operand::Integer(value.wrapping_neg()),
            Operand::Single(bits) if negated => Operand::Single(bits ^ 1 << 31),
            Operand::Double(bits) if negated => Operand::Double(bits ^ 1 << 63),
            literal => literal,
        })
    }

    pub fn integer(&mut self) -> Parsed<u64> {
        match self.literal()? {
            Operand::Integer(value) => Ok(value),
            _ => self.error("expected an integer"),
        }
    }

    /// The sum of any `+ 4` and `- 8` that follow.
    pub fn offset(&mut self) -> Parsed<u64> {
        let mut sum = 0u64;
        while self.accept('+') || self.token == Token::Mark('-') {
            sum = sum.wrapping_add(self.integer()?);
        }
        Ok(sum)
    }
}

/// A single colon ends a label; a double one, as in `shared::cta`, belongs to the word.
fn label_colon(word: &str) -> Option<usize> {
    word.find(':').filter(|&at| !word[at..].starts_with("::"))
}

fn number(text: &str) -> Option<Operand> {
    let integer = |digits: &str, radix| {
        u64::from_str_radix(digits.trim_end_matches(['U', 'u']), radix)
            .ok()
            .map(Operand::Integer)
    };
    match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => integer(&text[2..], 16),
        [b'0', b'b' | b'B', ..] => integer(&text[2..], 2),
        [b'0', b'f' | b'F', ..] => u32::from_str_radix(&text[2..], 16)
            .ok()
            .map(Operand::Single),
        [b'0', b'd' | b'D', ..] => u64::from_str_radix(&text[2..], 16)
            .ok()
            .map(Operand::Double),
        _ if text.contains('.') => text.parse().ok().map(f64::to_bits).map(Operand::Double),
        [b'0', ..] => integer(text, 8),
        _ => integer(text, 10),
    }
}
