//! One signed HTTP exchange.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use secrecy::ExposeSecret;

use super::credentials::Identity;
use super::limiter::{self, Permit};
use super::retry::Retry;
use super::settings::Settings;
use super::{Client, refusal, signing};
use crate::error::{Error, ErrorKind, Result};
use crate::report::note;
use crate::runtime::lock;

const ROUTE_TOKEN: &str = "x-odps-max-storage-route-token";
const USER_AGENT: &str = concat!("polars-maxstorage/", env!("CARGO_PKG_VERSION"));
/// The limit for a reply that is not table data.
const LARGEST_MESSAGE: usize = 64 << 20;
const LARGEST_ERROR: usize = 1 << 20;
const LARGE_UPLOAD: usize = 64 << 10;
/// An address that has never answered is probably wrong, and is not tried for long.
const FIRST_CONTACT_RETRIES: u32 = 2;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The hosts and ports that have answered this process. A tunnel may be out of reach even though
/// its endpoint is not.
static ANSWERED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// The affinity of a session or stream to one front end, which any reply may replace.
#[derive(Clone, Debug, Default)]
pub(crate) struct Route(Arc<Mutex<Option<HeaderValue>>>);

impl Route {
    /// A route that starts where this one is and then goes its own way.
    pub fn fork(&self) -> Self {
        Self(Arc::new(Mutex::new(lock(&self.0).clone())))
    }
}

/// A request, before its address and signature.
#[derive(Clone)]
pub(crate) struct Request {
    pub method: Method,
    /// `Some` for the Storage API, on the tunnel of that project; `None` for the REST API.
    pub tunnel_of: Option<String>,
    pub path: String,
    pub query: Vec<(String, String)>,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
    pub route: Option<Route>,
    /// Is set when the request has a connection, for a caller that watches its pace.
    pub sent_at: Option<Arc<Mutex<Option<Instant>>>>,
    /// Whether a repeat with renewed credentials is left to the caller, who first looks for an effect.
    pub caller_repeats: bool,
}

impl Request {
    pub fn rest(method: Method, path: String) -> Self {
        Self {
            method,
            tunnel_of: None,
            path,
            query: Vec::new(),
            headers: Vec::new(),
            body: Bytes::new(),
            route: None,
            sent_at: None,
            caller_repeats: false,
        }
    }

