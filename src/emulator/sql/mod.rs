//! The SQL that the emulator runs: DDL, plain selects, and statements with registered results.

mod alter;
mod create;
mod literal;
pub(super) mod predicate;
mod select;
mod tokens;

use sqlparser::tokenizer::Token;

pub(super) use self::select::{Query, RegisteredQueries};
use self::tokens::Cursor;
use super::refusal::{Outcome, Refusal};
use super::service::Service;
use super::store::definition::TableName;
use super::store::relation::Relation;

/// The settings that decide what a table's name means.
#[derive(Clone)]
pub(super) struct Scope {
    project: String,
    schema: Option<String>,
    /// With `odps.namespace.schema`, `a.b` is a schema and a table, not a project and a table.
    schemas_enabled: bool,
    /// Calls that bypass HTTP have no settings, so they may use three levels regardless.
    trusted: bool,
}

impl Scope {
    pub fn new(project: &str) -> Self {
        Self {
            project: project.into(),
            schema: None,
            schemas_enabled: false,
            trusted: false,
        }
    }

    pub fn trusted(project: &str) -> Self {
        Self {
            trusted: true,
            ..Self::new(project)
        }
    }

    /// Settings that do not bear on names are accepted and have no effect.
    pub fn set(&mut self, name: &str, value: &str) {
        match name {
            "odps.namespace.schema" => self.schemas_enabled = value.eq_ignore_ascii_case("true"),
            "odps.default.schema" if !value.is_empty() => self.schema = Some(value.into()),
            _ => {}
        }
    }

    pub fn resolve_text(&self, name: &str) -> Outcome<TableName> {
        self.resolve(&name.split('.').map(String::from).collect::<Vec<_>>())
    }

    fn resolve(&self, parts: &[String]) -> Outcome<TableName> {
        match parts {
            [table] => Ok(TableName::new(&self.project, self.schema.as_deref(), table)),
            [schema, table] if self.schemas_enabled => {
                Ok(TableName::new(&self.project, Some(schema), table))
            }
            [project, table] => Ok(TableName::new(project, None, table)),
            [project, schema, table] if self.schemas_enabled || self.trusted => {
                Ok(TableName::new(project, Some(schema), table))
            }
            [_, _, _] => Err(Refusal::syntax(
                "a name with three levels needs odps.namespace.schema=true",
            )),
            _ => Err(Refusal::syntax(format!(
                "{} is not the name of a table",
                parts.join(".")
            ))),
        }
    }

    fn table_name(&self, cursor: &mut Cursor) -> Outcome<TableName> {
        self.resolve(&cursor.dotted_name()?)
    }
}

/// Runs the statements in `text`, and returns the last one's rows if it is a query.
pub(super) fn run(service: &Service, text: &str, mut scope: Scope) -> Outcome<Option<Relation>> {
    if let Some(result) = service.registered.result_for_text(text) {
        return result.map(Some);
    }
    let tokens = tokens::tokenize(text)?;
    if tokens.is_empty() {
        return Err(Refusal::syntax("there is no statement"));
    }
    let mut result = None;
    for statement in tokens
        .split(|token| *token == Token::SemiColon)
        .filter(|tokens| !tokens.is_empty())
    {
        let mut cursor = Cursor::new(statement);
        result = None;
        if cursor.eat("create") {
            create::run(service, &mut cursor, &scope)?;
        } else if cursor.eat("alter table") {
            alter::alter(service, &mut cursor, &scope)?;
        } else if cursor.eat("truncate table") {
            alter::truncate(service, &mut cursor, &scope)?;
        } else if cursor.eat("drop") {
            alter::drop(service, &mut cursor, &scope)?;
        } else if cursor.eat("set") {
            let name = cursor.dotted_name()?.join(".");
            cursor.expect_token(&Token::Eq)?;
            scope.set(
                &name,
                &cursor
                    .rest()
                    .iter()
                    .map(Token::to_string)
                    .collect::<String>(),
            );
        } else {
            result = Some(Query::new(statement, &scope).run(service)?);
        }
    }
    Ok(result)
}
