//! A table's metadata and its partitions.

use std::ops::Bound;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use quick_xml::escape::escape;
use serde_json::{Value, json};

use super::{OWNER, http_date};
use crate::emulator::http::call::Call;
use crate::emulator::http::reply::{Reply, element, parent};
use crate::emulator::lock;
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::store::catalog::SharedTable;
use crate::emulator::store::definition::{Column, Definition, TableKind};
use crate::emulator::store::partition::{self, Partition, SpecSyntax};
use crate::emulator::store::table::Table;

pub(super) fn describe(call: &Call, table: &SharedTable) -> Outcome<Reply> {
    let mut table = lock(table);
    if let Some(spec) = call.parameter("partition") {
        return describe_partition(&mut table, spec);
    }
    table.publish_streamed()?;
    let definition = &table.definition;
    let mut schema = schema_json(&table);
    if call.has("extended") {
        schema["PhysicalSize"] = schema["size"].clone();
        schema["FileNum"] = table
            .partitions()
            .values()
            .map(|p| p.chunks.len())
            .sum::<usize>()
            .into();
        schema["Reserved"] = reserved_json(definition).to_string().into();
    }
    let children = [
        element("Name", &definition.name.table),
        element("TableId", &definition.id),
        format!(
            r#"<Schema format="Json">{}</Schema>"#,
            escape(schema.to_string())
        ),
        element("Comment", &definition.comment),
        element("Owner", OWNER),
        element("Project", &definition.name.project),
        element("SchemaName", &definition.name.schema),
        element("CreationTime", http_date(definition.created)),
        element("LastModifiedTime", http_date(table.modified)),
        element("Type", definition.kind.wire_name()),
    ];
    Ok(Reply::xml("Table", &children))
}

fn schema_json(table: &Table) -> Value {
    let definition = &table.definition;
    let columns = |columns: &[Column]| -> Value {
        let describe = |column: &Column| {
            json!({
                "name": column.name,
                "type": column.kind.to_string(),
                "comment": column.comment,
                "label": "",
                "isNullable": column.nullable,
            })
        };
        columns.iter().map(describe).collect()
    };
    let countable = definition.partition_columns.is_empty()
        && matches!(definition.kind, TableKind::Managed)
        && table.is_settled();
    let partitions = || table.partitions().values();
    let mut schema = json!({
        "tableName": definition.name.table,
        "columns": columns(&definition.columns),
        "partitionKeys": columns(&definition.partition_columns),
        "comment": definition.comment,
        "owner": OWNER,
        "createTime": definition.created.timestamp(),
        "lastDDLTime": definition.altered.timestamp(),
        "lastModifiedTime": table.modified.timestamp(),
        "isVirtualView": definition.is_view(),
        "isMaterializedView": matches!(definition.kind, TableKind::MaterializedView),
        "isExternal": matches!(definition.kind, TableKind::External),
        "lifecycle": definition.lifecycle.map_or(-1, i64::from),
        "size": partitions().map(Partition::bytes).sum::<usize>(),
        "recordNum": if countable { partitions().map(Partition::rows).sum::<usize>() as i64 } else { -1 },
    });
    if let TableKind::View(query) = &definition.kind {
        schema["viewText"] = query.to_string().into();
    }
    schema
}

fn reserved_json(definition: &Definition) -> Value {
    let names = |columns: &[usize]| -> Value {
        columns
            .iter()
            .map(|index| definition.columns[*index].name.as_str())
            .collect()
    };
    let mut reserved = json!({
        "Transactional": definition.is_transactional().to_string(),
        "schema_version": definition.schema_version.to_string(),
    });
    if definition.has_key() {
        reserved["PrimaryKey"] = names(&definition.primary_key);
    }
    if let Some(clustering) = &definition.clustering {
        reserved["ClusterType"] = "hash".into();
        reserved["BucketNum"] = clustering.buckets.into();
        reserved["ClusterCols"] = names(&clustering.columns);
    }
    reserved
}

fn describe_partition(table: &mut Table, spec: &str) -> Outcome<Reply> {
    table.settle()?;
    let key = table
        .definition
        .partition_key(&partition::parse_spec(spec, SpecSyntax::Commas)?)?;
    let partition = table.partition(&key)?;
    let schema = json!({
        "createTime": partition.created.timestamp(),
        "lastDDLTime": partition.created.timestamp(),
        "lastModifiedTime": partition.modified.timestamp(),
        "partitionSize": partition.bytes(),
        "partitionRecordNum": partition.rows(),
        "PhysicalSize": partition.bytes(),
        "FileNum": partition.chunks.len(),
    });
    Ok(Reply::xml("Partition", &[element("Schema", schema)]))
}

pub(super) fn list_partitions(call: &Call, table: &SharedTable) -> Outcome<Reply> {
    let mut table = lock(table);
    table.settle()?;
    let definition = &table.definition;
    require!(
        !definition.partition_columns.is_empty(),
        "{} is not partitioned",
        definition.name
    );
    let spec = partition::parse_spec(
        call.parameter("partition").unwrap_or_default(),
        SpecSyntax::Commas,
    )?;
    let prefix = definition.partition_prefix(&spec)?;
    let reverse = call.has("reverse");
    let names_only = call.has("name");
    let largest_page = if names_only {
        usize::MAX
    } else {
        call.behaviour.partition_page_size
    };
    let page_size = call
        .optional("maxitems")?
        .unwrap_or(largest_page)
        .min(largest_page)
        .max(1);

    let (mut lower, mut upper) = partition::range_under(&prefix);
    if let Some(marker) = call.parameter("marker") {
        let last = decode_marker(marker).filter(|last| last.starts_with(&prefix));
        let last = last.ok_or_else(|| Refusal::invalid("the marker is not from this listing"))?;
        *(if reverse { &mut upper } else { &mut lower }) = Bound::Excluded(last.into());
    }
    let mut remaining = table.partitions().range((lower, upper));
    let mut next = || {
        if reverse {
            remaining.next_back()
        } else {
            remaining.next()
        }
    };
    let page: Vec<_> = std::iter::from_fn(&mut next).take(page_size).collect();
    let marker = match (page.last(), next()) {
        (Some((last, _)), Some(_)) => URL_SAFE_NO_PAD.encode(json!(last[..]).to_string()),
        _ => String::new(),
    };

    let mut children = vec![element("Marker", marker), element("MaxItems", page.len())];
    children.extend(page.into_iter().map(|(key, partition)| {
        if names_only {
            parent(
                "Partition",
                &[element("Name", definition.partition_name(key))],
            )
        } else {
            partition_xml(definition, key, partition)
        }
    }));
    Ok(Reply::xml("Partitions", &children))
}

fn decode_marker(marker: &str) -> Option<Vec<String>> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(marker).ok()?).ok()
}

fn partition_xml(definition: &Definition, key: &[String], partition: &Partition) -> String {
    // A parser turns literal tabs and line feeds in an attribute into spaces.
    let attribute = |text: &str| escape(text).replace('\t', "&#9;").replace('\n', "&#10;");
    let levels = definition.partition_columns.iter().zip(key);
    let mut children: Vec<String> = levels
        .map(|(column, value)| {
            format!(
                r#"<Column Name="{}" Value="{}"/>"#,
                attribute(&column.name),
                attribute(value)
            )
        })
        .collect();
    children.extend([
        element("CreationTime", partition.created.timestamp()),
        element("LastDDLTime", partition.created.timestamp()),
        element("LastModifiedTime", partition.modified.timestamp()),
        element("PartitionSize", partition.bytes()),
        element("PartitionRecordCount", partition.rows()),
    ]);
    parent("Partition", &children)
}
