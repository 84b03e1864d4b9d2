//! HTTP exchanges with the service and its storage: the login, and errors without secrets.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderValue, Method};
use reqwest::{RequestBuilder, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::address::{Address, Login, login_advice};
use crate::client::Settings;
use crate::client::refusal::interrupted;
use crate::client::retry::Retry;
use crate::client::transport::connection_pool;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;

const LOGIN: &str = "/clickzetta-portal/user/loginSingle";
const LARGEST_REPLY: usize = 64 << 20;
const LONGEST_MESSAGE: usize = 2000;
/// An address that has never answered is probably wrong, and is not tried for long.
const FIRST_CONTACT_RETRIES: u32 = 2;

pub(super) struct Service {
    pub address: Address,
    pub settings: Settings,
    token: tokio::sync::Mutex<Option<(HeaderValue, Instant)>>,
    /// The password and every token so far.
    secrets: Mutex<Vec<SecretString>>,
    has_answered: AtomicBool,
}

/// A reply of any status. A body that is no JSON is null.
pub(super) struct Reply {
    pub status: u16,
    pub body: Value,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        is_success(self.status)
    }
}

impl Service {
    pub fn new(address: Address, settings: Settings) -> Self {
        let (Login::Token(secret) | Login::Password(_, secret)) = &address.login;
        Self {
            secrets: Mutex::new(vec![secret.clone()]),
            token: tokio::sync::Mutex::default(),
            has_answered: false.into(),
            address,
            settings,
        }
    }

    pub fn retry(&self) -> Retry {
        Retry::new(&self.settings)
    }

    /// One try of a call, which goes out again only with a new token.
    pub async fn post(&self, path: &str, body: &Value, retry: &Retry) -> Result<Reply> {
        let instance = header("instance", &self.address.instance)?;
        let mut refused = None;
        loop {
            let token = self
                .token(refused.as_ref())
                .await
                .map_err(Error::never_sent);
            let token = token.map_err(|error| self.unreachable(error, retry))?;
            let request = (self.request(path, body)?)
                .header("instanceName", instance.clone())
                .header("X-ClickZetta-Token", token.clone());
            let reply = self.exchange(request).await;
            let reply = reply.map_err(|error| self.unreachable(error, retry))?;
            if reply.status != 401 || refused.replace(token).is_some() {
                return Ok(reply);
            }
        }
    }

    /// A token other than `refused`, if one can be had.
    async fn token(&self, refused: Option<&HeaderValue>) -> Result<HeaderValue> {
        let (user, password) = match &self.address.login {
            Login::Token(token) => return header("magic_token", token.expose_secret()),
            Login::Password(user, password) => (user, password),
        };
        let mut current = self.token.lock().await;
        if let Some((token, obtained)) = &*current
            && Some(token) != refused
            && obtained.elapsed() < self.address.token_lifetime / 5 * 4
        {
            return Ok(token.clone());
        }
        let asked = Instant::now();
        let token = self.log_in(user, password).await;
        let token = token.map_err(|error| error.during("logging in"))?;
        Ok(current.insert((token, asked)).0.clone())
    }

    async fn log_in(&self, user: &str, password: &SecretString) -> Result<HeaderValue> {
        let body = json!({
            "username": user,
            "password": password.expose_secret(),
            "instanceName": self.address.instance,
        });
        let reply = self.exchange(self.request(LOGIN, &body)?).await?;
        let code = reply.body["code"].to_string();
        let is_accepted = matches!(code.trim_matches('"'), "null" | "0" | "200");
        if reply.is_success() && is_accepted {
            let token = reply.body["data"]["token"].as_str();
            let token = token.ok_or_else(|| Error::protocol("the reply holds no token"))?;
            lock(&self.secrets).push(token.into());
            return header("token", token);
        }
        let error = self.refusal(&reply);
        let says = |text| error.message().contains(text);
        Err(if says("No such element") || says("没有这样的元素") {
            let advice = format!(
                "There is no instance {:?}: the first label of the url's host must name it",
                self.address.instance
            );
            error.with_kind(ErrorKind::Configuration).advise(advice)
        } else if reply.is_success() {
            (error.with_kind(ErrorKind::Authentication)).advise(login_advice())
        } else {
            error
        })
    }

    fn request(&self, path: &str, body: &Value) -> Result<RequestBuilder> {
        let base = &self.address.service;
        let url = format!("{}{path}", base.as_str().trim_end_matches('/'));
        let id = uuid::Uuid::new_v4().simple();
        Ok(connection_pool(&self.settings, &[base])?
            .post(url)
            .header("Content-Type", "application/json")
            .header("requestId", format!("maxstorage-{id}"))
            .body(body.to_string()))
    }

