//! A reply, before it is sent.

use std::fmt::Display;

use bytes::Bytes;
use quick_xml::escape::escape;
use serde_json::{Value, json};

use super::call::Call;
use crate::emulator::refusal::Refusal;
use crate::emulator::storage::ipc::ArrowStream;

pub(in crate::emulator) const JSON: &str = "application/json";
pub(in crate::emulator) const BINARY: &str = "application/octet-stream";

#[derive(Clone)]
pub(in crate::emulator) enum Payload {
    Bytes(Vec<Bytes>),
    /// Kept as messages, so that a fault can cut between them.
    Arrow(ArrowStream),
}

#[derive(Clone)]
pub(in crate::emulator) struct Reply {
    pub status: u16,
    pub content_type: &'static str,
    pub headers: Vec<(&'static str, String)>,
    pub payload: Payload,
    /// The rows that were read or written, for the log.
    pub rows: u64,
}

impl Reply {
    pub fn new(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self {
            status: 200,
            content_type,
            headers: Vec::new(),
            payload: Payload::Bytes(vec![body.into()]),
            rows: 0,
        }
    }

    pub fn empty() -> Self {
        Self::new("text/plain", "")
    }

    pub fn json(body: Value) -> Self {
        Self::new(JSON, body.to_string())
    }

    pub fn xml(root: &str, children: &[String]) -> Self {
        let declaration = r#"<?xml version="1.0" encoding="UTF-8"?>"#;
        Self::new(
            "application/xml",
            format!("{declaration}\n{}", parent(root, children)),
        )
    }

    /// The Storage API states its errors in JSON, and the REST API in XML.
    pub fn refusal(call: &Call, refusal: &Refusal, request_id: &str) -> Self {
        let Refusal {
            status,
            code,
            message,
        } = refusal;
        let reply = if call.version().is_some() {
            Self::json(json!({"Code": code, "Message": message, "RequestId": request_id}))
        } else {
            let children = [
                element("Code", code),
                element("Message", message),
                element("RequestId", request_id),
                element("HostId", call.server),
            ];
            Self::xml("Error", &children)
        };
        reply.with_status(*status)
    }

    pub fn with_status(mut self, status: u16) -> Self {
        self.status = status;
        self
    }

    pub fn with_header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn with_rows(mut self, rows: u64) -> Self {
        self.rows = rows;
        self
    }
}

impl Payload {
    pub fn into_wire(self) -> Vec<Bytes> {
        match self {
            Self::Bytes(parts) => parts,
            Self::Arrow(stream) => stream.into_wire(),
        }
    }
}

/// An XML element that holds text.
pub(in crate::emulator) fn element(name: &str, text: impl Display) -> String {
    format!("<{name}>{}</{name}>", escape(text.to_string()))
}

/// An XML element that holds other elements.
pub(in crate::emulator) fn parent(name: &str, children: &[String]) -> String {
    format!("<{name}>{}</{name}>", children.concat())
}
