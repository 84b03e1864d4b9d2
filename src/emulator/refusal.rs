//! The errors that the service answers with.

use arrow::error::ArrowError;

use crate::{Error, ErrorKind};

const SYNTAX_ERROR: &str = "ODPS-0130161";

pub(super) type Outcome<T> = Result<T, Refusal>;

#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub status: u16,
    pub code: String,
    pub message: String,
}

impl Refusal {
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self {
            status,
            code: code.into(),
            message: message.into(),
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "InvalidArgument", message)
    }

    pub fn not_allowed(message: impl Into<String>) -> Self {
        Self::new(405, "MethodNotAllowed", message)
    }

    pub fn wrong_state(message: impl Into<String>) -> Self {
        Self::new(409, "InvalidState", message)
    }

    pub fn syntax(message: impl Into<String>) -> Self {
        Self::new(
            400,
            SYNTAX_ERROR,
            format!("Parse exception - {}", message.into()),
        )
    }

    pub fn table_modified() -> Self {
        Self::new(
            409,
            "TableModified",
            "the table was modified after the session was created",
        )
    }

    pub fn expired_credentials() -> Self {
        Self::new(
            401,
            "AuthenticationRequestExpired",
            "the credentials have expired",
        )
    }

    pub fn is_syntax(&self) -> bool {
        self.code == SYNTAX_ERROR
    }

    pub fn in_column(mut self, name: &str) -> Self {
        self.message = format!("column {name}: {}", self.message);
        self
    }
}

/// Fails with `InvalidArgument` unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::emulator::refusal::Refusal::invalid(format!($($message)+)));
        }
    };
}
pub(super) use require;

impl From<ArrowError> for Refusal {
    fn from(error: ArrowError) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal.status {
            404 => ErrorKind::NotFound,
            405 => ErrorKind::Unsupported,
            _ if refusal.code.starts_with("ODPS-") => ErrorKind::Sql,
            _ => ErrorKind::InvalidArgument,
        };
        Error::new(kind, refusal.message).with_reply(refusal.status, Some(refusal.code), None)
    }
}
