//! Queries: plain selects from one table or view, and results that a test has registered.

use std::collections::HashMap;
use std::fmt;
use std::sync::Mutex;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use sqlparser::tokenizer::Token;

use super::Scope;
use super::predicate::Predicate;
use super::tokens::{Cursor, tokenize};
use crate::ColumnType;
use crate::emulator::lock;
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::service::Service;
use crate::emulator::store::cells;
use crate::emulator::store::chunk::Chunk;
use crate::emulator::store::definition::{Column, TableKind, TableName, position};
use crate::emulator::store::relation::{self, Filter, Relation};
use crate::types::inference::infer;

/// Stops views that have come to refer to each other.
const MAX_VIEW_DEPTH: usize = 32;

#[derive(Clone)]
pub(in crate::emulator) struct Query {
    tokens: Vec<Token>,
    scope: Scope,
}

impl Query {
    pub(super) fn new(tokens: &[Token], scope: &Scope) -> Self {
        Self {
            tokens: tokens.to_vec(),
            scope: scope.clone(),
        }
    }

    pub(super) fn run(&self, service: &Service) -> Outcome<Relation> {
        self.run_within_views(service, 0).map_err(|mut refusal| {
            if refusal.is_syntax() {
                refusal.message.push_str(
                    ". The emulator runs DDL and SELECT columns FROM table [WHERE ...] [LIMIT n]; \
                     give any other statement its result with register_query",
                );
            }
            refusal
        })
    }

    fn run_within_views(&self, service: &Service, depth: usize) -> Outcome<Relation> {
        require!(depth < MAX_VIEW_DEPTH, "views are nested too deeply");
        if let Some(result) = service.registered.result(&self.tokens) {
            return result;
        }
        let cursor = &mut Cursor::new(&self.tokens);
        cursor.expect("select")?;
        let items = if cursor.eat_token(&Token::Mul) {
            None
        } else {
            Some(cursor.separated(&Token::Comma, |cursor| {
                let name = cursor.name()?;
                let alias = if cursor.eat("as") {
                    cursor.name()?
                } else {
                    name.clone()
                };
                Ok((name, alias))
            })?)
        };
        cursor.expect("from")?;
        let source = source(service, &self.scope.table_name(cursor)?, depth)?;
        let mut filter = None;
        if cursor.eat("where") {
            filter = Some(Filter {
                predicate: Predicate::read(cursor, &source.columns)?,
                block_rows: None,
            });
        }
        let limit = if cursor.eat("limit") {
            cursor.number()?
        } else {
            usize::MAX
        };
        cursor.expect_end()?;

        let picked: Vec<usize> = match &items {
            Some(items) => items
                .iter()
                .map(|(name, _)| position(&source.columns, name))
                .collect::<Outcome<_>>()?,
            None => (0..source.columns.len()).collect(),
        };
        let mut columns = source.select(&picked);
        for (column, (_, alias)) in columns.iter_mut().zip(items.into_iter().flatten()) {
            column.name = alias;
        }
        let mut result = Relation::new(columns, &[]);
        for chunk in relation::window(
            source.scan(0..source.len(), &picked, filter.as_ref())?,
            0..limit,
        ) {
            result.push(Default::default(), chunk);
        }
        Ok(result)
    }
}

fn source(service: &Service, name: &TableName, depth: usize) -> Outcome<Relation> {
    let table = service.catalog.table(name)?;
    let definition = lock(&table).definition.clone();
    let TableKind::View(query) = &definition.kind else {
        return lock(&table).snapshot_under(&[]);
    };
    let mut rows = query.run_within_views(service, depth + 1)?;
    for (column, declared) in rows.columns.iter_mut().zip(&definition.columns) {
        column.name.clone_from(&declared.name);
    }
    Ok(rows)
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .tokens
                .iter()
                .map(Token::to_string)
                .collect::<Vec<_>>()
                .join(" "),
        )
    }
}

#[derive(Default)]
pub(in crate::emulator) struct RegisteredQueries(Mutex<HashMap<Vec<Token>, RecordBatch>>);

impl RegisteredQueries {
    pub fn insert(&self, text: &str, result: RecordBatch) {
        lock(&self.0).insert(Self::key(text), result);
    }

    pub(super) fn result_for_text(&self, text: &str) -> Option<Outcome<Relation>> {
        self.result(&Self::key(text))
    }

    fn result(&self, statement: &[Token]) -> Option<Outcome<Relation>> {
        let batch = lock(&self.0).get(statement).cloned()?;
        Some(to_relation(&batch))
    }

    /// Text that cannot be cut into tokens stands for itself.
    fn key(text: &str) -> Vec<Token> {
        tokenize(text)
            .unwrap_or_else(|_| vec![Token::make_word(text.trim().trim_end_matches(';'), None)])
    }
}

fn to_relation(batch: &RecordBatch) -> Outcome<Relation> {
    require!(
        batch.num_columns() > 0,
        "the registered result has no columns"
    );
    let (mut columns, mut arrays) = (Vec::new(), Vec::new());
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let in_column = |refusal: Refusal| refusal.in_column(field.name());
        let kind = column_type(field.data_type()).map_err(in_column)?;
        arrays.push(cells::to_stored(array, &kind).map_err(in_column)?);
        columns.push(Column::new(field.name(), kind));
    }
    let mut result = Relation::new(columns, &[]);
    result.push(Default::default(), Chunk::new(arrays));
    Ok(result)
}

/// The type that a registered column is given.
fn column_type(arrow: &DataType) -> Outcome<ColumnType> {
    let legacy = matches!(arrow, DataType::Decimal256(..)).then_some(ColumnType::LegacyDecimal);
    (legacy.or_else(|| infer(arrow)))
        .ok_or_else(|| Refusal::invalid(format!("MaxCompute has no type for {arrow}")))
}
