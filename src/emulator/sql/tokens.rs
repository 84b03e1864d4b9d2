//! MaxCompute SQL as tokens, and a cursor over them.

use std::str::FromStr;

use sqlparser::dialect::Dialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::emulator::refusal::{Outcome, Refusal};

#[derive(Debug)]
struct MaxCompute;

impl Dialect for MaxCompute {
    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '`'
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        true
    }
}

/// The tokens without white space, comments and final semicolons.
pub(super) fn tokenize(text: &str) -> Outcome<Vec<Token>> {
    let tokens = Tokenizer::new(&MaxCompute, text).tokenize();
    let mut tokens = tokens.map_err(|cause| Refusal::syntax(cause.to_string()))?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    while tokens.pop_if(|token| *token == Token::SemiColon).is_some() {}
    Ok(tokens)
}

pub(super) struct Cursor<'a>(&'a [Token]);

impl<'a> Cursor<'a> {
    pub fn new(tokens: &'a [Token]) -> Self {
        Self(tokens)
    }

    pub fn peek(&self) -> Option<&'a Token> {
        self.0.first()
    }

    pub fn advance(&mut self) -> Option<&'a Token> {
        self.0.split_off_first()
    }

    pub fn rest(&mut self) -> &'a [Token] {
        std::mem::take(&mut self.0)
    }

    pub fn unexpected(&self, wanted: &str) -> Refusal {
        match self.peek() {
            Some(token) => Refusal::syntax(format!("expected {wanted}, found {token}")),
            None => Refusal::syntax(format!("expected {wanted} at the end")),
        }
    }

    /// Consumes these keywords, given with spaces between them, if they all come next.
    pub fn eat(&mut self, keywords: &str) -> bool {
        let mut ahead = Self(self.0);
        let found = keywords.split(' ').all(|keyword| {
            matches!(ahead.advance(), Some(Token::Word(word))
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
        });
        if found {
            *self = ahead;
        }
        found
    }

    pub fn expect(&mut self, keywords: &str) -> Outcome<()> {
        if self.eat(keywords) {
            Ok(())
        } else {
            Err(self.unexpected(&keywords.to_uppercase()))
        }
    }

    pub fn eat_token(&mut self, token: &Token) -> bool {
        self.peek() == Some(token) && self.advance().is_some()
    }

    pub fn expect_token(&mut self, token: &Token) -> Outcome<()> {
        if self.eat_token(token) {
            Ok(())
        } else {
            Err(self.unexpected(&token.to_string()))
        }
    }

    pub fn expect_end(&self) -> Outcome<()> {
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(self.unexpected("the end of the statement"))
        }
    }

    /// Consumes the next token if `read` makes something of it.
    pub fn take<T>(&mut self, wanted: &str, read: impl FnOnce(&Token) -> Option<T>) -> Outcome<T> {
        let value = self
            .peek()
            .and_then(read)
            .ok_or_else(|| self.unexpected(wanted))?;
        self.advance();
        Ok(value)
    }

    /// A name, in lower case as the service stores it.
    pub fn name(&mut self) -> Outcome<String> {
        self.take("a name", |token| match token {
            Token::Word(word) if !word.value.is_empty() => Some(word.value.to_ascii_lowercase()),
            _ => None,
        })
    }

    pub fn dotted_name(&mut self) -> Outcome<Vec<String>> {
        self.separated(&Token::Period, Self::name)
    }

    pub fn string(&mut self) -> Outcome<String> {
        self.take("a string", |token| match token {
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => Some(text.clone()),
            _ => None,
        })
    }

    pub fn number<T: FromStr>(&mut self) -> Outcome<T> {
        self.take("a number", |token| match token {
            Token::Number(digits, _) => digits.parse().ok(),
            _ => None,
        })
    }

    /// The text of a number that may have a minus sign.
    pub fn signed_number(&mut self) -> Outcome<String> {
        let sign = if self.eat_token(&Token::Minus) {
            "-"
        } else {
            ""
        };
        Ok(format!("{sign}{}", self.number::<String>()?))
    }

    pub fn separated<T>(
        &mut self,
        separator: &Token,
        mut item: impl FnMut(&mut Self) -> Outcome<T>,
    ) -> Outcome<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `(item, item, ...)`
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = self.separated(&Token::Comma, item)?;
        self.expect_token(&Token::RParen)?;
        Ok(items)
    }

    /// `(name = value, ...)`, where each value is a string or a number.
    pub fn assignments(
        &mut self,
        name: impl Fn(&mut Self) -> Outcome<String>,
    ) -> Outcome<Vec<(String, String)>> {
        self.list(|cursor| {
            let name = name(cursor)?;
            cursor.expect_token(&Token::Eq)?;
            Ok((name, cursor.string().or_else(|_| cursor.signed_number())?))
        })
    }
}
