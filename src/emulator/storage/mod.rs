//! The actions of the Storage API.

mod blobs;
mod blocks;
pub(super) mod cache;
mod incremental;
pub(super) mod ipc;
mod read;
mod read_session;
mod results;
mod schema;
pub(super) mod sessions;
mod splits;
mod stream;
mod streaming;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use http::Method;

use super::http::call::{Call, ROUTE_TOKEN};
use super::http::reply::Reply;
use super::refusal::{Outcome, Refusal, require};
use super::service::Service;
use super::store::catalog::SharedTable;
use super::store::definition::{Definition, TableName};
use super::{lock, random_id};

/// A call on a table.
struct TableCall<'a> {
    service: &'a Service,
    call: &'a Call,
    table: SharedTable,
    definition: Arc<Definition>,
}

pub(super) fn handle(service: &Service, call: &Call) -> Outcome<Reply> {
    if !call
        .version()
        .is_some_and(|version| call.behaviour.api_versions.contains(&version))
    {
        // As from a front end that has never heard of the route: no code, no JSON.
        return Ok(Reply::new("text/plain", "404 Not Found").with_status(404));
    }
    let method = if call.action == "InstanceGetReadSession" {
        Method::GET
    } else {
        Method::POST
    };
    if call.method != method {
        return Err(Refusal::not_allowed(format!(
            "{} takes {method}",
            call.action
        )));
    }
    call.check_quota()?;
    service.route_tokens.check(call)?;

    let target: String = call.required("Target")?;
    let reply = match target.split('.').collect::<Vec<_>>()[..] {
        ["generic", "blob"] if call.action == "BlobRead" => blobs::download(service, call),
        ["projects", project, "instances", id] => {
            results::handle(service, call, &*service.instances.get(project, id)?)
        }
        ["projects", project, "tables", table] => {
            on_table(service, call, TableName::new(project, None, table))
        }
        ["projects", project, "schemas", schema, "tables", table] => {
            on_table(service, call, TableName::new(project, Some(schema), table))
        }
        _ => Err(Refusal::invalid(format!(
            "{target} is not a Target for {}",
            call.action
        ))),
    }?;
    Ok(reply.with_header(ROUTE_TOKEN, service.route_tokens.issue()))
}

fn on_table(service: &Service, call: &Call, name: TableName) -> Outcome<Reply> {
    let table = service.catalog.table(&name)?;
    let definition = lock(&table).definition.clone();
    let request = TableCall {
        service,
        call,
        table,
        definition,
    };
    match call.action.as_str() {
        "TableCreateReadSession" => read_session::create(&request),
        "TableGetReadSession" => read_session::get(&request),
        "TableRead" => read::read(&request),
        "TablePreview" => read::preview(&request),
        "TableCreateWriteSession" => write::create_session(&request),
        _ if call.is_streaming() => streaming::handle(&request),
        action if action.contains("Write") => write::handle(&request),
        _ => Err(unknown_action(call)),
    }
}

fn unknown_action(call: &Call) -> Refusal {
    Refusal::invalid(format!(
        "{} is not an Action for this target and mode",
        call.action
    ))
}

/// Every reply has a new token. Any that was issued is accepted, and so is none.
pub(super) struct RouteTokens {
    prefix: String,
    issued: AtomicU64,
}

impl Default for RouteTokens {
    fn default() -> Self {
        Self {
            prefix: format!("{}-", &random_id()[..8]),
            issued: AtomicU64::new(0),
        }
    }
}

impl RouteTokens {
    fn issue(&self) -> String {
        format!(
            "{}{}",
            self.prefix,
            self.issued.fetch_add(1, Ordering::SeqCst)
        )
    }

    fn check(&self, call: &Call) -> Outcome<()> {
        if let Some(token) = call.header(ROUTE_TOKEN) {
            let number = token
                .strip_prefix(&self.prefix)
                .and_then(|number| number.parse::<u64>().ok());
            let issued = number.is_some_and(|number| number < self.issued.load(Ordering::SeqCst));
            require!(issued, "the route token {token} was never issued");
        }
        Ok(())
    }
}
