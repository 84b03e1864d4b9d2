//! `CREATE TABLE` and `CREATE VIEW`.

use std::collections::HashSet;

use sqlparser::tokenizer::Token;

use super::tokens::Cursor;
use super::{Query, Scope};
use crate::ColumnType;
use crate::emulator::lock;
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::service::Service;
use crate::emulator::store::definition::{Clustering, Column, Definition, TableKind, position};
use crate::emulator::store::table::{Commit, Table};
use crate::emulator::store::upload::{Part, Upload};
use crate::types::column_type::quote_identifier;

const DEFAULT_BUCKETS: u32 = 16;
const MAX_PARTITION_LEVELS: usize = 6;

/// Runs the statement whose `CREATE` has been consumed.
pub(super) fn run(service: &Service, cursor: &mut Cursor, scope: &Scope) -> Outcome<()> {
    let replace = cursor.eat("or replace view");
    let materialized = !replace && cursor.eat("materialized view");
    let view = replace || materialized || cursor.eat("view");
    let external = !view && cursor.eat("external");
    if !view {
        cursor.expect("table")?;
    }
    let if_not_exists = cursor.eat("if not exists");
    let name = scope.table_name(cursor)?;
    let plain = |part: &&String| part.chars().all(|c| c.is_alphanumeric() || c == '_');
    require!(
        [&name.project, &name.schema, &name.table].iter().all(plain),
        "{name} is not a valid name"
    );

    let kind = if external {
        TableKind::External
    } else {
        TableKind::Managed
    };
    let definition = Definition::new(name.clone(), kind);
    let table = if view {
        define_view(service, cursor, scope, definition, materialized)?
    } else {
        define_table(cursor, definition)?
    };
    if replace
        && service
            .catalog
            .table(&name)
            .is_ok_and(|old| lock(&old).definition.is_view())
    {
        service.catalog.remove(&name);
    }
    if service.catalog.add(table) || if_not_exists {
        return Ok(());
    }
    Err(Refusal::new(
        409,
        "ODPS-0130211",
        format!("Table or view already exists - {name}"),
    ))
}

fn define_view(
    service: &Service,
    cursor: &mut Cursor,
    scope: &Scope,
    mut view: Definition,
    materialized: bool,
) -> Outcome<Table> {
    if cursor.eat("lifecycle") {
        view.lifecycle = Some(cursor.number()?);
    }
    let mut names = Vec::new();
    if cursor.peek() == Some(&Token::LParen) {
        names = cursor.list(|cursor| Ok((cursor.name()?, comment(cursor)?)))?;
    }
    view.comment = comment(cursor)?;
    cursor.expect("as")?;
    let query = Query::new(cursor.rest(), scope);
    let result = query.run(service)?;
    view.columns = result.columns;
    require!(
        names.is_empty() || names.len() == view.columns.len(),
        "the view names {} columns, and its query has {}",
        names.len(),
        view.columns.len()
    );
    for (column, (name, comment)) in view.columns.iter_mut().zip(names) {
        (column.name, column.comment) = (name, comment);
    }
    check_columns(&view)?;
    view.kind = if materialized {
        TableKind::MaterializedView
    } else {
        TableKind::View(query)
    };

    let mut table = Table::new(view);
    if materialized {
        let parts = result.segments.into_iter().map(|segment| Part {
            partition: segment.partition,
            rows: segment.rows,
            deletes: None,
        });
        let uploads = vec![Upload::Decoded(parts.collect())];
        table.commit(Commit {
            scope: Default::default(),
            overwrite: false,
            uploads,
        })?;
    }
    Ok(table)
}

fn define_table(cursor: &mut Cursor, mut table: Definition) -> Outcome<Table> {
    let mut key_names = Vec::new();
    cursor.list(|cursor| {
        if cursor.eat("primary key") {
            key_names.extend(cursor.list(Cursor::name)?);
        } else {
            let (column, is_key) = column(cursor)?;
            key_names.extend(is_key.then(|| column.name.clone()));
            table.columns.push(column);
        }
        Ok(())
    })?;
    while cursor.peek().is_some() {
        clause(cursor, &mut table)?;
    }
    check_columns(&table)?;
    if !key_names.is_empty() {
        set_primary_key(&mut table, &key_names)?;
    }
    Ok(Table::new(table))
}

fn clause(cursor: &mut Cursor, table: &mut Definition) -> Outcome<()> {
    if cursor.eat("comment") {
        table.comment = cursor.string()?;
    } else if cursor.eat("partitioned by") {
        table.partition_columns = cursor.list(|cursor| Ok(column(cursor)?.0))?;
    } else if cursor.eat("clustered by") || cursor.eat("range clustered by") {
        table.clustering = Some(clustering(cursor, &table.columns)?);
    } else if cursor.eat("tblproperties") {
        table.properties.extend(cursor.assignments(Cursor::string)?);
    } else if cursor.eat("lifecycle") {
        table.lifecycle = Some(cursor.number()?);
        require!(table.lifecycle != Some(0), "LIFECYCLE must be positive");
    } else if cursor.eat("with serdeproperties") {
        // This clause and those below describe files, which the emulator does not have.
        cursor.assignments(Cursor::string)?;
    } else if [
        "stored by",
        "stored as inputformat",
        "outputformat",
        "row format serde",
        "location",
        "using",
    ]
    .iter()
    .any(|keywords| cursor.eat(keywords))
    {
        cursor.string()?;
    } else if cursor.eat("stored as") {
        cursor.name()?;
    } else {
        return Err(cursor.unexpected("a clause of CREATE TABLE"));
    }
    Ok(())
}

