//! Splits PTX into tokens.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// A name, a register, or an opcode with all of its modifiers.
    Word(&'a str),
    /// A word that starts with a dot, without the dot. `.reg.b32` is two of them.
    Directive(&'a str),
    Number(&'a str),
    /// The text between double quotes.
    Quoted(&'a str),
    Symbol(u8),
    End,
}

#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a str,
    position: usize,
    /// The line of the last token, from 1.
    pub line: u32,
}

fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%')
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, position: 0, line: 1 }
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.position..]
    }

    fn skip_while(&mut self, belongs: impl Fn(u8) -> bool) {
        self.position += self.rest().iter().take_while(|&&byte| belongs(byte)).count();
    }

    fn skip_spaces_and_comments(&mut self) {
        let mut in_comment = false;
        loop {
            match (self.rest(), in_comment) {
                ([b'\n', ..], _) => self.line += 1,
                ([b'/', b'/', ..], false) => {
                    self.skip_while(|byte| byte != b'\n');
                    continue;
                }
                ([b'/', b'*', ..], false) | ([b'*', b'/', ..], true) => {
                    in_comment = !in_comment;
                    self.position += 1;
                }
                ([b' ' | b'\t' | b'\r', ..], _) | ([_, ..], true) => {}
                _ => return,
            }
            self.position += 1;
        }
    }

    pub fn token(&mut self) -> Token<'a> {
        self.skip_spaces_and_comments();
        let start = self.position;
        let Some(&first) = self.rest().first() else { return Token::End };
        self.position += 1;
        match first {
            b'.' if !self.rest().first().is_some_and(u8::is_ascii_digit) => {
                self.skip_while(in_name);
                Token::Directive(&self.text[start + 1..self.position])
            }
            b'"' => {
                self.skip_while(|byte| byte != b'"');
                let quoted = &self.text[start + 1..self.position];
                self.position = self.text.len().min(self.position + 1);
                Token::Quoted(quoted)
            }
            b'0'..=b'9' | b'.' => {
                self.skip_while(|byte| in_name(byte) || byte == b'.');
                let digits = &self.text[start..self.position];
                if digits.contains('.') && digits.ends_with(['e', 'E']) && !self.rest().is_empty() {
                    // The exponent has a sign.
                    self.position += usize::from(matches!(self.rest()[0], b'+' | b'-'));
                    self.skip_while(in_name);
                }
                Token::Number(&self.text[start..self.position])
            }
            _ if in_name(first) => loop {
                self.skip_while(|byte| in_name(byte) || byte == b'.');
                if !self.rest().starts_with(b"::") {
                    break Token::Word(&self.text[start..self.position]);
                }
                self.position += 2;
            },
            _ => Token::Symbol(first),
        }
    }
}
