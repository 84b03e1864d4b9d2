//! Submitted SQL: its progress, its outcome and its cancellation.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, Utc};
use serde::Deserialize;

use super::{OWNER, http_date};
use crate::emulator::http::call::Call;
use crate::emulator::http::reply::{Reply, element};
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::service::Service;
use crate::emulator::sql::{self, Scope};
use crate::emulator::store::relation::Relation;
use crate::emulator::{lock, random_id};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Submission {
    job: Job,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Job {
    tasks: Tasks,
}

#[derive(Deserialize)]
struct Tasks {
    #[serde(rename = "SQL")]
    sql: SqlTask,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SqlTask {
    name: String,
    #[serde(default)]
    config: Config,
    query: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    property: Vec<Property>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Property {
    name: String,
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StatusChange {
    status: String,
}

#[derive(Default)]
pub(in crate::emulator) struct Instances(Mutex<HashMap<String, Arc<Instance>>>);

pub(in crate::emulator) struct Instance {
    pub id: String,
    pub task_name: String,
    project: String,
    started: DateTime<Utc>,
    progress: Mutex<Progress>,
}

enum Progress {
    Running,
    Succeeded(Option<Arc<Relation>>),
    Failed(Refusal),
    Cancelled,
}

impl Instances {
    pub fn get(&self, project: &str, id: &str) -> Outcome<Arc<Instance>> {
        let found = lock(&self.0).get(id).cloned();
        found
            .filter(|instance| instance.project.eq_ignore_ascii_case(project))
            .ok_or_else(|| {
                Refusal::new(
                    404,
                    "NoSuchObject",
                    format!("the instance {id} does not exist"),
                )
            })
    }
}

pub(in crate::emulator) fn submitted_sql(call: &Call) -> Option<String> {
    Some(call.xml::<Submission>().ok()?.job.tasks.sql.query)
}

pub(super) fn submit(service: &Arc<Service>, call: &Call, project: &str) -> Outcome<Reply> {
    let task = call.xml::<Submission>()?.job.tasks.sql;
    let mut scope = Scope::new(project);
    for property in task
        .config
        .property
        .iter()
        .filter(|property| property.name == "settings")
    {
        let settings: BTreeMap<String, String> =
            serde_json::from_str(&property.value).map_err(|cause| {
                Refusal::invalid(format!("settings must map names to strings: {cause}"))
            })?;
        for (name, value) in &settings {
            scope.set(name, value);
        }
    }
    let instance = Arc::new(Instance {
        id: random_id(),
        task_name: task.name,
        project: project.into(),
        started: Utc::now(),
        progress: Mutex::new(Progress::Running),
    });
    lock(&service.instances.0).insert(instance.id.clone(), instance.clone());
    let location = format!("http://{}{}/{}", call.server, call.path, instance.id);

    let service = service.clone();
    let finish = move || instance.finish(&service, &task.query, scope);
    match call.behaviour.sql_duration_ms {
        0 => finish(),
        duration => {
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(duration)).await;
                tokio::task::spawn_blocking(finish);
            });
        }
    }
    Ok(Reply::empty()
        .with_status(201)
        .with_header("location", location))
}

impl Instance {
    fn finish(&self, service: &Service, query: &str, scope: Scope) {
        let mut progress = lock(&self.progress);
        if matches!(*progress, Progress::Running) {
            *progress = match sql::run(service, query, scope) {
                Ok(result) => Progress::Succeeded(result.map(Arc::new)),
                Err(refusal) => Progress::Failed(refusal),
            };
        }
    }

    pub fn result(&self) -> Outcome<Arc<Relation>> {
        match &*lock(&self.progress) {
            Progress::Succeeded(Some(rows)) => Ok(rows.clone()),
            Progress::Succeeded(None) => Err(Refusal::not_allowed(
                "the statement is not a query, so it has no result",
            )),
            _ => Err(Refusal::wrong_state("the instance has not succeeded")),
        }
    }

    pub(super) fn describe(&self, call: &Call) -> Reply {
        let (status, task_status, text) = match &*lock(&self.progress) {
            Progress::Running => ("Running", "Running", String::new()),
            Progress::Succeeded(_) => ("Terminated", "Success", String::new()),
            Progress::Failed(refusal) => ("Terminated", "Failed", failure_text(refusal)),
            Progress::Cancelled => ("Terminated", "Cancelled", String::new()),
        };
        let started = http_date(self.started);
        let mut children = vec![element("Status", status)];
        if call.has("taskstatus") || call.has("result") {
            let mut task = vec![
                element("Name", &self.task_name),
                element("StartTime", &started),
                element("Status", task_status),
            ];
            if call.has("result") {
                let encoded = STANDARD.encode(text);
                task.push(format!(
                    r#"<Result Transform="Base64" Format="text">{encoded}</Result>"#
                ));
            }
            children.push(format!(
                r#"<Tasks><Task Type="SQL">{}</Task></Tasks>"#,
                task.concat()
            ));
        }
        Reply::xml("Instance", &children)
            .with_header("x-odps-owner", OWNER)
            .with_header("x-odps-start-time", started)
    }

    pub(super) fn cancel(&self, call: &Call) -> Outcome<Reply> {
        let change: StatusChange = call.xml()?;
        require!(
            change.status == "Terminated",
            "an instance can only be set to Terminated"
        );
        let mut progress = lock(&self.progress);
        if !matches!(*progress, Progress::Running) {
            return Err(Refusal::new(
                409,
                "InvalidStateSetting",
                "the instance has already terminated",
            ));
        }
        *progress = Progress::Cancelled;
        Ok(Reply::empty())
    }
}

/// A failed task is known only by this text, which starts with an `ODPS-` code.
fn failure_text(refusal: &Refusal) -> String {
    let message = &refusal.message;
    match refusal.code.as_str() {
        _ if message.starts_with("ODPS-") => message.clone(),
        code if code.starts_with("ODPS-") => format!("{code}:{message}"),
        _ => format!("ODPS-0130071:Semantic analysis exception - {message}"),
    }
}