fn clustering(cursor: &mut Cursor, columns: &[Column]) -> Outcome<Clustering> {
    let keys = cursor.list(|cursor| position(columns, &cursor.name()?))?;
    if cursor.eat("sorted by") {
        cursor.list(|cursor| {
            position(columns, &cursor.name()?)?;
            Ok(cursor.eat("asc") || cursor.eat("desc"))
        })?;
    }
    let mut buckets = DEFAULT_BUCKETS;
    if cursor.eat("into") {
        buckets = cursor.number()?;
        cursor.expect("buckets")?;
    }
    require!(buckets > 0, "the number of buckets must be positive");
    Ok(Clustering {
        columns: keys,
        buckets,
    })
}

fn set_primary_key(table: &mut Definition, names: &[String]) -> Outcome<()> {
    require!(
        table.is_transactional(),
        "a primary key needs the property transactional=true"
    );
    for name in names {
        let index = position(&table.columns, name)?;
        require!(
            !table.columns[index].nullable,
            "the key column {name} must be NOT NULL"
        );
        table.primary_key.push(index);
    }
    let buckets = table
        .properties
        .get("write.bucket.num")
        .map_or(Ok(DEFAULT_BUCKETS), |text| text.parse());
    let Ok(buckets @ 1..) = buckets else {
        return Err(Refusal::invalid(
            "write.bucket.num must be a positive number",
        ));
    };
    table.clustering = Some(Clustering {
        columns: table.primary_key.clone(),
        buckets,
    });
    Ok(())
}

pub(super) fn check_columns(table: &Definition) -> Outcome<()> {
    require!(!table.columns.is_empty(), "a table needs a data column");
    let mut names = HashSet::new();
    for Column { name, .. } in table.columns.iter().chain(&table.partition_columns) {
        require!(names.insert(name), "the column {name} is defined twice");
    }
    require!(
        table.partition_columns.len() <= MAX_PARTITION_LEVELS,
        "a table has at most {MAX_PARTITION_LEVELS} partition levels"
    );
    for Column { name, kind, .. } in &table.partition_columns {
        let text = matches!(
            kind,
            ColumnType::String | ColumnType::Varchar(_) | ColumnType::Char(_)
        );
        require!(
            text || kind.is_integer(),
            "the partition column {name} cannot be {kind}"
        );
    }
    Ok(())
}

/// A column's definition, and whether it declares itself the primary key.
pub(super) fn column(cursor: &mut Cursor) -> Outcome<(Column, bool)> {
    let mut column = Column::new(&cursor.name()?, column_type(cursor)?);
    let mut is_key = false;
    loop {
        if cursor.eat("not null") {
            column.nullable = false;
        } else if cursor.eat("primary key") {
            is_key = true;
        } else if cursor.eat("comment") {
            column.comment = cursor.string()?;
        } else {
            return Ok((column, is_key));
        }
    }
}

fn comment(cursor: &mut Cursor) -> Outcome<String> {
    if cursor.eat("comment") {
        cursor.string()
    } else {
        Ok(String::new())
    }
}

/// Gathers a name and its bracketed arguments for the crate's type parser.
fn column_type(cursor: &mut Cursor) -> Outcome<ColumnType> {
    let mut text = cursor.name()?;
    let mut depth = 0;
    while depth > 0 || matches!(cursor.peek(), Some(Token::Lt | Token::LParen)) {
        let token = cursor
            .advance()
            .ok_or_else(|| Refusal::syntax("a type is not closed"))?;
        depth += match token {
            Token::Lt | Token::LParen => 1,
            Token::Gt | Token::RParen => -1,
            Token::ShiftRight => -2,
            _ => 0,
        };
        text.push(' ');
        text.push_str(&match token {
            Token::Word(word) if word.quote_style.is_some() => quote_identifier(&word.value),
            other => other.to_string(),
        });
    }
    let kind: ColumnType = text
        .parse()
        .map_err(|cause: crate::Error| Refusal::syntax(cause.message()))?;
    let invalid = kind.contains(&|inner| match inner {
        ColumnType::Unknown(name) => name != "geography",
        ColumnType::Varchar(length) => !(1..=65_535).contains(length),
        ColumnType::Char(length) => !(1..=255).contains(length),
        ColumnType::Vector { element, dimension } => {
            *dimension == 0 || !matches!(**element, ColumnType::Float | ColumnType::Double)
        }
        _ => false,
    });
    if invalid {
        return Err(Refusal::syntax(format!("{kind} is not a valid type")));
    }
    Ok(kind)
}
