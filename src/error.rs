//! The one error type of this crate.

use std::fmt;

/// The result of any fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, at the level at which a caller can react.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or option is wrong.
    InvalidArgument,
    /// A setting is missing, or names something that cannot be used.
    Configuration,
    /// There are no credentials, or the service did not accept them.
    Authentication,
    /// The identity is known, but lacks a right.
    PermissionDenied,
    /// The project, table, partition or quota does not exist.
    NotFound,
    /// The table or type cannot be used in this way.
    Unsupported,
    /// The frame's columns do not match the table's.
    SchemaMismatch,
    /// A value cannot be read or written exactly.
    InvalidValue,
    /// The scan would exceed `max_scan_bytes`.
    ScanTooLarge,
    /// The service kept asking us to slow down.
    Throttled,
    /// The connection failed or timed out.
    Connection,
    /// A reply was cut short or made no sense.
    Protocol,
    /// The service reported a failure that has no kind of its own.
    Service,
    /// The session is gone.
    SessionExpired,
    /// The table changed while it was in use.
    TableChanged,
    /// A SQL statement failed.
    Sql,
    /// The query that feeds a sink failed, or a local resource did.
    Local,
    /// The caller stopped the operation.
    Cancelled,
    /// A commit or a streaming write got no answer: the rows may or may not be in the table.
    CommitOutcomeUnknown,
    /// Some partitions were committed and others not: see [`Error::partitions`].
    PartialCommit,
}

/// The partitions of a write with several commits, by what became of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionOutcomes {
    /// These hold the new rows.
    pub committed: Vec<String>,
    /// These hold either the old rows or the new ones.
    pub unknown: Vec<String>,
    /// These are as they were.
    pub not_committed: Vec<String>,
}

/// A failure, with the service's own code and request id where there are any.
///
/// ```
/// use polars_maxstorage::{Error, ErrorKind};
///
/// let error = Error::new(ErrorKind::NotFound, "no such table");
/// assert_eq!(error.kind(), ErrorKind::NotFound);
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    status: Option<u16>,
    code: Option<String>,
    request_id: Option<String>,
    table: Option<String>,
    partitions: Option<PartitionOutcomes>,
    never_sent: bool,
    is_final: bool,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            status: None,
            code: None,
            request_id: None,
            table: None,
            partitions: None,
            never_sent: false,
            is_final: false,
        }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The description, without table, code and request id.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The service's error code, such as `NoSuchTable`.
    pub fn code(&self) -> Option<&str> {
        self.0.code.as_deref()
    }

    /// The id by which Alibaba's support finds the request.
    pub fn request_id(&self) -> Option<&str> {
        self.0.request_id.as_deref()
    }

    /// The table that was in use.
    pub fn table(&self) -> Option<&str> {
        self.0.table.as_deref()
    }

    /// The HTTP status of the failed request.
    pub fn status(&self) -> Option<u16> {
        self.0.status
    }

    /// What became of each partition, for [`ErrorKind::PartialCommit`].
    pub fn partitions(&self) -> Option<&PartitionOutcomes> {
        self.0.partitions.as_ref()
    }

    pub(crate) fn argument(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub(crate) fn protocol(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Protocol, message)
    }

    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn local(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Local, cause.to_string())
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the operation was cancelled")
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn with_reply(
        mut self,
        status: u16,
        code: Option<String>,
        request_id: Option<String>,
    ) -> Self {
        self.0.status = Some(status);
        self.0.code = code;
        self.0.request_id = request_id;
        self
    }

    pub(crate) fn with_table(mut self, table: impl fmt::Display) -> Self {
        self.0.table.get_or_insert_with(|| table.to_string());
        self
    }

    pub(crate) fn with_partitions(mut self, partitions: PartitionOutcomes) -> Self {
        self.0.partitions = Some(partitions);
        self
    }

    /// Marks a failure that came before the request left this machine.
    pub(crate) fn never_sent(mut self) -> Self {
        self.0.never_sent = true;
        self
    }

    /// Marks a failure that is not worth another try, whatever its kind.
    pub(crate) fn give_up(mut self) -> Self {
        self.0.is_final = true;
        self
    }

    /// Says what was being done, ahead of the cause.
    pub(crate) fn during(mut self, activity: impl fmt::Display) -> Self {
        self.0.message = format!("{activity}: {}", self.0.message);
        self
    }

    /// Adds a sentence after the cause, usually the remedy.
    pub(crate) fn advise(mut self, advice: impl fmt::Display) -> Self {
        let advice = advice.to_string();
        if !self.0.message.ends_with(&advice) {
            self.0.message = format!(
                "{}. {advice}",
                self.0.message.trim_end_matches(['.', ' ', '\n'])
            );
        }
        self
    }

    /// Whether the same request may succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        match self.0.kind {
            _ if self.0.is_final => false,
            ErrorKind::Throttled | ErrorKind::Connection | ErrorKind::Protocol => true,
            ErrorKind::Service => matches!(self.0.status, Some(408 | 500..)),
            _ => false,
        }
    }

    /// Whether the failed request certainly changed nothing on the service.
    pub(crate) fn had_no_effect(&self) -> bool {
        self.0.never_sent || matches!(self.0.status, Some(300..=407 | 409..=499))
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labelled = [
            ("table", &self.table),
            ("code", &self.code),
            ("request id", &self.request_id),
        ];
        let facts: Vec<String> = labelled
            .iter()
            .filter_map(|(label, value)| Some(format!("{label} {}", value.as_ref()?)))
            .collect();
        f.write_str(&self.message)?;
        if !facts.is_empty() {
            write!(f, " [{}]", facts.join(", "))?;
        }
        Ok(())
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::local(error)
    }
}
