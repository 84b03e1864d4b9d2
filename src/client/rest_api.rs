//! The XML calls: tables, partitions, project settings and SQL instances.

use base64::Engine;
use http::Method;
use quick_xml::escape::escape;
use quick_xml::events::Event;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::transport::{Reply, Request};
use super::{Client, TableName, table_name};
use crate::error::{ErrorKind, Result};

const DEEPEST_XML: usize = 64;
const PARTITIONS_PER_PAGE: usize = 10_000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct TableReply {
    #[serde(rename = "Type")]
    pub kind: Option<String>,
    /// JSON.
    pub schema: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct PartitionPage {
    pub marker: Option<String>,
    #[serde(default, rename = "Partition")]
    pub partitions: Vec<PartitionReply>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct PartitionReply {
    #[serde(rename = "Column")]
    pub levels: Vec<PartitionLevel>,
    pub last_modified_time: Option<i64>,
    pub partition_size: Option<i64>,
    pub partition_record_count: Option<i64>,
}

#[derive(Deserialize)]
pub(crate) struct PartitionLevel {
    #[serde(rename = "@Name")]
    pub name: String,
    #[serde(rename = "@Value")]
    pub value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ProjectReply {
    properties: Option<Properties>,
}

#[derive(Deserialize)]
struct Properties {
    #[serde(default, rename = "Property")]
    entries: Vec<Property>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Property {
    name: String,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InstanceReply {
    status: Option<String>,
    tasks: Option<Tasks>,
}

#[derive(Deserialize)]
struct Tasks {
    #[serde(default, rename = "Task")]
    tasks: Vec<Task>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Task {
    status: Option<String>,
    result: Option<TaskResult>,
}

#[derive(Deserialize)]
struct TaskResult {
    #[serde(rename = "@Transform")]
    transform: Option<String>,
    #[serde(default, rename = "$text")]
    text: String,
}

/// A submitted SQL statement.
#[derive(Clone, Debug, serde::Serialize, Deserialize)]
pub(crate) struct Instance {
    pub project: String,
    pub id: String,
}

impl Instance {
    fn request(&self, method: Method) -> Request {
        Request::rest(
            method,
            format!("/projects/{}/instances/{}", self.project, self.id),
        )
        .param("curr_project", &self.project)
    }

    pub fn storage_request(&self, action: &str) -> Request {
        let target = format!("projects.{}.instances.{}", self.project, self.id);
        Request::storage(action, &self.project, &target)
    }
}

impl Reply {
    /// Reads a document whose root is `root`. A gateway's page must not pass as an empty list.
    fn xml<T: DeserializeOwned>(&self, root: &str) -> Result<T> {
        let text = str::from_utf8(&self.body).map_err(|error| self.malformed(error))?;
        let mut reader = quick_xml::Reader::from_str(text);
        let mut depth = 0;
        loop {
            match reader.read_event().map_err(|error| self.malformed(error))? {
                Event::Start(tag) | Event::Empty(tag)
                    if depth == 0 && tag.name().as_ref() != root =>
                {
                    return Err(self.malformed(format_args!("it is not a <{root}> document")));
                }
                Event::Start(_) if depth == DEEPEST_XML => {
                    return Err(self.malformed("it is nested too deeply"));
                }
                Event::Start(_) => depth += 1,
                Event::End(_) => depth -= 1,
                Event::Eof => break,
                _ => {}
            }
        }
        quick_xml::de::from_str(text).map_err(|error| self.malformed(error))
    }
}

impl Client {
    /// The project in which SQL runs.
    pub(crate) fn default_project(&self) -> Result<String> {
        table_name::default_project(self.settings())
    }

    fn table_request(&self, table: &TableName) -> Request {
        let path = format!("/projects/{}/tables/{}", table.project(), table.table());
        Request::rest(Method::GET, path)
            .param_if("curr_project", self.default_project().ok())
            .param_if("curr_schema", table.schema())
    }

    /// The table's type, and its `Schema` document as `T`.
    pub(crate) async fn get_table<T: DeserializeOwned>(
        &self,
        table: &TableName,
        extended: bool,
    ) -> Result<(Option<String>, T)> {
        let request = self
            .table_request(table)
            .param_if("extended", extended.then_some(""));
        let parse = |reply: Reply| {
            let table: TableReply = reply.xml("Table")?;
            let schema = serde_json::from_str(&table.schema).map_err(|e| reply.malformed(e))?;
            Ok((table.kind, schema))
        };
        self.call(&request, parse).await
    }

    /// One page of partitions. `prefix` is `a='1',b='2'` for the leading levels.
    pub(crate) async fn list_partitions(
        &self,
        table: &TableName,
        prefix: Option<&str>,
        marker: Option<&str>,
    ) -> Result<PartitionPage> {
        let request = (self.table_request(table))
            .param("partitions", "")
            .param("expectmarker", true)
            .param("maxitems", PARTITIONS_PER_PAGE)
            .param_if("partition", prefix)
            .param_if("marker", marker);
        self.call(&request, |reply| reply.xml("Partitions")).await
    }

    pub(crate) async fn project_property(
        &self,
        project: &str,
        name: &str,
    ) -> Result<Option<String>> {
        let request = Request::rest(Method::GET, format!("/projects/{project}"))
            .param_if("curr_project", self.default_project().ok());
        let reply: ProjectReply = self.call(&request, |reply| reply.xml("Project")).await?;
        let mut entries = reply.properties.into_iter().flat_map(|list| list.entries);
        let value = entries
            .find(|entry| entry.name == name)
            .and_then(|entry| entry.value);
        Ok(value.filter(|value| !value.trim().is_empty()))
    }

    /// Submits a statement. Unless it is `repeatable`, a lost reply is an error.
    pub(crate) async fn submit_sql(
        &self,
        project: &str,
        sql: &str,
        settings: &serde_json::Value,
        repeatable: bool,
    ) -> Result<Instance> {
        let body = format!(
            "<?xml version=\"1.0\" encoding=\"utf-8\"?><Instance><Job><Priority>9</Priority><Tasks>\
             <SQL><Name>AnonymousSQLTask</Name><Config><Property><Name>settings</Name>\
             <Value>{}</Value></Property></Config><Query>{}</Query></SQL></Tasks>\
             <DAG><RunMode>Sequence</RunMode></DAG></Job></Instance>",
            escape(settings.to_string()),
            escape(sql),
        );
        let request = Request::rest(Method::POST, format!("/projects/{project}/instances"))
            .param("curr_project", project)
            .body("application/xml", body);
        let instance = |reply: Reply| {
            let id = reply
                .header("location")
                .and_then(|url| url.rsplit('/').next());
            let plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
            match id.filter(|id| !id.is_empty() && id.chars().all(plain)) {
                Some(id) => Ok(Instance {
                    project: project.to_owned(),
                    id: id.to_owned(),
                }),
                None => Err(reply.malformed("it names no instance")),
            }
        };
        if repeatable {
            return self.call(&request, instance).await;
        }
        let outcome = self.call_at_most_once(&request).await.and_then(instance);
        outcome.map_err(|error| match error.had_no_effect() {
            true => error,
            false => error.with_kind(ErrorKind::Sql).advise(
                "The statement may be running, so it was not sent again: look for it among the \
                 project's instances",
            ),
        })
    }

    pub(crate) async fn instance_has_ended(&self, instance: &Instance) -> Result<bool> {
        let request = instance.request(Method::GET);
        let reply: InstanceReply = self.call(&request, |reply| reply.xml("Instance")).await?;
        Ok(reply
            .status
            .is_some_and(|status| status.eq_ignore_ascii_case("terminated")))
    }

    /// Why an instance that has ended failed, if it did.
    pub(crate) async fn instance_failure(&self, instance: &Instance) -> Result<Option<String>> {
        let task = async |view: &str| {
            let first_task = |reply: Reply| {
                let tasks = reply.xml::<InstanceReply>("Instance")?.tasks;
                let task = tasks.and_then(|list| list.tasks.into_iter().next());
                task.ok_or_else(|| reply.malformed("it lists no task"))
            };
            self.call(&instance.request(Method::GET).param(view, ""), first_task)
                .await
        };
        let status = task("taskstatus").await?.status.unwrap_or_default();
        if status.eq_ignore_ascii_case("success") {
            return Ok(None);
        }
        let text = task("result")
            .await?
            .result
            .map(|result| match result.transform {
                Some(name) if name.eq_ignore_ascii_case("base64") => {
                    let bytes =
                        base64::engine::general_purpose::STANDARD.decode(result.text.trim());
                    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
                }
                _ => result.text,
            });
        Ok(Some(text.filter(|text| !text.is_empty()).unwrap_or(status)))
    }

    pub(crate) async fn cancel_instance(&self, instance: &Instance) -> Result<()> {
        let body = "<Instance><Status>Terminated</Status></Instance>";
        let request = instance.request(Method::PUT).body("application/xml", body);
        self.call(&request, |_| Ok(())).await
    }
}
