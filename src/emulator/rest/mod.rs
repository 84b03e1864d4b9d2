//! The XML calls of the ODPS endpoint.

pub(super) mod instances;
mod tables;

use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::http::call::{Call, Resource};
use super::http::reply::{Reply, element, parent};
use super::refusal::{Outcome, Refusal};
use super::service::Service;
use super::store::definition::TableName;

const OWNER: &str = "ALIYUN$emulator";

pub(super) fn handle(
    service: &Arc<Service>,
    call: &Call,
    project: &str,
    resource: &Resource,
) -> Outcome<Reply> {
    service.catalog.require_project(project)?;
    let table = |name| {
        service.catalog.table(&TableName::new(
            project,
            call.parameter("curr_schema"),
            name,
        ))
    };
    match resource {
        Resource::Project => describe_project(call, project),
        Resource::Tunnel => {
            call.check_quota()?;
            Ok(Reply::new("text/plain", call.server.to_string()))
        }
        Resource::Table(name) => tables::describe(call, &table(name)?),
        Resource::Partitions(name) => tables::list_partitions(call, &table(name)?),
        Resource::NewInstance => instances::submit(service, call, project),
        Resource::Instance(id) => Ok(service.instances.get(project, id)?.describe(call)),
        Resource::Cancellation(id) => service.instances.get(project, id)?.cancel(call),
    }
}

pub(super) fn describe_tenant() -> Reply {
    Reply::json(serde_json::json!({"Tenant": {
        "Name": "emulator",
        "TenantState": "NORMAL",
        "Parameters": {"odps.namespace.schema": "false"},
    }}))
}

fn describe_project(call: &Call, project: &str) -> Outcome<Reply> {
    if !call.behaviour.project_readable {
        let message = format!("ODPS-0130013: no privilege 'odps:Read' on the project {project}");
        return Err(Refusal::new(403, "NoPermission", message));
    }
    let settings = [
        ("odps.sql.allow.fullscan", Some("true")),
        ("odps.sql.type.system.odps2", Some("true")),
        ("odps.sql.timezone", call.behaviour.time_zone.as_deref()),
    ];
    let properties: Vec<String> = settings
        .into_iter()
        .filter_map(|(name, value)| {
            Some(parent(
                "Property",
                &[element("Name", name), element("Value", value?)],
            ))
        })
        .collect();
    let children = [
        element("Name", project),
        element("Type", "managed"),
        element("Owner", OWNER),
        element("State", "AVAILABLE"),
        parent("Properties", &properties),
    ];
    let epoch = http_date(DateTime::UNIX_EPOCH);
    Ok(Reply::xml("Project", &children)
        .with_header("x-odps-owner", OWNER)
        .with_header("x-odps-creation-time", &epoch)
        .with_header("last-modified", epoch))
}

fn http_date(time: DateTime<Utc>) -> String {
    time.format("%a, %d %b %Y %H:%M:%S GMT").to_string()
}
