//! Filter predicates, with SQL's three-valued logic.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::{and_kleene, is_null, not, or_kleene};
use sqlparser::tokenizer::Token;

use super::literal::{self, Literal, Value};
use super::tokens::{Cursor, tokenize};
use crate::ColumnType;
use crate::emulator::refusal::{Outcome, Refusal};
use crate::emulator::store::definition::{Column, position};

const MAX_DEPTH: usize = 128;

pub(in crate::emulator) struct Predicate(Node);

/// Whether a comparison holds, given how its sides are ordered; `None` where one is NaN.
type Comparison = fn(Option<Ordering>) -> bool;

enum Node {
    Constant(Option<bool>),
    Compare(usize, Comparison, Literal),
    In {
        column: usize,
        sorted: Vec<Literal>,
        has_null: bool,
    },
    IsNull(usize),
    Not(Box<Node>),
    All(Vec<Node>),
    Any(Vec<Node>),
}

impl Predicate {
    pub fn parse(text: &str, columns: &[Column]) -> Outcome<Self> {
        let tokens = tokenize(text)?;
        let mut cursor = Cursor::new(&tokens);
        let predicate = Self::read(&mut cursor, columns)?;
        cursor.expect_end().map(|()| predicate)
    }

    pub(super) fn read(cursor: &mut Cursor, columns: &[Column]) -> Outcome<Self> {
        disjunction(cursor, columns, 0).map(Self)
    }

    /// The verdict on each of `rows` rows, whose stored cells `column` gives by index.
    pub fn evaluate(
        &self,
        rows: usize,
        column: &dyn Fn(usize) -> Outcome<ArrayRef>,
    ) -> Outcome<BooleanArray> {
        self.0.evaluate(rows, column)
    }
}

impl Node {
    fn evaluate(
        &self,
        rows: usize,
        cells: &dyn Fn(usize) -> Outcome<ArrayRef>,
    ) -> Outcome<BooleanArray> {
        match self {
            Self::Constant(value) => Ok(std::iter::repeat_n(*value, rows).collect()),
            Self::Compare(column, holds, literal) => {
                let literal = literal.borrowed();
                literal::test_cells(&cells(*column)?, |cell| {
                    Some(holds(cell.partial_cmp(&literal)))
                })
            }
            Self::In {
                column,
                sorted,
                has_null,
            } => literal::test_cells(&cells(*column)?, |cell| {
                let order = |member: &Literal| {
                    member
                        .borrowed()
                        .partial_cmp(&cell)
                        .unwrap_or(Ordering::Less)
                };
                let found = sorted.binary_search_by(order).is_ok();
                (found || !has_null).then_some(found)
            }),
            Self::IsNull(column) => Ok(is_null(&cells(*column)?)?),
            Self::Not(inner) => Ok(not(&inner.evaluate(rows, cells)?)?),
            Self::All(operands) | Self::Any(operands) => {
                let all = matches!(self, Self::All(_));
                let combine = if all { and_kleene } else { or_kleene };
                operands
                    .iter()
                    .try_fold(BooleanArray::from(vec![all; rows]), |verdict, operand| {
                        Ok(combine(&verdict, &operand.evaluate(rows, cells)?)?)
                    })
            }
        }
    }

    fn negated_if(self, negate: bool) -> Self {
        if negate { Self::Not(self.into()) } else { self }
    }
}

fn disjunction(cursor: &mut Cursor, columns: &[Column], depth: usize) -> Outcome<Node> {
    let mut alternatives = Vec::new();
    while alternatives.is_empty() || cursor.eat("or") {
        let mut conditions = Vec::new();
        while conditions.is_empty() || cursor.eat("and") {
            conditions.push(operand(cursor, columns, depth)?);
        }
        alternatives.push(joined(conditions, Node::All));
    }
    Ok(joined(alternatives, Node::Any))
}

fn joined(operands: Vec<Node>, join: fn(Vec<Node>) -> Node) -> Node {
    <[Node; 1]>::try_from(operands).map_or_else(join, |[only]| only)
}

fn operand(cursor: &mut Cursor, columns: &[Column], depth: usize) -> Outcome<Node> {
    if depth > MAX_DEPTH {
        return Err(Refusal::syntax(format!(
            "the predicate has more than {MAX_DEPTH} levels"
        )));
    }
    if cursor.eat("not") {
        return Ok(operand(cursor, columns, depth + 1)?.negated_if(true));
    }
    if cursor.eat_token(&Token::LParen) {
        let inner = disjunction(cursor, columns, depth + 1)?;
        return cursor.expect_token(&Token::RParen).map(|()| inner);
    }
    for (keyword, value) in [("true", true), ("false", false)] {
        if cursor.eat(keyword) {
            return Ok(Node::Constant(Some(value)));
        }
    }
    let index = position(columns, &cursor.name()?)?;
    test(cursor, index, &columns[index])
}

/// What follows a column's name.
fn test(cursor: &mut Cursor, index: usize, column: &Column) -> Outcome<Node> {
    if cursor.eat("is") {
        let negate = cursor.eat("not");
        return cursor
            .expect("null")
            .map(|()| Node::IsNull(index).negated_if(negate));
    }
    let negate = cursor.eat("not in");
    if negate || cursor.eat("in") {
        let members = cursor.list(|cursor| literal::read(cursor, column))?;
        let has_null = members.contains(&None);
        let mut sorted: Vec<Literal> = members.into_iter().flatten().collect();
        sorted.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        return Ok(Node::In {
            column: index,
            sorted,
            has_null,
        }
        .negated_if(negate));
    }
    match cursor.take("a comparison", comparison) {
        Ok(holds) => Ok(match literal::read(cursor, column)? {
            Some(literal) => Node::Compare(index, holds, literal),
            None => Node::Constant(None),
        }),
        Err(_) if column.kind == ColumnType::Boolean => {
            let truth: Value<_> = literal::whole(1);
            Ok(Node::In {
                column: index,
                sorted: vec![truth],
                has_null: false,
            })
        }
        Err(refusal) => Err(refusal),
    }
}

fn comparison(token: &Token) -> Option<Comparison> {
    Some(match token {
        Token::Eq | Token::DoubleEq => |order| order.is_some_and(Ordering::is_eq),
        Token::Neq => |order| order.is_none_or(Ordering::is_ne),
        Token::Lt => |order| order.is_some_and(Ordering::is_lt),
        Token::LtEq => |order| order.is_some_and(Ordering::is_le),
        Token::Gt => |order| order.is_some_and(Ordering::is_gt),
        Token::GtEq => |order| order.is_some_and(Ordering::is_ge),
        _ => return None,
    })
}
