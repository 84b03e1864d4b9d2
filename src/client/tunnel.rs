//! Finding the Storage API: its address, and the version that it speaks.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use futures::FutureExt;
use http::Method;
use reqwest::Url;

use super::retry::Retry;
use super::settings::parse_url;
use super::transport::{Reply, Request, Response};
use super::{Client, refusal};
use crate::error::{Error, ErrorKind, Result};
use crate::report::note;
use crate::runtime::{Call, lock};

const DISCOVERY_LIFETIME: Duration = Duration::from_secs(300);
const EARLY_DISCOVERY_PATIENCE: Duration = Duration::from_millis(500);
const WRITE_MODE: &str = "WriteMode";

/// Endpoint, project and quota.
type DiscoveryKey = (Url, String, Option<String>);

/// Python makes a client for each call, so discoveries outlive clients.
static DISCOVERED: LazyLock<Mutex<HashMap<DiscoveryKey, (Url, Instant)>>> =
    LazyLock::new(Mutex::default);

impl Request {
    /// A Storage API action on `target`, which lies in `project`.
    pub fn storage(action: &str, project: &str, target: &str) -> Self {
        let mut request = Self::rest(Method::POST, String::new());
        request.tunnel_of = Some(project.to_owned());
        (request.param("Action", action).param("Target", target)).json(&serde_json::json!({}))
    }

    pub fn write_mode(self, mode: &str) -> Self {
        self.param(WRITE_MODE, mode)
    }
}

impl Client {
    /// The address of the Storage API for `project`: the one in the settings, or the service's word.
    pub fn tunnel_endpoint<'a>(&'a self, project: &'a str) -> Call<'a, String> {
        Call::new(async { Ok(self.tunnel(project).await?.into()) })
    }

    /// Finds the tunnel while `work` runs, to save a round trip. A failure is left to the call
    /// that needs the address.
    pub(crate) async fn discovering<T>(
        &self,
        project: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let discovery = tokio::time::timeout(EARLY_DISCOVERY_PATIENCE, self.tunnel(project));
        Ok(tokio::try_join!(work, discovery.map(Ok))?.0)
    }

    /// The version of the Storage API, once a call has settled it.
    pub(crate) fn api_version(&self) -> Option<u8> {
        Some(self.shared.api_version.load(Relaxed)).filter(|version| *version != 0)
    }

    async fn tunnel(&self, project: &str) -> Result<Url> {
        if let Some(stated) = &self.shared.tunnel_endpoint {
            return Ok(stated.clone());
        }
        let (endpoint, quota) = (&self.shared.endpoint, &self.settings().quota_name);
        let key = (endpoint.clone(), project.to_owned(), quota.clone());
        let _one_at_a_time = self.shared.discovery.lock().await;
        lock(&DISCOVERED).retain(|_, (_, found)| found.elapsed() < DISCOVERY_LIFETIME);
        if let Some((url, _)) = lock(&DISCOVERED).get(&key) {
            return Ok(url.clone());
        }
        // The vendor's clients disagree on the name of the quota parameter.
        let request = Request::rest(Method::GET, format!("/projects/{project}/tunnel"))
            .param("service", "")
            .param_if("quotaName", quota.as_ref())
            .param_if("quota", quota.as_ref())
            .param("curr_project", project);
        let address = |reply: Reply| {
            let host = String::from_utf8_lossy(&reply.body);
            parse_url(
                "address",
                &format!("{}://{}", endpoint.scheme(), host.trim()),
            )
            .map_err(|_| reply.malformed("it is not a host name"))
        };
        let url = (Box::pin(self.call(&request, address)).await).map_err(|error| {
            error
                .during("finding the tunnel endpoint")
                .never_sent()
                .give_up()
        })?;
        lock(&DISCOVERED).insert(key, (url.clone(), Instant::now()));
        Ok(url)
    }

    pub(super) async fn send_to_storage(
        &self,
        project: &str,
        request: &Request,
        retry: &Retry,
    ) -> Result<Response> {
        let tunnel = self.tunnel(project).await?;
        let send = async |version: u8| {
            let mut request = request
                .clone()
                .param_if("quotaName", self.settings().quota_name.as_ref());
            request
                .query
                .retain(|(name, _)| version >= 3 || name != WRITE_MODE);
            let path = format!("/api/storage/v{version}");
            let response = self.send_to(&tunnel, &path, &request, retry).await?;
            self.shared.api_version.store(version, Relaxed);
            Ok::<_, Error>(response)
        };
        if let Some(settled) = self.api_version() {
            return send(settled).await;
        }
        let stated = self.settings().api_version;
        let mut outcome = send(stated.unwrap_or(3)).await;
        if stated.is_none() && outcome.as_ref().is_err_and(refusal::is_unknown_route) {
            note!("the service lacks Storage API version 3; trying version 2");
            outcome = send(2).await;
        }
        outcome.map_err(|error| {
            if !refusal::is_unknown_route(&error) {
                return error;
            }
            let (tried, remedy) = match stated {
                Some(version) => (version.to_string(), "Leave api_version unset to try both"),
                None => (
                    "3 or 2".to_owned(),
                    "Ask Alibaba Cloud to enable it in this region",
                ),
            };
            (error.with_kind(ErrorKind::Unsupported))
                .during(format_args!(
                    "{tunnel} does not serve Storage API version {tried}"
                ))
                .advise(remedy)
        })
    }
}
