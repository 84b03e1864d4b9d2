//! Who is accepted, and the check of each request's signature.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::call::Call;
use crate::client::signing;
use crate::emulator::lock;
use crate::emulator::refusal::{Outcome, Refusal};

const BEARER_TOKEN: &str = "x-odps-bearer-token";
const MAX_CLOCK_SKEW: TimeDelta = TimeDelta::minutes(15);

/// An identity for the emulator to accept: a key, a key with an STS token, or a bearer token.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grant {
    /// The key's id; empty for a bearer token alone.
    pub access_key_id: String,
    /// The key's secret.
    pub access_key_secret: String,
    /// The STS token that must come with the key.
    pub security_token: Option<String>,
    /// A token that is accepted instead of a signature.
    pub bearer_token: Option<String>,
    /// How long the grant lasts from now; `None` is for ever.
    pub valid_for_ms: Option<u64>,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Key {
        id: String,
        security_token: Option<String>,
    },
    Bearer(String),
}

#[derive(Clone)]
struct Validity {
    secret: String,
    until: Option<Instant>,
}

#[derive(Default)]
pub(in crate::emulator) struct Identities(Mutex<HashMap<Identity, Validity>>);

impl Identities {
    pub fn add(&self, grant: Grant) {
        let lifetime = grant.valid_for_ms.map(Duration::from_millis);
        let validity = Validity {
            secret: grant.access_key_secret,
            until: lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime)),
        };
        let mut known = lock(&self.0);
        if let Some(token) = grant.bearer_token {
            known.insert(Identity::Bearer(token), validity.clone());
        }
        if !grant.access_key_id.is_empty() {
            let key = Identity::Key {
                id: grant.access_key_id,
                security_token: grant.security_token,
            };
            known.insert(key, validity);
        }
    }

    pub fn check(&self, call: &Call) -> Outcome<()> {
        let validity = match (call.header("authorization"), call.header(BEARER_TOKEN)) {
            (Some(authorization), _) => self.check_signature(call, authorization)?,
            (None, Some(token)) => {
                sent_at(call)?;
                self.find(
                    &Identity::Bearer(token.into()),
                    "the bearer token is not known",
                )?
            }
            (None, None) => return Err(unauthorized("the request has no Authorization header")),
        };
        if validity.until.is_some_and(|until| until <= Instant::now()) {
            return Err(Refusal::expired_credentials());
        }
        Ok(())
    }

    fn check_signature(&self, call: &Call, authorization: &str) -> Outcome<Validity> {
        let malformed = || unauthorized("the Authorization header is malformed");
        let signed = authorization
            .strip_prefix("ODPS ")
            .and_then(|rest| rest.rsplit_once(':'));
        let (credential, _) = signed.ok_or_else(malformed)?;
        let (id, region) = match credential.split('/').collect::<Vec<_>>()[..] {
            [id] => (id, None),
            [id, _, region, _, _] => (id, Some(region)),
            _ => return Err(malformed()),
        };
        if region.is_some() && !call.behaviour.signature_v4 {
            let message =
                "ODPS-0410051:Invalid credentials - version 4 signatures are not supported";
            return Err(Refusal::new(400, "InvalidParameter", message));
        }
        let day = sent_at(call)?.format("%Y%m%d").to_string();
        let security_token = call.header("authorization-sts-token").map(str::to_owned);
        let identity = Identity::Key {
            id: id.into(),
            security_token,
        };
        let validity = self.find(
            &identity,
            "the access key, or its security token, is not known",
        )?;

        // The ODPS endpoint ends in /api, while the tunnel endpoint has no path.
        let below_endpoint = match call.version() {
            Some(_) => &call.path,
            None => call.path.strip_prefix("/api").unwrap_or(&call.path),
        };
        let canonical = signing::canonical_string(
            call.method.as_str(),
            &call.headers,
            below_endpoint,
            &call.query,
        );
        let expected = match region {
            Some(region) => {
                signing::authorization_v4(id, &validity.secret, &day, region, &canonical)
            }
            None => signing::authorization_v2(id, &validity.secret, &canonical),
        };
        if expected != authorization {
            let message = "the signature does not match the request and the key's secret";
            return Err(Refusal::new(403, "SignatureNotMatch", message));
        }
        Ok(validity)
    }

    fn find(&self, identity: &Identity, otherwise: &str) -> Outcome<Validity> {
        lock(&self.0)
            .get(identity)
            .cloned()
            .ok_or_else(|| unauthorized(otherwise))
    }
}

/// How the request claims to be authenticated, for the log.
pub(super) fn scheme(call: &Call) -> &'static str {
    match call.header("authorization") {
        Some(value) if value.contains("/aliyun_v4_request:") => "v4",
        Some(_) => "v2",
        None if call.header(BEARER_TOKEN).is_some() => "bearer",
        None => "",
    }
}

fn sent_at(call: &Call) -> Outcome<DateTime<Utc>> {
    let date = call
        .header("date")
        .and_then(|text| DateTime::parse_from_rfc2822(text).ok());
    let date = date
        .ok_or_else(|| unauthorized("the request has no valid Date header"))?
        .to_utc();
    if (Utc::now() - date).abs() > MAX_CLOCK_SKEW {
        let message = "the request's Date is more than 15 minutes from the server's time";
        return Err(Refusal::new(403, "RequestTimeTooSkewed", message));
    }
    Ok(date)
}

fn unauthorized(message: &str) -> Refusal {
    Refusal::new(401, "Unauthorized", message)
}
