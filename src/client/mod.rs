//! Settings, credentials and one call per service action.

pub(crate) mod signing;
