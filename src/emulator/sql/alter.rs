//! `ALTER TABLE`, `TRUNCATE TABLE` and `DROP`.

use sqlparser::tokenizer::Token;

use super::tokens::Cursor;
use super::{Scope, create};
use crate::emulator::lock;
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::service::Service;
use crate::emulator::store::definition::{Definition, TableKind};
use crate::emulator::store::partition::PartitionKey;
use crate::emulator::store::table::{Commit, Table};

pub(super) fn alter(service: &Service, cursor: &mut Cursor, scope: &Scope) -> Outcome<()> {
    let table = service.catalog.table(&scope.table_name(cursor)?)?;
    let table = &mut *lock(&table);
    require!(
        !table.definition.is_view(),
        "{} is a view",
        table.definition.name
    );
    table.settle()?;
    if cursor.eat("add columns") || cursor.eat("add column") {
        add_columns(table, cursor)
    } else if cursor.eat("add") {
        add_partitions(table, cursor)
    } else if cursor.eat("drop") {
        drop_partitions(table, cursor)
    } else {
        Err(cursor.unexpected("ADD COLUMNS, ADD PARTITION or DROP PARTITION"))
    }
}

fn add_columns(table: &mut Table, cursor: &mut Cursor) -> Outcome<()> {
    let if_not_exists = cursor.eat("if not exists");
    let added = match cursor.peek() {
        Some(Token::LParen) => cursor.list(create::column)?,
        _ => cursor.separated(&Token::Comma, create::column)?,
    };
    cursor.expect_end()?;
    let mut definition = Definition::clone(&table.definition);
    for (column, is_key) in added {
        require!(
            column.nullable && !is_key,
            "the new column {} must allow nulls",
            column.name
        );
        if !(if_not_exists && definition.columns.iter().any(|old| old.name == column.name)) {
            definition.columns.push(column);
        }
    }
    create::check_columns(&definition)?;
    table.redefine(definition);
    Ok(())
}

fn add_partitions(table: &mut Table, cursor: &mut Cursor) -> Outcome<()> {
    let if_not_exists = cursor.eat("if not exists");
    for levels in partition_clauses(cursor)? {
        let key = table.definition.partition_key(&levels)?;
        require!(
            key.iter().all(|value| !value.is_empty()),
            "a partition value is empty"
        );
        if table.partition(&key).is_err() {
            table.commit(Commit {
                scope: key,
                overwrite: false,
                uploads: Vec::new(),
            })?;
        } else if !if_not_exists {
            let name = table.definition.partition_name(&key);
            return Err(Refusal::new(
                409,
                "ObjectAlreadyExists",
                format!("the partition {name} already exists"),
            ));
        }
    }
    Ok(())
}

fn drop_partitions(table: &mut Table, cursor: &mut Cursor) -> Outcome<()> {
    let if_exists = cursor.eat("if exists");
    for levels in partition_clauses(cursor)? {
        let prefix = table.definition.partition_prefix(&levels)?;
        if !table.drop_partitions(prefix.clone())? && !if_exists {
            table.partition(&prefix)?;
        }
    }
    Ok(())
}

/// One or more `PARTITION (name = value, ...)`, up to the end of the statement.
fn partition_clauses(cursor: &mut Cursor) -> Outcome<Vec<Vec<(String, String)>>> {
    let mut clauses = Vec::new();
    while clauses.is_empty() || cursor.peek().is_some() {
        cursor.expect("partition")?;
        clauses.push(cursor.assignments(Cursor::name)?);
        cursor.eat_token(&Token::Comma);
    }
    Ok(clauses)
}

pub(super) fn truncate(service: &Service, cursor: &mut Cursor, scope: &Scope) -> Outcome<()> {
    let table = service.catalog.table(&scope.table_name(cursor)?)?;
    let table = &mut *lock(&table);
    let definition = table.definition.clone();
    require!(
        matches!(definition.kind, TableKind::Managed),
        "{} is not a managed table",
        definition.name
    );
    let scopes = if cursor.peek().is_none() {
        require!(
            definition.partition_columns.is_empty(),
            "name the partitions of {} to truncate",
            definition.name
        );
        vec![PartitionKey::default()]
    } else {
        table.settle()?;
        let clauses = partition_clauses(cursor)?;
        clauses
            .iter()
            .map(|levels| definition.partition_prefix(levels))
            .collect::<Outcome<_>>()?
    };
    for scope in scopes {
        if scope.len() == definition.partition_columns.len() {
            table.partition(&scope)?;
        }
        table.commit(Commit {
            scope,
            overwrite: true,
            uploads: Vec::new(),
        })?;
    }
    Ok(())
}

pub(super) fn drop(service: &Service, cursor: &mut Cursor, scope: &Scope) -> Outcome<()> {
    let view = cursor.eat("view");
    if !view && !cursor.eat("materialized view") {
        cursor.expect("table")?;
    }
    let if_exists = cursor.eat("if exists");
    let name = scope.table_name(cursor)?;
    cursor.eat("purge");
    cursor.expect_end()?;
    let definition = match service.catalog.table(&name) {
        Ok(table) => lock(&table).definition.clone(),
        Err(_) if if_exists => return Ok(()),
        Err(missing) => return Err(missing),
    };
    require!(
        definition.is_view() == view,
        "{name} is a {}",
        definition.kind.wire_name()
    );
    service.catalog.remove(&name);
    service.sessions.forget_table(&definition.id);
    service.blobs.forget_table(&definition.id);
    Ok(())
}
