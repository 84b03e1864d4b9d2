//! Credentials found on the machine: PyODPS's variables, then Alibaba's chain.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqsign_aliyun_oss as alibaba;
use reqsign_core::{Context, HttpSend, ProvideCredentialDyn, StaticEnv};
use serde::Deserialize;

use super::credentials::{Credentials, Identity};
use super::refusal;
use super::settings::variable;
use crate::error::{Error, ErrorKind, Result};
use crate::options::unquote;
use crate::report::note;

/// Short, since off Alibaba Cloud nothing answers at the instance metadata address.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

type Provider = Box<dyn ProvideCredentialDyn<Credential = alibaba::Credential>>;

pub(super) async fn load() -> Result<Credentials> {
    match pyodps_variables()? {
        Some(credentials) => Ok(credentials),
        None => alibaba_chain().await,
    }
}

fn pyodps_variables() -> Result<Option<Credentials>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct StsFile {
        access_key_id: String,
        access_key_secret: String,
        security_token: String,
        expiration: Option<String>,
    }

    let file = |name: &str| {
        let contents = variable(name).map(std::fs::read_to_string).transpose();
        contents.map_err(|error| unusable(name, error))
    };
    if let Some(text) = file("ODPS_STS_ACCOUNT_FILE")? {
        // The parser's own message may quote the file.
        let malformed = "expected JSON with accessKeyId, accessKeySecret and securityToken";
        let sts: StsFile = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|_| unusable("ODPS_STS_ACCOUNT_FILE", malformed))?;
        let expiry = sts.expiration.as_deref();
        let expiry = expiry.and_then(|text| chrono::DateTime::parse_from_rfc3339(text).ok());
        return Ok(Some(access_key(
            sts.access_key_id,
            sts.access_key_secret,
            Some(sts.security_token),
            expiry.map(Into::into),
        )));
    }
    if let Some((id, secret)) = key_in_variables("ODPS_STS")? {
        let token = variable("ODPS_STS_TOKEN");
        return Ok(Some(access_key(id, secret, token, None)));
    }
    let bearer = file("ODPS_BEARER_TOKEN_FILE")?.or_else(|| variable("ODPS_BEARER_TOKEN"));
    Ok(bearer.map(|token| Credentials {
        identity: Identity::Bearer(unquote(token.trim_start_matches('\u{feff}')).into()),
        expires_at: None,
    }))
}

/// Half a key is refused, since going on would silently switch to another identity.
fn key_in_variables(prefix: &str) -> Result<Option<(String, String)>> {
    let [id, secret] = ["ID", "SECRET"].map(|part| format!("{prefix}_ACCESS_KEY_{part}"));
    match (variable(&id), variable(&secret)) {
        (Some(_), None) => Err(unusable(&id, format_args!("set {secret} too"))),
        (None, Some(_)) => Err(unusable(&secret, format_args!("set {id} too"))),
        (id, secret) => Ok(id.zip(secret)),
    }
}

async fn alibaba_chain() -> Result<Credentials> {
    key_in_variables("ALIBABA_CLOUD")?;
    // The OSS_* variables are left out: they may belong to another identity.
    let variables: HashMap<String, String> = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .map(|(name, value)| (name, unquote(&value).to_owned()))
        .filter(|(name, value)| name.starts_with("ALIBABA_CLOUD_") && !value.is_empty())
        .collect();
    let context = Context::new()
        .with_file_read(reqsign_file_read_tokio::TokioFileRead)
        .with_http_send(TokenService)
        .with_env(StaticEnv {
            home_dir: std::env::home_dir(),
            envs: variables,
        });

    const INSTANCE_ROLE: &str = "the ECS instance role";
    let profile_disabled = variable("ALIBABA_CLOUD_CLI_PROFILE_DISABLED")
        .is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let role_is_named = variable("ALIBABA_CLOUD_ECS_METADATA").is_some();
    let mut chain: Vec<(&str, Provider)> = vec![
        (
            "ALIBABA_CLOUD_ACCESS_KEY_ID",
            Box::new(alibaba::EnvCredentialProvider::new()),
        ),
        (
            "the OIDC role",
            Box::new(alibaba::AssumeRoleWithOidcCredentialProvider::new()),
        ),
        (
            "the CLI profile",
            Box::new(alibaba::ConfigFileCredentialProvider::new()),
        ),
        (
            "the credentials file",
            Box::new(alibaba::CredentialsFileCredentialProvider::new()),
        ),
        (
            INSTANCE_ROLE,
            Box::new(alibaba::EcsRamRoleCredentialProvider::new()),
        ),
        (
            "the credentials URI",
            Box::new(alibaba::CredentialsUriCredentialProvider::new()),
        ),
    ];
    chain.retain(|(name, _)| !(profile_disabled && *name == "the CLI profile"));

    for (name, provider) in chain {
        match provider.provide_credential_dyn(&context).await {
            Ok(Some(found)) => {
                note!("using the credentials of {name}");
                return Ok(access_key(
                    found.access_key_id,
                    found.access_key_secret,
                    found.security_token,
                    found.expires_in.map(|time| time.as_system_time()),
                ));
            }
            Ok(None) => {}
            Err(error) if name == INSTANCE_ROLE && !role_is_named => {
                note!("no credentials from {name}: {error}");
            }
            // Going on would silently switch to another identity.
            Err(error) => return Err(unusable(name, error)),
        }
    }
    Err(Error::new(
        ErrorKind::Authentication,
        "no credentials were found. Set ALIBABA_CLOUD_ACCESS_KEY_ID and \
         ALIBABA_CLOUD_ACCESS_KEY_SECRET, give the storage options access_key_id and \
         access_key_secret, or pass a credential_provider. A CLI profile counts only if its mode \
         is AK or StsToken, and a pickled object holds no credentials",
    ))
}

fn access_key(
    id: String,
    secret: String,
    security_token: Option<String>,
    expires_at: Option<SystemTime>,
) -> Credentials {
    let identity = Identity::AccessKey {
        id,
        secret: secret.into(),
        security_token: security_token
            .filter(|token| !token.is_empty())
            .map(Into::into),
    };
    Credentials {
        identity,
        expires_at,
    }
}

fn unusable(source: &str, cause: impl std::fmt::Display) -> Error {
    let message = format!("cannot take credentials from {source}: {cause}");
    Error::new(ErrorKind::Authentication, message)
}

/// Carries the chain's requests to STS and to the instance metadata service.
#[derive(Debug)]
struct TokenService;

impl HttpSend for TokenService {
    async fn http_send(
        &self,
        request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        let exchange = async {
            let mut builder = reqwest::Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .timeout(REQUEST_TIMEOUT);
            if request.uri().scheme_str() == Some("http") {
                builder = builder.no_proxy().connect_timeout(CONNECT_TIMEOUT);
            }
            let reply = builder.build()?.execute(request.try_into()?).await?;
            let status = reply.status();
            let mut body = reply.bytes().await?;
            if !status.is_success() {
                // The library quotes the body, and a gateway's page may quote the URL.
                body = refusal::summary(status.as_u16(), &body).into();
            }
            let mut response = http::Response::new(body);
            *response.status_mut() = status;
            Ok(response)
        };
        // The URL of an STS call holds the OIDC token.
        let failed = |error: reqwest::Error| error.without_url().to_string();
        (exchange.await).map_err(|error| reqsign_core::Error::unexpected(failed(error)))
    }
}
