//! Faults, and the choice of the requests that suffer them.

use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::http::call::Call;
use super::lock;
use crate::options::check_range;
use crate::{Error, Result};

const ACTIONS: &str = "GetTunnel, GetTenant, GetProject, GetTable, ListPartitions, SubmitSql, \
    GetInstance, CancelInstance, TableCreateReadSession, TableGetReadSession, TableRead, \
    TablePreview, InstanceCreateReadSession, InstanceGetReadSession, InstanceRead, \
    TableCreateWriteSession, TableGetWriteSession, TableGetWriteSchema, TableCreateWriteStream, \
    TableGetWriteStream, TableWrite, TableCloseWriteStream, TableCommitWriteSession, \
    TableAbortWriteSession, TableWriteBlob, BlobRead";

/// A failure to inflict on some requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fault {
    /// The [action](super::RequestRecord::action) to strike; `None` strikes any.
    pub action: Option<String>,
    /// What happens. Requests to which the kind cannot apply do not match.
    pub kind: FaultKind,
    /// Whether the request takes effect first. Kinds that damage a reply's body imply it.
    pub after_effect: bool,
    /// How many matching requests pass first.
    pub skip: u32,
    /// How many requests are struck at most.
    pub times: u32,
    /// The chance that a matching request is struck; `None` is certainty.
    pub probability: Option<f64>,
    /// The seed for that chance.
    pub seed: u64,
}

impl Fault {
    /// Refuses a mistyped action, which would never be struck and so let a test pass unearned.
    pub fn check(&self) -> Result<()> {
        match &self.action {
            Some(action) if !ACTIONS.split(", ").any(|known| known == action) => Err(
                Error::argument(format!("action must be one of {ACTIONS}; not {action:?}")),
            ),
            _ => check_range("probability", self.probability, 0.0..=1.0),
        }
    }
}

impl Default for Fault {
    fn default() -> Self {
        Self {
            action: None,
            kind: FaultKind::Reset,
            after_effect: false,
            skip: 0,
            times: 1,
            probability: None,
            seed: 0,
        }
    }
}

/// What a [`Fault`] does to a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum FaultKind {
    /// The connection closes with no reply.
    Reset,
    /// The request waits and then carries on, even if its client has gone.
    Stall {
        /// The length of the wait.
        ms: u64,
    },
    /// The connection breaks in the reply's body.
    CutBody {
        /// The share of the body that is sent.
        fraction: f64,
    },
    /// An Arrow reply ends cleanly between messages, without its end marker.
    CutAtMessage {
        /// The most batches that are sent.
        batches: usize,
    },
    /// The reply for a range of rows lacks at least its last batch, yet has its end marker.
    ShortStream {
        /// The most batches that are sent.
        batches: usize,
    },
    /// The reply reports success and has no body.
    EmptyBody,
    /// The reply's JSON, XML, Arrow metadata or checksum is broken.
    Corrupt,
    /// An Arrow message, or a compressed buffer in it, claims to hold terabytes.
    AbsurdLength,
    /// A JSON or XML reply is nested 100,000 levels deep.
    DeepNesting,
    /// A gateway answers with a page of HTML.
    GatewayHtml {
        /// The HTTP status.
        status: u16,
    },
    /// The service answers with this error.
    Status {
        /// The HTTP status.
        status: u16,
        /// The error's `Code`.
        code: String,
        /// The error's `Message`.
        message: String,
    },
    /// The reply is a 307 redirect.
    Redirect {
        /// Where it points.
        location: String,
    },
    /// The session that the request names expires.
    ExpireSession,
    /// The reply is `AuthenticationRequestExpired`.
    ExpireToken,
    /// The reply is `TableModified`.
    TableModified,
    /// The request's body and its reply's move at this rate.
    Slow {
        /// The rate, in bytes on the wire.
        bytes_per_second: u64,
    },
}

impl FaultKind {
    /// The name by which serde knows the variant.
    pub(super) fn name(&self) -> Option<String> {
        match serde_json::to_value(self).ok()? {
            serde_json::Value::String(name) => Some(name),
            tagged => tagged.as_object()?.keys().next().cloned(),
        }
    }

    fn applies_to(&self, call: &Call) -> bool {
        let action = call.action.as_str();
        let gives_arrow = matches!(action, "TableRead" | "TablePreview" | "InstanceRead");
        match self {
            Self::CutAtMessage { .. } | Self::AbsurdLength => gives_arrow,
            Self::ShortStream { .. } => gives_arrow && call.parameter("Count").is_some(),
            Self::DeepNesting => !gives_arrow && action != "BlobRead",
            Self::ExpireSession => call.parameter("SessionId").is_some() && !call.is_streaming(),
            _ => true,
        }
    }
}

/// The armed faults, each with its own source of chance.
#[derive(Default)]
pub(super) struct Faults(Mutex<Vec<(Fault, fastrand::Rng)>>);

impl Faults {
    pub fn arm(&self, fault: Fault) {
        let chance = fastrand::Rng::with_seed(fault.seed);
        lock(&self.0).push((fault, chance));
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }

    /// The fault that strikes this request, if any.
    pub fn draw(&self, call: &Call) -> Option<Fault> {
        let mut armed = lock(&self.0);
        armed.retain(|(fault, _)| fault.times > 0);
        let mut struck = None;
        for (fault, chance) in armed.iter_mut() {
            let named = fault
                .action
                .as_ref()
                .is_none_or(|name| *name == call.action);
            if !named || !fault.kind.applies_to(call) {
                continue;
            }
            if fault.skip > 0 {
                fault.skip -= 1;
            } else if struck.is_none() && fault.probability.is_none_or(|p| chance.f64() < p) {
                fault.times -= 1;
                struck = Some(fault.clone());
            }
        }
        struck
    }
}