    pub fn param(mut self, name: &str, value: impl ToString) -> Self {
        self.query.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn param_if(self, name: &str, value: Option<impl ToString>) -> Self {
        value
            .into_iter()
            .fold(self, |request, value| request.param(name, value))
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.retain(|(present, _)| *present != name);
        self.headers.push((name, value.into()));
        self
    }

    pub fn body(mut self, content_type: &str, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self.header("content-type", content_type)
    }

    pub fn json(self, body: &serde_json::Value) -> Self {
        self.body("application/json; charset=utf-8", body.to_string())
    }

    pub fn route(mut self, route: &Route) -> Self {
        self.route = Some(route.clone());
        self
    }
}

/// A reply whose body is still on the connection, which counts as in use until this is dropped.
pub(crate) struct Response {
    inner: reqwest::Response,
    _permits: [Permit; 2],
}

/// A whole reply.
pub(crate) struct Reply {
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Response {
    pub fn length(&self) -> Option<u64> {
        self.inner.content_length()
    }

    pub fn request_id(&self) -> Option<String> {
        header_text(self.inner.headers(), "x-odps-request-id").map(str::to_owned)
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        let chunk = self.inner.chunk().await;
        chunk.map_err(|error| refusal::broken(error, self.inner.url()))
    }

    pub async fn whole(mut self, limit: usize) -> Result<Reply> {
        let mut body = Vec::new();
        let mut size = self.length().unwrap_or(0);
        while size <= limit as u64 {
            let Some(chunk) = self.chunk().await? else {
                return Ok(Reply {
                    headers: std::mem::take(self.inner.headers_mut()),
                    body: body.into(),
                });
            };
            body.extend_from_slice(&chunk);
            size = body.len() as u64;
        }
        Err(Error::protocol(format!(
            "a reply is longer than the limit of {limit} bytes"
        )))
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        header_text(&self.headers, name)
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        // Only as a value is all of it held to the limit on nesting: unknown fields are not.
        (serde_json::from_slice(&self.body).and_then(serde_json::from_value))
            .map_err(|error| self.malformed(error))
    }

    pub fn malformed(&self, cause: impl std::fmt::Display) -> Error {
        let request_id = self.header("x-odps-request-id").map(str::to_owned);
        Error::protocol(format!("the reply is malformed: {cause}"))
            .with_reply(200, None, request_id)
    }
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

impl Client {
    /// Sends a request that is safe to repeat until `parse` accepts a reply.
    pub(crate) async fn call<T>(
        &self,
        request: &Request,
        parse: impl Fn(Reply) -> Result<T>,
    ) -> Result<T> {
        self.call_within(&mut self.retry(), request, parse).await
    }

    /// As [`call`](Self::call), on a budget that the caller can inspect afterwards.
    pub(crate) async fn call_within<T>(
        &self,
        retry: &mut Retry,
        request: &Request,
        parse: impl Fn(Reply) -> Result<T>,
    ) -> Result<T> {
        loop {
            match self.call_once(request, retry).await.and_then(&parse) {
                Ok(value) => return Ok(value),
                Err(error) => retry.pause(error).await?,
            }
        }
    }

    /// Sends a request that must not take effect twice. It is repeated only after a clear refusal.
    pub(crate) async fn call_at_most_once(&self, request: &Request) -> Result<Reply> {
        let mut retry = self.retry();
        loop {
            match self.call_once(request, &retry).await {
                Err(error) if error.had_no_effect() => retry.pause(error).await?,
                outcome => return outcome,
            }
        }
    }

    pub(crate) async fn call_once(&self, request: &Request, retry: &Retry) -> Result<Reply> {
        self.send(request, retry)
            .await?
            .whole(LARGEST_MESSAGE)
            .await
    }

    /// One try, which may go out again only to settle versions or to renew credentials.
    pub(crate) async fn send(&self, request: &Request, retry: &Retry) -> Result<Response> {
        match &request.tunnel_of {
            Some(project) => self.send_to_storage(project, request, retry).await,
            None => {
                let endpoint = &self.shared.endpoint;
                let outcome = self.send_to(endpoint, &request.path, request, retry).await;
                outcome.map_err(|error| {
                    match endpoint.path() == "/" && refusal::is_unknown_route(&error) {
                        true => error.advise("Check the endpoint: it should usually end in /api"),
                        false => error,
                    }
                })
            }
        }
    }

    pub(super) async fn send_to(
        &self,
        base: &Url,
        path: &str,
        request: &Request,
        retry: &Retry,
    ) -> Result<Response> {
        let shared = &self.shared;
        let mut renewals = match shared.credentials.can_renew() {
            true => shared.settings.max_retries.clamp(1, 3),
            false => 1,
        };
        loop {
            let permits = [
                self.connections.acquire().await,
                limiter::PROCESS.acquire().await,
            ];
            let credentials = shared.credentials.current().await?;
            if let Some(sent_at) = &request.sent_at {
                *lock(sent_at) = Some(Instant::now());
            }
            let use_v4 = shared.signs_v4.load(Relaxed);
            let outgoing = self.signed(base, path, request, retry, &credentials.identity, use_v4);
            let inner = match shared
                .http
                .execute(outgoing.map_err(Error::never_sent)?)
                .await
            {
                Ok(inner) => inner,
                Err(error) => return Err(self.unanswered(error, base, request, retry)),
            };
            lock(&ANSWERED).insert(base.authority().to_owned());
            if let Some((route, token)) =
                request.route.as_ref().zip(inner.headers().get(ROUTE_TOKEN))
            {
                *lock(&route.0) = Some(token.clone());
            }
            let status = inner.status();
            let response = Response {
                inner,
                _permits: permits,
            };
            if status.is_success() {
                self.connections.succeeded();
                return Ok(response);
            }

            let request_id = response.request_id();
            let body = response.whole(LARGEST_ERROR).await.map(|reply| reply.body);
            let text = credentials
                .identity
                .scrub(&String::from_utf8_lossy(&body.unwrap_or_default()));
            let error = refusal::refused(status.as_u16(), request_id, &text);
            let may_choose = shared.settings.signature_version.is_none();
            if use_v4 && may_choose && refusal::wants_v2_signature(&error) {
                note!("the service refuses V4 signatures; using V2");
                shared.signs_v4.store(false, Relaxed);
            } else if error.code() == Some(refusal::EXPIRED_CREDENTIALS) && renewals > 0 {
                note!("the credentials have expired; renewing them");
                renewals -= 1;
                shared.credentials.discard(&credentials).await;
                if request.caller_repeats {
                    return Err(error.with_kind(ErrorKind::Protocol));
                }
            } else {
                if error.kind() == ErrorKind::Throttled {
                    self.connections.throttled();
                }
                return Err(error);
            }
        }
    }

    fn unanswered(
        &self,
        failure: reqwest::Error,
        base: &Url,
        request: &Request,
        retry: &Retry,
    ) -> Error {
        // `read_timeout` runs during the upload too, so on a slow link fewer must share it.
        if failure.is_timeout() && request.body.len() >= LARGE_UPLOAD {
            self.connections.throttled();
        }
        let error = refusal::broken(failure, base);
        let hopeless = error.had_no_effect() && !lock(&ANSWERED).contains(base.authority());
        match hopeless && retry.attempt() >= FIRST_CONTACT_RETRIES {
            true => error.give_up(),
            false => error,
        }
    }

    fn signed(
        &self,
        base: &Url,
        path: &str,
        request: &Request,
        retry: &Retry,
        identity: &Identity,
        use_v4: bool,
    ) -> Result<reqwest::Request> {
        let settings = self.settings();
        let now = chrono::Utc::now();
        let mut headers = HeaderMap::new();
        let date = now.format("%a, %d %b %Y %H:%M:%S GMT").to_string();
        let own = [
            ("date", date),
            ("x-odps-user-agent", USER_AGENT.to_owned()),
            ("odps-tunnel-retry-trace-id", retry.trace_id().to_string()),
            ("odps-tunnel-retry-index", retry.attempt().to_string()),
        ];
        let namespace = settings
            .namespace
            .clone()
            .map(|id| ("x-odps-namespace-id", id));
        for (name, value) in own.iter().chain(&request.headers).chain(&namespace) {
            insert(&mut headers, name, value)?;
        }
        if let Some(token) = request
            .route
            .as_ref()
            .and_then(|route| lock(&route.0).clone())
        {
            headers.insert(ROUTE_TOKEN, token);
        }

        match identity {
            Identity::Bearer(token) => {
                insert(&mut headers, "x-odps-bearer-token", token.expose_secret())?
            }
            Identity::AccessKey {
                id,
                secret,
                security_token,
            } => {
                let method = request.method.as_str();
                let text = signing::canonical_string(method, &headers, path, &request.query);
                let secret = secret.expose_secret();
                let authorization = match settings.region.as_ref().filter(|_| use_v4) {
                    Some(region) => {
                        let day = now.format("%Y%m%d").to_string();
                        signing::authorization_v4(id, secret, &day, region, &text)
                    }
                    None => signing::authorization_v2(id, secret, &text),
                };
                insert(&mut headers, "authorization", &authorization)?;
                if let Some(token) = security_token {
                    insert(
                        &mut headers,
                        "authorization-sts-token",
                        token.expose_secret(),
                    )?;
                }
            }
        }

        let escape = |value: &str| utf8_percent_encode(value, ESCAPED).to_string();
        let resource = signing::with_query(path, &request.query, escape);
        let url = format!("{}{resource}", base.as_str().trim_end_matches('/'));
        let mut builder = self
            .shared
            .http
            .request(request.method.clone(), url)
            .headers(headers);
        if !request.body.is_empty() {
            builder = builder.body(request.body.clone());
        }
        builder.build().map_err(Error::local)
    }
}

fn insert(headers: &mut HeaderMap, name: &'static str, text: &str) -> Result<()> {
    let mut value = HeaderValue::from_str(text).map_err(|_| {
        Error::argument(format!(
            "the value for the header {name} holds a line break or another control character"
        ))
    })?;
    value.set_sensitive(true);
    headers.insert(name, value);
    Ok(())
}

/// A connection pool, shared by all clients whose settings allow it.
pub(crate) fn connection_pool(settings: &Settings, urls: &[&Url]) -> Result<reqwest::Client> {
    type Key = (Duration, Duration, bool, bool);
    static POOLS: LazyLock<Mutex<HashMap<Key, reqwest::Client>>> = LazyLock::new(Mutex::default);

    let needs_tls = urls.iter().any(|url| url.scheme() == "https");
    let is_local = |url: &&Url| matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"));
    let local = urls.iter().all(is_local);
    let key = (
        settings.connect_timeout,
        settings.read_timeout,
        needs_tls,
        local,
    );
    let mut pools = lock(&POOLS);
    if let Some(pool) = pools.get(&key) {
        return Ok(pool.clone());
    }
    // The service's rate cap is per connection, so requests must not share one as in HTTP/2.
    let builder = reqwest::Client::builder()
        .http1_only()
        .use_rustls_tls()
        .tls_built_in_root_certs(needs_tls)
        .redirect(reqwest::redirect::Policy::none())
        .no_gzip()
        .no_zstd()
        .user_agent(USER_AGENT)
        .pool_idle_timeout(Duration::from_secs(20))
        .connect_timeout(settings.connect_timeout)
        .read_timeout(settings.read_timeout);
    let builder = if local { builder.no_proxy() } else { builder };
    let pool = builder.build().map_err(Error::local)?;
    Ok(pools.entry(key).or_insert(pool).clone())
}
