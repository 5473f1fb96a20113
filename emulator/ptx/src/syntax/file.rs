//! Reads the top level of a file.

use std::collections::HashMap;

use super::lexer::{Lexer, Parsed, Token};
use super::{Data, Definition, File, Item, Linkage, Storage, body, declaration};

pub struct Parser<'a> {
    pub lexer: Lexer<'a>,
    items: Vec<Item>,
    /// The items at file scope.
    pub names: HashMap<&'a str, usize>,
}

pub fn parse(text: &str) -> Parsed<File> {
    let mut parser = Parser {
        lexer: Lexer::new(text),
        items: Vec::new(),
        names: HashMap::new(),
    };
    if parser.lexer.token != Token::Directive("version") {
        return parser.lexer.expected("`.version`, which starts all PTX");
    }
    while parser.lexer.token != Token::End {
        parser.statement()?;
    }
    Ok(File {
        text: text.to_owned(),
        items: parser.items,
    })
}

impl<'a> Parser<'a> {
    fn statement(&mut self) -> Parsed<()> {
        let linkage = match self.lexer.token {
            Token::Directive("visible") => Linkage::Visible,
            Token::Directive("weak" | "common") => Linkage::Weak,
            Token::Directive("extern") => Linkage::Extern,
            _ => Linkage::Private,
        };
        if linkage != Linkage::Private {
            self.lexer.advance();
        }
        match self.lexer.token {
            Token::Directive("version" | "target" | "file") => self.lexer.skip_line(),
            Token::Directive("address_size") => {
                self.lexer.advance();
                if self.lexer.integer()? != 64 {
                    return self.lexer.error("the emulator has only 64-bit addresses");
                }
            }
            Token::Directive("section") => self.lexer.skip_past('}')?,
            Token::Directive("pragma") => self.lexer.skip_past(';')?,
            Token::Directive("entry" | "func") => body::function(self, linkage)?,
            Token::Directive("global" | "const" | "shared") => {
                self.variable(linkage, true)?;
            }
            _ => return self.lexer.expected("a function or a variable"),
        }
        Ok(())
    }

    fn add(&mut self, name: &str, linkage: Linkage) -> usize {
        let (name, line) = (name.to_owned(), self.lexer.line);
        self.items.push(Item {
            name,
            line,
            linkage,
            definition: Definition::Absent,
        });
        self.items.len() - 1
    }

    /// The item with this name at file scope, which is made if it is new.
    pub fn declare(&mut self, name: &'a str, linkage: Linkage) -> usize {
        if let Some(&item) = self.names.get(name) {
            return item;
        }
        let item = self.add(name, linkage);
        self.names.insert(name, item);
        item
    }

    pub fn define(&mut self, item: usize, linkage: Linkage, definition: Definition) -> Parsed<()> {
        let item = &mut self.items[item];
        if !matches!(item.definition, Definition::Absent) {
            return self
                .lexer
                .error(format!("`{}` is defined twice", item.name));
        }
        (item.linkage, item.definition) = (linkage, definition);
        Ok(())
    }

    /// Reads a `.global`, `.const` or `.shared` variable.
    pub fn variable(&mut self, linkage: Linkage, at_file_scope: bool) -> Parsed<(&'a str, usize)> {
        let space = self.lexer.advance();
        let shape = declaration::shape(&mut self.lexer)?;
        let storage = match space {
            Token::Directive("shared") => Storage::Shared,
            Token::Directive("const") => Storage::Constant,
            _ if shape.managed => Storage::Managed,
            _ => Storage::Global,
        };
        let name = self.lexer.word()?;
        let size = declaration::size(&mut self.lexer, &shape)?;
        let item = if at_file_scope {
            self.declare(name, linkage)
        } else {
            self.add(name, linkage)
        };
        let mut data = Data {
            storage,
            size: 0,
            align: shape.align,
            initial: Vec::new(),
            relocations: Vec::new(),
        };
        if self.lexer.accept('=') {
            declaration::initial_value(&mut self.lexer, shape.ty, &self.names, &mut data)?;
        }
        data.size = size.unwrap_or(data.initial.len() as u64);
        if data.size < data.initial.len() as u64 {
            return self
                .lexer
                .error(format!("`{name}` is smaller than its initial value"));
        }
        if linkage != Linkage::Extern {
            self.define(item, linkage, Definition::Data(data))?;
        } else if storage == Storage::Shared && size.is_none() {
            self.define(item, Linkage::Private, Definition::DynamicShared)?;
        }
        self.lexer.expect(';')?;
        Ok((name, item))
    }
}
