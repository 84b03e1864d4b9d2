//! Running a SQL statement to its end.

use std::collections::BTreeMap;

use tokio_util::sync::CancellationToken;

use crate::client::Client;
use crate::client::refusal::odps_number;
use crate::client::rest_api::Instance;
use crate::error::{Error, ErrorKind, Result};
use crate::report::note;
use crate::runtime::{self, Call};

const LONGEST_STATEMENT: usize = 16 << 20;

/// A statement, and how to run it.
pub(crate) struct Statement {
    pub sql: String,
    pub project: String,
    pub schema: Option<String>,
    pub hints: BTreeMap<String, String>,
    /// Whether running it twice does no harm.
    pub repeatable: bool,
}

impl Statement {
    /// Runs the statement. If this future is dropped, it is cancelled on the service.
    pub async fn run(self, client: &Client) -> Result<Instance> {
        let client = client.clone();
        runtime::with_clean_up(|stop| async move { self.see_through(&client, &stop).await }).await
    }

    async fn see_through(self, client: &Client, stop: &CancellationToken) -> Result<Instance> {
        let (sql, settings) = (self.text()?, self.settings());
        let instance = client
            .submit_sql(&self.project, &sql, &settings, self.repeatable)
            .await?;
        note!("running instance {}", instance.id);
        let ended = stop.run_until_cancelled(async {
            let mut polling = client.polling();
            while !client.instance_has_ended(&instance).await? {
                polling
                    .pause(format!("instance {} to end", instance.id))
                    .await?;
            }
            Ok(())
        });
        if let Err(error) = ended.await.unwrap_or_else(|| Err(Error::cancelled())) {
            if let Err(failure) = client.cancel_instance(&instance).await {
                note!("instance {} could not be cancelled: {failure}", instance.id);
            }
            return Err(error);
        }
        match client.instance_failure(&instance).await? {
            None => Ok(instance),
            Some(reason) => {
                let code = odps_number(&reason).map(str::to_owned);
                let message = format!("instance {} failed: {:.4000}", instance.id, reason.trim());
                Err(Error::new(ErrorKind::Sql, message).with_reply(200, code, None))
            }
        }
    }

    fn text(&self) -> Result<String> {
        let sql = self.sql.trim_start_matches('\u{feff}').trim();
        if sql.is_empty() || sql.len() > LONGEST_STATEMENT {
            return Err(Error::argument(format!(
                "a statement must have 1 to {LONGEST_STATEMENT} bytes"
            )));
        }
        if let Some(control) = sql
            .chars()
            .find(|c| *c < ' ' && !matches!(c, '\t' | '\n' | '\r'))
        {
            return Err(Error::argument(format!(
                "the statement holds the control character {control:?}, which XML cannot carry; \
                 write it as an escape"
            )));
        }
        // On a line of its own, in case the last line is a comment.
        Ok(if sql.ends_with(';') {
            sql.to_owned()
        } else {
            format!("{sql}\n;")
        })
    }

    fn settings(&self) -> serde_json::Value {
        let mut settings = self.hints.clone();
        if let Some(schema) = &self.schema {
            let for_schemas = [
                ("odps.namespace.schema", "true"),
                ("odps.sql.allow.namespace.schema", "true"),
                ("odps.default.schema", schema),
            ];
            for (name, value) in for_schemas {
                settings
                    .entry(name.to_owned())
                    .or_insert_with(|| value.to_owned());
            }
        }
        serde_json::json!(settings)
    }
}

impl Client {
    pub(crate) fn statement(
        &self,
        sql: &str,
        hints: &BTreeMap<String, String>,
    ) -> Result<Statement> {
        Ok(Statement {
            sql: sql.to_owned(),
            project: self.default_project()?,
            schema: self.settings().schema.clone(),
            hints: hints.clone(),
            repeatable: false,
        })
    }

    /// Runs a statement, such as DDL, once, and waits for it. `hints` are its `odps.*` settings.
    ///
    /// ```no_run
    /// # let client = polars_maxstorage::Client::from_env()?;
    /// client.execute("DROP TABLE IF EXISTS scratch", &Default::default()).wait()?;
    /// # Ok::<(), polars_maxstorage::Error>(())
    /// ```
    pub fn execute<'a>(
        &'a self,
        sql: &'a str,
        hints: &'a BTreeMap<String, String>,
    ) -> Call<'a, ()> {
        Call::new(async { self.statement(sql, hints)?.run(self).await.map(drop) })
    }
}