    async fn exchange(&self, request: RequestBuilder) -> Result<Reply> {
        let (status, body) = send(request, &self.address.service).await?;
        self.has_answered.store(true, Relaxed);
        let body = serde_json::from_slice(&body).unwrap_or_default();
        Ok(Reply { status, body })
    }

    fn unreachable(&self, error: Error, retry: &Retry) -> Error {
        let hopeless = !self.has_answered.load(Relaxed) && error.had_no_effect();
        match hopeless && retry.attempt() >= FIRST_CONTACT_RETRIES {
            true => error.give_up().advise("Check the host in url"),
            false => error,
        }
    }

    /// The error for a reply that does not do what was asked.
    pub fn refusal(&self, reply: &Reply) -> Error {
        let status = reply.status;
        let message = (self.message(&reply.body, &["msg", "message"]))
            .unwrap_or_else(|| format!("HTTP {status} with no error text from ClickZetta"));
        let error = Error::new(kind_of(status), message).with_reply(status, None, None);
        match error.kind() {
            ErrorKind::Authentication => error.advise(login_advice()),
            ErrorKind::Configuration => error.advise("Check the host and protocol in url"),
            _ => error,
        }
    }

    /// The first of `fields` that holds text, without passwords, tokens and signatures.
    pub fn message(&self, object: &Value, fields: &[&str]) -> Option<String> {
        let mut texts = fields.iter().filter_map(|field| object[*field].as_str());
        let mut text = texts.find(|text| !text.is_empty())?.to_owned();
        for secret in lock(&self.secrets).iter().map(ExposeSecret::expose_secret) {
            let quoted = Value::from(secret).to_string();
            for form in [&quoted[1..quoted.len() - 1], secret] {
                text = text.replace(form, "***");
            }
        }
        let words = text.split_inclusive(char::is_whitespace).map(without_query);
        Some(
            words
                .collect::<String>()
                .chars()
                .take(LONGEST_MESSAGE)
                .collect(),
        )
    }

    /// One try at a presigned URL: a download, or the upload of `body`.
    pub async fn transfer(&self, url: &str, body: Option<Bytes>) -> Result<Vec<u8>> {
        let url = (Url::parse(url).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .filter(|url| !url.authority().contains('@'))
            .ok_or_else(|| Error::protocol("a presigned URL is malformed").give_up())?;
        let pool = connection_pool(&self.settings, &[&url])?;
        let request = match body {
            // Azure needs this header, and the other clouds ignore it.
            Some(body) => (pool.request(Method::PUT, url.clone()))
                .header("x-ms-blob-type", "BlockBlob")
                .body(body),
            None => pool.get(url.clone()),
        };
        let (status, body) = send(request, &url).await?;
        if is_success(status) {
            return Ok(body);
        }
        // The rest of a storage error may quote the signature.
        let parsed = quick_xml::de::from_str::<StorageError>(&String::from_utf8_lossy(&body));
        let code = parsed.ok().map(|error| error.code);
        let code = code.filter(|code| code.len() < 64 && code.chars().all(char::is_alphabetic));
        let message = format!("{} answered HTTP {status}", url.authority());
        Err(Error::new(kind_of(status), message).with_reply(status, code, None))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StorageError {
    code: String,
}

async fn send(request: RequestBuilder, url: &Url) -> Result<(u16, Vec<u8>)> {
    let broken = |error| interrupted(error, url);
    let mut response = request.send().await.map_err(broken)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_REPLY {
            let message = format!("a reply is longer than the limit of {LARGEST_REPLY} bytes");
            return Err(Error::protocol(message).give_up());
        }
    }
    Ok((response.status().as_u16(), body))
}

fn is_success(status: u16) -> bool {
    (200..300).contains(&status)
}

fn kind_of(status: u16) -> ErrorKind {
    match status {
        200..=299 => ErrorKind::Protocol,
        300..=399 | 404 => ErrorKind::Configuration,
        401 => ErrorKind::Authentication,
        403 => ErrorKind::PermissionDenied,
        429 => ErrorKind::Throttled,
        _ => ErrorKind::Service,
    }
}

fn header(name: &str, text: &str) -> Result<HeaderValue> {
    let unusable = |_| Error::argument(format!("the {name} holds a control character"));
    let mut value = HeaderValue::from_str(text).map_err(|cause| unusable(cause).never_sent())?;
    value.set_sensitive(true);
    Ok(value)
}

/// A word without the query of a URL in it, which is where a signature stands.
fn without_query(word: &str) -> String {
    match word.split_once('?') {
        Some((start, query)) if query.contains('=') => format!("{start}?*** "),
        _ => word.to_owned(),
    }
}
