//! Where the service is, who we are, and how patient to be.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use secrecy::SecretString;

use super::credentials::CredentialProvider;
use crate::error::{Error, ErrorKind, Result};
use crate::options::{check_range, unquote};

const KEYS: &str = "endpoint, tunnel_endpoint, project, schema, region, quota_name, namespace, \
    access_key_id, access_key_secret, security_token, bearer_token, api_version, \
    signature_version, max_retries, retry_delay, connect_timeout, read_timeout, session_timeout, \
    max_buffer_bytes";

/// The settings of a [`Client`](super::Client). What is left unset comes from the environment.
///
/// ```
/// use polars_maxstorage::Settings;
///
/// let settings = Settings::from_options([("project", "dw"), ("max_retries", "3")])?;
/// assert_eq!(settings.max_retries, 3);
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Settings {
    /// The service's URL, which ends in `/api`. Else `ODPS_ENDPOINT`.
    pub endpoint: Option<String>,
    /// The Storage API's URL. Else `ODPS_TUNNEL_ENDPOINT`, else the service is asked.
    pub tunnel_endpoint: Option<String>,
    /// The project of tables that are named without one. Else `ODPS_PROJECT_NAME`.
    pub project: Option<String>,
    /// The schema of that project's tables that are named without one.
    pub schema: Option<String>,
    /// The region, for V4 signatures. Else `ODPS_REGION_NAME`, else it is read off the endpoint.
    pub region: Option<String>,
    /// The data transfer quota, such as `pay-as-you-go`. Else `QUOTA_NAME`.
    pub quota_name: Option<String>,
    /// The namespace id, where a deployment has one. Else `ODPS_NAMESPACE`.
    pub namespace: Option<String>,
    /// The id of an access key.
    pub access_key_id: Option<String>,
    /// The secret of that key.
    pub access_key_secret: Option<SecretString>,
    /// The STS token that goes with a temporary key.
    pub security_token: Option<SecretString>,
    /// A token that is used in place of a key.
    pub bearer_token: Option<SecretString>,
    /// A source of credentials that is asked again before they expire.
    pub credential_provider: Option<Arc<dyn CredentialProvider>>,
    /// 2 or 3. By default 3, or 2 where the service lacks it.
    pub api_version: Option<u8>,
    /// 2 or 4. By default 4 if the region is known and the service takes it.
    pub signature_version: Option<u8>,
    /// How often one request is repeated. A throttled one gets four times as many tries.
    pub max_retries: u32,
    /// The first pause between tries. It doubles up to a hundred times as much.
    pub retry_delay: Duration,
    /// The longest wait for a connection.
    pub connect_timeout: Duration,
    /// The longest silence on a connection.
    pub read_timeout: Duration,
    /// The longest wait for a session to become ready, or for streamed rows to appear.
    pub session_timeout: Duration,
    /// The memory that one scan or write may hold for data in transit.
    pub max_buffer_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            endpoint: None,
            tunnel_endpoint: None,
            project: None,
            schema: None,
            region: None,
            quota_name: None,
            namespace: None,
            access_key_id: None,
            access_key_secret: None,
            security_token: None,
            bearer_token: None,
            credential_provider: None,
            api_version: None,
            signature_version: None,
            max_retries: 10,
            retry_delay: Duration::from_millis(100),
            connect_timeout: Duration::from_secs(10),
            read_timeout: Duration::from_secs(120),
            session_timeout: Duration::from_secs(3600),
            max_buffer_bytes: 192 << 20,
        }
    }
}

