//! Errors, and options and results as JSON, across the boundary.

use polars_maxstorage::{Error, ErrorKind};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub trait OrRaise<T> {
    /// The error as the exception of its kind.
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T, Error> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            Python::attach(|py| exception(py, &error).unwrap_or_else(|failure| failure))
        })
    }
}

fn exception(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    if error.kind() == ErrorKind::InvalidArgument {
        return Ok(PyValueError::new_err(error.to_string()));
    }
    let outcomes = error
        .partitions()
        .map(|all| (&all.committed, &all.unknown, &all.not_committed));
    let kind = format!("{:?}", error.kind());
    let arguments = (
        kind,
        error.to_string(),
        error.code(),
        error.request_id(),
        error.table(),
        outcomes,
    );
    let errors = py.import("polars_maxstorage.errors")?;
    Ok(PyErr::from_value(
        errors.call_method1("_from_native", arguments)?,
    ))
}

/// Reads keyword arguments. An error names the argument.
pub fn from_keywords<T: DeserializeOwned>(json: &str) -> PyResult<T> {
    let all: Map<String, Value> = from_json(json)?;
    T::deserialize(&all).map_err(|error| {
        let alone = |(name, value): &(&String, &Value)| {
            Map::from_iter([(String::clone(name), Value::clone(value))])
        };
        let fails_alike = |entry: &_| {
            T::deserialize(&alone(entry)).is_err_and(|e| e.to_string() == error.to_string())
        };
        let reason = error.to_string();
        let message = match all.iter().find(fails_alike) {
            Some((name, _)) if !reason.starts_with(name.as_str()) => format!("{name}: {reason}"),
            _ => reason.clone(),
        };
        match reason.starts_with("invalid type") || reason.starts_with("unknown field") {
            true => PyTypeError::new_err(message),
            false => PyValueError::new_err(message),
        }
    })
}

pub fn from_json<T: DeserializeOwned>(json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(|error| PyValueError::new_err(error.to_string()))
}

pub fn to_json(value: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// `value` with some of its fields replaced.
pub fn patched<T: Serialize + DeserializeOwned>(value: &T, keywords: &str) -> PyResult<T> {
    let mut all: Map<String, Value> = from_json(&to_json(value)?)?;
    all.extend(from_json::<Map<String, Value>>(keywords)?);
    from_keywords(&to_json(&all)?)
}
