//! A request, taken apart.

use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Method};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;

use crate::emulator::Behaviour;
use crate::emulator::refusal::{Outcome, Refusal, require};

pub(in crate::emulator) const ROUTE_TOKEN: &str = "x-odps-max-storage-route-token";

pub(in crate::emulator) enum Route {
    Storage { version: u8 },
    Rest { project: String, resource: Resource },
    Tenant,
    Unknown,
}

/// What a REST request is about, within its project.
pub(in crate::emulator) enum Resource {
    Project,
    Tunnel,
    Table(String),
    Partitions(String),
    NewInstance,
    Instance(String),
    Cancellation(String),
}

pub(in crate::emulator) struct Call {
    pub server: SocketAddr,
    pub method: Method,
    pub path: String,
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub route: Route,
    pub action: String,
    /// The body as it arrived: joining it would cost a copy that a benchmark can do without.
    pub body: Vec<Bytes>,
    pub behaviour: Arc<Behaviour>,
    /// Whether a fault may damage the reply, which then must not come from a cache.
    pub faulted: bool,
}

impl Call {
    pub fn new(server: SocketAddr, head: Parts, behaviour: Arc<Behaviour>) -> Self {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let query = head.uri.query().unwrap_or_default().replace('+', " ");
        let query = query
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
            .map(|(name, value)| (decode(name), decode(value)))
            .collect();
        let mut call = Self {
            server,
            method: head.method,
            path: decode(head.uri.path()),
            query,
            headers: head.headers,
            route: Route::Unknown,
            action: String::new(),
            body: Vec::new(),
            behaviour,
            faulted: false,
        };
        call.route = call.find_route().unwrap_or(Route::Unknown);
        call.action = call.action_name().to_owned();
        call
    }

    fn find_route(&self) -> Option<Route> {
        if let Some(version) = self.path.strip_prefix("/api/storage/v") {
            return Some(Route::Storage {
                version: version.parse().ok()?,
            });
        }
        if self.method == Method::GET && self.path == "/api/tenants" {
            return Some(Route::Tenant);
        }
        let segments: Vec<&str> = self
            .path
            .strip_prefix("/api/projects/")?
            .split('/')
            .collect();
        let (project, below) = segments.split_first()?;
        let resource = match (self.method.as_str(), below) {
            ("GET", []) => Resource::Project,
            ("GET", ["tunnel"]) => Resource::Tunnel,
            ("GET", ["tables", name]) if self.has("partitions") => {
                Resource::Partitions(name.to_string())
            }
            ("GET", ["tables", name]) => Resource::Table(name.to_string()),
            ("POST", ["instances"]) => Resource::NewInstance,
            ("GET", ["instances", id]) => Resource::Instance(id.to_string()),
            ("PUT", ["instances", id]) => Resource::Cancellation(id.to_string()),
            _ => return None,
        };
        Some(Route::Rest {
            project: project.to_lowercase(),
            resource,
        })
    }

    fn action_name(&self) -> &str {
        match &self.route {
            Route::Storage { .. } => self.parameter("Action").unwrap_or("Unknown"),
            Route::Rest { resource, .. } => match resource {
                Resource::Project => "GetProject",
                Resource::Tunnel => "GetTunnel",
                Resource::Table(_) => "GetTable",
                Resource::Partitions(_) => "ListPartitions",
                Resource::NewInstance => "SubmitSql",
                Resource::Instance(_) => "GetInstance",
                Resource::Cancellation(_) => "CancelInstance",
            },
            Route::Tenant => "GetTenant",
            Route::Unknown => "Unknown",
        }
    }

    /// The Storage API version, or `None` for any other request.
    pub fn version(&self) -> Option<u8> {
        match self.route {
            Route::Storage { version } => Some(version),
            _ => None,
        }
    }

    /// Whether the request names the one session that streaming writes share.
    pub fn is_streaming(&self) -> bool {
        self.parameter("SessionId") == Some("default")
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn has(&self, name: &str) -> bool {
        self.query.iter().any(|(given, _)| given == name)
    }

    /// The value of a query parameter, unless it is absent or empty.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let (_, value) = self.query.iter().find(|(given, _)| given == name)?;
        (!value.is_empty()).then_some(value)
    }

    pub fn optional<T: FromStr>(&self, name: &str) -> Outcome<Option<T>> {
        let parse = |text: &str| {
            text.parse()
                .map_err(|_| Refusal::invalid(format!("{name} cannot be {text:?}")))
        };
        self.parameter(name).map(parse).transpose()
    }

    pub fn required<T: FromStr>(&self, name: &str) -> Outcome<T> {
        self.optional(name)?
            .ok_or_else(|| Refusal::invalid(format!("the parameter {name} is missing")))
    }

    pub fn has_content_type(&self, expected: &str) -> bool {
        self.header("content-type")
            .is_some_and(|given| given.starts_with(expected))
    }

    pub fn require_content_type(&self, expected: &str) -> Outcome<()> {
        require!(
            self.has_content_type(expected),
            "Content-Type must be {expected}"
        );
        Ok(())
    }

    pub fn json<T: DeserializeOwned>(&self) -> Outcome<T> {
        self.require_content_type("application/json")?;
        serde_json::from_slice(&self.body.concat())
            .map_err(|cause| Refusal::invalid(format!("the body of {}: {cause}", self.action)))
    }

    pub fn xml<T: DeserializeOwned>(&self) -> Outcome<T> {
        self.require_content_type("application/xml")?;
        quick_xml::de::from_reader(self.body.concat().as_slice())
            .map_err(|cause| Refusal::invalid(format!("the body of {}: {cause}", self.action)))
    }

    /// Refuses a quota that is named but not granted.
    pub fn check_quota(&self) -> Outcome<()> {
        let Some(granted) = &self.behaviour.quotas else {
            return Ok(());
        };
        let mut named = ["quotaName", "quota"]
            .into_iter()
            .filter_map(|name| self.parameter(name));
        match named.find(|name| !granted.iter().any(|quota| quota == name)) {
            Some(name) => Err(Refusal::new(
                404,
                "QuotaNotExist",
                format!("the quota {name} does not exist"),
            )),
            None => Ok(()),
        }
    }
}