impl Settings {
    /// Reads the pairs that Python calls `storage_options`. Times are in seconds.
    pub fn from_options<K: AsRef<str>, V: AsRef<str>>(
        options: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self> {
        let mut settings = Self::default();
        for (key, value) in options {
            let key = key.as_ref().trim().to_ascii_lowercase();
            settings.set(&key, unquote(value.as_ref()))?;
        }
        Ok(settings)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let text = || (!value.is_empty()).then(|| value.to_owned());
        let wrong = |expected| Error::argument(format!("{key} must be {expected}, not {value:?}"));
        let version = || {
            let digits = value.trim_start_matches(['v', 'V']);
            digits.parse().map(Some).map_err(|_| wrong("a number"))
        };
        let seconds = || {
            let seconds = value.parse().ok().filter(|s| *s > 0.0 && *s < 1e8);
            seconds
                .map(Duration::from_secs_f64)
                .ok_or_else(|| wrong("a positive number of seconds"))
        };
        let not_whole = |_| wrong("a whole number");
        match key {
            "endpoint" => self.endpoint = text(),
            "tunnel_endpoint" => self.tunnel_endpoint = text(),
            "project" => self.project = text(),
            "schema" => self.schema = text(),
            "region" => self.region = text(),
            "quota_name" => self.quota_name = text(),
            "namespace" => self.namespace = text(),
            "access_key_id" => self.access_key_id = text(),
            "access_key_secret" => self.access_key_secret = text().map(Into::into),
            "security_token" => self.security_token = text().map(Into::into),
            "bearer_token" => self.bearer_token = text().map(Into::into),
            "api_version" => self.api_version = version()?,
            "signature_version" => self.signature_version = version()?,
            "max_retries" => self.max_retries = value.parse().map_err(not_whole)?,
            "retry_delay" => self.retry_delay = seconds()?,
            "connect_timeout" => self.connect_timeout = seconds()?,
            "read_timeout" => self.read_timeout = seconds()?,
            "session_timeout" => self.session_timeout = seconds()?,
            "max_buffer_bytes" => self.max_buffer_bytes = value.parse().map_err(not_whole)?,
            _ => {
                return Err(Error::argument(format!(
                    "unknown storage option {key:?}; the options are {KEYS}"
                )));
            }
        }
        Ok(())
    }

    /// These settings as pairs, without credentials: what may be sent to another process.
    pub fn public_options(&self) -> Vec<(&'static str, String)> {
        let seconds = |duration: Duration| Some(duration.as_secs_f64().to_string());
        let version = |number: Option<u8>| number.map(|number| number.to_string());
        [
            ("endpoint", self.endpoint.clone()),
            ("tunnel_endpoint", self.tunnel_endpoint.clone()),
            ("project", self.project.clone()),
            ("schema", self.schema.clone()),
            ("region", self.region.clone()),
            ("quota_name", self.quota_name.clone()),
            ("namespace", self.namespace.clone()),
            ("api_version", version(self.api_version)),
            ("signature_version", version(self.signature_version)),
            ("max_retries", Some(self.max_retries.to_string())),
            ("retry_delay", seconds(self.retry_delay)),
            ("connect_timeout", seconds(self.connect_timeout)),
            ("read_timeout", seconds(self.read_timeout)),
            ("session_timeout", seconds(self.session_timeout)),
            ("max_buffer_bytes", Some(self.max_buffer_bytes.to_string())),
        ]
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect()
    }

    pub(crate) fn check_limits(&self) -> Result<()> {
        check_range("max_retries", Some(self.max_retries), 0..=1000)?;
        let buffer = Some(self.max_buffer_bytes);
        check_range("max_buffer_bytes", buffer, 1 << 16..=usize::MAX / 4)
    }

    /// Fills the gaps from the environment, checks the result, and returns the endpoint.
    pub(super) fn resolve(&mut self) -> Result<Url> {
        let ambient = variable("ODPS_ENDPOINT").or_else(|| variable("PYODPS_ENDPOINT"));
        let Some(endpoint) = self.endpoint.as_ref().or(ambient.as_ref()) else {
            return Err(Error::new(
                ErrorKind::Configuration,
                "no endpoint is set. Give the storage option `endpoint`, or set ODPS_ENDPOINT, \
                 to https://service.<region>.maxcompute.aliyun.com/api",
            ));
        };
        let mut url = parse_url("endpoint", endpoint)?;
        let host = url.host_str().unwrap_or_default().to_owned();
        if url.path() == "/" && host.starts_with("service.") {
            url.set_path("/api");
        }

        // The environment's tunnel and region belong to the environment's endpoint.
        let same_service = |other: &String| {
            parse_url("endpoint", other).is_ok_and(|other| other.authority() == url.authority())
        };
        if ambient.as_ref().is_none_or(same_service) {
            fill(&mut self.tunnel_endpoint, "ODPS_TUNNEL_ENDPOINT");
            fill(&mut self.region, "ODPS_REGION_NAME");
        }
        fill(&mut self.project, "ODPS_PROJECT_NAME");
        fill(&mut self.quota_name, "QUOTA_NAME");
        fill(&mut self.namespace, "ODPS_NAMESPACE");
        self.region = self.region.take().or_else(|| region_of(&host));
        self.region = self.region.take().map(|name| name.to_ascii_lowercase());
        self.endpoint = Some(url.to_string());

        check_range("api_version", self.api_version, 2..=3)?;
        self.check_limits()?;
        match self.signature_version {
            None | Some(2) => Ok(url),
            Some(4) if self.region.is_some() => Ok(url),
            _ => Err(Error::argument(
                "signature_version must be 2, or 4 together with a region",
            )),
        }
    }
}

/// A variable of the environment, unless it is blank.
pub(super) fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(unquote(&value).to_owned()).filter(|value| !value.is_empty())
}

fn fill(setting: &mut Option<String>, name: &str) {
    *setting = setting.take().or_else(|| variable(name));
}

/// An HTTP URL without credentials or a query. One that lacks a scheme is taken as HTTPS.
pub(super) fn parse_url(name: &str, text: &str) -> Result<Url> {
    let scheme = if text.contains("://") { "" } else { "https://" };
    Url::parse(&format!("{scheme}{}", text.trim()))
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none())
        .filter(|url| !url.authority().contains('@') && url.fragment().is_none())
        // The text is not repeated, since it may hold a password.
        .ok_or_else(|| {
            Error::argument(format!(
                "{name} must be an http or https URL without user, password or query, such as \
                 https://service.cn-hangzhou.maxcompute.aliyun.com/api"
            ))
        })
}

fn region_of(host: &str) -> Option<String> {
    let label = host.strip_prefix("service.")?.split('.').next()?;
    let region = label.trim_end_matches("-internal").trim_end_matches("-vpc");
    region.contains('-').then(|| region.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_read_off_the_host() {
        let region = |host| region_of(host).unwrap_or_default();
        assert_eq!(
            region("service.cn-hangzhou.maxcompute.aliyun.com"),
            "cn-hangzhou"
        );
        assert_eq!(
            region("service.cn-beijing-vpc.maxcompute.aliyun-inc.com"),
            "cn-beijing"
        );
        assert_eq!(region("service.odps.aliyun.com"), "");
        assert_eq!(region("127.0.0.1"), "");
    }

    #[test]
    fn pasted_options_are_cleaned() {
        let endpoint = " \"service.cn-shanghai.maxcompute.aliyun.com\"\r\n";
        let mut settings = Settings::from_options([(" Endpoint", endpoint)]).unwrap();
        assert_eq!(
            settings.resolve().unwrap().as_str(),
            "https://service.cn-shanghai.maxcompute.aliyun.com/api"
        );
    }

    #[test]
    fn secrets_are_not_shown() {
        let settings = Settings::from_options([("access_key_secret", "hunter2")]).unwrap();
        assert!(!format!("{settings:?} {:?}", settings.public_options()).contains("hunter2"));
        let error = parse_url("endpoint", "https://ann:hunter2@example.com").unwrap_err();
        assert!(!error.to_string().contains("hunter2"));
    }
}
